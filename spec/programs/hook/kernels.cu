// Each of the first three writes 4 bytes for each element.
extern "C" __global__ void add(int *data, int count, int amount)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count)
        data[i] += amount;
}

extern "C" __global__ void scale(int *data, int count, int factor)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count)
        data[i] *= factor;
}

// Adds the amount by way of the last word of its dynamic shared memory.
extern "C" __global__ void staged(int *data, int words, int amount)
{
    extern __shared__ int stage[];
    if (threadIdx.x == 0)
        stage[words - 1] = amount;
    __syncthreads();
    data[threadIdx.x] += stage[words - 1];
}

extern "C" __global__ void spin(volatile int *flag)
{
    while (!*flag)
        continue;
}

extern "C" __global__ void release(volatile int *flag)
{
    *flag = 1;
}
