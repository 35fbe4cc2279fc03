/* `neutrino splice`: the path that a launch takes from image to spliced text, with no device. */
#include "cli/cli.h"

#include "base/file.h"
#include "base/list.h"
#include "script/script.h"
#include "splice/source.h"

#include <stdlib.h>

struct unit {
    struct source *source;
    struct ptx_module *module;
    uint32_t first_kernel;
    uint32_t end_kernel;
};

struct loaded_image {
    struct image *image;
    struct source *source;
};

struct splicer {
    struct script *script;
    struct script_settings settings;
    uint32_t sm;
    struct arena arena;
    struct buffer images;    /* struct loaded_image */
    struct buffer units;     /* struct unit */
    struct buffer kernels;   /* struct splicer_kernel */
    struct buffer functions; /* struct ptx_function *, beside them */
    struct buffer text;
    struct buffer relocatable; /* struct image_unit, of the objects that were compiled with -rdc */
    struct image_code linked;  /* all of those */
    size_t ptx_bytes;
    uint32_t next_reported;
    struct error skipped; /* why the last image without PTX has none */
    struct error *err;
    bool failed;
};

static bool add_unit(struct splicer *splicer, struct source *source, struct error *err)
{
    struct unit unit = {source, source_whole(source, err),
                        (uint32_t)BUFFER_COUNT(splicer->kernels, struct splicer_kernel), 0};
    if (!unit.module)
        return false;
    splicer->ptx_bytes += unit.module->text.length;
    for (uint32_t i = 0; i < unit.module->function_count; i++) {
        struct ptx_function *function = unit.module->functions[i];
        if (!function->is_kernel || !function->body_text.length)
            continue;
        struct splicer_kernel kernel = {.symbol = arena_string(&splicer->arena, function->name),
                                        .module = (uint32_t)BUFFER_COUNT(splicer->units, struct unit)};
        if (!kernel.symbol || !buffer_append(&splicer->kernels, &kernel, sizeof kernel) ||
            !list_add(&splicer->functions, function))
            return error_set(err, "out of memory");
    }
    unit.end_kernel = (uint32_t)BUFFER_COUNT(splicer->kernels, struct splicer_kernel);
    return unit.end_kernel == unit.first_kernel || buffer_append(&splicer->units, &unit, sizeof unit) ||
           error_set(err, "out of memory");
}

/* Takes `image` if it has PTX for the target, and sets `*is_kept`. */
static bool keep_image(struct splicer *splicer, struct image *image, bool *is_kept)
{
    const struct image_code *code = image_code_for(image, splicer->sm, splicer->err);
    bool is_for_another_target = !code && splicer->sm && !image_fits(image, splicer->sm);
    if (!code && !is_for_another_target)
        return false;
    if (!code || code->unit_count == 0) {
        error_set(&splicer->skipped, "%s", code ? code->why_no_ptx : splicer->err->message);
        return true;
    }
    struct loaded_image loaded = {image, source_open(code)};
    if (!loaded.source || !buffer_append(&splicer->images, &loaded, sizeof loaded)) {
        source_free(loaded.source);
        return error_set(splicer->err, "out of memory");
    }
    *is_kept = true;
    if (code->ptx_from_cubin)
        return true;
    if (!strstr(code->ptxas_options, "--compile-only"))
        return add_unit(splicer, loaded.source, splicer->err);
    splicer->linked.ptxas_options = code->ptxas_options;
    buffer_append(&splicer->relocatable, code->units, code->unit_count * sizeof *code->units);
    return true;
}

static bool add_image(void *context, const void *bytes, size_t size)
{
    struct splicer *splicer = context;
    struct image *image = image_from_bytes(bytes, size, splicer->err);
    bool is_kept = false;
    bool ok = image && keep_image(splicer, image, &is_kept);
    if (!is_kept)
        image_free(image);
    splicer->failed = !ok;
    return ok;
}

static bool add_cubins(struct splicer *splicer, struct error *err)
{
    for (size_t i = 0; i < BUFFER_COUNT(splicer->images, struct loaded_image); i++) {
        struct source *source = BUFFER_ITEMS(splicer->images, struct loaded_image)[i].source;
        if (source->code->ptx_from_cubin && !add_unit(splicer, source, err))
            return false;
    }
    return true;
}

/* Where there are such objects, PTX inside a cubin is theirs again, as linked. */
static bool add_linked(struct splicer *splicer, struct error *err)
{
    if (splicer->relocatable.length == 0 && !splicer->relocatable.failed)
        return add_cubins(splicer, err);
    splicer->linked.units = BUFFER_ITEMS(splicer->relocatable, struct image_unit);
    splicer->linked.unit_count = BUFFER_COUNT(splicer->relocatable, struct image_unit);
    struct loaded_image loaded = {NULL, splicer->relocatable.failed ? NULL : source_open(&splicer->linked)};
    if (loaded.source && buffer_append(&splicer->images, &loaded, sizeof loaded))
        return add_unit(splicer, loaded.source, err);
    source_free(loaded.source);
    return error_set(err, "out of memory");
}

static bool add_file(struct splicer *splicer, const char *path, struct error *err)
{
    struct buffer file = {0};
    bool is_host_file = image_is_host_file(path);
    if (!is_host_file && !file_read(path, &file, err)) {
        buffer_free(&file);
        return false;
    }
    splicer->err = err;
    error_set(&splicer->skipped, "it holds no kernel");
    bool ok = is_host_file ? image_each_embedded(path, add_image, splicer, err)
                           : add_image(splicer, file.data, file.length);
    buffer_free(&file);
    ok = ok && !splicer->failed && add_linked(splicer, err) &&
         (splicer->kernels.length || error_set(err, "%s", splicer->skipped.message));
    return ok || error_prefix(err, "%s", path);
}

struct splicer *splicer_open(const char *setup, const char *path, uint32_t sm, struct splicer_report *report,
                             struct error *err)
{
    struct splicer *splicer = calloc(1, sizeof *splicer);
    if (!splicer) {
        error_set(err, "out of memory");
        return NULL;
    }
    splicer->sm = sm;
    splicer->settings.setup = setup;
    splicer->script = script_start(CLI_DEPTH, &splicer->settings, err);
    if (!splicer->script || !add_file(splicer, path, err)) {
        splicer_close(splicer);
        return NULL;
    }
    *report = (struct splicer_report){
        .kernels = BUFFER_ITEMS(splicer->kernels, struct splicer_kernel),
        .kernel_count = (uint32_t)BUFFER_COUNT(splicer->kernels, struct splicer_kernel),
        .module_count = (uint32_t)BUFFER_COUNT(splicer->units, struct unit),
        .ptx_bytes = splicer->ptx_bytes,
    };
    return splicer;
}

bool splicer_identify(struct splicer *splicer, uint32_t index, uint64_t *id, struct error *err)
{
    const struct splicer_kernel *kernel = &BUFFER_ITEMS(splicer->kernels, struct splicer_kernel)[index];
    struct kernel_identity identity;
    if (!splice_identify(BUFFER_ITEMS(splicer->units, struct unit)[kernel->module].module,
                         BUFFER_ITEMS(splicer->functions, struct ptx_function *)[index], &identity, err))
        return false;
    *id = identity.hash;
    return true;
}

static void note_outcome(void *context, const struct ptx_function *function, const struct spliced *spliced,
                         const char *refusal)
{
    struct splicer *splicer = context;
    while (BUFFER_ITEMS(splicer->functions, struct ptx_function *)[splicer->next_reported] != function)
        splicer->next_reported++;
    struct splicer_kernel *kernel =
        &BUFFER_ITEMS(splicer->kernels, struct splicer_kernel)[splicer->next_reported];
    kernel->refusal = refusal ? arena_string(&splicer->arena, text_of(refusal)) : NULL;
    kernel->spliced = spliced ? arena_copy(&splicer->arena, spliced, spliced->size) : NULL;
    splicer->failed |= !kernel->refusal && !kernel->spliced;
}

const char *splicer_run(struct splicer *splicer, uint32_t module, struct error *err)
{
    const struct unit *unit = &BUFFER_ITEMS(splicer->units, struct unit)[module];
    struct buffer chosen = {0};
    for (uint32_t i = unit->first_kernel; i < unit->end_kernel; i++)
        if (BUFFER_ITEMS(splicer->kernels, struct splicer_kernel)[i].chosen)
            list_add(&chosen, BUFFER_ITEMS(splicer->functions, struct ptx_function *)[i]);
    struct splice_options options = source_splice_options(unit->source);
    splicer->next_reported = unit->first_kernel;
    buffer_truncate(&splicer->text, 0);
    bool ok = splice_module(unit->module, BUFFER_ITEMS(chosen, struct ptx_function *), list_count(&chosen),
                            splicer->settings.probes, &options, &splicer->text, note_outcome, splicer, err);
    ok = ok && ((!chosen.failed && !splicer->failed) || error_set(err, "out of memory"));
    buffer_free(&chosen);
    return ok ? splicer->text.data : NULL;
}

void splicer_close(struct splicer *splicer)
{
    for (size_t i = 0; i < BUFFER_COUNT(splicer->images, struct loaded_image); i++) {
        source_free(BUFFER_ITEMS(splicer->images, struct loaded_image)[i].source);
        image_free(BUFFER_ITEMS(splicer->images, struct loaded_image)[i].image);
    }
    struct buffer *buffers[] = {&splicer->images,    &splicer->units, &splicer->kernels,
                                &splicer->functions, &splicer->text,  &splicer->relocatable};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buffer_free(buffers[i]);
    arena_free(&splicer->arena);
    script_close(splicer->script);
    free(splicer);
}
