/* The driver's and the runtime's functions. They are looked up at first use, since the library is preloaded
 * into processes that never touch CUDA. A tool that watches the driver sees these calls as the program's. */
#ifndef NEUTRINO_CPU_BLAS_IMPORTS_H
#define NEUTRINO_CPU_BLAS_IMPORTS_H

#include "cpu/blas/call.h"
#include "cpu/host_functions.h"

#include <cuda_runtime_api.h>

/* clang-format off */
#define DRIVER_IMPORTS(X) X(cuLaunchKernel) X(neutrinoHostKernel) X(neutrinoHostView) X(neutrinoMultiply)
#define RUNTIME_IMPORTS(X) \
    X(cudaDeviceGetAttribute) X(cudaGetDevice) X(cudaGetErrorName) X(cudaMemcpy2DAsync) \
    X(cudaStreamIsCapturing) X(cudaStreamSynchronize) X(cudaGetDeviceCount) X(cudaSetDevice) X(cudaMalloc) \
    X(cudaFree)
/* clang-format on */

extern struct imports {
#define X(name) __typeof__(name) *(name);
    DRIVER_IMPORTS(X)
    RUNTIME_IMPORTS(X)
#undef X
} imports;

/* Fills `imports`, and sees that the thread has a context and that the stream is one. */
cublasStatus_t imports_prepare(const char *name, cudaStream_t stream);

/* Success, or `failure` and a message that names CUDA's error. */
cublasStatus_t imports_check(const char *name, int error, cublasStatus_t failure);

#endif
