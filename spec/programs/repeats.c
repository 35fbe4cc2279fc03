/* Launches repeats.cu's kernel once for each argument, on new buffers.
 *
 *     repeats MODULE COUNT,STEP... */
#include <cuda.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    CUcontext context;
    CUmodule module;
    CUfunction function;
    if (argc < 2 || cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
        cuModuleLoad(&module, argv[1]) || cuModuleGetFunction(&function, module, "axpy"))
        return 3;
    for (char **word = argv + 2; *word; word++) {
        char *rest;
        int count = (int)strtol(*word, &rest, 10), step = (int)strtol(rest + 1, NULL, 10);
        CUdeviceptr x, y;
        void *arguments[] = {&x, &y, &count, &step};
        if (cuMemAlloc(&x, count * sizeof(float)) || cuMemAlloc(&y, count * sizeof(float)) ||
            cuLaunchKernel(function, 256, 1, 1, 256, 1, 1, 0, NULL, arguments, NULL))
            return 3;
    }
    return cuCtxSynchronize() ? 3 : 0;
}
