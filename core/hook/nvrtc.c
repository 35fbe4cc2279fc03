/* NVRTC's cubins hold no PTX, but NVRTC has it. */
#include "hook/origin.h"
#include "hook/toolkit.h"

#include <errno.h>
#include <stdlib.h>

enum { NVRTC_SUCCESS = 0, NVRTC_ERROR_INTERNAL_ERROR = 11 };

typedef int get_function(void *program, char *output);
typedef int size_function(void *program, size_t *size);

/* The caller frees the result, which is NULL if there is none. */
static char *ptx_of(void *library, void *program)
{
    size_function *get_size = toolkit_beside(library, "nvrtcGetPTXSize");
    get_function *get_ptx = toolkit_beside(library, "nvrtcGetPTX");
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
    size_function *get_size = toolkit_beside(library, "nvrtcGetCUBINSize");
    size_t size = 0;
    /* A virtual architecture gives no cubin. */
    if (!get_size || get_size(program, &size) != NVRTC_SUCCESS || size == 0)
        return;
    struct error err;
    struct image *image = image_from_driver(cubin, true, &err);
    const struct image_code *code = image ? image_code_for(image, 0, &err) : NULL;
    char *ptx = code && code->cubin ? ptx_of(library, program) : NULL;
    if (ptx) {
        struct origin origin = {0};
        origin_add_unit(&origin, text_of(ptx));
        origin_remember(&origin, code);
    }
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
