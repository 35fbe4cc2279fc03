// The kernels of the driver's cases.
#include <cassert>
#include <cstdio>

extern "C" {
__device__ int counter = 7;
__constant__ int factor = 3;
__managed__ int shared_with_host = 11;

__global__ void add(int *values, int amount, int count)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count)
        values[i] += amount;
}

// Appends a decimal digit, so that the result spells the order of the launches.
__global__ void append(int *number, int digit)
{
    *number = *number * 10 + digit;
}

__global__ void spin(volatile int *flag)
{
    while (!*flag) {
    }
}

__global__ void use_variables()
{
    counter += factor;
    shared_with_host += counter;
}

struct Mixed {
    char letter;
    double weight;
};

__global__ void mixed(char small, Mixed middle, short last, double *sum)
{
    *sum = small + middle.letter + middle.weight + last;
}

__global__ void stage(int *result, int words)
{
    __shared__ volatile int fixed[256];
    extern __shared__ volatile int dynamic[];
    fixed[255] = 40;
    dynamic[words - 1] = 2;
    *result = fixed[255] + dynamic[words - 1];
}

__global__ void __launch_bounds__(64) bounded()
{
}

__global__ void greet(int number)
{
    printf("device %d\n", number);
    assert(number != 13);
}

__global__ void give_up()
{
    __trap();
}

__global__ void read_timer(unsigned long long *time)
{
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(*time));
}
}
