// The kernels that cases.c launches, and variants of them.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define KERNEL extern "C" __global__ void
#define INDEX (int)(blockIdx.x * blockDim.x + threadIdx.x)

// In place. The others of this shape are its variants.
KERNEL scale(float *x, int count, float factor)
{
    if (INDEX < count)
        x[INDEX] *= factor;
}

KERNEL scale_wrong_once(float *x, int count, float factor)
{
    if (INDEX < count)
        x[INDEX] = x[INDEX] * factor + (INDEX == 37);
}

KERNEL scale_one_step_up(float *x, int count, float factor)
{
    if (INDEX < count)
        x[INDEX] = __int_as_float(__float_as_int(x[INDEX] * factor) + 1);
}

KERNEL scale_one_more(float *x, int count, float factor)
{
    if (INDEX <= count)
        x[INDEX] *= factor;
}

KERNEL scale_strided(float *x, int count, float factor)
{
    for (int i = INDEX; i < count; i += gridDim.x * blockDim.x)
        x[i] *= factor;
}

KERNEL scale_overflowing(float *x, int count, float factor)
{
    x[INDEX < count ? INDEX : 128] *= factor;
}

KERNEL scale_far(float *x, int count, float factor)
{
    x[count + (1 << 20)] = factor;
}

KERNEL scale_faulting(float *x, int count, float factor)
{
    x[count + (1LL << 40)] = factor;
}

KERNEL scale_for_ever(float *x, int count, float factor)
{
    while (*(volatile float *)x != factor * count)
        continue;
}

KERNEL scale_by_double(float *x, int count, double factor)
{
    x[0] = count * factor;
}

KERNEL scale_by_integer(float *x, int count, int factor)
{
    x[0] = count * factor;
}

__global__ void typed(float *x)
{
    x[INDEX] = INDEX;
}

__global__ void typed_as_double(double *x)
{
    x[INDEX] = INDEX;
}

struct Table {
    int count;
    const float **rows;
    float *sums;
    const float **largest;
};

KERNEL sum_rows(Table table)
{
    int row = threadIdx.x;
    const float *largest = table.rows[row];
    float sum = 0;
    for (int i = 0; i < table.count; i++) {
        sum += table.rows[row][i];
        largest = table.rows[row][i] > *largest ? &table.rows[row][i] : largest;
    }
    table.sums[row] = sum;
    table.largest[row] = largest;
}

KERNEL fill_rows(double **rows)
{
    rows[blockIdx.x][threadIdx.x] = blockIdx.x + 0.5;
}

struct Node {
    Node *next;
    long long value;
};

KERNEL walk(Node *node, long long *total)
{
    long long sum = 0;
    for (; node; node = node->next)
        sum += node->value;
    *total = sum;
}

__constant__ float weights[4];
__device__ int calls;
__device__ float *target;
__device__ int unused[1000];

KERNEL weigh(float *factors)
{
    target[INDEX] = weights[INDEX % 4] * factors[INDEX % 2];
    atomicAdd(&calls, 1);
}

__device__ float own_factors[2];

KERNEL narrow(__half2 *halves, __nv_bfloat16 *brains, float4 *vectors, unsigned char *bytes, float bias)
{
    halves[INDEX] = __floats2half2_rn(INDEX + bias, bias);
    brains[INDEX] = __float2bfloat16(INDEX + bias);
    vectors[INDEX] = make_float4(bias, bias + 1, bias + 2, INDEX);
    bytes[INDEX] = INDEX + (int)bias;
}

KERNEL add(const float *x, const float *y, float *sum)
{
    sum[INDEX] = x[INDEX] + y[INDEX];
}

KERNEL stamp(long long *times)
{
    long long time;
    asm volatile("mov.u64 %0, %globaltimer;" : "=l"(time));
    *times = time;
}

KERNEL await_flag(volatile int *flag)
{
    while (!*flag)
        continue;
}

KERNEL reverse(int *x)
{
    extern __shared__ int staged[];
    staged[16000 + threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    x[threadIdx.x] = staged[16000 + blockDim.x - 1 - threadIdx.x];
}

extern "C" __global__ void ask_and_await(volatile int *flags)
{
    flags[1] = 1;
    __threadfence_system();
    while (!flags[0])
        continue;
}

KERNEL copy_row(char *const *rows, const char **chosen, int row)
{
    rows[0][threadIdx.x] = rows[row][threadIdx.x];
    *chosen = rows[1];
}
