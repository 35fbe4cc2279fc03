// Kernels whose launches are not all of one size. Each thread loads and stores 4 bytes.
__global__ void once_large(float *x)
{
    x[blockIdx.x * blockDim.x + threadIdx.x] += 1;
}

__global__ void mostly_small(float *x)
{
    x[blockIdx.x * blockDim.x + threadIdx.x] += 2;
}

int main()
{
    float *x;
    if (cudaMalloc(&x, 1024 * 256 * sizeof(float)))
        return 1;
    once_large<<<1024, 256>>>(x);
    for (int i = 0; i < 20; i++)
        once_large<<<1, 32>>>(x);
    mostly_small<<<256, 32>>>(x);
    for (int i = 0; i < 200; i++)
        mostly_small<<<1, 32>>>(x);
    return cudaDeviceSynchronize();
}
