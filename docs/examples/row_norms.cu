// The length of each row of a matrix, over several steps. docs/tuning.md makes its kernel faster.
#include <cmath>
#include <cstdio>
#include <vector>

constexpr int ROWS = 512, COLUMNS = 512, STEPS = 4;

__global__ void decay(float *matrix, int count)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count)
        matrix[i] *= 0.9f;
}

#ifdef TUNED
#include "row_norms_warp.cu"
constexpr int THREADS_PER_ROW = 32;
#else
// A thread takes a row, so the threads of a warp read places that are a whole row apart.
__global__ void row_norms(float *norms, const float *matrix, int rows, int columns)
{
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows)
        return;
    float sum = 0;
    for (int column = 0; column < columns; column++)
        sum += matrix[row * columns + column] * matrix[row * columns + column];
    norms[row] = sqrtf(sum);
}
constexpr int THREADS_PER_ROW = 1;
#endif

int main()
{
    std::vector<float> values(ROWS * COLUMNS);
    for (size_t i = 0; i < values.size(); i++)
        values[i] = (i * 7919 % 1009) / 1009.0f;

    float *matrix, *norms, first = 0;
    cudaMalloc(&matrix, values.size() * sizeof(float));
    cudaMalloc(&norms, ROWS * sizeof(float));
    cudaMemcpy(matrix, values.data(), values.size() * sizeof(float), cudaMemcpyHostToDevice);
    for (int step = 0; step < STEPS; step++) {
        decay<<<ROWS * COLUMNS / 256, 256>>>(matrix, ROWS * COLUMNS);
        row_norms<<<ROWS * THREADS_PER_ROW / 128, 128>>>(norms, matrix, ROWS, COLUMNS);
    }
    cudaError_t status = cudaMemcpy(&first, norms, sizeof first, cudaMemcpyDeviceToHost);
    if (status != cudaSuccess) {
        fprintf(stderr, "row_norms: %s\n", cudaGetErrorString(status));
        return 1;
    }
    printf("the first row's norm is %.3f\n", first);
    return 0;
}
