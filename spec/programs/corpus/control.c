/* Kernels that branch and call. */
#include "corpus.h"

#include <stdlib.h>

enum { THREADS = 64, BLOCKS = 2, N = THREADS * BLOCKS };

static void call_direct(void)
{
    float *src = random_floats((size_t)4 * N, -5, 5), *dst = ARRAY(float, N);
    LAUNCH(BLOCKS, THREADS, on_device(src), on_device(dst));
    for (int i = 0; i < N; i++) {
        float low = INFINITY, high = -INFINITY;
        for (int j = 0; j <= i % 4; j++) {
            low = fminf(low, src[4 * i + j]);
            high = fmaxf(high, src[4 * i + j]);
        }
        expect_near(dst[i], (high - low) / (float)(1 + i % 4), 0);
    }
}

static void call_recursive(void)
{
    enum { NODES = 100 };
    int *heap = random_ints(NODES, 0, 100), *dst = ARRAY(int, NODES), best[2 * NODES + 1] = {0};
    LAUNCH(BLOCKS, THREADS, on_device(heap), on_device(dst), INT(NODES));
    for (int i = NODES - 1; i >= 0; i--) {
        best[i] = heap[i] + (best[2 * i + 1] > best[2 * i + 2] ? best[2 * i + 1] : best[2 * i + 2]);
        expect(dst[i], best[i]);
    }
}

static void call_indirect(void)
{
    float *src = random_floats(N, 0, 20), *dst = ARRAY(float, N);
    LAUNCH(BLOCKS, THREADS, on_device(src), on_device(dst));
    for (int i = 0; i < N; i++) {
        float x = src[i], by_pointer[] = {2 * x, x * x, -x}, by_class[] = {src[(int)x & 7], 1.5f * x};
        expect_near(dst[i], strcmp(kernel_name, "call_pointer") == 0 ? by_pointer[i % 3] : by_class[i % 2],
                    0);
    }
}

static void any_space(void)
{
    float *data = whole_floats(N), *dst = ARRAY(float, N);
    launch((struct shape){.grid = {BLOCKS}, .block = {THREADS}, .shared = THREADS * sizeof(float)},
           ARGUMENTS(on_device(data), on_device(dst)));
    for (int i = 0; i < N; i++) {
        int t = i % THREADS;
        double old = ((const float *)before(data))[i], wanted[] = {2 * t + 1, 0, old + t};
        expect_near(dst[i], wanted[t % 3], 0);
        expect_near(data[i], old + (t % 3 == 2), 0);
    }
}

static void shared_or_global(void)
{
    const unsigned pick = 0x8f31a6c5;
    float *data = whole_floats(N), *dst = ARRAY(float, N);
    int *in_shared = ARRAY(int, N);
    LAUNCH(BLOCKS, THREADS, on_device(data), on_device(dst), on_device(in_shared), &(unsigned){pick});
    for (int i = 0; i < N; i++) {
        double old = ((const float *)before(data))[i];
        bool shared = pick >> i % 32 & 1;
        expect_near(dst[i], shared ? 2 * old : old, 0);
        expect_near(data[i], old + !shared, 0);
        expect(in_shared[i], shared);
    }
}

static void report_negatives(void)
{
    float *values = random_floats(N, 0, 1);
    values[77] = -2.5f;
    const char *wanted = "values[77] = -2.500000 (odd)\n";
    const char *heard = launch_and_listen((struct shape){.grid = {BLOCKS}, .block = {THREADS}},
                                          ARGUMENTS(on_device(values), INT(N)));
    for (size_t i = 0; i <= strlen(wanted); i++)
        expect(heard[i], wanted[i]);
}

static void heap_round_trip(void)
{
    int *dst = ARRAY(int, THREADS);
    LAUNCH(1, THREADS, on_device(dst), INT(21));
    for (int i = 0; i < THREADS; i++)
        expect(dst[i], 10 + i);
}

struct machine {
    uint32_t acc, aux, cell;
};

static uint32_t reversed(uint32_t value)
{
    uint32_t result = 0;
    for (int bit = 0; bit < 32; bit++)
        result |= (value >> bit & 1) << (31 - bit);
    return result;
}

static uint32_t next_accumulator(uint8_t op, uint32_t acc, uint32_t aux)
{
    uint32_t dot = 1;
    for (int shift = 0; shift < 32; shift += 8)
        dot += (acc >> shift & 0xff) * (aux >> shift & 0xff);
    const uint32_t results[] = {
        acc,
        acc + aux,
        acc - aux,
        acc * (aux | 1),
        acc / (aux | 1),
        acc % (aux | 1),
        (uint32_t)__builtin_popcount(acc),
        acc ? (uint32_t)__builtin_clz(acc) : 32,
        reversed(acc),
        (acc & 0xff) | (aux & 0xff) << 8 | (acc & 0xff00) << 8 | (aux & 0xff00) << 16,
        aux << 7 | acc >> 25,
        acc,
        acc,
        acc,
        acc,
        (uint32_t)((uint64_t)acc * aux >> 32),
        (uint32_t)llabs((long long)(int)acc - (int)aux) + 3,
        dot,
        acc,
        acc,
        (uint32_t)sqrtf((float)acc),
        acc < aux ? acc : aux,
        acc > aux ? acc : aux,
        acc,
        acc ^ 0x9e3779b9u,
    };
    return results[op];
}

static uint32_t interpreted(const uint8_t *code, int length, struct machine m)
{
    for (int pc = 0; pc < length; pc++) {
        uint8_t op = code[pc];
        if (op == 0 || (op == 13 && m.acc == 0))
            return m.cell;
        if (op == 23)
            return UINT32_MAX;
        pc += op == 14 && (m.acc & 1);
        m.cell = op == 12 ? m.aux : m.cell;
        m.aux = op == 11 ? m.cell : op == 18 ? ~(m.aux ^ m.acc) : op == 19 ? ~m.aux : m.aux;
        m.acc = next_accumulator(op, m.acc, m.aux);
    }
    return m.acc;
}

static void interpret(void)
{
    static const uint8_t program[] = {1,  14, 3,  24, 18, 14, 8,  10, 12, 2,  9,  14, 15, 19, 16, 14, 17,
                                      24, 11, 14, 4,  1,  14, 5,  13, 14, 20, 1,  14, 21, 24, 14, 22, 14,
                                      6,  1,  14, 7,  1,  14, 14, 24, 8,  14, 23, 10, 14, 0,  3};
    uint8_t *code = memcpy(ARRAY(uint8_t, sizeof program), program, sizeof program);
    int *cells = random_ints(N, 0, 1 << 30);
    LAUNCH(BLOCKS, THREADS, on_device(code), INT(sizeof program), on_device(cells), INT(N - 5));
    for (uint32_t i = 0; i < N; i++) {
        uint32_t old = ((const uint32_t *)before(cells))[i];
        expect((uint32_t)cells[i],
               i < N - 5 ? interpreted(program, sizeof program, (struct machine){old, i, old}) : old);
    }
}

static void early_out(void)
{
    int *src = random_ints(N, -20, 400), *dst = ARRAY(int, N);
    src[9] = 0;
    LAUNCH(BLOCKS, THREADS, on_device(src), on_device(dst), INT(N - 3));
    for (int i = 0; i < N; i++) {
        int factor = src[i] > 1 ? 2 : src[i] < 0 ? -1 : src[i];
        while (src[i] > 1 && src[i] % factor)
            factor++;
        expect(dst[i], i < N - 3 ? factor : 0);
    }
}

static int halvings(int value)
{
    return value ? 32 - __builtin_clz((unsigned)value) : 1;
}

static void inline_asm(void)
{
    int *src = random_ints((size_t)4 * N, 0, 1 << 20), *dst = ARRAY(int, N);
    LAUNCH(BLOCKS, THREADS, on_device(src), on_device(dst), INT(N - 7));
    for (int i = 0; i < N; i++) {
        const int *own = src + (size_t)4 * i;
        if (strcmp(kernel_name, "asm_scopes") == 0)
            expect(dst[i], halvings(own[0] + own[1] + own[2]) + halvings(i));
        else if (strcmp(kernel_name, "asm_comments") == 0)
            expect(dst[i], own[1] + own[2]);
        else
            expect(dst[i], i < N - 7 ? own[i % 2 ? 2 : 0] : 0);
    }
}

static void asm_jump_table(void)
{
    int *dst = ARRAY(int, N);
    LAUNCH(BLOCKS, THREADS, on_device(dst));
    for (int i = 0; i < N; i++)
        expect(dst[i], 10 + i % 3 * 10);
}

static void bucketize(void)
{
    enum { EDGES = 37 };
    double *edges = ARRAY(double, EDGES), *keys = ARRAY(double, N);
    int *slots = ARRAY(int, N);
    for (int i = 0; i < EDGES; i++)
        edges[i] = 3 * i;
    for (int i = 0; i < N; i++)
        keys[i] = random_below(3 * EDGES);
    LAUNCH(BLOCKS, THREADS, on_device(edges), INT(EDGES), on_device(keys), on_device(slots), INT(N));
    for (int i = 0; i < N; i++)
        expect(slots[i], ((int)keys[i] + 2) / 3);
}

static void nbody(void)
{
    enum { BODIES = 70 };
    float(*bodies)[4] = (void *)random_floats((size_t)4 * BODIES, 0, 4),
    (*accel)[4] = (void *)ARRAY(float, (size_t)4 * BODIES);
    int *done = ARRAY(int, 1);
    LAUNCH(BLOCKS, THREADS, on_device(bodies), on_device(accel), on_device(done), INT(BODIES));
    for (int i = 0; i < 3 * BODIES; i++) {
        const float *self = bodies[i / 3];
        double pull = 0;
        for (int j = 0; j < BODIES; j++) {
            double gap[3] = {bodies[j][0] - self[0], bodies[j][1] - self[1], bodies[j][2] - self[2]};
            pull += gap[i % 3] * bodies[j][3] *
                    pow(gap[0] * gap[0] + gap[1] * gap[1] + gap[2] * gap[2] + 0.01, -1.5);
        }
        expect_near(accel[i / 3][i % 3], pull, 1e-4);
    }
    expect(*done, BODIES);
}

/* The peaks come in any order, so they are checked by their places. */
static void find_peaks(void)
{
    float *signal = random_floats(N, 0, 1), heights[N] = {0};
    struct peak {
        int where;
        float height;
    } *peaks = ARRAY(struct peak, N);
    int *found = ARRAY(int, 1), count = 0;
    LAUNCH(BLOCKS, THREADS, on_device(signal), on_device(peaks), on_device(found), INT(N));
    for (int i = 0; i < *found && i < N; i++)
        heights[(unsigned)peaks[i].where % N] = peaks[i].height;
    for (int i = 0; i < N; i++) {
        bool is_peak = i % THREADS && (i + 1) % THREADS && signal[i] > fmaxf(signal[i - 1], signal[i + 1]);
        expect_near(heights[i], is_peak ? signal[i] : 0, 0);
        count += is_peak;
    }
    expect(*found, count);
}

const struct test_case control_cases[] = {
    {"nvcc_calls_sm80.ptx", "call_direct", call_direct, false},
    {"nvcc_calls_sm80.ptx", "call_recursive", call_recursive, false},
    {"nvcc_calls_sm80.ptx", "call_pointer", call_indirect, false},
    {"nvcc_calls_sm80.ptx", "call_virtual", call_indirect, false},
    {"nvcc_generic_sm80.ptx", "shared_or_global", shared_or_global, false},
    {"nvcc_generic_sm80.ptx", "any_space", any_space, false},
    {"nvcc_printf_sm80.ptx", "report_negatives", report_negatives, false},
    {"nvcc_printf_sm80.ptx", "heap_round_trip", heap_round_trip, false},
    {"nvcc_switch_sm80.ptx", "interpret", interpret, false},
    {"nvcc_switch_sm80.ptx", "early_out", early_out, false},
    {"nvcc_inline_asm_sm80.ptx", "asm_scopes", inline_asm, false},
    {"nvcc_inline_asm_sm80.ptx", "asm_comments", inline_asm, false},
    {"nvcc_inline_asm_sm80.ptx", "asm_predicates", inline_asm, false},
    {"nvcc_inline_asm_sm80.ptx", "asm_jump_table", asm_jump_table, false},
    {"nvcc_debug_sm80.ptx", "find_peaks", find_peaks, false},
    {"clang_unoptimised_sm80.ptx", "_Z9bucketizePKdiS0_Pii", bucketize, false},
    {"clang_nbody_sm80.ptx", "nbody", nbody, false},
    {0},
};
