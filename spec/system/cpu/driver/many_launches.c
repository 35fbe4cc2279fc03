/* Prints the host's time for a launch of an empty kernel, and the peak memory, for the benchmark. */
#include "device.h"

#include <sys/resource.h>
#include <time.h>

static double microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static void measure(const char *manner, int count, bool waits)
{
    CUfunction empty = kernel("empty");
    double began = microseconds();
    for (int i = 0; i < count; i++) {
        OK(launch_one(empty, NULL, NULL));
        if (waits)
            OK(cuCtxSynchronize());
    }
    OK(cuCtxSynchronize());
    struct rusage usage;
    OK(getrusage(RUSAGE_SELF, &usage));
    printf("%7d empty launches, %-16s %5.1f us each, peak memory %.1f MB\n", count, manner,
           (microseconds() - began) / count, (double)usage.ru_maxrss / 1024);
}

CASE(launch)
{
    OK(cuInit(0));
    OK(cuCtxCreate(&context, NULL, 0, 0));
    OK(cuModuleLoadData(&module, PTX_HEADER ".entry empty() { ret; }"));
    measure("each waited for:", 20000, true);
    measure("queued:", 20000, false);
    measure("queued:", 1000000, false);
}
