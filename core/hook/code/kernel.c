#include "hook/code/kernel.h"

#include "base/cache.h"
#include "hook/code/keep.h"
#include "hook/record/recorder.h"
#include "hook/record/session.h"
#include "image/origin.h"

#include <stdlib.h>

static struct table kernels; /* by id, under the session's lock */

/* With CUDA_FORCE_PTX_JIT, the driver passes over machine code, so PTX for an older target is what runs. */
static const struct image_code *choose_code(struct image *image, uint32_t sm, struct error *err)
{
    const char *forced = getenv("CUDA_FORCE_PTX_JIT");
    return forced && strcmp(forced, "1") == 0 ? image_runnable_for(image, sm, err)
                                              : image_code_for(image, sm, err);
}

struct source *kernel_source(struct function *function, uint32_t sm, struct error *err)
{
    struct code *code = function->code;
    if (!code->image) {
        error_set(err, "%s", code->problem ? code->problem : "out of memory");
        return NULL;
    }
    const struct image_code *chosen = choose_code(code->image, sm, err);
    for (size_t i = 0; chosen && i < COUNT_OF(code->sources); i++) {
        struct code_source *slot = &code->sources[i];
        if (!slot->chosen) {
            slot->chosen = chosen;
            slot->recalled = origin_recall(chosen);
        }
        if (slot->chosen != chosen)
            continue;
        if (!slot->source)
            slot->source = source_open(slot->recalled ? slot->recalled : chosen);
        if (!slot->source)
            error_set(err, "out of memory");
        return slot->source;
    }
    if (chosen)
        error_set(err, "its module is in use on too many kinds of device");
    return NULL;
}

static enum param_kind kind_of(const struct ptx_variable *param)
{
    const struct ptx_type_info *type = &ptx_types[param->type];
    if (param->dimension_count || param->vector > 1 || type->bits > 64)
        return PARAM_BYTES;
    if (type->kind == PTX_KIND_FLOAT)
        return param->type == PTX_F32 || param->type == PTX_F64 ? PARAM_FLOAT : PARAM_BYTES;
    return type->kind == PTX_KIND_SIGNED ? PARAM_SIGNED : PARAM_UNSIGNED;
}

/* The stack of a kernel that launches kernels also holds the device runtime's, whose size is unknown. */
static uint32_t spill_bytes_of(struct kernel_identity identity, struct resources resources)
{
    uint64_t used = (uint64_t)resources.local_bytes;
    return !identity.has_children && used > identity.local_bytes ? (uint32_t)(used - identity.local_bytes)
                                                                 : 0;
}

/* Machine code gives no types, so what may be a number or a pointer is taken for one. */
static void list_params(const struct source *source, const char *symbol, const struct ptx_function *parsed,
                        struct buffer *params)
{
    for (uint32_t i = 0; parsed && i < parsed->param_count; i++) {
        const struct ptx_variable *declared = parsed->params[i];
        struct frame_param param = {declared->offset, (uint32_t)declared->bytes, kind_of(declared)};
        buffer_append(params, &param, sizeof param);
    }
    struct buffer recorded = {0};
    bool is_recorded = !parsed && source && image_kernel_params(source->code, symbol, &recorded);
    for (size_t i = 0; is_recorded && i < BUFFER_COUNT(recorded, struct image_param); i++) {
        struct image_param found = BUFFER_ITEMS(recorded, struct image_param)[i];
        struct frame_param param = {found.offset, found.size,
                                    found.size == 4 || found.size == 8 ? PARAM_UNSIGNED : PARAM_BYTES};
        buffer_append(params, &param, sizeof param);
    }
    buffer_free(&recorded);
}

/* A fatbin empties the comments that head the PTX, but keeps their lines. LLVM writes three, and NVIDIA
 * seven. */
static enum compiler compiler_of(const struct source *source)
{
    enum { LINES_BEFORE_LLVM_VERSION = 4 };
    const char *ptx = source && source->code->unit_count ? source->code->units[0].ptx : "";
    const char *version = strstr(ptx, ".version");
    struct text head = text_between(ptx, version ? version : ptx);
    int lines = 0;
    for (size_t i = 0; i < head.length; i++)
        lines += head.at[i] == '\n';
    if (text_starts(head, "// BEGIN PREAMBLE"))
        return COMPILER_GCC;
    return lines == LINES_BEFORE_LLVM_VERSION ? COMPILER_CLANG : COMPILER_NVIDIA;
}

/* `parsed` is NULL for a kernel without PTX, and `source` for one without an image. */
static struct kernel *add_kernel(const struct function *function, const struct source *source,
                                 const struct ptx_function *parsed, struct kernel_identity identity,
                                 struct resources resources)
{
    struct buffer params = {0};
    list_params(source, function->symbol, parsed, &params);
    struct kernel *kernel = params.failed ? NULL : calloc(1, sizeof *kernel);
    if (!kernel || !table_put_id(&kernels, identity.hash, kernel)) {
        buffer_free(&params);
        free(kernel);
        return NULL;
    }
    uint32_t param_count = (uint32_t)BUFFER_COUNT(params, struct frame_param);
    kernel->id = identity.hash;
    kernel->chosen = -1;
    kernel->has_children = identity.has_children;
    kernel->params = BUFFER_ITEMS(params, struct frame_param);
    kernel->param_count = param_count;
    if (param_count)
        kernel->param_bytes = kernel->params[param_count - 1].offset + kernel->params[param_count - 1].size;
    for (uint32_t i = 0; parsed && i < parsed->param_count; i++)
        kernel->is_overaligned |= parsed->params[i]->align > 16;
    if (parsed && parsed->tuning.blocksareclusters) {
        kernel->counts_clusters = true;
        memcpy(kernel->block, parsed->tuning.reqntid, sizeof kernel->block);
        memcpy(kernel->cluster, parsed->tuning.reqnctapercluster, sizeof kernel->cluster);
    }
    struct frame_kernel frame = {
        .id = kernel->id,
        .symbol = recorder_text(text_of(function->symbol)),
        .instructions = identity.instructions,
        .registers = (uint32_t)resources.registers,
        .spill_bytes = spill_bytes_of(identity, resources),
        .shared_bytes = (uint32_t)resources.shared_bytes,
        .param_count = param_count,
        .local_bytes = (uint32_t)resources.local_bytes,
        .is_unread = !parsed && !(source && source->code->unit_count == 0),
        .has_children = identity.has_children,
        .compiler = compiler_of(source),
    };
    kernel->number = (uint32_t)recorder_append(FRAME_KERNEL, &frame, sizeof frame, kernel->params,
                                               param_count * sizeof *kernel->params);
    return kernel;
}

struct launch_shape kernel_shape(const struct kernel *kernel, const struct launch_shape *given)
{
    struct launch_shape shape = *given;
    for (int i = 0; kernel->counts_clusters && i < 3; i++) {
        shape.grid[i] = (uint32_t)smaller((uint64_t)given->grid[i] * kernel->cluster[i], UINT32_MAX);
        shape.block[i] = kernel->block[i];
        shape.cluster[i] = kernel->cluster[i];
    }
    return shape;
}

/* Without PTX, a kernel is its name and its machine code. */
static uint64_t identify_machine_code(const struct source *source, const char *symbol)
{
    const void *text = "";
    size_t size = 0;
    if (source && source->code->cubin)
        image_kernel_text(source->code, symbol, &text, &size);
    uint64_t parts[] = {hash_bytes(symbol, strlen(symbol)), hash_bytes(text, size)};
    return hash_bytes(parts, sizeof parts);
}

struct kernel *kernel_find(struct function *function, uint32_t sm, struct resources resources)
{
    struct error why;
    struct ptx_module *module = NULL;
    struct kernel_identity identity = {0};
    session_lock();
    struct source *source = kernel_source(function, sm, &why);
    struct ptx_function *parsed = source ? source_kernel(source, function->symbol, &module, &why) : NULL;
    if (parsed && !splice_identify(module, parsed, &identity, &why)) {
        error_prefix(&why, "its PTX cannot be read");
        parsed = NULL;
    }
    if (!parsed)
        identity.hash = identify_machine_code(source, function->symbol);
    struct kernel *kernel = table_get_id(&kernels, identity.hash);
    if (!kernel) {
        keep_code(source, identity.hash);
        kernel = add_kernel(function, source, parsed, identity, resources);
        if (kernel && !parsed)
            kernel->no_ptx = recorder_text(text_of(why.message));
    }
    session_unlock();
    return kernel;
}

static struct spliced *splice_or_recall(struct source *source, const char *symbol, struct probed_form form,
                                        bool *from_cache, struct error *err)
{
    uint32_t idle_scripts = form.is_light ? session.costly_scripts : 0;
    struct hash128 parts[] = {
        session_fingerprint(),
        source_hash(source),
        {hash_bytes(symbol, strlen(symbol)), (uint64_t)idle_scripts << 32 | form.max_registers}};
    struct hash128 key = hash_bytes128(parts, sizeof parts);
    struct buffer cached = {0};
    *from_cache =
        cache_get(key, &cached) && spliced_is_valid(BUFFER_ITEMS(cached, struct spliced), cached.length);
    if (*from_cache)
        return BUFFER_ITEMS(cached, struct spliced);
    buffer_free(&cached);

    struct ptx_module *module = NULL;
    struct spliced *spliced = NULL;
    struct ptx_function *parsed = source_kernel(source, symbol, &module, err);
    struct splice_options options = source_splice_options(source);
    options.max_registers = form.max_registers;
    options.idle_scripts = idle_scripts;
    options.costly_scripts = session.costly_scripts;
    if (parsed && splice_kernel(module, parsed, session.probes, &options, &spliced, err) == SPLICE_FAILED)
        recorder_notice(true, "%s", err->message);
    if (spliced)
        cache_put(key, spliced, spliced->size);
    return spliced;
}

static bool keep_description(struct kernel *kernel, const struct spliced *spliced, bool from_cache)
{
    kernel->spliced = malloc(spliced->ptx.offset);
    if (!kernel->spliced)
        return false;
    memcpy(kernel->spliced, spliced, spliced->ptx.offset);
    kernel->spliced->size = spliced->ptx.offset;
    kernel->spliced->ptx.count = 0;
    struct frame_spliced frame = {kernel->number, from_cache};
    recorder_append(FRAME_SPLICED, &frame, sizeof frame, spliced, spliced->size);
    return true;
}

static struct spliced *splice_and_describe(struct kernel *kernel, struct source *source, const char *symbol,
                                           struct probed_form form, struct error *err)
{
    bool from_cache = false;
    struct spliced *spliced = splice_or_recall(source, symbol, form, &from_cache, err);
    if (!spliced || kernel->spliced || keep_description(kernel, spliced, from_cache))
        return spliced;
    error_set(err, "out of memory");
    free(spliced);
    return NULL;
}

/* Options given to the driver apply only where it compiled the PTX; a cubin has those of ptxas. */
static struct assembler_options merged_options(const struct source *source, const struct code *code)
{
    struct assembler_options options = source->assembler;
    if (!source->code->cubin) {
        options.optimization = code->jit.optimization >= 0 ? code->jit.optimization : options.optimization;
        options.max_registers = code->jit.max_registers ? code->jit.max_registers : options.max_registers;
        options.loads_bypass_l1 |= code->jit.loads_bypass_l1;
    }
    return options;
}

struct spliced *kernel_splice(struct kernel *kernel, struct function *function, uint32_t sm,
                              struct probed_form form, struct assembler_options *assembler, struct error *err)
{
    session_lock();
    struct source *source = kernel_source(function, sm, err);
    /* The journal describes a kernel once, so that must be with all its probes. */
    if (source && form.is_light && !kernel->spliced)
        free(splice_and_describe(kernel, source, function->symbol, (struct probed_form){0}, err));
    bool may_splice = source && (!form.is_light || kernel->spliced);
    struct spliced *spliced =
        may_splice ? splice_and_describe(kernel, source, function->symbol, form, err) : NULL;
    if (spliced)
        *assembler = merged_options(source, function->code);
    session_unlock();
    return spliced;
}
