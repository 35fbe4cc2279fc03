/* What the program's handles stand for: which image a function came from, and what we made of it in each
 * context. */
#ifndef NEUTRINO_HOOK_CODE_REGISTRY_H
#define NEUTRINO_HOOK_CODE_REGISTRY_H

#include "hook/driver/driver.h"
#include "splice/source.h"

struct context;
struct instance;

/* What one kind of device runs of an image. */
struct code_source {
    const struct image_code *chosen;
    struct image_code *recalled; /* the same with the PTX that its cubin was made from, or NULL */
    struct source *source;
};

/* A module or a library that the program loaded. */
struct code {
    struct image *image; /* NULL if it could not be read, as `problem` says */
    char *problem;
    CUlibrary library;             /* or NULL */
    CUcontext context;             /* of a module */
    struct assembler_options jit;  /* what the caller asked of the driver's compiler */
    struct code_source sources[4]; /* under the session's lock */
    struct function *functions;
};

/* A kernel of a code. Its CUkernel and its CUfunction in each context all lead here. */
struct function {
    struct code *code;
    struct function *next;
    CUkernel kernel;
    struct instance *instances;
    _Atomic int cache_config; /* a CUfunc_cache, or -1 if never set */
    char symbol[];
};

/* Changes before a handle can come to stand for something else, or an instance is freed. */
extern _Atomic uint64_t registry_epoch;

/* Takes `code`, and frees it if it cannot be kept. `handle` is a CUmodule or a CUlibrary. */
void registry_add_code(void *handle, struct code *code);

/* Notes that a library's module in the current context is the same code. */
void registry_add_library_module(CUmodule module, CUlibrary library);

/* `handle` is a CUfunction or a CUkernel, and `owner` the CUmodule or CUlibrary that it came from. */
void registry_add_function(void *handle, void *owner, const char *symbol, bool is_kernel);
void registry_add_kernel_function(CUfunction function, CUkernel kernel);

/* NULL for a handle that was never seen. */
struct function *registry_function(void *handle);

/* The context of a CUfunction. NULL for a CUkernel, or a handle that was never seen. */
CUcontext registry_context_of(void *handle);

/* The function's instance in `context`, made on first use; NULL when out of memory. A handle that was never
 * seen gets a function with no code. The result lives until its code is unloaded or its context destroyed. */
struct instance *registry_instance(CUfunction handle, struct context *context);

/* Unloads the probed kernels of a module or library. Gives its code, or NULL if it is not known. */
struct code *registry_unload_replacements(void *handle);

/* Forgets and frees it, once the driver has unloaded it. Handles that have been reused meanwhile keep their
 * new meaning. Takes NULL. */
void registry_remove_code(struct code *code);

/* Forgets all that the driver has destroyed with a context. */
void registry_remove_context(CUcontext context);

#endif
