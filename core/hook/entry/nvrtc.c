/* NVRTC's cubins hold no PTX, but NVRTC has it. */
#include "hook/driver/symbols.h"
#include "hook/entry/toolkit.h"
#include "image/origin.h"

#include <errno.h>
#include <stdlib.h>

enum { NVRTC_SUCCESS = 0, NVRTC_ERROR_INTERNAL_ERROR = 11 };

typedef int get_function(void *program, char *output);
typedef int size_function(void *program, size_t *size);

/* The caller frees the result, which is NULL if there is none. */
static char *ptx_of(void *library, void *program)
{
    size_function *get_size = symbols_beside(library, "nvrtcGetPTXSize");
    get_function *get_ptx = symbols_beside(library, "nvrtcGetPTX");
    size_t size = 0;
    char *ptx =
        get_size && get_ptx && get_size(program, &size) == NVRTC_SUCCESS && size > 1 ? malloc(size) : NULL;
    if (ptx && get_ptx(program, ptx) == NVRTC_SUCCESS)
        return ptx;
    free(ptx);
    return NULL;
}

static void remember(void *library, void *program, const char *cubin)
{
    size_function *get_size = symbols_beside(library, "nvrtcGetCUBINSize");
    size_t size = 0;
    /* A virtual architecture gives no cubin. */
    if (!get_size || get_size(program, &size) != NVRTC_SUCCESS || size == 0)
        return;
    struct error err;
    struct image *image = image_from_driver(cubin, true, &err);
    char *ptx = image ? ptx_of(library, program) : NULL;
    if (ptx)
        origin_remember_ptx(image, ptx);
    free(ptx);
    image_free(image);
}

static int wrap_nvrtcGetCUBIN(get_function *real, void *program, char *cubin)
{
    int result = real ? real(program, cubin) : NVRTC_ERROR_INTERNAL_ERROR, saved_errno = errno;
    if (result == NVRTC_SUCCESS)
        remember(real, program, cubin);
    errno = saved_errno;
    return result;
}

TOOLKIT_FUNCTION(nvrtcGetCUBIN, (void *program, char *cubin), (program, cubin))
