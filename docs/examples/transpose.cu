// Two ways to transpose a square matrix, with the same result and very different memory traffic.
//
//   $ nvcc transpose.cu -o transpose
//   $ neutrino run dmat.lua -- ./transpose [SIZE]
#include <cstdio>
#include <cstdlib>
#include <vector>

constexpr int TILE = 32; // A block moves one TILE x TILE square,
constexpr int ROWS = 8;  // this many rows at a time.

// A warp reads 32 neighbours in a row, and writes them down a column: 32 places far apart.
__global__ void transpose_naive(float *out, const float *in, int size)
{
    int x = blockIdx.x * TILE + threadIdx.x;
    int y = blockIdx.y * TILE + threadIdx.y;
    for (int row = 0; row < TILE; row += ROWS)
        if (x < size && y + row < size)
            out[x * size + y + row] = in[(y + row) * size + x];
}

// The square is turned in shared memory, so a warp both reads and writes along a row.
__global__ void transpose_tiled(float *out, const float *in, int size)
{
    __shared__ float tile[TILE][TILE + 1]; // The extra column spreads a column over all banks.

    int x = blockIdx.x * TILE + threadIdx.x;
    int y = blockIdx.y * TILE + threadIdx.y;
    for (int row = 0; row < TILE; row += ROWS)
        if (x < size && y + row < size)
            tile[threadIdx.y + row][threadIdx.x] = in[(y + row) * size + x];

    __syncthreads();

    x = blockIdx.y * TILE + threadIdx.x;
    y = blockIdx.x * TILE + threadIdx.y;
    for (int row = 0; row < TILE; row += ROWS)
        if (x < size && y + row < size)
            out[(y + row) * size + x] = tile[threadIdx.x][threadIdx.y + row];
}

static void check(cudaError_t status)
{
    if (status != cudaSuccess) {
        fprintf(stderr, "transpose: %s\n", cudaGetErrorString(status));
        exit(1);
    }
}

// Says whether `out` holds the transpose of `input`, then clears it for the next kernel.
static bool verify(const char *name, float *out, const std::vector<float> &input, int size)
{
    std::vector<float> result(input.size());
    check(cudaGetLastError());
    check(cudaMemcpy(result.data(), out, result.size() * sizeof(float), cudaMemcpyDeviceToHost));
    check(cudaMemset(out, 0, result.size() * sizeof(float)));

    int wrong = 0;
    for (int y = 0; y < size; y++)
        for (int x = 0; x < size; x++)
            wrong += result[x * size + y] != input[y * size + x];
    if (wrong)
        printf("%s: %d of %d elements are wrong\n", name, wrong, size * size);
    else
        printf("%s: %d x %d, correct\n", name, size, size);
    return wrong == 0;
}

int main(int argc, char **argv)
{
    char *rest = nullptr;
    long size = argc > 1 ? strtol(argv[1], &rest, 10) : 512;
    if (argc > 2 || (rest && *rest) || size < 1 || size > 16384) {
        fprintf(stderr, "usage: transpose [SIZE], from 1 to 16384\n");
        return 2;
    }

    std::vector<float> input(size * size);
    for (size_t i = 0; i < input.size(); i++)
        input[i] = i % (1 << 24) + 1; // A float holds these exactly.

    size_t bytes = input.size() * sizeof(float);
    float *in, *out;
    check(cudaMalloc(&in, bytes));
    check(cudaMalloc(&out, bytes));
    check(cudaMemcpy(in, input.data(), bytes, cudaMemcpyHostToDevice));

    int tiles = (size + TILE - 1) / TILE;
    dim3 grid(tiles, tiles), block(TILE, ROWS);
    transpose_naive<<<grid, block>>>(out, in, size);
    bool correct = verify("transpose_naive", out, input, size);
    transpose_tiled<<<grid, block>>>(out, in, size);
    correct &= verify("transpose_tiled", out, input, size);

    check(cudaFree(in));
    check(cudaFree(out));
    return correct ? 0 : 1;
}
