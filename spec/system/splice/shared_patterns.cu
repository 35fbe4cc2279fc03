// Everyday uses of shared memory, for comparing the model of merged accesses with what ptxas does. None is
// run.
#include <cuda_fp16.h>

#define KERNEL extern "C" __global__ void

template <typename T, int TILE, int PAD> __device__ void matmul(const T *a, const T *b, T *c, int n)
{
    __shared__ T left[TILE][TILE + PAD], right[TILE][TILE + PAD];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    T sum = 0;
    for (int start = 0; start < n; start += TILE) {
        left[y][x] = a[row * n + start + x];
        right[y][x] = b[(start + y) * n + column];
        __syncthreads();
        for (int k = 0; k < TILE; k++)
            sum += left[y][k] * right[k][x];
        __syncthreads();
    }
    c[row * n + column] = sum;
}

KERNEL matmul_float(const float *a, const float *b, float *c, int n)
{
    matmul<float, 16, 0>(a, b, c, n);
}
KERNEL matmul_odd(const float *a, const float *b, float *c, int n)
{
    matmul<float, 16, 1>(a, b, c, n);
}
KERNEL matmul_even(const float *a, const float *b, float *c, int n)
{
    matmul<float, 16, 2>(a, b, c, n);
}
KERNEL matmul_double(const double *a, const double *b, double *c, int n)
{
    matmul<double, 16, 0>(a, b, c, n);
}
KERNEL matmul_half(const half *a, const half *b, half *c, int n)
{
    matmul<half, 16, 0>(a, b, c, n);
}
KERNEL matmul_bytes(const char *a, const char *b, char *c, int n)
{
    matmul<char, 16, 0>(a, b, c, n);
}

KERNEL register_tiles(const float *a, const float *b, float *c, int n)
{
    __shared__ float left[8][64], right[8][64];
    int t = threadIdx.x, x = t % 16 * 4, y = t / 16 * 4;
    float sums[4][4] = {};
    for (int start = 0; start < n; start += 8) {
        for (int i = 0; i < 2; i++) {
            left[t / 32][t % 32 * 2 + i] = a[start * n + t * 2 + i];
            right[t / 32][t % 32 * 2 + i] = b[start * n + t * 2 + i];
        }
        __syncthreads();
        for (int k = 0; k < 8; k++)
            for (int i = 0; i < 16; i++)
                sums[i / 4][i % 4] += left[k][y + i / 4] * right[k][x + i % 4];
        __syncthreads();
    }
    for (int i = 0; i < 16; i++)
        c[(y + i / 4) * n + x + i % 4] = sums[i / 4][i % 4];
}

// Each thread reads the words of its own STRIDE that MASK names.
template <int STRIDE, int MASK> __device__ void pick(const float *in, float *out)
{
    __shared__ float words[128 * STRIDE];
    for (int i = 0; i < STRIDE; i++)
        words[i * 128 + threadIdx.x] = in[i * 128 + threadIdx.x];
    __syncthreads();
    float sum = 0;
    for (int i = 0; i < STRIDE; i++)
        if (MASK >> i & 1)
            sum += words[threadIdx.x * STRIDE + i];
    out[threadIdx.x] = sum;
}

#define PICK(stride, mask)                                     \
    KERNEL pick_##stride##_##mask(const float *in, float *out) \
    {                                                          \
        pick<stride, 0b##mask>(in, out);                       \
    }
PICK(2, 11)
PICK(3, 111)
PICK(4, 1111)
PICK(4, 0111)
PICK(4, 1110)
PICK(4, 1011)
PICK(4, 1101)
PICK(4, 0110)
PICK(4, 0101)
PICK(4, 1001)
PICK(6, 111111)
PICK(8, 01111110)

template <typename T, int COUNT, int STRIDE> __device__ void put(const T *in, T *out)
{
    __shared__ T items[128 * STRIDE];
    T values[COUNT];
    for (int i = 0; i < COUNT; i++)
        values[i] = in[i * 128 + threadIdx.x];
    for (int i = 0; i < COUNT; i++)
        items[threadIdx.x * STRIDE + i] = values[i];
    __syncthreads();
    out[threadIdx.x] = items[threadIdx.x];
}

KERNEL put_four(const float *in, float *out)
{
    put<float, 4, 4>(in, out);
}
KERNEL put_three(const float *in, float *out)
{
    put<float, 3, 4>(in, out);
}
KERNEL put_doubles(const double *in, double *out)
{
    put<double, 2, 2>(in, out);
}
KERNEL put_shorts(const short *in, short *out)
{
    put<short, 8, 8>(in, out);
}
KERNEL put_two_shorts(const short *in, short *out)
{
    put<short, 2, 2>(in, out);
}
KERNEL put_bytes(const char *in, char *out)
{
    put<char, 4, 4>(in, out);
}

KERNEL copy_in(const float *in, float *out)
{
    __shared__ float words[512];
    for (int i = 0; i < 4; i++)
        words[threadIdx.x * 4 + i] = in[threadIdx.x * 4 + i];
    __syncthreads();
    for (int i = 0; i < 4; i++)
        out[threadIdx.x * 4 + i] = words[threadIdx.x * 4 + (i ^ 1)];
}

KERNEL running_sum(const int *in, int *out)
{
    __shared__ int words[1024];
    for (int i = 0; i < 8; i++)
        words[i * 128 + threadIdx.x] = in[i * 128 + threadIdx.x];
    __syncthreads();
    for (int i = 0, sum = 0; i < 8; i++)
        words[threadIdx.x * 8 + i] = sum += words[threadIdx.x * 8 + i];
    __syncthreads();
    out[threadIdx.x] = words[threadIdx.x];
}

KERNEL two_arrays(const float *in, float *out)
{
    __shared__ float from[512], to[512];
    from[threadIdx.x] = in[threadIdx.x];
    __syncthreads();
    for (int i = 0; i < 4; i++)
        to[threadIdx.x * 4 + i] = from[threadIdx.x * 4 + i] * 2;
    __syncthreads();
    out[threadIdx.x] = to[threadIdx.x];
}

KERNEL dynamic(const float *in, float *out)
{
    extern __shared__ float words[];
    words[threadIdx.x] = in[threadIdx.x];
    __syncthreads();
    float *mine = words + threadIdx.x * 4;
    out[threadIdx.x] = mine[0] + mine[1] * mine[2] + mine[3];
}

KERNEL after_odd_array(const float *in, float *out)
{
    __shared__ float flags[3], words[512];
    flags[threadIdx.x % 3] = words[threadIdx.x] = in[threadIdx.x];
    __syncthreads();
    float *mine = words + threadIdx.x * 4;
    out[threadIdx.x] = mine[0] + mine[1] * mine[2] + mine[3] + flags[threadIdx.y];
}

KERNEL convolve(const float *in, const float *weights, float *out)
{
    __shared__ float halo[256 + 8], taps[9];
    halo[threadIdx.x] = in[threadIdx.x];
    taps[threadIdx.x % 9] = weights[threadIdx.x % 9];
    __syncthreads();
    float sum = 0;
    for (int i = 0; i < 9; i++)
        sum += halo[threadIdx.x + i] * taps[i];
    out[threadIdx.x] = sum;
}

struct Body {
    float x, y, z, mass;
};

KERNEL attract(const Body *in, float *out, int count)
{
    __shared__ Body bodies[128];
    bodies[threadIdx.x] = in[threadIdx.x];
    __syncthreads();
    float sum = 0;
    for (int i = 0; i < count; i++)
        sum += bodies[i].mass * rsqrtf(bodies[i].x * bodies[i].y + bodies[i].z);
    out[threadIdx.x] = sum;
}

KERNEL warp_totals(const float *in, float *out)
{
    __shared__ float totals[8];
    if (threadIdx.x % 32 == 0)
        totals[threadIdx.x / 32] = in[threadIdx.x];
    __syncthreads();
    if (threadIdx.x == 0) {
        float sum = 0;
        for (int i = 0; i < 8; i++)
            sum += totals[i];
        out[blockIdx.x] = sum;
    }
}

KERNEL marked_volatile(const float *in, float *out)
{
    __shared__ volatile float words[512];
    words[threadIdx.x] = in[threadIdx.x];
    __syncthreads();
    out[threadIdx.x] = words[threadIdx.x * 2] + words[threadIdx.x * 2 + 1];
}
