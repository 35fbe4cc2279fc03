/* Code that the program loads itself, and the variables of code that it was compiled with. */
#include "cpu/runtime/runtime.h"

cudaError_t cudaLibraryLoadData(cudaLibrary_t *library, const void *image, enum cudaJitOption *jit_options,
                                void **jit_values, unsigned jit_count, enum cudaLibraryOption *options,
                                void **values, unsigned count)
{
    return FORWARD_PLAIN(cuLibraryLoadData, library, image, (CUjit_option *)jit_options, jit_values,
                         jit_count, (CUlibraryOption *)options, values, count);
}

cudaError_t cudaLibraryLoadFromFile(cudaLibrary_t *library, const char *path, enum cudaJitOption *jit_options,
                                    void **jit_values, unsigned jit_count, enum cudaLibraryOption *options,
                                    void **values, unsigned count)
{
    return FORWARD_PLAIN(cuLibraryLoadFromFile, library, path, (CUjit_option *)jit_options, jit_values,
                         jit_count, (CUlibraryOption *)options, values, count);
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library)
{
    return FORWARD_PLAIN(cuLibraryUnload, library);
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t *kernel, cudaLibrary_t library, const char *name)
{
    return FORWARD_PLAIN(cuLibraryGetKernel, kernel, library, name);
}

cudaError_t cudaLibraryGetKernelCount(unsigned *count, cudaLibrary_t library)
{
    return FORWARD_PLAIN(cuLibraryGetKernelCount, count, library);
}

cudaError_t cudaLibraryEnumerateKernels(cudaKernel_t *kernels, unsigned count, cudaLibrary_t library)
{
    return FORWARD_PLAIN(cuLibraryEnumerateKernels, kernels, count, library);
}

cudaError_t cudaLibraryGetGlobal(void **address, size_t *bytes, cudaLibrary_t library, const char *name)
{
    return FORWARD(cuLibraryGetGlobal, (CUdeviceptr *)address, bytes, library, name);
}

cudaError_t cudaLibraryGetManaged(void **address, size_t *bytes, cudaLibrary_t library, const char *name)
{
    return FORWARD(cuLibraryGetManaged, (CUdeviceptr *)address, bytes, library, name);
}

cudaError_t cudaGetSymbolAddress(void **address, const void *symbol)
{
    return runtime_finish(registry_variable(symbol, 0, 0, address, NULL));
}

cudaError_t cudaGetSymbolSize(size_t *size, const void *symbol)
{
    void *address = NULL;
    REQUIRE(size);
    return runtime_finish(registry_variable(symbol, 0, 0, &address, size));
}
