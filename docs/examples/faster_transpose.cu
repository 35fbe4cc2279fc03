// Three versions of a matrix transpose, for docs/faster-transpose.md.
//
//   $ nvcc -lineinfo faster_transpose.cu -o transpose
//   $ ./transpose naive|tiled|padded
#include <cstdio>
#include <cstring>

constexpr int SIZE = 512, TILE = 32, ROWS = 8;

__global__ void naive(float *out, const float *in)
{
    int x = blockIdx.x * TILE + threadIdx.x;
    int y = blockIdx.y * TILE + threadIdx.y;
    for (int row = 0; row < TILE; row += ROWS)
        out[x * SIZE + y + row] = in[(y + row) * SIZE + x];
}

template <int PAD> __global__ void tiled(float *out, const float *in)
{
    __shared__ float tile[TILE][TILE + PAD];
    int x = threadIdx.x, y = threadIdx.y, left = blockIdx.x * TILE, top = blockIdx.y * TILE;
    for (int row = 0; row < TILE; row += ROWS)
        tile[y + row][x] = in[(top + y + row) * SIZE + left + x];
    __syncthreads();
    for (int row = 0; row < TILE; row += ROWS)
        out[(left + y + row) * SIZE + top + x] = tile[x][y + row];
}

int main(int argc, char **argv)
{
    const char *name = argc == 2 ? argv[1] : "";
    auto kernel = !strcmp(name, "naive")    ? naive
                  : !strcmp(name, "tiled")  ? tiled<0>
                  : !strcmp(name, "padded") ? tiled<1>
                                            : nullptr;
    if (!kernel) {
        fputs("usage: transpose naive|tiled|padded\n", stderr);
        return 2;
    }

    static float matrix[SIZE * SIZE];
    for (int i = 0; i < SIZE * SIZE; i++)
        matrix[i] = i;
    float *in, *out;
    cudaMalloc(&in, sizeof matrix);
    cudaMalloc(&out, sizeof matrix);
    cudaMemcpy(in, matrix, sizeof matrix, cudaMemcpyHostToDevice);
    for (int launch = 0; launch < 3; launch++)
        kernel<<<dim3(SIZE / TILE, SIZE / TILE), dim3(TILE, ROWS)>>>(out, in);
    cudaMemcpy(matrix, out, sizeof matrix, cudaMemcpyDeviceToHost);
    if (cudaError_t status = cudaGetLastError()) {
        fprintf(stderr, "transpose: %s\n", cudaGetErrorString(status));
        return 1;
    }

    int wrong = 0;
    for (int i = 0; i < SIZE * SIZE; i++)
        wrong += matrix[i] != i % SIZE * SIZE + i / SIZE;
    printf("%s: %d elements are wrong\n", name, wrong);
    return wrong != 0;
}
