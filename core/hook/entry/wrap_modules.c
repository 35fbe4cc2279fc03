/* Loading code, finding its kernels and setting their attributes. An image is copied when it is loaded, since
 * the caller may free it, and nothing more is done with it until a launch. */
#include "base/file.h"
#include "hook/code/instance.h"
#include "hook/code/registry.h"
#include "hook/record/recorder.h"

#include <stdlib.h>

struct jit_options {
    unsigned count;
    const CUjit_option *names;
    void *const *values;
};

static struct assembler_options read_jit_options(struct jit_options options)
{
    struct assembler_options asked = {.optimization = -1};
    for (unsigned i = 0; i < options.count; i++) {
        unsigned value = (unsigned)(uintptr_t)options.values[i];
        if (options.names[i] == CU_JIT_MAX_REGISTERS)
            asked.max_registers = value;
        else if (options.names[i] == CU_JIT_OPTIMIZATION_LEVEL)
            asked.optimization = (int)value;
        else if (options.names[i] == CU_JIT_CACHE_MODE)
            asked.loads_bypass_l1 = value == CU_JIT_CACHE_OPTION_CG;
    }
    return asked;
}

/* Takes `image`, which is NULL for the reason in `err`. */
static void remember(void *handle, bool is_library, struct image *image, struct error *err,
                     struct jit_options options)
{
    struct code *code = calloc(1, sizeof *code);
    if (!code) {
        image_free(image);
        recorder_note_no_memory();
        return;
    }
    if (!image) {
        error_prefix(err, "its module cannot be read");
        code->problem = strdup(err->message);
    }
    code->image = image;
    code->library = is_library ? handle : NULL;
    code->jit = read_jit_options(options);
    registry_add_code(handle, code);
}

static bool succeeded(CUresult result)
{
    return result == CUDA_SUCCESS && recorder_is_on();
}

static CUresult loaded_module(CUresult result, const CUmodule *module, const void *data,
                              struct jit_options options)
{
    struct error err;
    if (succeeded(result))
        remember(*module, false, image_from_driver(data, false, &err), &err, options);
    return result;
}

static void remember_file(void *handle, bool is_library, const char *path, struct jit_options options)
{
    struct error err;
    struct buffer file = {0};
    remember(handle, is_library,
             file_read(path, &file, &err) ? image_from_bytes(file.data, file.length, &err) : NULL, &err,
             options);
    buffer_free(&file);
}

CUresult cuModuleLoad(CUmodule *module, const char *fname)
{
    CUresult result = FORWARD(cuModuleLoad, module, fname);
    if (succeeded(result))
        remember_file(*module, false, fname, (struct jit_options){0});
    return result;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    return loaded_module(FORWARD(cuModuleLoadData, module, image), module, image, (struct jit_options){0});
}

CUresult cuModuleLoadFatBinary(CUmodule *module, const void *fatCubin)
{
    return loaded_module(FORWARD(cuModuleLoadFatBinary, module, fatCubin), module, fatCubin,
                         (struct jit_options){0});
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned int numOptions,
                            CUjit_option *options, void **optionValues)
{
    return loaded_module(FORWARD(cuModuleLoadDataEx, module, image, numOptions, options, optionValues),
                         module, image, (struct jit_options){numOptions, options, optionValues});
}

CUresult cuLibraryLoadData(CUlibrary *library, const void *code, CUjit_option *jitOptions,
                           void **jitOptionsValues, unsigned int numJitOptions,
                           CUlibraryOption *libraryOptions, void **libraryOptionValues,
                           unsigned int numLibraryOptions)
{
    CUresult result = FORWARD(cuLibraryLoadData, library, code, jitOptions, jitOptionsValues, numJitOptions,
                              libraryOptions, libraryOptionValues, numLibraryOptions);
    if (!succeeded(result))
        return result;
    bool preserved = false;
    for (unsigned i = 0; i < numLibraryOptions; i++)
        preserved |= libraryOptions[i] == CU_LIBRARY_BINARY_IS_PRESERVED && libraryOptionValues &&
                     libraryOptionValues[i];
    struct error err;
    remember(*library, true, image_from_driver(code, preserved, &err), &err,
             (struct jit_options){numJitOptions, jitOptions, jitOptionsValues});
    return result;
}

CUresult cuLibraryLoadFromFile(CUlibrary *library, const char *fileName, CUjit_option *jitOptions,
                               void **jitOptionsValues, unsigned int numJitOptions,
                               CUlibraryOption *libraryOptions, void **libraryOptionValues,
                               unsigned int numLibraryOptions)
{
    CUresult result = FORWARD(cuLibraryLoadFromFile, library, fileName, jitOptions, jitOptionsValues,
                              numJitOptions, libraryOptions, libraryOptionValues, numLibraryOptions);
    if (succeeded(result))
        remember_file(*library, true, fileName,
                      (struct jit_options){numJitOptions, jitOptions, jitOptionsValues});
    return result;
}

/* Ours go first, since their kernels may still be using the original's variables. If the program's unload is
 * refused, they are loaded again when they are needed. */
CUresult cuModuleUnload(CUmodule hmod)
{
    struct code *code = recorder_has_started() ? registry_unload_replacements(hmod) : NULL;
    CUresult result = FORWARD(cuModuleUnload, hmod);
    if (result == CUDA_SUCCESS)
        registry_remove_code(code);
    return result;
}

CUresult cuLibraryUnload(CUlibrary library)
{
    struct code *code = recorder_has_started() ? registry_unload_replacements(library) : NULL;
    CUresult result = FORWARD(cuLibraryUnload, library);
    if (result == CUDA_SUCCESS)
        registry_remove_code(code);
    return result;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name)
{
    CUresult result = FORWARD(cuModuleGetFunction, hfunc, hmod, name);
    if (succeeded(result))
        registry_add_function(*hfunc, hmod, name, false);
    return result;
}

CUresult cuLibraryGetKernel(CUkernel *pKernel, CUlibrary library, const char *name)
{
    CUresult result = FORWARD(cuLibraryGetKernel, pKernel, library, name);
    if (succeeded(result))
        registry_add_function(*pKernel, library, name, true);
    return result;
}

CUresult cuLibraryEnumerateKernels(CUkernel *kernels, unsigned int numKernels, CUlibrary lib)
{
    unsigned count = 0;
    const char *name = NULL;
    CUresult result = FORWARD(cuLibraryEnumerateKernels, kernels, numKernels, lib);
    if (!succeeded(result) || FORWARD(cuLibraryGetKernelCount, &count, lib) != CUDA_SUCCESS)
        return result;
    for (unsigned i = 0; i < count && i < numKernels; i++)
        if (FORWARD(cuKernelGetName, &name, kernels[i]) == CUDA_SUCCESS)
            registry_add_function(kernels[i], lib, name, true);
    return result;
}

CUresult cuLibraryGetModule(CUmodule *pMod, CUlibrary library)
{
    CUresult result = FORWARD(cuLibraryGetModule, pMod, library);
    if (succeeded(result))
        registry_add_library_module(*pMod, library);
    return result;
}

CUresult cuKernelGetFunction(CUfunction *pFunc, CUkernel kernel)
{
    CUresult result = FORWARD(cuKernelGetFunction, pFunc, kernel);
    if (succeeded(result))
        registry_add_kernel_function(*pFunc, kernel);
    return result;
}

static CUresult attribute_changed(CUresult result)
{
    if (result == CUDA_SUCCESS)
        instance_note_attribute_change();
    return result;
}

/* This attribute alone cannot be read back. */
static CUresult cache_config_changed(CUresult result, void *handle, CUfunc_cache config)
{
    struct function *function = succeeded(result) ? registry_function(handle) : NULL;
    if (function)
        function->cache_config = (int)config;
    return attribute_changed(result);
}

CUresult cuFuncSetAttribute(CUfunction hfunc, CUfunction_attribute attrib, int value)
{
    return attribute_changed(FORWARD(cuFuncSetAttribute, hfunc, attrib, value));
}

CUresult cuKernelSetAttribute(CUfunction_attribute attrib, int val, CUkernel kernel, CUdevice dev)
{
    return attribute_changed(FORWARD(cuKernelSetAttribute, attrib, val, kernel, dev));
}

CUresult cuFuncSetCacheConfig(CUfunction hfunc, CUfunc_cache config)
{
    return cache_config_changed(FORWARD(cuFuncSetCacheConfig, hfunc, config), hfunc, config);
}

CUresult cuKernelSetCacheConfig(CUkernel kernel, CUfunc_cache config, CUdevice dev)
{
    return cache_config_changed(FORWARD(cuKernelSetCacheConfig, kernel, config, dev), kernel, config);
}
