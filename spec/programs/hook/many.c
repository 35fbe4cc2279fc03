/* Launches a kernel of one thread and four parameters as often as its argument says, and prints its peak
 * memory in KiB. With a second argument it rests after every 50, so that few are in flight, and calls getppid
 * as a mark when that many are left. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

static const char ptx[] = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .global .u32 word;\n"
                          ".visible .entry tiny(.param .u32 n, .param .f32 a, .param .u64 x, .param .u64 y)\n"
                          "{ st.global.u32 [word], 1; ret; }\n";

int main(int argc, char **argv)
{
    CUcontext context = NULL;
    CUmodule module = NULL;
    CUfunction function = NULL;
    struct rusage usage;
    void *arguments[] = {&(int){0}, &(float){0}, &(CUdeviceptr){0}, &(CUdeviceptr){0}};
    if (argc < 2 || cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
        cuModuleLoadData(&module, ptx) || cuModuleGetFunction(&function, module, "tiny"))
        return 1;
    for (long left = strtol(argv[1], NULL, 10); left > 0; left--) {
        if (argc > 2 && left == strtol(argv[2], NULL, 10))
            getppid();
        if (cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL))
            return 1;
        if (argc > 2 && left % 50 == 0)
            usleep(100000);
    }
    if (cuCtxSynchronize() || getrusage(RUSAGE_SELF, &usage))
        return 1;
    printf("%ld\n", usage.ru_maxrss);
    return 0;
}
