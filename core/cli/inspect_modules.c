/* Finds the modules of a file, and lists the kernels of each. */
#include "cli/inspector.h"

#include "base/file.h"
#include "image/packed.h"

#include <elf.h>
#include <stdio.h>

/* A program that was built with -rdc holds a linked cubin, and apart from it the PTX of each object. */
struct walk {
    const struct inspection *inspection;
    struct buffer linked;  /* struct image *, put by until the file has been read */
    struct buffer objects; /* likewise */
    bool stopped;
};

static bool add_machine_kernels(struct open_module *module, struct error *err)
{
    const struct image_code *code = module->source->code;
    struct buffer listed = {0};
    bool ok = !code->cubin || image_list_kernels(code, &listed) || error_set(err, "its cubin cannot be read");
    for (size_t i = 0; ok && i < BUFFER_COUNT(listed, struct image_kernel); i++) {
        const struct image_kernel *found = &BUFFER_ITEMS(listed, struct image_kernel)[i];
        struct inspected_kernel kernel = {.symbol = found->name,
                                          .cubin_symbol = found->symbol,
                                          .registers = found->resources.registers,
                                          .stack_bytes = found->resources.stack_bytes,
                                          .shared_bytes = found->resources.shared_bytes,
                                          .code_bytes = found->resources.code_bytes};
        buffer_append(&module->kernels, &kernel, sizeof kernel);
    }
    buffer_free(&listed);
    return ok;
}

/* Appends a unit's kernels to `ordered`, and takes those that have machine code out of `machine`. */
static bool add_unit_kernels(struct open_module *module, const struct ptx_module *unit, struct table *machine,
                             struct buffer *ordered)
{
    module->shown.ptx_version = unit->version;
    for (uint32_t i = 0; i < unit->function_count; i++) {
        const struct ptx_function *function = unit->functions[i];
        if (!function->is_kernel || !function->body_text.length)
            continue;
        struct inspected_kernel *known = table_remove(machine, function->name);
        if (!known && module->was_linked)
            continue;
        struct inspected_kernel kernel =
            known ? *known
                  : (struct inspected_kernel){.symbol = arena_string(&module->arena, function->name)};
        if (!kernel.symbol || !buffer_append(ordered, &kernel, sizeof kernel))
            return false;
        if (known)
            known->symbol = NULL;
    }
    return true;
}

/* In the order of the PTX, which is that of the source, and then those that only the cubin has. */
static bool list_kernels(struct open_module *module, struct error *err)
{
    if (!add_machine_kernels(module, err))
        return false;
    struct inspected_kernel *known = BUFFER_ITEMS(module->kernels, struct inspected_kernel);
    size_t count = BUFFER_COUNT(module->kernels, struct inspected_kernel);
    struct table machine = {0};
    struct buffer ordered = {.failed = module->kernels.failed};
    for (size_t i = 0; i < count; i++)
        ordered.failed |= !table_put(&machine, text_of(known[i].symbol), &known[i]);
    bool ok = true;
    for (size_t i = 0; ok && i < module->source->code->unit_count; i++) {
        const struct ptx_module *unit = source_module(module->source, i, err);
        ok = unit || error_prefix(err, "its PTX cannot be read");
        ordered.failed |= unit && !add_unit_kernels(module, unit, &machine, &ordered);
    }
    for (size_t i = 0; i < count; i++)
        if (known[i].symbol)
            buffer_append(&ordered, &known[i], sizeof known[i]);
    table_free(&machine);
    buffer_free(&module->kernels);
    module->kernels = ordered;
    return ok && (!ordered.failed || error_set(err, "out of memory"));
}

static bool open_code(struct open_module *module, const struct image_code *code, struct error *err)
{
    struct inspected_module *shown = &module->shown;
    snprintf(shown->target, sizeof shown->target, "sm_%u%.1s", code->target.sm, &code->target.suffix);
    shown->ptx = code->ptx;
    shown->ptxas_options = code->ptxas_options;
    shown->cubin = code->cubin;
    shown->cubin_size = code->cubin_size;
    module->source = source_open(code);
    if (!module->source)
        return error_set(err, "out of memory");
    if (!list_kernels(module, err))
        return false;
    shown->kernels = BUFFER_ITEMS(module->kernels, struct inspected_kernel);
    shown->kernel_count = (uint32_t)BUFFER_COUNT(module->kernels, struct inspected_kernel);
    return true;
}

static bool is_object(const struct image_code *code)
{
    return strstr(code->ptxas_options, "--compile-only") ||
           (code->cubin && ((const uint8_t *)code->cubin)[offsetof(Elf64_Ehdr, e_type)] == ET_REL);
}

static bool is_linked(const struct image_code *code)
{
    const char *option = strstr(code->ptxas_options, " -c");
    return code->cubin && !is_object(code) && option && (option[3] == 0 || option[3] == ' ');
}

/* `code` is NULL if `err` says why there is none. */
static bool visit_code(const struct inspection *inspection, const struct image *image,
                       const struct image_code *code, struct error *err)
{
    struct buffer targets = {0};
    if (image)
        image_list_targets(image, &targets);
    struct open_module module = {
        .shown = {.fits = !image || image_fits(image, inspection->sm), .targets = buffer_text(&targets).at}};
    module.was_linked = code && is_linked(code);
    if (!code || !open_code(&module, code, err))
        module.shown.problem = err->message;
    bool going = inspection->visit(&module.shown);
    struct buffer *buffers[] = {&targets, &module.kernels, &module.params, &module.text};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buffer_free(buffers[i]);
    arena_free(&module.arena);
    source_free(module.source);
    return going;
}

static bool visit_image(void *context, const void *bytes, size_t size)
{
    struct walk *walk = context;
    struct error err;
    struct image *image = image_borrowing(bytes, size, &err);
    const struct image_code *code = image ? image_code_for(image, walk->inspection->sm, &err) : NULL;
    struct buffer *later = NULL;
    if (code && is_object(code))
        later = &walk->objects;
    else if (code && is_linked(code))
        later = &walk->linked;
    struct image *copy = later ? image_from_bytes(bytes, size, NULL) : NULL;
    if (!copy || !list_add(later, copy)) {
        image_free(copy);
        walk->stopped = !visit_code(walk->inspection, image, code, &err);
    }
    image_free(image);
    return !walk->stopped;
}

/* Visits the linked cubins with the PTX of all the objects, or if there is none, each object alone. */
static void visit_deferred(struct walk *walk)
{
    struct error err;
    struct buffer units = {0};
    struct image **objects = BUFFER_ITEMS(walk->objects, struct image *);
    for (size_t i = 0; walk->linked.length && i < BUFFER_COUNT(walk->objects, struct image *); i++) {
        const struct image_code *code = image_code_for(objects[i], walk->inspection->sm, NULL);
        if (code && code->unit_count)
            buffer_append(&units, code->units, code->unit_count * sizeof *code->units);
    }
    const struct buffer *shown = walk->linked.length ? &walk->linked : &walk->objects;
    for (size_t i = 0; !walk->stopped && i < BUFFER_COUNT(*shown, struct image *); i++) {
        struct image *image = BUFFER_ITEMS(*shown, struct image *)[i];
        const struct image_code *own = image_code_for(image, walk->inspection->sm, &err);
        struct image_code code = own ? *own : (struct image_code){0};
        if (units.length) {
            code.units = BUFFER_ITEMS(units, struct image_unit);
            code.unit_count = BUFFER_COUNT(units, struct image_unit);
            code.ptx = NULL;
            code.ptx_from_cubin = false;
        }
        walk->stopped = !visit_code(walk->inspection, image, own ? &code : NULL, &err);
    }
    buffer_free(&units);
}

static void free_images(struct buffer *images)
{
    EACH_POINTER (struct image *, image, *images)
        image_free(image);
    buffer_free(images);
}

static void visit_packed(const struct inspection *inspection, const struct buffer *file)
{
    struct error err;
    struct image_code *code = image_code_unpack(file->data, file->length, &err);
    visit_code(inspection, NULL, code, &err);
    image_code_free(code);
}

/* The cubin's line tables serve only the very PTX that it holds. */
static struct image_code paired(const struct image_code *text, const struct image_code *machine)
{
    if (machine->ptx && text->ptx && strcmp(machine->ptx, text->ptx) == 0)
        return *machine;
    struct image_code both = *text;
    both.target = machine->target;
    both.cubin = machine->cubin;
    both.cubin_size = machine->cubin_size;
    both.kernels = machine->kernels;
    both.ptxas_options = machine->ptxas_options;
    return both;
}

/* The caller frees `*image`, which borrows `bytes`. NULL sets `err`. */
static const struct image_code *code_of_file(const char *path, const struct buffer *bytes,
                                             struct image **image, struct error *err)
{
    *image = image_borrowing(bytes->data, bytes->length, err);
    const struct image_code *code = *image ? image_code_for(*image, 0, err) : NULL;
    if (!code)
        error_prefix(err, "%s", path);
    return code;
}

static bool visit_pair(const struct inspection *inspection, const struct buffer *ptx, struct error *err)
{
    struct buffer cubin = {0};
    struct image *images[2] = {NULL, NULL};
    const struct image_code *text = code_of_file(inspection->path, ptx, &images[0], err);
    const struct image_code *machine = NULL;
    if (text && file_read(inspection->cubin_path, &cubin, err))
        machine = code_of_file(inspection->cubin_path, &cubin, &images[1], err);
    bool ok = text && machine;
    if (ok) {
        struct image_code both = paired(text, machine);
        visit_code(inspection, NULL, &both, err);
    }
    image_free(images[0]);
    image_free(images[1]);
    buffer_free(&cubin);
    return ok;
}

static bool visit_device_file(struct walk *walk, struct buffer *file, struct error *err)
{
    const struct inspection *inspection = walk->inspection;
    if (!file_read(inspection->path, file, err))
        return false;
    if (inspection->cubin_path)
        return visit_pair(inspection, file, err);
    if (image_code_is_packed(file->data, file->length))
        visit_packed(inspection, file);
    else
        visit_image(walk, file->data, file->length);
    return true;
}

bool inspect_file(const struct inspection *inspection, struct error *err)
{
    struct walk walk = {.inspection = inspection};
    struct buffer file = {0};
    bool ok = false;
    if (image_is_host_file(inspection->path))
        ok = image_each_embedded(inspection->path, visit_image, &walk, err);
    else
        ok = visit_device_file(&walk, &file, err);
    if (ok)
        visit_deferred(&walk);
    free_images(&walk.linked);
    free_images(&walk.objects);
    buffer_free(&file);
    return ok;
}
