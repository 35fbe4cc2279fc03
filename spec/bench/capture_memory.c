/* capture_memory MIB random|zeros [FILE]
 *
 * Fills device memory and launches a kernel on it; with FILE, copies the memory there instead.
 * Prints the seconds that this took, the CPU seconds, and the process's peak memory in KiB. */
#include <cuda.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

enum { MIB = 1 << 20 };

static const char ptx[] = ".version 7.0\n.target sm_75\n.address_size 64\n"
                          ".visible .entry touch(.param .u64 data)\n{\n.reg .b64 %data;\n"
                          "ld.param.u64 %data, [data];\nst.global.f32 [%data], 2.0;\nret;\n}\n";

static float piece[MIB / sizeof(float)];

static void check(int failed)
{
    if (failed) {
        fprintf(stderr, "capture_memory: a call failed with %d\n", failed);
        exit(1);
    }
}

static double now(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void fill_with_random_floats(void)
{
    static uint64_t state = 1;
    for (size_t i = 0; i < sizeof piece / sizeof *piece; i++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        piece[i] = (float)(int32_t)(state >> 32) * 0x1p-31f;
    }
}

static void copy_to_file(CUdeviceptr data, size_t pieces, const char *path)
{
    FILE *file = fopen(path, "wb");
    check(!file);
    for (size_t i = 0; i < pieces; i++)
        check(cuMemcpyDtoH(piece, data + i * MIB, MIB) || fwrite(piece, MIB, 1, file) != 1);
    check(fclose(file));
}

int main(int argc, char **argv)
{
    CUcontext context = NULL;
    CUmodule module = NULL;
    CUfunction touch = NULL;
    CUdeviceptr data = 0;
    struct rusage usage;
    check(argc < 3);
    size_t pieces = strtoul(argv[1], NULL, 10);
    check(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
          cuModuleLoadData(&module, ptx) || cuModuleGetFunction(&touch, module, "touch") ||
          cuMemAlloc(&data, pieces * MIB));
    for (size_t i = 0; i < pieces; i++) {
        if (strcmp(argv[2], "random") == 0)
            fill_with_random_floats();
        check(cuMemcpyHtoD(data + i * MIB, piece, MIB));
    }
    check(cuCtxSynchronize());
    double began = now(CLOCK_MONOTONIC), cpu_before = now(CLOCK_PROCESS_CPUTIME_ID);
    if (argc > 3)
        copy_to_file(data, pieces, argv[3]);
    else
        check(cuLaunchKernel(touch, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&data}, NULL) ||
              cuCtxSynchronize());
    check(getrusage(RUSAGE_SELF, &usage));
    printf("%f %f %ld\n", now(CLOCK_MONOTONIC) - began, now(CLOCK_PROCESS_CPUTIME_ID) - cpu_before,
           usage.ru_maxrss);
    return 0;
}
