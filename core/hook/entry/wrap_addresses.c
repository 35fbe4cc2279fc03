/* Calls that hand the program memory which it did not allocate: a module's variables, another process's
 * allocation, and buffers shared with a graphics API. A kernel may be given any of them. */
#include "hook/device/allocations.h"
#include "hook/record/session.h"

/* The caller may have asked for only one of the two, or neither. */
static CUresult found(CUresult result, CUdeviceptr base, size_t size, const char *name, CUdeviceptr *dptr,
                      size_t *bytes)
{
    if (result != CUDA_SUCCESS)
        return result;
    if (dptr && session_is_on())
        allocations_add(base, size, name);
    if (dptr)
        *dptr = base;
    if (bytes)
        *bytes = size;
    return result;
}

CUresult cuModuleGetGlobal_v2(CUdeviceptr *dptr, size_t *bytes, CUmodule hmod, const char *name)
{
    CUdeviceptr base = 0;
    size_t size = 0;
    CUresult result =
        FORWARD(cuModuleGetGlobal_v2, dptr ? &base : NULL, dptr || bytes ? &size : NULL, hmod, name);
    return found(result, base, size, name, dptr, bytes);
}

CUresult cuLibraryGetGlobal(CUdeviceptr *dptr, size_t *bytes, CUlibrary library, const char *name)
{
    CUdeviceptr base = 0;
    size_t size = 0;
    CUresult result =
        FORWARD(cuLibraryGetGlobal, dptr ? &base : NULL, dptr || bytes ? &size : NULL, library, name);
    return found(result, base, size, name, dptr, bytes);
}

CUresult cuLibraryGetManaged(CUdeviceptr *dptr, size_t *bytes, CUlibrary library, const char *name)
{
    CUdeviceptr base = 0;
    size_t size = 0;
    CUresult result =
        FORWARD(cuLibraryGetManaged, dptr ? &base : NULL, dptr || bytes ? &size : NULL, library, name);
    return found(result, base, size, name, dptr, bytes);
}

CUresult cuGraphicsResourceGetMappedPointer_v2(CUdeviceptr *pDevPtr, size_t *pSize,
                                               CUgraphicsResource resource)
{
    CUdeviceptr base = 0;
    size_t size = 0;
    CUresult result = FORWARD(cuGraphicsResourceGetMappedPointer_v2, pDevPtr ? &base : NULL,
                              pDevPtr || pSize ? &size : NULL, resource);
    return found(result, base, size, NULL, pDevPtr, pSize);
}

CUresult cuExternalMemoryGetMappedBuffer(CUdeviceptr *devPtr, CUexternalMemory extMem,
                                         const CUDA_EXTERNAL_MEMORY_BUFFER_DESC *bufferDesc)
{
    CUresult result = FORWARD(cuExternalMemoryGetMappedBuffer, devPtr, extMem, bufferDesc);
    if (result == CUDA_SUCCESS && session_is_on())
        allocations_add(*devPtr, bufferDesc->size, NULL);
    return result;
}

/* A handle may be opened many times, and stays mapped until it has been closed as often. A name makes the
 * list count its users. */
CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *pdptr, CUipcMemHandle handle, unsigned int Flags)
{
    CUresult result = FORWARD(cuIpcOpenMemHandle_v2, pdptr, handle, Flags);
    CUdeviceptr base = 0;
    size_t size = 0;
    if (result == CUDA_SUCCESS && session_is_on() &&
        driver.cuMemGetAddressRange_v2(&base, &size, *pdptr) == CUDA_SUCCESS)
        allocations_add(*pdptr, base + size - *pdptr, "another process's memory");
    return result;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr dptr)
{
    if (recorder_has_started())
        allocations_remove(dptr, 1);
    return FORWARD(cuIpcCloseMemHandle, dptr);
}
