// Kernels whose wrong variants leave memory almost, or wholly, as the original does. FAULT chooses the
// mistake.

#ifndef FAULT
#define FAULT 0
#endif
#define INDEX (int)(blockIdx.x * blockDim.x + threadIdx.x)

enum { COUNT = 64, ROOM = 128 };

// The odd inputs are negative, so their outputs are the zeros that were there.
template <typename T> __global__ void relu(const T *in, T *out, int count)
{
    if (INDEX < count && (!FAULT || in[INDEX] > 0))
        out[INDEX] = in[INDEX] > 0 ? in[INDEX] * 2 : 0;
}

__global__ void padded(const float *in, float *out, int count)
{
    if (FAULT || INDEX < count)
        out[INDEX] = INDEX < count ? in[INDEX] * 2 : 0;
}

// It is given neighbouring floats, so what follows `out` is read too.
__global__ void interleaved(const float *in, float *out)
{
    out[2 * INDEX] = in[2 * INDEX] * 2;
}

// As a GEMM does, it reads its output only if `keep` is not 0. The tallies do depend on what they held.
__global__ void blended(const float *in, float *out, float *tallies, float keep)
{
    float value = in[INDEX] > 0 ? in[INDEX] * 2 : 0;
    if (keep != 0)
        value += keep * out[INDEX];
    if (!FAULT || value != 0)
        out[INDEX] = value;
    tallies[INDEX] += 1;
}

// The mask hides where the address came from.
__global__ void untraced(const int *in, int *out, size_t mask)
{
    if (!FAULT || INDEX % 2)
        *(int *)((size_t)(out + INDEX) ^ mask) = INDEX % 2 * in[INDEX];
}

struct Hit {
    float distance;
    int label;
};

__global__ void nearest(const float *in, const int *labels, Hit *hits)
{
    hits[INDEX].distance = in[INDEX] * 0.5f;
    hits[INDEX].label = labels[FAULT && INDEX == 9 ? 10 : INDEX];
}

__global__ void ranked(const float *in, float *values, int *ranks)
{
    values[INDEX] = in[INDEX] * 2;
    ranks[INDEX] = INDEX + 100000000 + (FAULT && INDEX == 9);
}

__global__ void zeroed(const float *in, float *out)
{
    out[INDEX] = INDEX == 1 ? in[INDEX] * (FAULT ? 0.0f : -0.0f) : in[INDEX] * 2;
}

__device__ float coefficients[2] = {3, FAULT ? 6 : 5};
__constant__ float offsets[2] = {FAULT, FAULT};

__global__ void polynomial(const float *in, float *out)
{
    out[INDEX] = in[INDEX] * coefficients[INDEX % 2] + offsets[INDEX % 2];
}

__device__ int errors;

__global__ void tidy(const float *in, float *out)
{
    out[INDEX] = in[INDEX] * 2;
    if (FAULT && INDEX == 0)
        errors++;
}

// The capture has no such variable, so it counts the runs: a stand-in for a race that seldom shows.
#if FAULT
__device__ int runs;
#endif

__global__ void racy(float *x)
{
    float error = 0;
#if FAULT
    int run = INDEX == 0 ? runs++ : 0;
    error = run == 1 ? 1e-4f : run == 2 ? 1000 : 0;
#endif
    x[INDEX] = x[INDEX] * 2 + error;
}

template <typename T> static T *filled(T (*value)(int))
{
    T values[ROOM], *memory = nullptr;
    for (int i = 0; i < ROOM; i++)
        values[i] = value(i);
    cudaMalloc(&memory, sizeof values);
    cudaMemcpy(memory, values, sizeof values, cudaMemcpyHostToDevice);
    return memory;
}

static float *inputs()
{
    return filled<float>([](int i) { return i % 2 ? -1.0f - i : 1.0f + i; });
}

static float *zeros()
{
    return filled<float>([](int) { return 0.0f; });
}

int main()
{
    float *in = inputs(), *pairs = inputs();
    float *out = filled<float>([](int i) { return FAULT && i == 5 ? 9.0f : 0.0f; });
    int *labels = filled<int>([](int i) { return i + 1; });
    const float set_offsets[] = {10, 20};
    cudaMemcpyToSymbol(offsets, set_offsets, sizeof offsets);
    for (int i = 0; i < 2; i++)
        relu<<<1, COUNT>>>(in, out, COUNT);
    padded<<<1, ROOM>>>(in, zeros(), COUNT);
    interleaved<<<1, COUNT>>>(pairs, pairs + 1);
    blended<<<1, COUNT>>>(in, zeros(), zeros(), 0);
    untraced<<<1, COUNT>>>(labels, (int *)zeros(), 0);
    nearest<<<1, COUNT>>>(in, labels, (Hit *)zeros());
    ranked<<<1, COUNT>>>(in, zeros(), (int *)zeros());
    zeroed<<<1, COUNT>>>(in, inputs());
    polynomial<<<1, COUNT>>>(in, zeros());
    tidy<<<1, COUNT>>>(in, zeros());
    racy<<<1, COUNT>>>(inputs());
    return cudaDeviceSynchronize() != cudaSuccess;
}
