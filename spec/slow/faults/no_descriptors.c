/* Can open no file while it starts CUDA, and then uses it. */
#include <cuda.h>
#include <sys/resource.h>

int main(void)
{
    struct rlimit usual;
    CUcontext context;
    CUdeviceptr memory;
    int version;
    if (cuDriverGetVersion(&version) || getrlimit(RLIMIT_NOFILE, &usual) ||
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, usual.rlim_max}))
        return 3;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
        cuMemAlloc(&memory, 4))
        return 4;
    return setrlimit(RLIMIT_NOFILE, &usual);
}
