/* Modules and their functions, which belong to a context; libraries and their kernels, which do not. */
#ifndef NEUTRINO_CPU_DRIVER_CODE_MODULE_H
#define NEUTRINO_CPU_DRIVER_CODE_MODULE_H

#include "cpu/driver/code/program.h"
#include "cpu/driver/context.h"

/* The attributes that the program has set. */
struct attributes {
    uint32_t given;
    int values[CU_FUNC_ATTRIBUTE_MAX];
};

struct CUmod_st {
    uint32_t references; /* its handle, and work that names its functions */
    uint32_t running;
    bool unloaded;
    CUcontext context;
    CUlibrary library; /* or NULL */
    struct program *program;
    struct engine_module *engine;
    CUfunction functions[]; /* by the index of their code, made when first asked for */
};

struct CUfunc_st {
    CUmodule module;
    struct kernel_code *code;
    struct attributes attributes;
};

struct CUlib_st {
    struct program *program;
    struct buffer modules;
    struct table kernels; /* by the index of their code */
};

struct CUkern_st {
    CUlibrary library;
    struct kernel_code *code;
    struct attributes attributes[MAX_DEVICES];
};

/* Takes its own reference to `program`. `sibling`, if any, has it too, and shares its managed variables. */
CUresult module_load(CUcontext context, struct program *program, CUmodule sibling,
                     const struct jit_options *jit, CUmodule *module);

/* Waits for the module's kernels that are running. */
void module_unload(CUmodule module);
void module_unload_all(CUcontext context);
void module_release(CUmodule module);

CUresult module_function(CUmodule module, struct kernel_code *code, CUfunction *function);
CUresult module_variable(CUmodule module, const char *name, struct engine_allocation *variable);

/* Loads the kernel's library into the context if need be. */
CUresult library_function(CUkernel kernel, CUcontext context, CUfunction *function);

/* Turns a handle that may be a CUkernel into a function of `context`, and decodes it. */
CUresult function_find(CUfunction *function, CUcontext context);

/* The kernel that a function came from, or NULL. */
CUkernel function_kernel(CUfunction function);

/* For a function that has been decoded. */
int function_attribute(CUfunction function, CUfunction_attribute attribute);

#endif
