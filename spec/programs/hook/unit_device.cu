// The other file of unit_kernels.cu. Both have an `own`, a copy of `counted` and a string.
#ifndef __CUDACC_RTC__
#include <cstdio>
#endif

__device__ int total;
__constant__ int weights[4] = {1, 2, 3, 4};
static __device__ int low_bias = 7;

template <class T> __device__ __noinline__ T counted()
{
    static T calls;
    return atomicAdd(&calls, 1);
}

static __device__ __noinline__ int own(int value)
{
    return value + atomicAdd(&low_bias, 0);
}

__device__ void store_twice(int *target, int value)
{
    counted<int>();
    if (value < 0)
        printf("%d is negative\n", value);
    *target = own(2 * value);
}
