#include "hook/code/linking.h"

#include "base/file.h"
#include "base/table.h"
#include "image/ptxas.h"
#include "splice/reach.h"

#include <ar.h>
#include <elf.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct table linkings; /* by handle */
static char device_runtime[PATH_MAX];

struct linking *linking_start(void *handle)
{
    linking_end(handle);
    struct linking *linking = calloc(1, sizeof *linking);
    pthread_mutex_lock(&lock);
    bool kept = linking && table_put_id(&linkings, (uintptr_t)handle, linking);
    pthread_mutex_unlock(&lock);
    if (kept)
        return linking;
    free(linking);
    return NULL;
}

struct linking *linking_find(void *handle)
{
    pthread_mutex_lock(&lock);
    struct linking *linking = table_get_id(&linkings, (uintptr_t)handle);
    pthread_mutex_unlock(&lock);
    return linking;
}

void linking_end(void *handle)
{
    pthread_mutex_lock(&lock);
    struct linking *linking = table_remove_id(&linkings, (uintptr_t)handle);
    pthread_mutex_unlock(&lock);
    if (!linking)
        return;
    for (size_t i = 0; i < BUFFER_COUNT(linking->inputs, struct link_input); i++)
        buffer_free(&BUFFER_ITEMS(linking->inputs, struct link_input)[i].bytes);
    buffer_free(&linking->inputs);
    buffer_free(&linking->options);
    buffer_free(&linking->optimised);
    buffer_free(&linking->with_ptx);
    free(linking);
}

void linking_add_option(struct linking *linking, const char *option)
{
    if (linking && option)
        buffer_append(&linking->options, option, strlen(option) + 1);
}

/* The device runtime is large, often linked for no use, and never probed. Only its place is kept. */
static bool is_wanted(const struct linking *linking, const char *name)
{
    if (!name || !strstr(name, "libcudadevrt"))
        return linking != NULL;
    pthread_mutex_lock(&lock);
    if (!realpath(name, device_runtime))
        device_runtime[0] = '\0';
    pthread_mutex_unlock(&lock);
    return false;
}

bool linking_find_device_runtime(char path[PATH_MAX])
{
    static const char *const folders[] = {"lib64", "lib", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"};
    char found[PATH_MAX], ptxas[PATH_MAX];
    pthread_mutex_lock(&lock);
    memcpy(path, device_runtime, PATH_MAX);
    pthread_mutex_unlock(&lock);
    if (path[0])
        return true;
    if (!ptxas_find(found) || !realpath(found, ptxas))
        return false;
    *strrchr(ptxas, '/') = '\0';
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        if (snprintf(path, PATH_MAX, "%s/../%s/libcudadevrt.a", ptxas, folders[i]) < PATH_MAX &&
            access(path, R_OK) == 0)
            return true;
    return false;
}

/* Takes `input`. */
static void add(struct linking *linking, struct link_input input, bool is_whole)
{
    linking->inputs.failed |= !is_whole;
    if (!buffer_append(&linking->inputs, &input, sizeof input))
        buffer_free(&input.bytes);
}

void linking_add_data(struct linking *linking, int type, const void *data, size_t size, const char *name)
{
    struct link_input input = {.type = type};
    if (is_wanted(linking, name)) {
        bool is_whole = buffer_append(&input.bytes, data, size);
        add(linking, input, is_whole);
    }
}

void linking_add_file(struct linking *linking, int type, const char *path)
{
    struct link_input input = {.type = type};
    if (is_wanted(linking, path)) {
        bool is_whole = file_read(path, &input.bytes, NULL);
        add(linking, input, is_whole);
    }
}

struct tracing {
    uint32_t sm;
    bool has_linked_ptx; /* so only inputs that were linked as machine code are still wanted */
    struct origin origin;
};

/* An input with no PTX is passed over. Only kernels that need something of it are lost. */
static bool trace_image(void *context, const void *data, size_t size)
{
    struct tracing *tracing = context;
    struct error err;
    struct image *image = image_from_bytes(data, size, &err);
    const struct image_code *code = image ? image_code_for(image, tracing->sm, &err) : NULL;
    if (code && tracing->has_linked_ptx && !image_links_without_ptx(image, code))
        code = NULL;
    struct image_code *recalled = code ? origin_recall(code) : NULL;
    code = recalled ? recalled : code;
    for (size_t i = 0; code && i < code->unit_count; i++)
        origin_add_unit(&tracing->origin, (struct text){code->units[i].ptx, code->units[i].size});
    if (code && code->unit_count > 0)
        buffer_printf(&tracing->origin.options, " %s", code->ptxas_options);
    free(recalled);
    image_free(image);
    return true;
}

static bool is_for_the_host(struct text input)
{
    Elf64_Ehdr header;
    if (!text_starts(input, ELFMAG) || input.length < sizeof header)
        return text_starts(input, ARMAG);
    memcpy(&header, input.at, sizeof header);
    return header.e_machine != EM_CUDA;
}

static void trace_host_file(struct tracing *tracing, struct text input)
{
    char path[64];
    struct error err;
    int descriptor = memfd_create("neutrino-link-input", MFD_CLOEXEC);
    if (descriptor < 0)
        return;
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    if (file_write_all(descriptor, input.at, input.length))
        image_each_embedded(path, trace_image, tracing, &err);
    close(descriptor);
}

/* Inputs are told by their contents, since nvJitLink takes them without a type. Archives come last, as their
 * members only supply what is missing. */
static void trace_inputs(const struct linking *linking, struct tracing *tracing, bool archives)
{
    for (size_t i = 0; i < BUFFER_COUNT(linking->inputs, struct link_input); i++) {
        struct text input = buffer_text(&BUFFER_ITEMS(linking->inputs, struct link_input)[i].bytes);
        if (text_starts(input, ARMAG) != archives)
            continue;
        if (is_for_the_host(input))
            trace_host_file(tracing, input);
        else
            trace_image(tracing, input.at, input.length);
    }
}

bool linking_stands_apart(const struct link_input *input)
{
    struct ptx_module *module = ptx_parse(text_of(buffer_text(&input->bytes).at), NULL);
    bool is_apart = module != NULL;
    for (uint32_t i = 0; is_apart && i < module->variable_count; i++) {
        const struct ptx_variable *variable = module->variables[i];
        is_apart = variable->linkage == PTX_INTERNAL || variable->linkage == PTX_VISIBLE ||
                   (variable->unsized && variable->space == PTX_SPACE_SHARED);
    }
    for (uint32_t i = 0; is_apart && i < module->function_count; i++) {
        const struct ptx_function *function = module->functions[i];
        is_apart = function->body_text.length || function->alias_of || is_in_driver(function->name) ||
                   is_in_device_runtime(function->name);
    }
    ptx_free(module);
    return is_apart;
}

static void trace(const struct linking *linking, struct tracing *tracing)
{
    struct origin *origin = &tracing->origin;
    for (size_t at = 0; at < linking->options.length; at += strlen(linking->options.data + at) + 1)
        buffer_printf(&origin->options, " %s", linking->options.data + at);
    if (linking->optimised.length) {
        origin_add_unit(origin, buffer_text(&linking->optimised));
        const struct link_input *inputs = BUFFER_ITEMS(linking->inputs, struct link_input);
        for (size_t i = 0; i < BUFFER_COUNT(linking->inputs, struct link_input); i++)
            if (linking_stands_apart(&inputs[i]))
                trace_image(tracing, inputs[i].bytes.data, inputs[i].bytes.length);
    } else if (linking->with_ptx.length) {
        trace_image(tracing, linking->with_ptx.data, linking->with_ptx.length);
        tracing->has_linked_ptx = true;
        trace_inputs(linking, tracing, false);
        trace_inputs(linking, tracing, true);
    } else if (linking->has_lto) {
        buffer_add_string(&origin->why,
                          "it was linked from LTO-IR, which the linker would not turn into PTX; "
                          "link with -lineinfo, or with nvJitLink");
    } else {
        trace_inputs(linking, tracing, false);
        trace_inputs(linking, tracing, true);
        buffer_add_string(&origin->why, "it was linked from machine code alone; give the linker PTX, or "
                                        "cubins that were compiled with -lineinfo");
    }
}

void linking_complete(const struct linking *linking, const void *cubin)
{
    if (!linking || linking->inputs.failed || linking->options.failed)
        return;
    struct error err;
    struct image *image = image_from_driver(cubin, true, &err);
    const struct image_code *code = image ? image_code_for(image, 0, &err) : NULL;
    if (code && code->cubin) {
        struct tracing tracing = {.sm = code->target.sm};
        trace(linking, &tracing);
        origin_remember(&tracing.origin, code);
    }
    image_free(image);
}
