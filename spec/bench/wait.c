/* Prints the median time, in ns, of a wait that follows a launch, and of one with nothing to wait for. With
 * an argument, the host pauses for that many microseconds before each launch. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { ROUNDS = 2000 };

static const char ptx[] = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .global .u32 word;\n"
                          ".visible .entry tiny() { st.global.u32 [word], 1; ret; }\n";

static long now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static int ascending(const void *a, const void *b)
{
    return (*(const long *)a > *(const long *)b) - (*(const long *)a < *(const long *)b);
}

static long median(long *times)
{
    qsort(times, ROUNDS, sizeof *times, ascending);
    return times[ROUNDS / 2];
}

int main(int argc, char **argv)
{
    static long busy[ROUNDS], idle[ROUNDS];
    CUcontext context = NULL;
    CUmodule module = NULL;
    CUfunction function = NULL;
    unsigned pause = argc > 1 ? (unsigned)strtoul(argv[1], NULL, 10) : 0;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
        cuModuleLoadData(&module, ptx) || cuModuleGetFunction(&function, module, "tiny"))
        return 1;
    for (int i = 0; i < ROUNDS; i++) {
        if (pause)
            usleep(pause);
        if (cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL))
            return 1;
        long launched = now_ns();
        if (cuCtxSynchronize())
            return 1;
        long ended = now_ns();
        if (cuCtxSynchronize())
            return 1;
        busy[i] = ended - launched;
        idle[i] = now_ns() - ended;
    }
    printf("%ld %ld\n", median(busy), median(idle));
    return 0;
}
