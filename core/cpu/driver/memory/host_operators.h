/* The functions that the CPU device exports besides CUDA's. core/python/neutrino_layer/cpu_device.py calls
 * them. A device stands for its primary context. */
#ifndef NEUTRINO_CPU_DRIVER_MEMORY_HOST_OPERATORS_H
#define NEUTRINO_CPU_DRIVER_MEMORY_HOST_OPERATORS_H

#include "cpu/driver/driver.h"

#pragma GCC visibility push(default)

/* Where the host can read and write device memory until it is freed. NULL unless it is all allocated. */
void *neutrinoHostView(CUdeviceptr address, size_t bytes);

/* Each waits at most that long for the work submitted so far, and then gives CUDA_ERROR_NOT_READY. A stream
 * that is capturing gives CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, and its capture goes on. */
CUresult neutrinoAwaitStream(CUdevice device, CUstream stream, unsigned milliseconds);
CUresult neutrinoAwaitDevice(CUdevice device, unsigned milliseconds);

uint64_t neutrinoKernelsRun(CUdevice device);

/* host_product.c: adds the product of two row-major matrices to `sums`, term by term in the order of k. The
 * device's matrix instructions add in that order, so a kernel and its reference agree, as they do on a GPU.
 */
void neutrinoMultiply(float *sums, const float *left, const float *right, size_t m, size_t n, size_t k);

#pragma GCC visibility pop

#endif
