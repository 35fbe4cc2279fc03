#include "capture/calls.h"

struct capture_calls capture_calls;

void capture_calls_find(void *library, void *(*look_up)(void *library, const char *name))
{
#define X(name) capture_calls.name = (__typeof__(name) *)look_up(library, #name);
    CAPTURE_CALLS(X)
#undef X
}

const char *cuda_error_name(CUresult result)
{
    const char *name = NULL;
    return CUDA_CALL(cuGetErrorName, result, &name) == CUDA_SUCCESS && name ? name : "an unknown error";
}

bool cuda_check(CUresult result, const char *what, struct error *err)
{
    return result == CUDA_SUCCESS || error_set(err, "%s failed with %s", what, cuda_error_name(result));
}
