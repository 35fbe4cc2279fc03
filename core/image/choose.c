/* Chooses the code that a device would run, and finds the PTX that it was compiled from. */
#include "image/contents.h"
#include "image/cubin.h"

#include <stdio.h>
#include <stdlib.h>

/* A result in the making. */
struct choice {
    struct image *image;
    struct image_code code;
    struct buffer units; /* struct image_unit */
    uint64_t unpacked_bytes;
    struct error *err;
};

/* A failure is kept too, or each kernel of a damaged image would unpack it again. */
struct result {
    struct image_code code;
    const char *failure;
};

struct target_name {
    char text[16];
};

#define EACH_ENTRY(name, image)                                                                              \
    for (const struct entry *name = BUFFER_ITEMS((image)->entries, struct entry),                            \
                            *name##_end = name ? name + BUFFER_COUNT((image)->entries, struct entry) : NULL; \
         name != name##_end; name++)

static struct target_name name_of(struct image_target target)
{
    struct target_name name;
    snprintf(name.text, sizeof name.text, "%u%.1s", target.sm, &target.suffix);
    return name;
}

/* Machine code runs within its major version, plain PTX on anything newer, and `a` code only on its own. */
static bool runs_on(const struct entry *entry, uint32_t sm)
{
    struct image_target target = entry->target;
    if (entry->kind != ENTRY_PTX && entry->kind != ENTRY_CUBIN)
        return false;
    if (sm == 0 || target.sm == sm)
        return true;
    if (target.suffix == 'a' || target.sm > sm)
        return false;
    return target.sm / 10 == sm / 10 || (entry->kind == ENTRY_PTX && !target.suffix);
}

static uint64_t rank(struct image_target target)
{
    return (uint64_t)target.sm * 4 + (target.suffix == 'a' ? 2 : target.suffix == 'f');
}

/* The best entry of a kind for a device: in the image itself, or with `linked` in its objects too. */
static const struct entry *best_entry(const struct image *image, enum entry_kind kind, uint32_t sm,
                                      bool linked)
{
    const struct entry *best = NULL;
    EACH_ENTRY (entry, image)
        if (entry->kind == kind && (linked || entry->object == 0) && runs_on(entry, sm) &&
            (!best || rank(entry->target) > rank(best->target)))
            best = entry;
    return best;
}

static const struct entry *entry_for(const struct image *image, enum entry_kind kind,
                                     struct image_target target, uint32_t object)
{
    EACH_ENTRY (entry, image)
        if (entry->kind == kind && entry->object == object && rank(entry->target) == rank(target))
            return entry;
    return NULL;
}

bool image_has_ptx_for(const struct image *image, uint32_t sm)
{
    return best_entry(image, ENTRY_PTX, sm, true) != NULL;
}

bool image_links_without_ptx(const struct image *image, const struct image_code *code)
{
    EACH_ENTRY (entry, image)
        if (entry->kind != ENTRY_PTX && entry->kind != ENTRY_CUBIN)
            return false;
    return code->cubin &&
           !memmem(code->cubin, code->cubin_size, CUBIN_PTX_SECTION, strlen(CUBIN_PTX_SECTION));
}

bool image_fits(const struct image *image, uint32_t sm)
{
    return best_entry(image, ENTRY_CUBIN, sm, false) || image_has_ptx_for(image, sm);
}

static bool keep_string(struct choice *choice, const char **field, struct text text)
{
    *field = arena_string(&choice->image->arena, text);
    return *field || error_set(choice->err, "out of memory");
}

/* Drops a byte-order mark and carriage returns in place, keeping the numbers of the lines. */
static bool add_unit(struct choice *choice, char *ptx)
{
    if (strncmp(ptx, "\xEF\xBB\xBF", 3) == 0)
        ptx += 3;
    char *out = strchrnul(ptx, '\r');
    for (const char *in = out; *in; in++)
        if (in[0] != '\r' || in[1] != '\n')
            *out++ = *in;
    *out = 0;
    struct image_unit unit = {ptx, (size_t)(out - ptx)};
    return buffer_append(&choice->units, &unit, sizeof unit) || error_set(choice->err, "out of memory");
}

static void *unpack(struct choice *choice, const struct entry *entry)
{
    if (entry->unpacked_size > IMAGE_MAX_BYTES - choice->unpacked_bytes) {
        error_set(choice->err, "the code at byte %zu unpacks to more than the limit of %d MiB",
                  entry->position, IMAGE_MAX_BYTES >> 20);
        return NULL;
    }
    choice->unpacked_bytes += entry->unpacked_size;
    if (entry->is_own_text)
        return (void *)entry->payload.at;
    return image_adopt(choice->image, fatbin_unpack(entry, choice->err), choice->err);
}

static bool take_ptx(struct choice *choice, const struct entry *entry)
{
    char *ptx = unpack(choice, entry);
    return ptx && add_unit(choice, ptx) && keep_string(choice, &choice->code.ptxas_options, entry->options);
}

/* Takes the PTX for `target` from the image itself, or else from each object that it was linked from. */
static bool take_target(struct choice *choice, struct image_target target)
{
    const struct entry *own = entry_for(choice->image, ENTRY_PTX, target, 0);
    if (own)
        return take_ptx(choice, own);
    uint32_t taken = 0; /* entries are in the order of their objects */
    EACH_ENTRY (entry, choice->image) {
        if (entry->kind != ENTRY_PTX || entry->object == taken || rank(entry->target) != rank(target))
            continue;
        taken = entry->object;
        if (!take_ptx(choice, entry))
            return false;
    }
    return true;
}

/* A cubin stores its PTX with a NUL in place of each newline. */
static bool take_embedded(struct choice *choice, const struct cubin *cubin)
{
    for (struct cubin_section section = {0}; cubin_next_section(cubin, &section);) {
        if (!text_starts(text_of(section.name), CUBIN_PTX_SECTION) || section.bytes.size == 0)
            continue;
        char *ptx = image_adopt(choice->image, calloc(1, section.bytes.size + 1), choice->err);
        if (!ptx)
            return error_set(choice->err, "out of memory");
        for (size_t i = 0; i < section.bytes.size; i++)
            ptx[i] = (char)(section.bytes.at[i] ? section.bytes.at[i] : '\n');
        choice->code.ptx_from_cubin = true;
        if (!add_unit(choice, ptx))
            return false;
    }
    return true;
}

static bool take_cubin(struct choice *choice, const struct entry *entry)
{
    struct bytes bytes = {entry->payload.at, entry->unpacked_size};
    if (entry->packing != PACKING_NONE)
        bytes.at = unpack(choice, entry);
    struct cubin cubin;
    if (!bytes.at)
        return false;
    if (!cubin_open(&cubin, bytes, choice->err))
        return error_prefix(choice->err, "in the fatbin's entry at byte %zu", entry->position);
    choice->code.target = entry->target;
    choice->code.cubin = bytes.at;
    choice->code.cubin_size = bytes.size;
    struct image_target source = {.sm = cubin_source_sm(&cubin)};
    choice->code.kernels = cubin_index_kernels(&cubin, &choice->image->arena);
    bool ok = (choice->code.kernels || error_set(choice->err, "out of memory")) &&
              keep_string(choice, &choice->code.ptxas_options, cubin_options(&cubin)) &&
              take_target(choice, source.sm == entry->target.sm ? entry->target : source) &&
              (choice->units.length > 0 || take_embedded(choice, &cubin));
    cubin_close(&cubin);
    return ok;
}

static bool take_best_ptx(struct choice *choice, uint32_t sm)
{
    const struct entry *ptx = best_entry(choice->image, ENTRY_PTX, sm, true);
    if (!ptx)
        return true;
    choice->code = (struct image_code){.target = ptx->target};
    return take_target(choice, ptx->target);
}

void image_list_targets(const struct image *image, struct buffer *list)
{
    size_t start = list->length;
    EACH_ENTRY (entry, image) {
        const char *kind = entry->kind == ENTRY_PTX ? "compute" : entry->kind == ENTRY_CUBIN ? "sm" : "lto";
        if (entry->object == 0)
            buffer_printf(list, "%s%s_%s", list->length > start ? ", " : "", kind,
                          name_of(entry->target).text);
    }
}

static bool refuse(const struct image *image, uint32_t sm, struct error *err)
{
    struct buffer held = {0};
    image_list_targets(image, &held);
    const char *list = held.data ? held.data : "nothing";
    if (sm)
        error_set(err, "the image has no code for sm_%u (it holds %s); compile with -arch=sm_%u", sm, list,
                  sm);
    else
        error_set(err, "the image has neither PTX nor machine code (it holds %s)", list);
    buffer_free(&held);
    return false;
}

static bool take_for_device(struct choice *choice, uint32_t sm, bool any_ptx)
{
    const struct entry *cubin = best_entry(choice->image, ENTRY_CUBIN, sm, false);
    if (cubin && !take_cubin(choice, cubin))
        return false;
    return (cubin && (choice->units.length > 0 || !any_ptx)) || take_best_ptx(choice, sm);
}

static bool take_newest(struct choice *choice)
{
    const struct entry *ptx = best_entry(choice->image, ENTRY_PTX, 0, true);
    const struct entry *cubin = best_entry(choice->image, ENTRY_CUBIN, 0, false);
    if (cubin && (!ptx || rank(cubin->target) >= rank(ptx->target)) && !take_cubin(choice, cubin))
        return false;
    if (!ptx || choice->units.length > 0)
        return true;
    cubin = entry_for(choice->image, ENTRY_CUBIN, ptx->target, 0);
    if (cubin && !take_cubin(choice, cubin))
        return false;
    return choice->units.length > 0 || take_best_ptx(choice, 0);
}

static bool explain_no_ptx(struct choice *choice)
{
    struct error why;
    struct target_name name = name_of(choice->code.target);
    const struct entry *other = best_entry(choice->image, ENTRY_PTX, 0, true);
    char reason[64] = "no PTX";
    if (other)
        snprintf(reason, sizeof reason, "PTX only for other targets, such as compute_%s",
                 name_of(other->target).text);
    if (choice->code.unit_count > 1)
        error_set(&why,
                  "its code was linked from %zu separately compiled units; compile without -rdc=true (-dc)",
                  choice->code.unit_count);
    else if (choice->image->kind == IMAGE_CUBIN)
        error_set(&why, "its sm_%s cubin holds no PTX; compile with -lineinfo, which embeds it", name.text);
    else
        error_set(&why,
                  "its fatbin has sm_%s machine code and %s; compile with -gencode "
                  "arch=compute_%s,code=[sm_%s,compute_%s]",
                  name.text, reason, name.text, name.text, name.text);
    return keep_string(choice, &choice->code.why_no_ptx, text_of(why.message));
}

static bool complete(struct choice *choice)
{
    struct image_code *code = &choice->code;
    code->unit_count = BUFFER_COUNT(choice->units, struct image_unit);
    if (code->unit_count > 0) {
        code->units = arena_copy(&choice->image->arena, choice->units.data, choice->units.length);
        if (!code->units)
            return error_set(choice->err, "out of memory");
    }
    if (code->unit_count != 1)
        return explain_no_ptx(choice);
    code->ptx = code->units[0].ptx;
    code->ptx_size = code->units[0].size;
    return true;
}

/* NULL when out of memory. That failure is not remembered, since a later try may succeed. */
static struct result *make_result(struct image *image, uint32_t sm, bool any_ptx)
{
    struct error why;
    struct choice choice = {.image = image, .err = &why};
    bool ok = (image_fits(image, sm) || refuse(image, sm, &why)) &&
              (sm ? take_for_device(&choice, sm, any_ptx) : take_newest(&choice)) && complete(&choice);
    buffer_free(&choice.units);
    struct result result = {.code = choice.code};
    if (!ok) {
        if (strstr(why.message, "out of memory"))
            return NULL;
        result.failure = arena_string(&image->arena, text_of(why.message));
        if (!result.failure)
            return NULL;
    }
    return arena_copy(&image->arena, &result, sizeof result);
}

static const struct image_code *choose(struct image *image, uint32_t sm, bool any_ptx, struct error *err)
{
    uint64_t key = (uint64_t)sm << 1 | any_ptx;
    struct result *result = table_get_id(&image->choices, key);
    if (!result) {
        result = make_result(image, sm, any_ptx);
        if (result && !table_put_id(&image->choices, key, result))
            result = NULL;
    }
    if (result && !result->failure)
        return &result->code;
    error_set(err, "%s", result ? result->failure : "out of memory");
    return NULL;
}

const struct image_code *image_code_for(struct image *image, uint32_t sm, struct error *err)
{
    return choose(image, sm, false, err);
}

const struct image_code *image_runnable_for(struct image *image, uint32_t sm, struct error *err)
{
    return choose(image, sm, true, err);
}
