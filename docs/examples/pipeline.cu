// Streams frames through the device: each is uploaded, filtered and downloaded.
//
//     pipeline [STREAMS [FRAMES [SIDE]]]
//
// With two streams, one frame's copies overlap another's kernel. With one, nothing overlaps.
// A frame is SIDE x SIDE pixels. A GPU needs about 2048 for the host to keep two streams fed.
#include <cstdio>
#include <cstdlib>
#include <nvtx3/nvToolsExt.h>

constexpr int BLOCK = 256, MOST_STREAMS = 8, MOST_SIDE = 8192;

static void check(cudaError_t status)
{
    if (status != cudaSuccess) {
        fprintf(stderr, "pipeline: %s\n", cudaGetErrorString(status));
        exit(1);
    }
}

__global__ void brighten(float *frame)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    frame[i] = 2 * frame[i] + 1;
}

int main(int argc, char **argv)
{
    int stream_count = argc > 1 ? atoi(argv[1]) : 2, frames = argc > 2 ? atoi(argv[2]) : 8;
    int side = argc > 3 ? atoi(argv[3]) : 256;
    if (stream_count < 1 || stream_count > MOST_STREAMS || frames < 1 || side < 16 || side > MOST_SIDE ||
        side % 16) {
        fprintf(stderr,
                "usage: pipeline [STREAMS [FRAMES [SIDE]]], with 1 to %d streams and a side that is a "
                "multiple of 16, up to %d\n",
                MOST_STREAMS, MOST_SIDE);
        return 2;
    }
    size_t frame_pixels = (size_t)side * side, bytes = frame_pixels * sizeof(float);
    size_t pixels = frames * frame_pixels;
    float *video, *on_device[MOST_STREAMS];
    cudaStream_t streams[MOST_STREAMS];
    // Only copies of pinned memory can overlap with the host and with each other.
    check(cudaMallocHost(&video, frames * bytes));
    for (size_t i = 0; i < pixels; i++)
        video[i] = i % 1000;
    for (int s = 0; s < stream_count; s++) {
        check(cudaStreamCreate(&streams[s]));
        check(cudaMalloc(&on_device[s], bytes));
    }

    for (int f = 0; f < frames; f++) {
        int s = f % stream_count;
        float *frame = video + f * frame_pixels;
        nvtxRangePushA("frame");
        check(cudaMemcpyAsync(on_device[s], frame, bytes, cudaMemcpyHostToDevice, streams[s]));
        brighten<<<frame_pixels / BLOCK, BLOCK, 0, streams[s]>>>(on_device[s]);
        check(cudaMemcpyAsync(frame, on_device[s], bytes, cudaMemcpyDeviceToHost, streams[s]));
        nvtxRangePop();
    }
    check(cudaDeviceSynchronize());

    size_t wrong = 0;
    for (size_t i = 0; i < pixels; i++)
        wrong += video[i] != 2 * (i % 1000) + 1;
    printf("%d frames on %d stream%s, %s\n", frames, stream_count, stream_count == 1 ? "" : "s",
           wrong ? "WRONG" : "correct");
    return wrong != 0;
}
