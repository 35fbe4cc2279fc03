// uninit saxpy|sgemm|tiled SIZE kernel|memset: work on arrays that are first filled in that way.
#include <cstdlib>
#include <cstring>

__global__ void fill(float *x)
{
    x[blockIdx.x * 256 + threadIdx.x] = 1;
}

__global__ void saxpy(const float *x, float *y)
{
    int i = blockIdx.x * 256 + threadIdx.x;
    y[i] += 2 * x[i];
}

__global__ void sgemm(const float *a, const float *b, float *c, int n)
{
    int row = blockIdx.y * 16 + threadIdx.y, column = blockIdx.x * 16 + threadIdx.x;
    float sum = 0;
    for (int k = 0; k < n; k++)
        sum += a[row * n + k] * b[k * n + column];
    c[row * n + column] = sum;
}

__global__ void tiled(const float *a, const float *b, float *c, int n)
{
    __shared__ float left[16][16], right[16][16];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
    float sum = 0;
    for (int start = 0; start < n; start += 16) {
        left[y][x] = a[row * n + start + x];
        right[y][x] = b[(start + y) * n + column];
        __syncthreads();
        for (int k = 0; k < 16; k++)
            sum += left[y][k] * right[k][x];
        __syncthreads();
    }
    c[row * n + column] = sum;
}

static float *filled(int count, bool by_kernel)
{
    float *array;
    cudaMalloc(&array, count * sizeof *array);
    if (by_kernel)
        fill<<<count / 256, 256>>>(array);
    else
        cudaMemset(array, 0, count * sizeof *array);
    return array;
}

int main(int, char **argv)
{
    int n = atoi(argv[2]);
    bool by_kernel = strcmp(argv[3], "kernel") == 0;
    if (strcmp(argv[1], "saxpy") == 0)
        saxpy<<<n / 256, 256>>>(filled(n, by_kernel), filled(n, by_kernel));
    else
        (strcmp(argv[1], "tiled") == 0 ? tiled : sgemm)<<<dim3(n / 16, n / 16), dim3(16, 16)>>>(
            filled(n * n, by_kernel), filled(n * n, by_kernel), filled(n * n, by_kernel), n);
    return cudaDeviceSynchronize();
}
