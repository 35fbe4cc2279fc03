/* nvJitLink, which links outside the driver. */
#include "hook/code/linking.h"
#include "hook/driver/symbols.h"
#include "hook/entry/toolkit.h"

#include <errno.h>
#include <stdlib.h>

enum { NVJITLINK_SUCCESS = 0, NVJITLINK_ERROR_INTERNAL = 6 };

typedef int create_function(void **handle, uint32_t count, const char **options);
typedef int add_data_function(void *handle, int type, const void *data, size_t size, const char *name);
typedef int add_file_function(void *handle, int type, const char *path);
typedef int complete_function(void *handle);
typedef int size_function(void *handle, size_t *size);
typedef int get_function(void *handle, void *output);
typedef int destroy_function(void **handle);

static int wrap_nvJitLinkCreate(create_function *real, void **handle, uint32_t count, const char **options)
{
    int result = real ? real(handle, count, options) : NVJITLINK_ERROR_INTERNAL;
    struct linking *linking = result == NVJITLINK_SUCCESS ? linking_start(*handle) : NULL;
    for (uint32_t i = 0; linking && i < count; i++) {
        linking_add_option(linking, options[i]);
        linking->has_lto |= options[i] && strcmp(options[i], "-lto") == 0;
    }
    return result;
}

static int wrap_nvJitLinkAddData(add_data_function *real, void *handle, int type, const void *data,
                                 size_t size, const char *name)
{
    int result = real ? real(handle, type, data, size, name) : NVJITLINK_ERROR_INTERNAL;
    if (result == NVJITLINK_SUCCESS)
        linking_add_data(linking_find(handle), type, data, size, name);
    return result;
}

static int wrap_nvJitLinkAddFile(add_file_function *real, void *handle, int type, const char *path)
{
    int result = real ? real(handle, type, path) : NVJITLINK_ERROR_INTERNAL;
    if (result == NVJITLINK_SUCCESS)
        linking_add_file(linking_find(handle), type, path);
    return result;
}

/* A way to have the optimised PTX of a link, by making it again with one more option. */
struct second_link {
    const char *option;
    const char *get_size, *get;
    bool leaves_out_apart;
};

/* In place of a cubin. It keeps lines, and assembles nothing, but takes no input that lacks LTO-IR. */
static const struct second_link TO_PTX = {"-ptx", "nvJitLinkGetLinkedPtxSize", "nvJitLinkGetLinkedPtx", true};

/* Inside the cubin. */
static const struct second_link WITH_PTX = {"-Xptxas=-lineinfo", "nvJitLinkGetLinkedCubinSize",
                                            "nvJitLinkGetLinkedCubin", false};

static void *start_again(void *library, const struct linking *linking, const char *added)
{
    create_function *create = symbols_beside(library, "nvJitLinkCreate");
    struct buffer options = {0};
    void *handle = NULL;
    for (const char *option = linking->options.data; option < text_end(buffer_text(&linking->options));
         option += strlen(option) + 1)
        buffer_append(&options, (const void *)&option, sizeof option);
    if (!buffer_append(&options, (const void *)&added, sizeof added) || !create ||
        create(&handle, (uint32_t)BUFFER_COUNT(options, char *), BUFFER_ITEMS(options, const char *)) !=
            NVJITLINK_SUCCESS)
        handle = NULL;
    buffer_free(&options);
    return handle;
}

/* After a failure `output` is empty. */
static bool link_again(void *library, const struct linking *linking, const struct second_link *how,
                       struct buffer *output)
{
    add_data_function *add = symbols_beside(library, "nvJitLinkAddData");
    complete_function *complete = symbols_beside(library, "nvJitLinkComplete");
    size_function *get_size = symbols_beside(library, how->get_size);
    get_function *get = symbols_beside(library, how->get);
    destroy_function *destroy = symbols_beside(library, "nvJitLinkDestroy");
    void *handle =
        add && complete && get_size && get && destroy ? start_again(library, linking, how->option) : NULL;
    if (!handle)
        return false;
    bool ok = true;
    for (size_t i = 0; ok && i < BUFFER_COUNT(linking->inputs, struct link_input); i++) {
        const struct link_input *input = &BUFFER_ITEMS(linking->inputs, struct link_input)[i];
        ok = (how->leaves_out_apart && linking_stands_apart(input)) ||
             add(handle, input->type, input->bytes.data, input->bytes.length, "input") == NVJITLINK_SUCCESS;
    }
    size_t size = 0;
    ok = ok && complete(handle) == NVJITLINK_SUCCESS && get_size(handle, &size) == NVJITLINK_SUCCESS &&
         size > 1 && buffer_extend(output, size) && get(handle, output->data) == NVJITLINK_SUCCESS;
    destroy(&handle);
    if (!ok)
        buffer_free(output);
    return ok;
}

static int wrap_nvJitLinkGetLinkedCubin(get_function *real, void *handle, void *cubin)
{
    int result = real ? real(handle, cubin) : NVJITLINK_ERROR_INTERNAL, saved_errno = errno;
    struct linking *linking = result == NVJITLINK_SUCCESS ? linking_find(handle) : NULL;
    if (linking && linking->has_lto && !link_again(real, linking, &TO_PTX, &linking->optimised))
        link_again(real, linking, &WITH_PTX, &linking->with_ptx);
    linking_complete(linking, cubin);
    linking_end(handle);
    errno = saved_errno;
    return result;
}

static int wrap_nvJitLinkDestroy(destroy_function *real, void **handle)
{
    if (handle)
        linking_end(*handle);
    return real ? real(handle) : NVJITLINK_ERROR_INTERNAL;
}

/* A program that was built against the header asks for the name of its release. */
#define EXPORT_MINOR(name, minor) \
    TOOLKIT_EXPORT(name, __##name##_12_##minor) TOOLKIT_EXPORT(name, __##name##_13_##minor)

/* clang-format off */
#define LINKER_FUNCTION(name, parameters, arguments) \
    TOOLKIT_FUNCTION(name, parameters, arguments) \
    EXPORT_MINOR(name, 0) EXPORT_MINOR(name, 1) EXPORT_MINOR(name, 2) EXPORT_MINOR(name, 3) \
    EXPORT_MINOR(name, 4) EXPORT_MINOR(name, 5) EXPORT_MINOR(name, 6) EXPORT_MINOR(name, 7) \
    EXPORT_MINOR(name, 8) EXPORT_MINOR(name, 9)

LINKER_FUNCTION(nvJitLinkCreate, (void **handle, uint32_t count, const char **options), (handle, count, options))
LINKER_FUNCTION(nvJitLinkAddData, (void *handle, int type, const void *data, size_t size, const char *name),
                (handle, type, data, size, name))
LINKER_FUNCTION(nvJitLinkAddFile, (void *handle, int type, const char *path), (handle, type, path))
LINKER_FUNCTION(nvJitLinkGetLinkedCubin, (void *handle, void *cubin), (handle, cubin))
LINKER_FUNCTION(nvJitLinkDestroy, (void **handle), (handle))
/* clang-format on */
