// Streams frames through the device: each is uploaded, filtered and downloaded.
//
//     pipeline [STREAMS [FRAMES]]
//
// With two streams, one frame's copies overlap another's kernel. With one, nothing overlaps.
#include <cstdio>
#include <cstdlib>
#include <nvtx3/nvToolsExt.h>

constexpr int PIXELS = 1 << 16, BLOCK = 256, MOST_STREAMS = 8;
constexpr size_t BYTES = PIXELS * sizeof(float);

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
    if (stream_count < 1 || stream_count > MOST_STREAMS || frames < 1) {
        fprintf(stderr, "usage: pipeline [STREAMS [FRAMES]], with 1 to %d streams\n", MOST_STREAMS);
        return 2;
    }
    size_t pixels = (size_t)frames * PIXELS;
    float *video, *on_device[MOST_STREAMS];
    cudaStream_t streams[MOST_STREAMS];
    // Only copies of pinned memory can overlap with the host and with each other.
    check(cudaMallocHost(&video, frames * BYTES));
    for (size_t i = 0; i < pixels; i++)
        video[i] = i % 1000;
    for (int s = 0; s < stream_count; s++) {
        check(cudaStreamCreate(&streams[s]));
        check(cudaMalloc(&on_device[s], BYTES));
    }

    for (int f = 0; f < frames; f++) {
        int s = f % stream_count;
        float *frame = video + (size_t)f * PIXELS;
        nvtxRangePushA("frame");
        check(cudaMemcpyAsync(on_device[s], frame, BYTES, cudaMemcpyHostToDevice, streams[s]));
        brighten<<<PIXELS / BLOCK, BLOCK, 0, streams[s]>>>(on_device[s]);
        check(cudaMemcpyAsync(frame, on_device[s], BYTES, cudaMemcpyDeviceToHost, streams[s]));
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
