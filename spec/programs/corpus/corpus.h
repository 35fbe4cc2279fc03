/* What a case needs to launch one kernel of the corpus and to check it. Any failure of the driver ends
 * the case, and is reported as its result. */
#ifndef CORPUS_H
#define CORPUS_H

#include <cuda.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct test_case {
    const char *file;
    const char *kernel;
    void (*run)(void);
    bool varies; /* right results may still differ with the order in which threads run */
};

/* Each list ends with a zeroed case. */
extern const struct test_case plain_cases[], control_cases[], cooperating_cases[], matrix_cases[],
    triton_cases[];

/* The name of the kernel in hand, for a function that serves several. */
extern const char *kernel_name;

/* Zeroed host arrays, each with a twin on the device. A launch copies all of them there and back. */
void *array(size_t count, size_t size);
#define ARRAY(type, count) ((type *)array(count, sizeof(type)))
CUdeviceptr *on_device(const void *array);

/* A module's variable, as such an array. */
void *variable(const char *name);

/* What an array held before the launch. */
const void *before(const void *array);

/* Each case sees the same sequence on every run. */
uint32_t random_below(uint32_t limit);
float *random_floats(size_t count, float low, float high);
int *random_ints(size_t count, int low, int high);

/* Small whole numbers, whose sums are exact in any order. */
float *whole_floats(size_t count);

uint16_t *random_halves(size_t count, float low, float high);
float from_half(uint16_t bits);
uint16_t to_half(float value);

struct shape {
    unsigned grid[2];
    unsigned block[2];
    unsigned shared;
    bool cooperative;
};

void launch(struct shape shape, void **arguments);
#define ARGUMENTS(...) ((void *[]){__VA_ARGS__})
#define LAUNCH(blocks, threads, ...) \
    launch((struct shape){.grid = {blocks}, .block = {threads}}, ARGUMENTS(__VA_ARGS__))
#define INT(value) (&(int){value})
#define FLOAT(value) (&(float){value})

/* Launches, and returns what the kernel printed. */
const char *launch_and_listen(struct shape shape, void **arguments);

/* Each adds `got` to the checksum. The tolerance is relative above 1, and absolute below. */
void expect(int64_t got, int64_t wanted);
void expect_near(double got, double wanted, double tolerance);

/* For main.c. */
struct verdict {
    uint64_t checksum;
    unsigned long checks;
    char problem[256]; /* the first */
};

struct verdict run_case(const struct test_case *test, const char *path);

#endif
