// probe_costs sgemm|gather|saxpy|allocating SIZE: work whose cost under probes is measured.
#include <cstdlib>
#include <cstring>

__global__ void sgemm(const float *a, const float *b, float *c, int n)
{
    int row = blockIdx.y * 16 + threadIdx.y, column = blockIdx.x * 16 + threadIdx.x;
    float sum = 0;
    for (int k = 0; k < n; k++)
        sum += a[row * n + k] * b[k * n + column];
    c[row * n + column] = sum;
}

// Each lane walks a page of its own.
__global__ void gather(const float *x, float *y)
{
    int thread = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = 0;
    for (int i = 0; i < 1024; i++)
        sum += x[thread * 1024 + i];
    y[thread] = sum;
}

__global__ void saxpy(const float *x, float *y)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] += 2 * x[i];
}

static float *zeros(size_t count)
{
    float *array;
    cudaMalloc(&array, count * sizeof *array);
    cudaMemset(array, 0, count * sizeof *array);
    return array;
}

int main(int, char **argv)
{
    int n = atoi(argv[2]);
    if (strcmp(argv[1], "sgemm") == 0)
        sgemm<<<dim3(n / 16, n / 16), dim3(16, 16)>>>(zeros(n * n), zeros(n * n), zeros(n * n), n);
    if (strcmp(argv[1], "gather") == 0)
        gather<<<n / 256, 256>>>(zeros(n * size_t(1024)), zeros(n));
    if (strcmp(argv[1], "saxpy") == 0)
        saxpy<<<n / 256, 256>>>(zeros(n), zeros(n));
    for (int i = 0; strcmp(argv[1], "allocating") == 0 && i < n; i++) {
        float *fresh = zeros(32);
        saxpy<<<1, 32>>>(fresh, fresh);
    }
    return cudaDeviceSynchronize();
}
