// Compiled apart from unit_device.cu, whose function and variables it uses.
#ifndef __CUDACC_RTC__
#include <cstdio>
#endif

extern __device__ int total;
extern __constant__ int weights[4];
__device__ void store_twice(int *target, int value);
static __device__ int high_bias = 100;

template <class T> __device__ __noinline__ T counted()
{
    static T calls;
    return atomicAdd(&calls, 1);
}

static __device__ __noinline__ int own(int value)
{
    return value + atomicAdd(&high_bias, 0);
}

// data[i] = 2 * (i * weights[i % 4] + 100) + 7
extern "C" __global__ void calling(int *data)
{
    int i = threadIdx.x;
    if (!data)
        printf("thread %d has no data\n", i);
    store_twice(data + i, own(i * weights[i % 4]));
    atomicAdd(&total, 1);
}

// The calls of `counted` so far, from both files.
extern "C" __global__ void alone(int *data)
{
    *data = counted<int>();
}
