/* Kernels whose threads share memory, barriers and atomics. */
#include "corpus.h"

static void transpose(void)
{
    enum { ROWS = 70, COLS = 100, N = ROWS * COLS };
    float *src = random_floats(N, -1, 1), *dst = ARRAY(float, N);
    launch((struct shape){.grid = {4, 3}, .block = {32, 8}},
           ARGUMENTS(on_device(src), on_device(dst), INT(ROWS), INT(COLS)));
    for (int i = 0; i < N; i++)
        expect_near(dst[i], src[i % ROWS * COLS + i / ROWS], 0);
}

static double sum_of(const float *values, int count)
{
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += values[i];
    return sum;
}

static void reduce_sum(void)
{
    enum { N = 10000 };
    float *src = whole_floats(N), *total = ARRAY(float, 1);
    LAUNCH(7, 192, on_device(src), on_device(total), INT(N));
    expect_near(*total, sum_of(src, N), 0);
}

static void gemv(void)
{
    enum { ROWS = 20, COLS = 300 };
    float *a = whole_floats((size_t)ROWS * COLS), *x = whole_floats(COLS), *y = ARRAY(float, ROWS);
    LAUNCH(ROWS, 128, on_device(a), on_device(x), on_device(y), INT(COLS));
    for (int row = 0; row < ROWS; row++) {
        double sum = 0;
        for (int col = 0; col < COLS; col++)
            sum += a[row * COLS + col] * x[col];
        expect_near(y[row], sum, 0);
    }
}

static void chase_shared(void)
{
    enum { THREADS = 96, HOPS = 5 };
    int *ends = ARRAY(int, (size_t)2 * THREADS);
    LAUNCH(2, THREADS, on_device(ends), INT(HOPS));
    for (int i = 0; i < 2 * THREADS; i++) {
        int at = i % THREADS;
        for (int hop = 0; hop < HOPS; hop++)
            at = (at * 5 + 1) % THREADS;
        expect(ends[i], at);
    }
}

static void byte_histogram(void)
{
    enum { N = 9000 };
    uint8_t *bytes = ARRAY(uint8_t, N);
    int *counts = ARRAY(int, 256), wanted[256] = {0};
    for (int i = 0; i < N; i++)
        wanted[bytes[i] = (uint8_t)random_below(random_below(256) + 1)]++;
    LAUNCH(5, 96, on_device(bytes), INT(N), on_device(counts));
    for (int i = 0; i < 256; i++)
        expect(counts[i], wanted[i]);
}

static void atomic_mix(void)
{
    enum { BLOCKS = 3, THREADS = 65, N = BLOCKS * THREADS };
    int *words = ARRAY(int, 8 + BLOCKS), wanted[8 + BLOCKS] = {1 - N, INT32_MAX, 0, N, 7, N, 1};
    uint64_t *product = ARRAY(uint64_t, 1), wanted_product = *product = 1;
    double *sum = ARRAY(double, 1);
    LAUNCH(BLOCKS, THREADS, on_device(words), on_device(product), on_device(sum));
    for (int i = 0; i < N; i++) {
        wanted[2] ^= i;
        wanted[8 + i / THREADS] = i;
        wanted_product *= 2 * i + 1;
    }
    for (int i = 0; i < 8 + BLOCKS; i++)
        expect(words[i], wanted[i]);
    expect((int64_t)*product, (int64_t)wanted_product);
    expect_near(*sum, N / 2.0, 0);
}

static void pipelined_energy(void)
{
    enum { BLOCKS = 2, TILES = 5, N = BLOCKS * 128 };
    float *src = whole_floats((size_t)4 * N * TILES), *dst = ARRAY(float, N);
    LAUNCH(BLOCKS, 128, on_device(src), on_device(dst), INT(TILES));
    for (int i = 0; i < N; i++) {
        double energy = 0;
        for (int j = 0; j < 4 * TILES; j++)
            energy += pow(src[((i / 128 * TILES + j / 4) * 128 + i % 128) * 4 + j % 4], 2);
        expect_near(dst[i], energy, 0);
    }
}

static void staged_reverse(void)
{
    enum { N = 3 * 128 };
    int *src = random_ints(N, 0, 1000), *dst = ARRAY(int, N);
    LAUNCH(3, 128, on_device(src), on_device(dst));
    for (int i = 0; i < N; i++)
        expect(dst[i], src[i ^ 127]);
}

/* Four steps of halves and quarters keep every sum exact. */
static void diffuse(void)
{
    enum { N = 3000, STEPS = 4 };
    float *now = whole_floats(N), *next = ARRAY(float, N), *total = ARRAY(float, 1), wanted[2][N];
    memcpy(wanted[0], now, sizeof wanted[0]);
    launch((struct shape){.grid = {20}, .block = {64}, .cooperative = true},
           ARGUMENTS(on_device(now), on_device(next), on_device(total), INT(N), INT(STEPS)));
    for (int step = 0; step < STEPS; step++) {
        const float *old = wanted[step % 2];
        for (int i = 0; i < N; i++)
            wanted[1 - step % 2][i] = 0.5f * old[i] + 0.25f * (old[(i + 1) % N] + old[(i + N - 1) % N]);
    }
    for (int i = 0; i < N; i++)
        expect_near(now[i], wanted[0][i], 0);
    expect_near(*total, sum_of(wanted[0], N), 0);
}

static void cluster_rotate(void)
{
    enum { CLUSTERS = 6, SPAN = 4 * 128, N = CLUSTERS * SPAN };
    int *src = random_ints(N, -99, 99), *dst = ARRAY(int, N), *sums = ARRAY(int, CLUSTERS),
        wanted[CLUSTERS] = {0};
    LAUNCH(N / 128, 128, on_device(src), on_device(dst), on_device(sums));
    for (int i = 0; i < N; i++) {
        expect(dst[i], src[i / SPAN * SPAN + (i + 128) % SPAN]);
        wanted[i / SPAN] += src[i];
    }
    for (int i = 0; i < CLUSTERS; i++)
        expect(sums[i], wanted[i]);
}

static void pair_swap(void)
{
    enum { N = 6 * 128 };
    int *data = random_ints(N, 0, 1000);
    LAUNCH(N / 128, 128, on_device(data));
    for (int i = 0; i < N; i++)
        expect(data[i], ((const int *)before(data))[i ^ 128]);
}

const struct test_case cooperating_cases[] = {
    {"nvcc_transpose_sm80.ptx", "transpose_padded", transpose, false},
    {"nvcc_transpose_sm80.ptx", "transpose_conflicted", transpose, false},
    {"nvcc_reduce_sm80.ptx", "reduce_sum", reduce_sum, false},
    {"clang_gemv_sm80.ptx", "gemv", gemv, false},
    {"nvcc_chase_sm80.ptx", "chase_shared", chase_shared, false},
    {"nvcc_atomics_sm80.ptx", "byte_histogram", byte_histogram, false},
    {"nvcc_atomics_sm80.ptx", "atomic_mix", atomic_mix, false},
    {"nvcc_pipeline_sm80.ptx", "pipelined_energy", pipelined_energy, false},
    {"nvcc_pipeline_sm80.ptx", "staged_reverse", staged_reverse, false},
    {"nvcc_gridsync_sm80.ptx", "diffuse", diffuse, false},
    {"nvcc_cluster_sm90.ptx", "cluster_rotate", cluster_rotate, false},
    {"nvcc_cluster_sm90.ptx", "pair_swap", pair_swap, false},
    {0},
};
