#include "hook/nvrtc.h"

#include "hook/driver.h"
#include "store/cache.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { NVRTC_SUCCESS = 0, NVRTC_ERROR_INTERNAL_ERROR = 11 };

typedef int get_function(void *program, char *output);
typedef int size_function(void *program, size_t *size);

static struct hash128 key_for(const struct image_code *code)
{
    struct hash128 parts[] = {hash_bytes128("nvrtc", strlen("nvrtc")),
                              hash_bytes128(code->cubin, code->cubin_size)};
    return hash_bytes128(parts, sizeof parts);
}

/* Looks in the library that holds `address`, and in those that it needs. */
static void *find_beside(void *address, const char *name)
{
    Dl_info info;
    void *library = dladdr(address, &info) ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *found = library ? real_dlsym(library, name) : NULL;
    if (library)
        dlclose(library);
    dlerror();
    return found;
}

static void remember(get_function *real, void *program, const struct image_code *code)
{
    size_function *get_size = (size_function *)find_beside((void *)real, "nvrtcGetPTXSize");
    get_function *get_ptx = (get_function *)find_beside((void *)real, "nvrtcGetPTX");
    size_t size = 0;
    char *ptx =
        get_size && get_ptx && get_size(program, &size) == NVRTC_SUCCESS && size > 1 ? malloc(size) : NULL;
    if (ptx && get_ptx(program, ptx) == NVRTC_SUCCESS)
        cache_put(key_for(code), ptx, size - 1);
    free(ptx);
}

static int get_cubin(get_function *real, void *program, char *cubin)
{
    int result = real ? real(program, cubin) : NVRTC_ERROR_INTERNAL_ERROR;
    size_function *get_size =
        result == NVRTC_SUCCESS ? (size_function *)find_beside((void *)real, "nvrtcGetCUBINSize") : NULL;
    size_t size = 0;
    /* A virtual architecture gives no cubin. */
    if (!get_size || get_size(program, &size) != NVRTC_SUCCESS || size == 0)
        return result;
    struct error err;
    struct image *image = image_from_driver(cubin, true, &err);
    const struct image_code *code = image ? image_code_for(image, 0, &err) : NULL;
    if (code && code->cubin && code->unit_count == 0)
        remember(real, program, code);
    image_free(image);
    return result;
}

/* A process may hold several versions of NVRTC, and a program must go back to the one that made it. */
static _Atomic(get_function *) versions[4];

#define WRAPPER(index)                                       \
    static int get_cubin_##index(void *program, char *cubin) \
    {                                                        \
        return get_cubin(versions[index], program, cubin);   \
    }
WRAPPER(0)
WRAPPER(1)
WRAPPER(2)
WRAPPER(3)

static int get_cubin_for_caller(void *program, char *cubin);

void *nvrtc_wrapper_for(void *real)
{
    static get_function *const wrappers[] = {get_cubin_0, get_cubin_1, get_cubin_2, get_cubin_3};
    for (size_t i = 0; real && real != (void *)get_cubin_for_caller && i < COUNT_OF(wrappers); i++) {
        get_function *held = NULL;
        if (atomic_compare_exchange_strong(&versions[i], &held, (get_function *)real) || (void *)held == real)
            return (void *)wrappers[i];
    }
    return real;
}

/* Link-time binding. A library that was opened privately has its NVRTC where RTLD_NEXT does not look. */
static int get_cubin_for_caller(void *program, char *cubin)
{
    static const char name[] = "nvrtcGetCUBIN";
    static const char *const libraries[] = {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"};
    void *real = find_beside(__builtin_return_address(0), name);
    if (!real || real == (void *)get_cubin_for_caller)
        real = real_dlsym(RTLD_NEXT, name);
    for (size_t i = 0; !real && i < COUNT_OF(libraries); i++) {
        void *library = dlopen(libraries[i], RTLD_LAZY | RTLD_NOLOAD);
        real = library ? real_dlsym(library, name) : NULL;
    }
    return get_cubin((get_function *)real, program, cubin);
}

__attribute__((visibility("default"), alias("get_cubin_for_caller"))) get_function nvrtcGetCUBIN;

struct image_code *nvrtc_recall(const struct image_code *code)
{
    struct buffer ptx = {0};
    struct recalled {
        struct image_code code;
        struct image_unit unit;
        char ptx[];
    } *recalled =
        code->cubin && cache_get(key_for(code), &ptx) ? calloc(1, sizeof *recalled + ptx.length + 1) : NULL;
    if (recalled) {
        recalled->unit = (struct image_unit){memcpy(recalled->ptx, ptx.data, ptx.length), ptx.length};
        recalled->code = *code;
        recalled->code.ptx = recalled->ptx;
        recalled->code.ptx_size = ptx.length;
        recalled->code.units = &recalled->unit;
        recalled->code.unit_count = 1;
    }
    buffer_free(&ptx);
    return recalled ? &recalled->code : NULL;
}
