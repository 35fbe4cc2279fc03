// A sparse matrix times a vector, in two ways, and a polynomial of the result.
// A few rows are far longer than the rest, which shows in the plots of the bundled probes.
#include <cstdio>
#include <cstdlib>

constexpr int ROWS = 8192, BLOCK = 256, DEGREE = 64;

__global__ void thread_per_row(float *y, const int *starts, const int *columns, const float *x)
{
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = 0;
#pragma unroll 1
    for (int entry = starts[row]; entry < starts[row + 1]; entry++)
        sum += x[columns[entry]];
    y[row] = sum;
}

__global__ void warp_per_row(float *y, const int *starts, const int *columns, const float *x)
{
    int row = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
    float sum = 0;
#pragma unroll 1
    for (int entry = starts[row] + lane; entry < starts[row + 1]; entry += 32)
        sum += x[columns[entry]];
    for (int gap = 16; gap > 0; gap /= 2)
        sum += __shfl_down_sync(~0u, sum, gap);
    if (lane == 0)
        y[row] = sum;
}

__global__ void polynomial(float *y)
{
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    float x = 1 / y[row], value = 1;
    for (int power = 0; power < DEGREE; power++)
        value = value * x + 1;
    y[row] = value;
}

static void check(cudaError_t status)
{
    if (status != cudaSuccess) {
        fprintf(stderr, "sparse: %s\n", cudaGetErrorString(status));
        exit(1);
    }
}

static int length_of(int row)
{
    return row % 2500 == 2499 ? row / 20 : 16 + row % 61;
}

int main()
{
    int *starts, *columns;
    float *x, *y;
    check(cudaMallocManaged(&starts, (ROWS + 1) * sizeof(int)));
    starts[0] = 0;
    for (int row = 0; row < ROWS; row++)
        starts[row + 1] = starts[row] + length_of(row);
    check(cudaMallocManaged(&columns, starts[ROWS] * sizeof(int)));
    check(cudaMallocManaged(&x, ROWS * sizeof(float)));
    check(cudaMallocManaged(&y, ROWS * sizeof(float)));
    for (int row = 0; row < ROWS; row++) {
        x[row] = 1;
        for (int entry = starts[row]; entry < starts[row + 1]; entry++)
            columns[entry] = (row + 7 * (entry - starts[row])) % ROWS;
    }

    for (int step = 0; step < 2; step++) {
        thread_per_row<<<ROWS / BLOCK, BLOCK>>>(y, starts, columns, x);
        warp_per_row<<<ROWS * 32 / BLOCK, BLOCK>>>(y, starts, columns, x);
        polynomial<<<ROWS / BLOCK, BLOCK>>>(y);
    }
    check(cudaDeviceSynchronize());
    printf("the first result is %.4f\n", y[0]); // 1 + 1/16 + 1/256 + ... = 16/15
    return 0;
}
