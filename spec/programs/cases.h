/* A program of cases. With no argument it lists them, and with one it runs that case in a fresh process.
 * KERNELS names the image of kernels.cu. */
#ifndef NEUTRINO_SPEC_CASES_H
#define NEUTRINO_SPEC_CASES_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct {
    const char *name;
    void (*run)(void);
} cases[64];
static int case_count;

#define CASE(title)                                            \
    static void title(void);                                   \
    __attribute__((constructor)) static void add_##title(void) \
    {                                                          \
        cases[case_count].name = #title;                       \
        cases[case_count++].run = title;                       \
    }                                                          \
    static void title(void)

static void expect_equal(long long expected, long long actual, const char *text, int line)
{
    if (expected == actual)
        return;
    fprintf(stderr, "line %d: %s gave %lld, not %lld\n", line, text, actual, expected);
    _Exit(1);
}

#define EQUAL(expected, actual) expect_equal((long long)(expected), (long long)(actual), #actual, __LINE__)
#define EXPECT(condition) EQUAL(true, (condition) != 0)
#define OK(call) EQUAL(0, call)

int main(int argc, char **argv)
{
    for (int i = 0; i < case_count; i++) {
        if (argc < 2) {
            puts(cases[i].name);
        } else if (strcmp(argv[1], cases[i].name) == 0) {
            cases[i].run();
            return 0;
        }
    }
    return argc >= 2;
}

#endif
