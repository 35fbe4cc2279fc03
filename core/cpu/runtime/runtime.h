/* The CPU device's libcudart. It is written on the public driver API, which it reaches as NVIDIA's runtime
 * does, so whatever intercepts that one intercepts this. The two APIs number their errors, flags and
 * attributes alike, and share their handles. */
#ifndef NEUTRINO_CPU_RUNTIME_RUNTIME_H
#define NEUTRINO_CPU_RUNTIME_RUNTIME_H

#define CUDA_ENABLE_DEPRECATED
#pragma GCC visibility push(default)
#include <cuda.h>
#include <cudaProfiler.h>
#include <cuda_profiler_api.h>
#include <cuda_runtime_api.h>
#pragma GCC visibility pop

#include "base/error.h"
#include "base/text.h"
#include "cpu/runtime/imports.h"

#include <stdint.h>

/* For what compiled programs call but the public headers do not declare. */
#define EXPORTED __attribute__((visibility("default")))

struct driver {
#define DECLARE(name) __typeof__(name) *name;
    DRIVER_FUNCTIONS(DECLARE)
#undef DECLARE
};

/* Set while a call that came through a _ptsz or _ptds name lasts. */
extern _Thread_local bool per_thread_stream;

/* The driver's functions for this thread's default stream. Needs runtime_start. */
const struct driver *driver(void);

/* Loads and initialises the driver. */
cudaError_t runtime_start(void);

/* Also makes sure that the thread has a live context: its device's primary one, unless it chose another. */
cudaError_t runtime_activate(void);

cudaError_t runtime_primary_context(int device, CUcontext *context);

/* Keeps a failure for cudaGetLastError, and returns it. */
cudaError_t runtime_finish(cudaError_t result);

#define DRIVER(function, ...) ((cudaError_t)driver()->function(__VA_ARGS__))

#define TRY(expression)                              \
    do {                                             \
        cudaError_t result_ = expression;            \
        if (result_ != cudaSuccess)                  \
            return runtime_finish(result_), result_; \
    } while (0)

#define REQUIRE(condition) TRY((condition) ? cudaSuccess : cudaErrorInvalidValue)

/* A whole call that is one call of the driver's, with a context or without the need of one. */
#define FORWARD(function, ...) runtime_finish(runtime_activate() ?: DRIVER(function, __VA_ARGS__))
#define FORWARD_PLAIN(function, ...) runtime_finish(runtime_start() ?: DRIVER(function, __VA_ARGS__))

static inline CUdeviceptr address_of(const void *pointer)
{
    return (uintptr_t)pointer;
}

/* Both take the address of a kernel's host stub, or a handle that the program got from the driver. The first
 * gives a CUkernel where there is one, which a launch takes as a function. Both need a context. */
cudaError_t registry_kernel(const void *stub, CUfunction *kernel, bool *is_kernel);
cudaError_t registry_function(const void *stub, CUfunction *function);

/* The stub of a kernel, or NULL. */
const void *registry_stub(CUkernel kernel);

/* The address of `bytes` bytes at `offset` in a variable. `size` is optional. */
cudaError_t registry_variable(const void *symbol, size_t offset, size_t bytes, void **address, size_t *size);

/* A reset takes the managed variables with it; this points the host at their successors. */
void registry_refresh_managed(void);

cudaError_t describe_copy(const struct cudaMemcpy3DParms *params, CUDA_MEMCPY3D *copy);

/* The parameters of a copy of one row. */
struct cudaMemcpy3DParms describe_row(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind);

cudaError_t describe_launch(const cudaLaunchConfig_t *config, CUlaunchConfig *launch);

#endif
