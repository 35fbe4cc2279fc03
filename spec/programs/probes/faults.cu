// Kernels with one known fault each, or none, for the specs of nan, bounds, progress and inspect. Runs those
// that its arguments name. A comment that ends a line is a mark by which the specs find it.
#include <cmath>
#include <cstdio>
#include <cstring>
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

static const dim3 GRID(2, 2), BLOCK(16, 4);
enum { THREADS = 256, ODD_ONE = 2 * 64 + 1 * 16 + 5 }; // thread (5, 1) of block (0, 1)

__device__ int position()
{
    return (blockIdx.y * gridDim.x + blockIdx.x) * 64 + threadIdx.y * 16 + threadIdx.x;
}

// Each of these is given 1 in every thread but one.
#define KERNEL(name) extern "C" __global__ void name(const float *in, float *out)
#define X in[position()]

KERNEL(divide)
{
    float ratio = X / in[position() + THREADS]; // @divide
    out[position()] = ratio * 3 + sqrtf(ratio);
}
KERNEL(overflow)
{
    float big = X * X;                                      // @overflow
    out[position()] = big - in[position() + THREADS] * big; // @cancel
}
KERNEL(log_single)
{
    out[position()] = logf(X); // @log_single
}
KERNEL(log_double)
{
    out[position()] = (float)log((double)X); // @log_double
}
KERNEL(exp_double)
{
    out[position()] = (float)exp((double)X); // @exp_double
}
KERNEL(power)
{
    out[position()] = powf(X, 0.3f); // @power
}
KERNEL(narrow)
{
    ((__half2 *)out)[position()] = __floats2half2_rn(-INFINITY * in[0], X); // @narrow
}
KERNEL(packed)
{
    __half2 pair = __floats2half2_rn(X, -INFINITY * in[0]);
    ((__half2 *)out)[position()] = __hmul2(pair, pair); // @packed
}
KERNEL(brain)
{
    __nv_bfloat16 x = __float2bfloat16(X);
    ((__nv_bfloat16 *)out)[position()] = __hfma(x, x, x); // @brain
}
KERNEL(accumulate)
{
    atomicAdd(&out[position()], X);
    atomicAdd(&out[position()], X); // @accumulate
}
KERNEL(softmax)
{
    float score = threadIdx.x % 2 ? -INFINITY : X, most = score;
    for (int step = 16; step; step /= 2)
        most = fmaxf(most, __shfl_xor_sync(~0u, most, step));
    out[position()] = expf(score - most) + __expf(score - most);
}

// Arguments of every size, for which each result is finite.
extern "C" __global__ void library(float *out)
{
    float x = ldexpf(1.1f, position() - 140);
    double wide = ldexp(1.1, 8 * position() - 1060);
    float singles[] = {logf(x), expf(-x), tanhf(x), erfcf(x), asinhf(x)};
    double doubles[] = {log(wide), exp(-wide)};
    for (float value : singles)
        out[position()] += !isfinite(value);
    for (double value : doubles)
        out[position()] += !isfinite(value);
}

extern "C" __global__ void copy(const float *from, float *to, int shift)
{
    float value = from[position() + (shift < 0 ? shift : 0)]; // @load
    to[position() + (shift > 0 ? shift : 0)] = value;         // @store
}

__device__ float table[THREADS], hidden[THREADS], *pointer = hidden;
__managed__ float shared_with_host[THREADS];
__constant__ float weights[THREADS];

extern "C" __global__ void variables(float *out, int n)
{
    const char *text = n ? "a string literal" : "another";
    const float *anywhere = n ? weights : out;
    table[position()] =
        pointer[position()] + shared_with_host[position()] + anywhere[position()] + text[position() % 7];
    out[position()] = sinf(1e30f * n);
    float *block = (float *)malloc(16 * sizeof(float));
    for (int i = 0; block && i < 16; i++)
        ((volatile float *)block)[i] = 0;
    free(block);
}

extern "C" __global__ void uneven(float *out, int rounds, int more)
{
    float sum = 0;
    int own = rounds + (position() / 32 == ODD_ONE / 32 ? more : 0);
#pragma unroll 1
    for (int i = 0; i < own; i++) // @loop
        sum = sum * 0.5f + i;
    out[position()] = sum;
}

static float *on_device(float odd_value)
{
    float values[2 * THREADS], *device;
    for (int i = 0; i < 2 * THREADS; i++)
        values[i] = i % THREADS == ODD_ONE ? odd_value : 1;
    cudaMalloc(&device, sizeof values);
    cudaMemcpy(device, values, sizeof values, cudaMemcpyHostToDevice);
    return device;
}

static float *zeros()
{
    float *device;
    cudaMalloc(&device, THREADS * sizeof(float));
    cudaMemset(device, 0, THREADS * sizeof(float));
    return device;
}

static float *virtual_memory()
{
    CUmemAllocationProp properties = {};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    size_t page;
    CUdeviceptr base;
    cuMemGetAllocationGranularity(&page, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    cuMemAddressReserve(&base, 2 * page, 0, 0, 0);
    for (int i = 0; i < 2; i++) {
        CUmemGenericAllocationHandle handle;
        cuMemCreate(&handle, page, &properties, 0);
        cuMemMap(base + i * page, page, 0, handle, 0);
    }
    cuMemSetAccess(base, 2 * page, &access, 1);
    return (float *)(base + page) - THREADS / 2;
}

static void every_kind_of_memory()
{
    alignas(4096) static float registered[1024];
    float *kinds[7] = {zeros(), virtual_memory()};
    size_t pitch;
    cudaMallocHost(&kinds[2], THREADS * sizeof(float));
    cudaMallocManaged(&kinds[3], THREADS * sizeof(float));
    cudaMallocAsync(&kinds[4], THREADS * sizeof(float), 0);
    cudaMallocPitch(&kinds[5], &pitch, THREADS * sizeof(float), 2);
    cudaHostRegister(registered, sizeof registered, cudaHostRegisterMapped);
    cudaHostGetDevicePointer(&kinds[6], registered, 0);
    for (float *kind : kinds)
        copy<<<GRID, BLOCK>>>(kind, kind, 0);
    cudaGetSymbolAddress((void **)&kinds[0], shared_with_host);
    copy<<<GRID, BLOCK>>>(kinds[0], kinds[0], 0);
}

static void run(const char *name)
{
    const struct {
        const char *name;
        void (*kernel)(const float *, float *);
        float odd_value;
    } cases[] = {
        {"divide", divide, 0},         {"overflow", overflow, 1e30f}, {"log_zero", log_single, 0},
        {"log_minus", log_single, -2}, {"log_double", log_double, 0}, {"narrow", narrow, 1e5f},
        {"packed", packed, 300},       {"brain", brain, 1e30f},       {"accumulate", accumulate, 3e38f},
        {"softmax", softmax, 2},       {"given_nan", overflow, NAN},  {"exp_double", exp_double, 800},
        {"power", power, -2}};
    for (auto &each : cases)
        if (!strcmp(name, each.name))
            each.kernel<<<GRID, BLOCK>>>(on_device(each.odd_value), zeros());
    float *from = zeros(), *to = zeros();
    if (!strcmp(name, "library"))
        library<<<GRID, BLOCK>>>(to);
    if (!strcmp(name, "past") || !strcmp(name, "before"))
        copy<<<GRID, BLOCK>>>(from, to, name[0] == 'p' ? 3 : -2);
    if (!strcmp(name, "null"))
        copy<<<GRID, BLOCK>>>(nullptr, to, 0);
    if (!strcmp(name, "freed") && cudaFree(from) == cudaSuccess)
        copy<<<GRID, BLOCK>>>(from, to, 0);
    if (!strcmp(name, "kinds"))
        every_kind_of_memory();
    if (!strcmp(name, "variables"))
        variables<<<GRID, BLOCK>>>(to, 1);
    if (!strcmp(name, "even") || !strcmp(name, "uneven"))
        uneven<<<GRID, BLOCK>>>(to, 100, name[0] == 'u' ? 900 : 0);
    float results[THREADS], sum = 0;
    cudaError_t error = cudaMemcpy(results, to, sizeof results, cudaMemcpyDeviceToHost);
    for (float result : results)
        sum += error ? 0 : result;
    printf("%s %s %g\n", name, cudaGetErrorName(error ? error : cudaGetLastError()), sum);
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        run(argv[i]);
}
