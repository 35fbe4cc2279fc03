// Specs name the lines of this file.
struct Pair {
    float first;
    int second;
};

__device__ __forceinline__ float inner(const float *x, int i)
{
    return x[i];
}

__device__ __forceinline__ float outer(const float *x, int i)
{
    return 2 * inner(x, i);
}

template <int N>
__global__ void __launch_bounds__(64)
    strided(const float *__restrict__ x, float *y, int stride /* any, signed */, Pair pair, float scale = 1)
{
    y[threadIdx.x] = outer(x, 32 + threadIdx.x * stride) * scale + pair.first;
}

int main()
{
    float *x;
    cudaMalloc(&x, 8192);
    cudaMemset(x, 0, 8192);
    strided<2><<<1, 64>>>(x, x + 1024, 8, {1.5f, -3});
    strided<2><<<1, 32>>>(x, x + 1024, -1, {1.5f, 7}, 0.25f);
    return cudaDeviceSynchronize();
}
