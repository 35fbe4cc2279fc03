/* Libraries are loaded into a context when it first needs them. */
#include "cpu/driver/code/module.h"
#include "cpu/driver/graph/stream_capture.h"

/* Takes over `program`. */
static CUresult new_library(struct program *program, CUlibrary *library)
{
    *library = handle_new(HANDLE_LIBRARY, sizeof **library);
    if (!*library) {
        program_release(program);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    (*library)->program = program;
    return CUDA_SUCCESS;
}

static CUresult read_options(const CUlibraryOption *options, void **values, unsigned count, bool *preserved)
{
    REQUIRE(count == 0 || (options && values));
    for (unsigned i = 0; i < count; i++) {
        REQUIRE(options[i] < CU_LIBRARY_NUM_OPTIONS);
        *preserved |= options[i] == CU_LIBRARY_BINARY_IS_PRESERVED && values[i];
    }
    return CUDA_SUCCESS;
}

CUresult cuLibraryLoadData(CUlibrary *library, const void *image, CUjit_option *jit_options,
                           void **jit_values, unsigned jit_count, CUlibraryOption *options, void **values,
                           unsigned count)
{
    ENTER();
    REQUIRE(library);
    struct jit_options jit;
    struct program *program = NULL;
    bool preserved = false;
    TRY(jit_options_read(&jit, jit_count, jit_options, jit_values));
    TRY(read_options(options, values, count, &preserved));
    TRY(program_from_data(image, preserved, &jit, &program));
    return new_library(program, library);
}

CUresult cuLibraryLoadFromFile(CUlibrary *library, const char *path, CUjit_option *jit_options,
                               void **jit_values, unsigned jit_count, CUlibraryOption *options, void **values,
                               unsigned count)
{
    ENTER();
    struct jit_options jit;
    struct program *program = NULL;
    bool preserved = false;
    TRY(read_options(options, values, count, &preserved));
    REQUIRE(library && !preserved);
    TRY(jit_options_read(&jit, jit_count, jit_options, jit_values));
    TRY(program_from_file(path, &jit, &program));
    return new_library(program, library);
}

CUresult cuLibraryUnload(CUlibrary library)
{
    ENTER();
    TRY(handle_check(HANDLE_LIBRARY, library));
    EACH_POINTER (CUmodule, module, library->modules)
        TRY(stream_capture_forbid_context_wait(module->context));
    handle_retire(HANDLE_LIBRARY, library);
    TABLE_EACH (slot, &library->kernels)
        handle_retire(HANDLE_KERNEL, slot->value);
    while (list_count(&library->modules) > 0) {
        CUmodule module = BUFFER_ITEMS(library->modules, CUmodule)[0];
        context_wait(module->context);
        if (list_has(&library->modules, module))
            module_unload(module);
    }
    TABLE_EACH (slot, &library->kernels)
        free(slot->value);
    table_free(&library->kernels);
    buffer_free(&library->modules);
    program_release(library->program);
    free(library);
    return CUDA_SUCCESS;
}

static CUresult module_in(CUlibrary library, CUcontext context, CUmodule *result)
{
    EACH_POINTER (CUmodule, module, library->modules) {
        *result = module;
        if (module->context == context)
            return CUDA_SUCCESS;
    }
    CUmodule sibling = list_count(&library->modules) > 0 ? BUFFER_ITEMS(library->modules, CUmodule)[0] : NULL;
    TRY(module_load(context, library->program, sibling, NULL, result));
    if (!list_add(&library->modules, *result)) {
        module_unload(*result);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    (*result)->library = library;
    return CUDA_SUCCESS;
}

CUresult cuLibraryGetModule(CUmodule *module, CUlibrary library)
{
    ENTER_CONTEXT(context);
    REQUIRE(module);
    TRY(handle_check(HANDLE_LIBRARY, library));
    return module_in(library, context, module);
}

static CUresult kernel_of(CUlibrary library, struct kernel_code *code, CUkernel *result)
{
    REQUIRE(result);
    *result = table_get_id(&library->kernels, code->index);
    if (*result)
        return CUDA_SUCCESS;
    CUkernel kernel = handle_new(HANDLE_KERNEL, sizeof *kernel);
    if (!kernel || !table_put_id(&library->kernels, code->index, kernel)) {
        handle_retire(HANDLE_KERNEL, kernel);
        free(kernel);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    kernel->library = library;
    kernel->code = code;
    *result = kernel;
    return CUDA_SUCCESS;
}

CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name)
{
    ENTER();
    struct kernel_code *code = NULL;
    TRY(handle_check(HANDLE_LIBRARY, library));
    TRY(program_find_kernel(library->program, name, &code));
    return kernel_of(library, code, kernel);
}

CUresult cuLibraryGetKernelCount(unsigned *count, CUlibrary library)
{
    ENTER();
    REQUIRE(count);
    TRY(handle_check(HANDLE_LIBRARY, library));
    TRY(program_parse(library->program, NULL));
    *count = (unsigned)list_count(&library->program->kernels);
    return CUDA_SUCCESS;
}

CUresult cuLibraryEnumerateKernels(CUkernel *kernels, unsigned count, CUlibrary library)
{
    ENTER();
    REQUIRE(kernels);
    TRY(handle_check(HANDLE_LIBRARY, library));
    TRY(program_parse(library->program, NULL));
    EACH_POINTER (struct kernel_code *, code, library->program->kernels)
        if (code->index < count)
            TRY(kernel_of(library, code, &kernels[code->index]));
    return CUDA_SUCCESS;
}

static CUresult find_variable(CUdeviceptr *address, size_t *bytes, CUlibrary library, const char *name,
                              bool managed)
{
    CUcontext context = NULL;
    CUmodule module = NULL;
    struct engine_allocation variable;
    REQUIRE(address || bytes);
    TRY(context_current(&context));
    TRY(handle_check(HANDLE_LIBRARY, library));
    TRY(module_in(library, context, &module));
    TRY(module_variable(module, name, &variable));
    if ((variable.kind == ENGINE_MEMORY_MANAGED) != managed)
        return REFUSE(CUDA_ERROR_NOT_FOUND, "%s is %smanaged", name, managed ? "not " : "");
    GIVE(address, variable.address);
    GIVE(bytes, variable.size);
    return CUDA_SUCCESS;
}

CUresult cuLibraryGetGlobal(CUdeviceptr *address, size_t *bytes, CUlibrary library, const char *name)
{
    ENTER();
    return find_variable(address, bytes, library, name, false);
}

CUresult cuLibraryGetManaged(CUdeviceptr *address, size_t *bytes, CUlibrary library, const char *name)
{
    ENTER();
    return find_variable(address, bytes, library, name, true);
}

CUresult library_function(CUkernel kernel, CUcontext context, CUfunction *function)
{
    CUmodule module = NULL;
    TRY(module_in(kernel->library, context, &module));
    return module_function(module, kernel->code, function);
}

CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel)
{
    ENTER_CONTEXT(context);
    TRY(handle_check(HANDLE_KERNEL, kernel));
    return library_function(kernel, context, function);
}

CUresult cuKernelGetLibrary(CUlibrary *library, CUkernel kernel)
{
    ENTER();
    REQUIRE(library);
    TRY(handle_check(HANDLE_KERNEL, kernel));
    *library = kernel->library;
    return CUDA_SUCCESS;
}
