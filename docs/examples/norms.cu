// Divides each value by its weight. It has two mistakes, which docs/debugging.md finds.
//
//   $ ./norms COUNT
#include <cstdio>
#include <cstdlib>

constexpr int BLOCK = 256;

__global__ void normalise(float *out, const float *values, const float *weights, int count)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = i < count ? values[i] / weights[i] : 0;
}

int main(int argc, char **argv)
{
    int count = argc > 1 ? atoi(argv[1]) : 1000;
    float *out, *values, *weights;
    cudaMallocManaged(&out, count * sizeof(float));
    cudaMallocManaged(&values, count * sizeof(float));
    cudaMallocManaged(&weights, count * sizeof(float));
    for (int i = 0; i < count; i++)
        values[i] = weights[i] = i - 300;

    normalise<<<(count + BLOCK - 1) / BLOCK, BLOCK>>>(out, values, weights, count);
    printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
