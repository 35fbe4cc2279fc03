/* The program that `neutrino doctor` probes. It describes the devices, and launches one kernel on the first.
 */
#include "cli/cli.h"

#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>

static const char ptx[] = ".version 6.3\n.target sm_50\n.address_size 64\n"
                          ".visible .entry self_test(.param .u64 out)\n{\n"
                          "\t.reg .u32 %thread;\n\t.reg .u64 %address;\n"
                          "\tld.param.u64 %address, [out];\n\tmov.u32 %thread, %tid.x;\n"
                          "\tmad.wide.u32 %address, %thread, 4, %address;\n"
                          "\tst.global.u32 [%address], %thread;\n\tret;\n}\n";

static void *library;

static bool succeeded(const char *call, CUresult result)
{
    if (result != CUDA_SUCCESS)
        warn_user("the self-test's %s failed with error %d", call, (int)result);
    return result == CUDA_SUCCESS;
}

/* The name is expanded first, so that it is that of the version which cuda.h declares. */
#define SPELT(name) #name
#define CALL(name, ...)                                                                   \
    succeeded(#name, dlsym(library, SPELT(name))                                          \
                         ? ((__typeof__(name) *)dlsym(library, SPELT(name)))(__VA_ARGS__) \
                         : CUDA_ERROR_NOT_SUPPORTED)

static bool describe_device(CUdevice device)
{
    char name[256] = "";
    int major = 0, minor = 0;
    return CALL(cuDeviceGetName, name, sizeof name - 1, device) &&
           CALL(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device) &&
           CALL(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device) &&
           printf("ok      device %d: %s, sm_%d%d\n", device, name, major, minor) > 0;
}

static bool describe(void)
{
    int version = 0, count = 0;
    bool ok = CALL(cuInit, 0) && CALL(cuDriverGetVersion, &version) && CALL(cuDeviceGetCount, &count) &&
              printf("ok      driver: CUDA %d.%d\n", version / 1000, version % 1000 / 10) > 0;
    for (CUdevice device = 0; ok && device < count; device++)
        ok = describe_device(device);
    return ok;
}

static bool launch(uint32_t results[SELF_TEST_THREADS])
{
    CUcontext context = NULL;
    CUmodule module = NULL;
    CUfunction function = NULL;
    CUdeviceptr out = 0;
    size_t bytes = SELF_TEST_THREADS * sizeof *results;
    return CALL(cuDevicePrimaryCtxRetain, &context, 0) && CALL(cuCtxSetCurrent, context) &&
           CALL(cuModuleLoadData, &module, ptx) &&
           CALL(cuModuleGetFunction, &function, module, "self_test") && CALL(cuMemAlloc, &out, bytes) &&
           CALL(cuLaunchKernel, function, 1, 1, 1, SELF_TEST_THREADS, 1, 1, 0, NULL, (void *[]){&out},
                NULL) &&
           CALL(cuMemcpyDtoH, results, out, bytes);
}

bool self_test(void)
{
    uint32_t results[SELF_TEST_THREADS] = {0};
    library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library) {
        warn_user("%s", dlerror());
        return false;
    }
    if (!describe() || !launch(results))
        return false;
    for (uint32_t thread = 0; thread < SELF_TEST_THREADS; thread++) {
        if (results[thread] != thread) {
            warn_user("the self-test's thread %u stored %u", thread, results[thread]);
            return false;
        }
    }
    return true;
}
