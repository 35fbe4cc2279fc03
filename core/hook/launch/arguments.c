#include "hook/launch/arguments.h"

static const char *find_packed_arguments(void **extra, size_t *size)
{
    const char *packed = NULL;
    for (; extra && *extra != CU_LAUNCH_PARAM_END; extra += 2) {
        if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER)
            packed = extra[1];
        else if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE && extra[1])
            *size = *(const size_t *)extra[1];
        else
            return NULL;
    }
    return packed;
}

/* A packed buffer is laid out as the machine code's parameters are, which start at a multiple of only 16
 * bytes. So where a parameter needs more alignment than that, the PTX's offsets are wrong, and the driver is
 * asked. NULL if it will not say. */
static const char *find_in_packed(const struct launch *launch, size_t index, const char *packed, size_t size)
{
    const struct frame_param *param = &launch->kernel->params[index];
    size_t offset = param->offset, bytes = 0;
    if (launch->kernel->is_overaligned &&
        FORWARD(cuFuncGetParamInfo, launch->instance->original, index, &offset, &bytes) != CUDA_SUCCESS)
        return NULL;
    return offset + param->size <= size ? packed + offset : NULL;
}

void launch_copy_arguments(struct launch *launch, void *room)
{
    const struct kernel *kernel = launch->kernel;
    void **given = launch->call->params, **params = room;
    size_t packed_size = 0, count = kernel->param_count;
    const char *packed = find_packed_arguments(launch->call->extra, &packed_size);
    bool has_both = given && packed, has_neither = !given && !packed;
    if (has_both || (has_neither && count > 0))
        return;
    params[count] = NULL;
    char *arguments = memset(params + count + 1, 0, kernel->param_bytes);
    const struct frame_param *param = kernel->params;
    for (size_t i = 0; i < count; i++, param++) {
        const void *from = given ? given[i] : find_in_packed(launch, i, packed, packed_size);
        if (!from)
            return;
        params[i] = arguments + param->offset;
        launch_copy_argument(params[i], from, param->size);
    }
    launch->params = params;
    launch->arguments = arguments;
}
