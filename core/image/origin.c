/* A record is strings, one after another: the options, the reason, and then each unit. */
#include "image/origin.h"

#include "base/cache.h"
#include "base/numbers.h"
#include "base/table.h"
#include "image/cubin.h"

#include <pthread.h>
#include <stdlib.h>

/* Records that the cache would not take, as struct buffer by key. They serve this process at least. */
static struct table unsaved;
static pthread_mutex_t unsaved_lock = PTHREAD_MUTEX_INITIALIZER;

/* A fatbin pads its cubins, so the size is the cubin's own. */
static struct hash128 key_for(const struct image_code *code)
{
    size_t size = cubin_size(code->cubin);
    struct hash128 parts[] = {hash_bytes128("origin", strlen("origin")),
                              hash_bytes128(code->cubin, smaller(size, code->cubin_size))};
    return hash_bytes128(parts, sizeof parts);
}

static void add_string(struct buffer *record, struct text text)
{
    buffer_append(record, text.at, strnlen(text.at, text.length));
    buffer_append(record, "", 1);
}

void origin_add_unit(struct origin *origin, struct text ptx)
{
    add_string(&origin->units, ptx);
}

static bool is_cached(struct hash128 key)
{
    struct buffer record = {0};
    bool found = cache_get(key, &record);
    buffer_free(&record);
    return found;
}

/* Takes `record`. */
static void keep(struct hash128 key, struct buffer record)
{
    cache_put(key, record.data, record.length);
    struct buffer *kept = is_cached(key) ? NULL : malloc(sizeof *kept);
    pthread_mutex_lock(&unsaved_lock);
    if (kept && !table_get_id(&unsaved, key.low) && table_put_id(&unsaved, key.low, kept)) {
        *kept = record;
    } else {
        free(kept);
        buffer_free(&record);
    }
    pthread_mutex_unlock(&unsaved_lock);
}

static bool find(struct hash128 key, struct buffer *record)
{
    pthread_mutex_lock(&unsaved_lock);
    const struct buffer *kept = table_get_id(&unsaved, key.low);
    pthread_mutex_unlock(&unsaved_lock);
    return kept ? buffer_add_text(record, buffer_text(kept)) : cache_get(key, record);
}

void origin_remember(struct origin *origin, const struct image_code *code)
{
    struct buffer record = {0};
    buffer_printf(&origin->options, " %s", code->ptxas_options);
    add_string(&record, buffer_text(&origin->options));
    add_string(&record, buffer_text(&origin->why));
    buffer_add_text(&record, buffer_text(&origin->units));
    if (record.failed || origin->options.failed || origin->units.failed ||
        (!origin->units.length && !origin->why.length))
        buffer_free(&record);
    else
        keep(key_for(code), record);
    buffer_free(&origin->options);
    buffer_free(&origin->why);
    buffer_free(&origin->units);
}

void origin_remember_ptx(struct image *image, const char *ptx)
{
    struct error err;
    struct origin origin = {0};
    const struct image_code *code = image ? image_code_for(image, 0, &err) : NULL;
    if (!code || !code->cubin)
        return;
    origin_add_unit(&origin, text_of(ptx));
    origin_remember(&origin, code);
}

static size_t count_strings(const struct buffer *record)
{
    size_t count = 0;
    for (size_t at = 0; at < record->length; at += strlen(record->data + at) + 1)
        count++;
    return count;
}

static struct image_code *unpack(const struct buffer *record, size_t unit_count,
                                 const struct image_code *code)
{
    struct recalled {
        struct image_code code;
        struct image_unit units[]; /* and then the record */
    } *recalled = malloc(sizeof *recalled + unit_count * sizeof *recalled->units + record->length + 1);
    if (!recalled)
        return NULL;
    const char *options = memcpy(recalled->units + unit_count, record->data, record->length + 1);
    const char *why = strchr(options, 0) + 1, *ptx = why;
    for (size_t i = 0; i < unit_count; i++) {
        ptx = strchr(ptx, 0) + 1;
        recalled->units[i] = (struct image_unit){ptx, strlen(ptx)};
    }
    recalled->code = *code;
    recalled->code.ptxas_options = options;
    recalled->code.why_no_ptx = why;
    recalled->code.ptx_from_cubin = false;
    recalled->code.ptx = unit_count == 1 ? recalled->units[0].ptx : NULL;
    recalled->code.ptx_size = unit_count == 1 ? recalled->units[0].size : 0;
    recalled->code.units = recalled->units;
    recalled->code.unit_count = unit_count;
    return &recalled->code;
}

/* What is remembered goes before what the cubin embeds, unless that has more units, or alone has lines. */
struct image_code *origin_recall(const struct image_code *code)
{
    struct buffer record = {0};
    if (!code->cubin || (code->unit_count > 0 && !code->ptx_from_cubin) || !find(key_for(code), &record))
        return NULL;
    size_t strings = count_strings(&record);
    bool loses_lines =
        code->ptx && strings == 3 && !memmem(record.data, record.length, ".file", strlen(".file"));
    struct image_code *recalled =
        strings >= 2 + code->unit_count && !loses_lines ? unpack(&record, strings - 2, code) : NULL;
    buffer_free(&record);
    return recalled;
}
