// Multiplies a vector by a lower-triangular matrix that is stored whole, zeros and all.
// docs/writing-probes.md builds a probe that finds them.
#include <cstdio>

constexpr int SIZE = 256;

// A block takes a row, and a thread a column.
__global__ void multiply(float *result, const float *matrix, const float *vector)
{
    int row = blockIdx.x, column = threadIdx.x;
    float entry = matrix[row * SIZE + column];
    float factor = vector[column];
    atomicAdd(&result[row], entry * factor);
}

int main()
{
    float *result, *matrix, *vector;
    if (cudaMallocManaged(&result, SIZE * sizeof(float)) ||
        cudaMallocManaged(&vector, SIZE * sizeof(float)) ||
        cudaMallocManaged(&matrix, SIZE * SIZE * sizeof(float))) {
        fprintf(stderr, "triangle: %s\n", cudaGetErrorString(cudaGetLastError()));
        return 1;
    }
    for (int row = 0; row < SIZE; row++) {
        result[row] = 0;
        vector[row] = 1;
        for (int column = 0; column < SIZE; column++)
            matrix[row * SIZE + column] = column <= row ? 1.0f / (1 + row - column) : 0;
    }
    multiply<<<SIZE, SIZE>>>(result, matrix, vector);
    cudaError_t status = cudaDeviceSynchronize();
    if (status != cudaSuccess) {
        fprintf(stderr, "triangle: %s\n", cudaGetErrorString(status));
        return 1;
    }
    printf("the last row sums to %.3f\n", result[SIZE - 1]);
    return 0;
}
