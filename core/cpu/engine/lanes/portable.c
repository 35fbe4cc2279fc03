/* The lane code for any host, and the choice between the builds. Both give the same results. */
#include "cpu/engine/lanes/execute.h"

#include <stdlib.h>

extern const struct lane_code *const avx2_lane_code;

static const struct lane_code *chosen = &this_lane_code;

static void choose_lane_code(void)
{
#if defined(__x86_64__) && !defined(__clang__)
    const char *portable = getenv("NEUTRINO_CPU_PORTABLE");
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2") &&
        !(portable && strcmp(portable, "1") == 0))
        chosen = avx2_lane_code;
#endif
}

const struct lane_code *lane_code(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose_lane_code);
    return chosen;
}
