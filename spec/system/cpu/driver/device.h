/* What the cases on the driver API share. */
#ifndef NEUTRINO_SPEC_CPU_DRIVER_DEVICE_H
#define NEUTRINO_SPEC_CPU_DRIVER_DEVICE_H

#include "../../../programs/cases.h"

#include <cuda.h>
#include <pthread.h>
#include <unistd.h>

#define FAILS(error, call) EQUAL(CUDA_ERROR_##error, call)

static CUcontext context;
static CUmodule module;

static inline void start(void)
{
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    OK(cuModuleLoad(&module, getenv("KERNELS")));
}

static inline CUfunction kernel(const char *name)
{
    CUfunction function = NULL;
    OK(cuModuleGetFunction(&function, module, name));
    return function;
}

static inline CUresult launch_one(CUfunction function, CUstream stream, void **params)
{
    return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, params, NULL);
}

static inline CUresult append(void *number, int digit, CUstream stream)
{
    return launch_one(kernel("append"), stream, (void *[]){&number, &digit});
}

/* A zero that the host and the device both reach. */
static inline int *pinned_int(void)
{
    void *memory = NULL;
    OK(cuMemHostAlloc(&memory, sizeof(int), CU_MEMHOSTALLOC_DEVICEMAP));
    *(int *)memory = 0;
    return memory;
}

static inline CUdeviceptr device_bytes(size_t bytes)
{
    CUdeviceptr address = 0;
    OK(cuMemAlloc(&address, bytes));
    return address;
}

static inline int read_int(CUdeviceptr address)
{
    int value = 0;
    OK(cuMemcpyDtoH(&value, address, sizeof value));
    return value;
}

static inline CUstream new_stream(unsigned flags)
{
    CUstream stream = NULL;
    OK(cuStreamCreate(&stream, flags));
    return stream;
}

static inline CUevent new_event(void)
{
    CUevent event = NULL;
    OK(cuEventCreate(&event, 0));
    return event;
}

static inline CUevent record(CUstream stream)
{
    CUevent event = new_event();
    OK(cuEventRecord(event, stream));
    return event;
}

/* Holds a stream up until the host writes to the flag that it returns. */
static inline volatile int *block(CUstream stream)
{
    int *flag = pinned_int();
    OK(launch_one(kernel("spin"), stream, (void *[]){&flag}));
    return flag;
}

static inline void on_another_thread(void *(*run)(void *), void *argument)
{
    pthread_t thread;
    OK(pthread_create(&thread, NULL, run, argument));
    OK(pthread_join(thread, NULL));
}

#define PTX_HEADER ".version 8.0\n.target sm_80\n.address_size 64\n"

#endif
