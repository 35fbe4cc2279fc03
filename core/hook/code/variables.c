/* A second module has its own copy of every variable. The probed kernel must use the program's, so it reaches
 * them through a table of addresses, which is filled in here. */
#include "hook/code/instance.h"
#include "hook/device/allocations.h"
#include "hook/device/context.h"
#include "hook/record/session.h"

CUresult variables_look_up(const struct instance *instance, const char *name, bool managed,
                           CUdeviceptr *address, size_t *bytes)
{
    CUlibrary library = instance->function->code->library;
    CUresult result = CUDA_ERROR_NOT_FOUND;
    if (library && managed && driver.cuLibraryGetManaged)
        result = driver.cuLibraryGetManaged(address, bytes, library, name);
    else if (library && driver.cuLibraryGetGlobal)
        result = driver.cuLibraryGetGlobal(address, bytes, library, name);
    if (result == CUDA_SUCCESS)
        return result;
    CUmodule module = NULL;
    result = driver.cuFuncGetModule(&module, instance->original);
    if (result == CUDA_SUCCESS)
        result = driver.cuModuleGetGlobal_v2(address, bytes, module, name);
    return result;
}

static bool share(struct instance *instance, const struct spliced *spliced, uint32_t slot, CUdeviceptr table,
                  struct error *err)
{
    const struct spliced_variable *variable =
        &SPLICED_ITEMS(spliced, variables, struct spliced_variable)[slot];
    const char *name = spliced_string(spliced, variable->name);
    CUdeviceptr address = 0;
    size_t bytes = 0;
    CUresult result = variables_look_up(instance, name, variable->managed, &address, &bytes);
    /* The program cannot have changed a constant that it cannot find. */
    if (result == CUDA_ERROR_NOT_FOUND && variable->has_copy) {
        /* The entry points at the copy already. It is read so that the copy is listed as an allocation. */
        bytes = variable->copy_bytes;
        result = driver.cuMemcpyDtoHAsync_v2(&address, table + slot * sizeof address, sizeof address,
                                             instance->context->setup_stream);
    }
    if (result != CUDA_SUCCESS)
        return error_set(err, "the address of its variable %s cannot be had: %s", name,
                         driver_error_name(result));
    if (buffer_append(&instance->variables, &address, sizeof address))
        allocations_add(address, bytes, name);
    /* A copy from pageable memory has left `address` by the time that the call returns. */
    return DRIVER_TRY(err, cuMemcpyHtoDAsync_v2, table + slot * sizeof address, &address, sizeof address,
                      instance->context->setup_stream);
}

bool variables_share(struct instance *instance, CUmodule replacement, const struct spliced *spliced,
                     struct error *err)
{
    CUdeviceptr table = 0;
    size_t bytes = 0;
    if (spliced->variables.count == 0)
        return true;
    if (!DRIVER_TRY(err, cuModuleGetGlobal_v2, &table, &bytes, replacement,
                    spliced_string(spliced, spliced->variable_table)))
        return false;
    for (uint32_t slot = 0; slot < spliced->variables.count; slot++)
        if (!share(instance, spliced, slot, table, err))
            return false;
    return driver_check(context_await(instance->context->setup_stream, session.max_wait_ns),
                        "waiting for the addresses of its variables to reach the device", err);
}
