// The kernel of the image specs. Its lines are checked by number.
__device__ __forceinline__ float load_twice(const float *from)
{
    return __ldg(from) * 2;
}

extern "C" __global__ void gather(const float *from, float *to, int which)
{
    __shared__ float staged[64];
    float table[300];
    for (int i = 0; i < which; i++)
        table[i] = from[i];
    staged[threadIdx.x] = load_twice(from + threadIdx.x);
    __syncthreads();
    to[threadIdx.x] = staged[which] + table[threadIdx.x];
}

extern "C" __global__ void clear(float *to)
{
    to[threadIdx.x] = load_twice(to + 1);
}
