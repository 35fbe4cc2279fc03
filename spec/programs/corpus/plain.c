/* Kernels whose threads work alone: arithmetic, memory and parameters. */
#include "corpus.h"

#include <stdlib.h>

static void saxpy(void)
{
    enum { N = 5000 };
    float *x = random_floats(N, -1, 1), *y = random_floats(N, -1, 1);
    if (strcmp(kernel_name, "saxpy") == 0)
        LAUNCH(20, 256, INT(N), FLOAT(2.5f), on_device(x), on_device(y));
    else
        LAUNCH(3, 96, &(size_t){N}, FLOAT(2.5f), on_device(x), on_device(y));
    for (int i = 0; i < N; i++)
        expect_near(y[i], fmaf(2.5f, x[i], ((const float *)before(y))[i]), 0);
}

static int clamp(int value, int limit)
{
    return value < 0 ? 0 : value < limit ? value : limit - 1;
}

static void stencil(void)
{
    enum { WIDTH = 50, HEIGHT = 37 };
    float *src = whole_floats((size_t)WIDTH * HEIGHT), *dst = ARRAY(float, (size_t)WIDTH *HEIGHT),
          *ceiling = variable("ceiling");
    int64_t *saturated = variable("saturated"), wanted_saturated = 0;
    int *blocks_run = variable("blocks_run"), *last_width = variable("last_width");
    *ceiling += 0.5f;
    launch((struct shape){.grid = {4, 5}, .block = {16, 8}},
           ARGUMENTS(on_device(src), on_device(dst), INT(WIDTH), INT(HEIGHT)));
    for (int i = 0; i < WIDTH * HEIGHT; i++) {
        double sum = 0;
        for (int dy = -1; dy <= 1; dy++)
            for (int dx = -1; dx <= 1; dx++)
                sum += ldexp(src[clamp(i / WIDTH + dy, HEIGHT) * WIDTH + clamp(i % WIDTH + dx, WIDTH)],
                             -2 - abs(dx) - abs(dy));
        wanted_saturated += sum > 1.5;
        expect_near(dst[i], fmin(sum, 1.5), 0);
    }
    expect(*saturated, wanted_saturated);
    expect(*blocks_run, 20);
    expect(*last_width, WIDTH);
}

enum { SPARSE_ROWS = 150, MAX_ENTRIES = SPARSE_ROWS * 70 };

static int *row_starts(void)
{
    int *starts = ARRAY(int, SPARSE_ROWS + 1);
    for (int row = 0; row < SPARSE_ROWS; row++)
        starts[row + 1] = starts[row] + (int)random_below(70);
    return starts;
}

static void spmv(void)
{
    int *starts = row_starts(), *cols = random_ints(MAX_ENTRIES, 0, SPARSE_ROWS);
    float *vals = whole_floats(MAX_ENTRIES), *x = whole_floats(SPARSE_ROWS), *y = ARRAY(float, SPARSE_ROWS);
    double *wide_vals = ARRAY(double, MAX_ENTRIES), *wide_x = ARRAY(double, SPARSE_ROWS),
           *wide_y = ARRAY(double, SPARSE_ROWS);
    bool by_warp = strcmp(kernel_name, "spmv_warp") == 0;
    for (int i = 0; i < MAX_ENTRIES; i++) {
        wide_vals[i] = vals[i];
        wide_x[i % SPARSE_ROWS] = x[i % SPARSE_ROWS];
    }
    if (by_warp)
        LAUNCH(38, 128, INT(SPARSE_ROWS), on_device(starts), on_device(cols), on_device(vals), on_device(x),
               on_device(y));
    else
        LAUNCH(3, 64, INT(SPARSE_ROWS), on_device(starts), on_device(cols), on_device(wide_vals),
               on_device(wide_x), on_device(wide_y));
    for (int row = 0; row < SPARSE_ROWS; row++) {
        double sum = 0;
        for (int e = starts[row]; e < starts[row + 1]; e++)
            sum += wide_vals[e] * wide_x[cols[e]];
        expect_near(by_warp ? y[row] : wide_y[row], sum, 0);
    }
}

static void chase_list(void)
{
    enum { N = 96 };
    struct link {
        CUdeviceptr next;
        int64_t payload;
    } *links = ARRAY(struct link, N);
    CUdeviceptr *heads = ARRAY(CUdeviceptr, N);
    int64_t *sums = ARRAY(int64_t, N), wanted[N];
    for (int i = 0; i < N; i++) {
        uint32_t next = random_below((uint32_t)i);
        heads[i] = *on_device(links) + i * sizeof *links;
        links[i] = (struct link){i ? heads[next] : 0, (int64_t)random_below(1000) << 30};
        wanted[i] = links[i].payload + (i ? wanted[next] : 0);
    }
    LAUNCH(1, N, on_device(heads), on_device(sums));
    for (int i = 0; i < N; i++)
        expect(sums[i], wanted[i]);
}

static void chase_ring(void)
{
    enum { N = 128, HOPS = 9 };
    CUdeviceptr *ring = ARRAY(CUdeviceptr, N), *ends = ARRAY(CUdeviceptr, N);
    for (int i = 0; i < N; i++)
        ring[i] = *on_device(ring) + (i + 7) % N * sizeof *ring;
    LAUNCH(2, N / 2, on_device(ring), on_device(ends), INT(HOPS));
    for (int i = 0; i < N; i++)
        expect((int64_t)((ends[i] - *on_device(ring)) / sizeof *ring), (i + 7 * HOPS) % N);
}

static void churn(void)
{
    enum { THREADS = 1024, N = 2 * THREADS, ROUNDS = 3, MOST = 56 };
    int live = strcmp(kernel_name, "two_resident") == 0 ? 24 : strcmp(kernel_name, "capped") == 0 ? 32 : MOST;
    float *src = random_floats((size_t)N * MOST, -1, 1), *dst = ARRAY(float, N);
    LAUNCH(N / THREADS, THREADS, on_device(src), on_device(dst), INT(ROUNDS));
    for (int i = 0; i < N; i++) {
        float v[MOST], sum = 0;
        for (int j = 0; j < live; j++)
            v[j] = src[i + j * N];
        for (int j = 0; j < ROUNDS * live; j++)
            v[j % live] = fmaf(v[(j + 7) % live], 0.125f, v[j % live] * 0.875f);
        for (int j = 0; j < live; j++)
            sum = fmaf(sum, 0.5f, v[j]);
        expect_near(dst[i], sum, 0);
    }
}

static int compare_floats(const void *a, const void *b)
{
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static void window_median(void)
{
    enum { N = 200, WINDOW = 21 };
    float *src = random_floats(N, -1, 1), *dst = ARRAY(float, N), sorted[WINDOW];
    LAUNCH(4, 64, on_device(src), on_device(dst), INT(N), INT(WINDOW));
    for (int i = 0; i + WINDOW <= N; i++) {
        memcpy(sorted, src + i, sizeof sorted);
        qsort(sorted, WINDOW, sizeof *sorted, compare_floats);
        expect_near(dst[i], sorted[WINDOW / 2], 0);
    }
}

static void wide_sine(void)
{
    enum { N = 128 };
    double *src = ARRAY(double, N), *dst = ARRAY(double, N);
    for (int i = 0; i < N; i++)
        src[i] = ldexp((double)random_below(1 << 30) - (1 << 29), i % 100 - 32);
    LAUNCH(2, 64, on_device(src), on_device(dst));
    for (int i = 0; i < N; i++)
        expect_near(dst[i], sin(src[i]) + cos((double)(float)src[i]), 3e-7);
}

static void by_value(void)
{
    float *data = whole_floats(64), w[4] = {2, 0, 0, 1.5f};
    struct {
        char mode;
        double gain;
        short offsets[5];
        CUdeviceptr data;
    } affine = {-3, 0.25, {10, -20, 30, -40, 50}, *on_device(data)};
    LAUNCH(1, 64, &(char){-7}, &affine, &(bool){true}, &(short){50}, w);
    for (int i = 0; i < 64; i++) {
        float old = ((const float *)before(data))[i];
        expect_near(data[i], i < 50 ? old * 0.25 + affine.offsets[i % 5] - 3 - 7 + 3 : old, 0);
    }
}

static void grid_constant(void)
{
    int *cells = random_ints(256, -1000, 1000), *dst = ARRAY(int, 300);
    LAUNCH(1, 300, &(char){0}, cells, on_device(dst));
    for (int i = 0; i < 300; i++)
        expect(dst[i], cells[i % 256]);
}

static void no_params(void)
{
    const unsigned *ticks = variable("ticks");
    launch((struct shape){.grid = {3}, .block = {50}}, NULL);
    expect(*ticks, strcmp(kernel_name, "no_params") == 0 ? 150 : 0);
}

static void scale(void)
{
    enum { PITCH = 48, ROWS = 5, WIDTH = 40 };
    bool by_row = strcmp(kernel_name, "scale_rows") == 0;
    float *p = whole_floats((size_t)PITCH * ROWS);
    LAUNCH(by_row ? ROWS : 1, WIDTH, on_device(p), INT(PITCH));
    for (int i = 0; i < PITCH * ROWS; i++) {
        int factor = i % PITCH >= WIDTH ? 1 : by_row ? i / PITCH : i < PITCH ? 2 : 1;
        expect_near(p[i], (double)((const float *)before(p))[i] * factor, 0);
    }
}

static void fold(void)
{
    int *src = random_ints(80, -1000, 1000), *dst = ARRAY(int, 40);
    LAUNCH(1, 40, on_device(src), on_device(dst));
    for (size_t i = 0; i < 40; i++)
        expect(dst[i], src[2 * i] + src[2 * i + 1]);
}

static void file_local(void)
{
    int *p = ARRAY(int, 64);
    LAUNCH(1, 33, on_device(p));
    for (int i = 0; i < 64; i++)
        expect(p[i], i < 33);
}

static void fill_bytes(void)
{
    uint8_t *p = ARRAY(uint8_t, 128);
    LAUNCH(1, 40, on_device(p), &(uint8_t){200});
    for (int i = 0; i < 128; i++)
        expect(p[i], i < 120 ? 200 : 0);
}

static void fill_doubles(void)
{
    double *p = ARRAY(double, 128);
    LAUNCH(1, 40, on_device(p), &(double){0.1});
    for (int i = 0; i < 128; i++)
        expect_near(p[i], i < 80 ? 0.1 : 0, 0);
}

static void half_gate(void)
{
    enum { N = 100 };
    uint16_t *x = random_halves((size_t)2 * N, -2, 2), *gate = random_halves((size_t)2 * N, -3, 3),
             *y = ARRAY(uint16_t, (size_t)2 * N);
    uint16_t *total = ARRAY(uint16_t, 2);
    double wanted_total = 0;
    LAUNCH(2, 64, on_device(x), on_device(gate), on_device(y), on_device(total), &(uint16_t){to_half(0.25f)},
           INT(N));
    for (int i = 0; i < 2 * N; i++) {
        double g = from_half(gate[i]);
        expect_near(from_half(y[i]), from_half(x[i]) * g / (1 + exp(-g)) + 0.25, 5e-3);
        if (i % 2 == 0 && from_half(y[i]) > from_half(y[i + 1]))
            wanted_total += sqrt(fabs((double)from_half(y[i])));
    }
    expect_near(from_half(*total), wanted_total, 2e-2);
}

static uint16_t to_bf16(float exact)
{
    uint32_t bits;
    memcpy(&bits, &exact, sizeof bits);
    return (uint16_t)(bits >> 16);
}

/* Every value and every partial sum is exact in 8 bits. */
static void bf16_update(void)
{
    enum { N = 15 };
    float *values = whole_floats((size_t)4 * N), norms[2] = {0};
    uint16_t *w = ARRAY(uint16_t, (size_t)2 * N), *grad = ARRAY(uint16_t, (size_t)2 * N),
             *norm = ARRAY(uint16_t, 2);
    for (int i = 0; i < 2 * N; i++) {
        w[i] = to_bf16(values[i]);
        grad[i] = to_bf16(values[2 * N + i]);
    }
    LAUNCH(2, 8, on_device(w), on_device(grad), on_device(norm), FLOAT(0.25f), INT(N));
    for (int i = 0; i < 2 * N; i++) {
        float g = fminf(fmaxf(values[2 * N + i % 2 * N + i / 2], -4), 4);
        expect(w[i], to_bf16(fmaf(g, -0.25f, values[i])));
        norms[i % 2] += g * g;
    }
    expect(norm[0], to_bf16(norms[0]));
    expect(norm[1], to_bf16(norms[1]));
}

const struct test_case plain_cases[] = {
    {"nvcc_saxpy_sm80.ptx", "saxpy", saxpy, false},
    {"nvcc_saxpy_sm80.ptx", "strided_saxpy", saxpy, false},
    {"nvcc_stencil_sm80.ptx", "stencil", stencil, false},
    {"nvcc_spmv_sm80.ptx", "spmv_thread", spmv, false},
    {"nvcc_spmv_sm80.ptx", "spmv_warp", spmv, false},
    {"nvcc_chase_sm80.ptx", "chase_list", chase_list, false},
    {"nvcc_chase_sm80.ptx", "chase_ring", chase_ring, false},
    {"nvcc_launch_bounds_sm80.ptx", "bounded", churn, false},
    {"nvcc_launch_bounds_sm80.ptx", "unbounded", churn, false},
    {"nvcc_launch_bounds_sm80.ptx", "two_resident", churn, false},
    {"nvcc_launch_bounds_sm80.ptx", "capped", churn, false},
    {"nvcc_local_sm80.ptx", "window_median", window_median, false},
    {"nvcc_local_sm80.ptx", "wide_sine", wide_sine, false},
    {"nvcc_signatures_sm80.ptx", "by_value", by_value, false},
    {"nvcc_signatures_sm80.ptx", "grid_constant", grid_constant, false},
    {"nvcc_signatures_sm80.ptx", "no_params", no_params, false},
    {"nvcc_signatures_sm80.ptx", "empty_body", no_params, false},
    {"nvcc_signatures_sm80.ptx", "scale_rows", scale, false},
    {"nvcc_signatures_sm80.ptx", "scale", scale, false},
    {"nvcc_signatures_sm80.ptx", "fold_ld_ret_st", fold, false},
    {"nvcc_signatures_sm80.ptx", "_Z10file_localPi", file_local, false},
    {"nvcc_signatures_sm80.ptx", "_ZN6shapes4fillIhLi3EEEvPT_S1_", fill_bytes, false},
    {"nvcc_signatures_sm80.ptx", "_ZN6shapes4fillIdLi2EEEvPT_S1_", fill_doubles, false},
    {"nvcc_half_sm90.ptx", "half_gate", half_gate, true},
    {"nvcc_half_sm90.ptx", "bf16_update", bf16_update, false},
    {0},
};
