#include "replay/prune.h"

#include "base/file.h"
#include "replay/arrays.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define GONE (UINT32_MAX - 1)

static bool holder_is_kept(const bool *kept, uint32_t region)
{
    return region == IN_ARGUMENTS || kept[region];
}

bool prune_keep_given(struct capture *capture, bool *kept)
{
    struct outcome outcome = captured_outcome(capture);
    for (uint32_t i = 0; i < capture_region_count(capture); i++)
        kept[i] |= capture_region(capture, i)->kind == CAPTURED_VARIABLE ||
                   outcome_may_differ(&outcome, (struct region_part){i, 0, capture_region(capture, i)->size});
    CAPTURE_EACH (struct capture_link, link, capture, TABLE_LINKS)
        kept[link->to] |= link->from == IN_ARGUMENTS;
    CAPTURE_EACH (struct capture_tensor_map, map, capture, TABLE_TENSOR_MAPS) {
        const struct extent *array = extents_find(&capture->by_address, map->address);
        if (array && holder_is_kept(kept, map->region))
            kept[array->value] = true;
    }
    return memchr(kept, false, capture_region_count(capture)) != NULL;
}

bool prune_may_follow(struct capture *capture, const bool *kept)
{
    struct trace *trace = trace_capture(capture);
    struct pairing pairing = {.captures = {capture, capture}, .traces = {trace, trace}};
    bool may_follow = !trace || !pairing_make(&pairing);
    for (size_t i = 0; !may_follow && i < BUFFER_COUNT(pairing.arrays, struct array); i++) {
        const struct array *array = &BUFFER_ITEMS(pairing.arrays, struct array)[i];
        may_follow = kept[array->sides[REFERENCE].region] && array_may_hold_pointers(&pairing, array);
    }
    pairing_free(&pairing);
    trace_free(trace);
    return may_follow;
}

struct pruning {
    struct capture *whole;
    struct capture pruned;
    const bool *kept;
    uint32_t *numbers; /* of the regions in the pruned capture, or GONE */
    char *zeros;
    struct error *err;
};

static bool copy_chunk(struct pruning *p, enum capture_table table, uint64_t place, size_t size, bool is_kept)
{
    uint32_t number = CAPTURE_ITEMS(p->whole, table, uint32_t)[place];
    if (number != UNCHANGED) {
        const char *bytes = is_kept ? chunks_get(&p->whole->store, number, p->err) : p->zeros;
        if (!bytes || !chunks_put(&p->pruned.store, bytes, size, &number, p->err))
            return false;
    }
    buffer_append(&p->pruned.tables[table], &number, sizeof number);
    return true;
}

static bool copy_region(struct pruning *p, uint32_t old)
{
    const struct capture_region *region = capture_region(p->whole, old);
    struct capture_region copy = *region;
    copy.first_chunk = CAPTURE_COUNT(&p->pruned, TABLE_BEFORE, uint32_t);
    p->numbers[old] = capture_region_count(&p->pruned);
    buffer_append(&p->pruned.tables[TABLE_REGIONS], &copy, sizeof copy);
    if (!p->kept[old])
        buffer_append(&p->pruned.tables[TABLE_BLANKS], &p->numbers[old], sizeof(uint32_t));
    for (uint64_t chunk = 0; chunk < region_chunks(region); chunk++) {
        size_t size = region_chunk_size(region, chunk);
        if (!copy_chunk(p, TABLE_BEFORE, region->first_chunk + chunk, size, p->kept[old]) ||
            !copy_chunk(p, TABLE_AFTER, region->first_chunk + chunk, size, p->kept[old]))
            return false;
    }
    return true;
}

static bool copy_regions(struct pruning *p)
{
    uint32_t count = capture_region_count(p->whole);
    for (uint32_t i = 0; i < count; i++)
        p->numbers[i] = p->kept[i] ? 0 : GONE;
    CAPTURE_EACH (struct capture_link, link, p->whole, TABLE_LINKS)
        if (holder_is_kept(p->kept, link->from))
            p->numbers[link->to] = 0;
    for (uint32_t i = 0; i < count; i++)
        if (p->numbers[i] != GONE && !copy_region(p, i))
            return false;
    return true;
}

static uint32_t renumbered(const struct pruning *p, uint32_t region)
{
    return region == IN_ARGUMENTS ? region : p->numbers[region];
}

static void copy_other_tables(struct pruning *p)
{
    static const enum capture_table unchanged[] = {TABLE_STRINGS, TABLE_NOTES,     TABLE_PTX,
                                                   TABLE_PARAMS,  TABLE_ARGUMENTS, TABLE_ATTRIBUTES,
                                                   TABLE_TENSORS, TABLE_DURATION};
    for (size_t i = 0; i < COUNT_OF(unchanged); i++)
        buffer_add_text(&p->pruned.tables[unchanged[i]], buffer_text(&p->whole->tables[unchanged[i]]));
    CAPTURE_EACH (struct capture_link, link, p->whole, TABLE_LINKS) {
        struct capture_link copy = {link->offset, link->target, renumbered(p, link->from),
                                    p->numbers[link->to]};
        if (holder_is_kept(p->kept, link->from))
            buffer_append(&p->pruned.tables[TABLE_LINKS], &copy, sizeof copy);
    }
    CAPTURE_EACH (struct capture_tensor_map, map, p->whole, TABLE_TENSOR_MAPS) {
        struct capture_tensor_map copy = *map;
        copy.region = renumbered(p, map->region);
        if (holder_is_kept(p->kept, map->region))
            buffer_append(&p->pruned.tables[TABLE_TENSOR_MAPS], &copy, sizeof copy);
    }
}

/* The old chunks stay readable, as their file is open. */
static bool replace_chunks(struct pruning *p, const char *folder)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" CAPTURE_CHUNKS, folder);
    int file = unlink(path) == 0 ? open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR) : -1;
    if (file < 0)
        return error_set(p->err, "cannot write " CAPTURE_CHUNKS ": %s", strerror(errno));
    chunks_open(&p->pruned.store, file, &p->pruned.tables[TABLE_CHUNKS]);
    return copy_regions(p);
}

static bool replace_manifest(struct pruning *p, const char *folder)
{
    char path[PATH_MAX];
    struct buffer manifest = {0};
    snprintf(path, sizeof path, "%s/" CAPTURE_MANIFEST, folder);
    copy_other_tables(p);
    bool ok = capture_encode(&p->pruned, &manifest)
                  ? file_replace(path, manifest.data, manifest.length, p->err)
                  : error_set(p->err, "out of memory");
    buffer_free(&manifest);
    return ok;
}

bool prune_write(struct capture *capture, const bool *kept, const char *folder, struct error *err)
{
    struct pruning p = {.whole = capture,
                        .pruned.launch = capture->launch,
                        .kept = kept,
                        .numbers = calloc(capture_region_count(capture) + 1, sizeof(uint32_t)),
                        .zeros = calloc(1, CHUNK_BYTES),
                        .err = err};
    bool ok = p.numbers && p.zeros ? replace_chunks(&p, folder) && replace_manifest(&p, folder)
                                   : error_set(err, "out of memory");
    capture_free(&p.pruned);
    free(p.numbers);
    free(p.zeros);
    return ok;
}
