/* Finds the memory that a launch can reach, and streams it to disk. Any aligned word that falls within an
 * allocation is taken for a pointer, as a conservative collector would: a false one costs only room. */
#include "hook/capture/capture_state.h"
#include "hook/device/allocations.h"
#include "hook/device/tensor_recipes.h"
#include "hook/driver/memory_kind.h"

#include <inttypes.h>

enum { WORD = sizeof(uint64_t), STAGING_BYTES = 8 * CHUNK_BYTES, MOST_LINKS = 16384, SMALL_VARIABLE = 1024 };

#define NOT_REACHED UINT32_MAX
#define UNREADABLE (UINT32_MAX - 1)

struct candidate {
    uint32_t region; /* or one of the above */
    uint32_t name;
    bool used;
};

/* What is known of one chunk of a region. One that stays FAR is saved as zeros, and must not change. */
struct piece {
    enum { FAR, WANTED, SAVED } state;
    bool is_pointed_at;
    uint64_t hash; /* of a FAR one */
};

static struct piece *pieces_of(const struct capture_job *job, uint32_t region)
{
    return &BUFFER_ITEMS(job->pieces, struct piece)[capture_region(&job->capture, region)->first_chunk];
}

static bool add_pieces(struct capture_job *job, const struct capture_region *region)
{
    struct piece piece = {.state = job->reach && region->kind != CAPTURED_VARIABLE ? FAR : WANTED};
    for (uint64_t i = 0; i < region_chunks(region); i++)
        if (!buffer_append(&job->capture.tables[TABLE_BEFORE], &(uint32_t){0}, sizeof(uint32_t)) ||
            !buffer_append(&job->capture.tables[TABLE_AFTER], &(uint32_t){UNCHANGED}, sizeof(uint32_t)) ||
            !buffer_append(&job->pieces, &piece, sizeof piece)) {
            job->candidates.failed = true;
            return false;
        }
    return true;
}

static void want_around(struct capture_job *job, uint32_t region, uint64_t offset)
{
    uint64_t count = region_chunks(capture_region(&job->capture, region));
    uint64_t middle = smaller(offset / CHUNK_BYTES, count - 1),
             far = (job->reach + CHUNK_BYTES - 1) / CHUNK_BYTES;
    struct piece *pieces = pieces_of(job, region);
    if (pieces[middle].is_pointed_at)
        return;
    pieces[middle].is_pointed_at = true;
    for (uint64_t i = middle - smaller(middle, far); i < smaller(middle + far + 1, count); i++)
        pieces[i].state = pieces[i].state == FAR ? WANTED : pieces[i].state;
}

static bool overlaps_known(const struct capture_job *job, uint64_t address, uint64_t size)
{
    size_t below = extents_up_to(&job->known, address + size - 1);
    const struct extent *last = below ? &BUFFER_ITEMS(job->known, struct extent)[below - 1] : NULL;
    return last && last->address + last->size > address;
}

static void add_known(struct capture_job *job, uint64_t address, uint64_t size, struct candidate candidate)
{
    struct extent range = {address, size, BUFFER_COUNT(job->candidates, struct candidate)};
    if (size && !overlaps_known(job, address, size) &&
        buffer_append(&job->candidates, &candidate, sizeof candidate))
        extents_insert(&job->known, range);
}

void capture_list_allocations(struct capture_job *job)
{
    struct buffer all = {0};
    allocations_list_apart(&all);
    for (size_t i = 0; i < BUFFER_COUNT(all, struct extent); i++) {
        const struct extent *range = &BUFFER_ITEMS(all, struct extent)[i];
        add_known(job, range->address, range->size, (struct candidate){.region = NOT_REACHED});
    }
    job->known.failed |= all.failed;
    buffer_free(&all);
}

void capture_add_variable(struct capture_job *job, const char *name, uint64_t address, uint64_t size,
                          bool used)
{
    add_known(job, address, size,
              (struct candidate){NOT_REACHED, capture_add_string(&job->capture, name), used});
}

static struct candidate *candidate_of(const struct capture_job *job, const struct extent *range)
{
    return &BUFFER_ITEMS(job->candidates, struct candidate)[range->value];
}

/* A graph's memory is listed even while it is not mapped, and a mapping may be closed to this device. */
static bool is_readable(const struct capture_job *job, const struct extent *range)
{
    /* The byte lands past the chunks, as one of those may be in the middle of being scanned and saved. */
    uintptr_t spare = (uintptr_t)job->staging + STAGING_BYTES;
    return CUDA_CALL(cuMemcpyAsync, spare, range->address + range->size - 1, 1, job->stream) == CUDA_SUCCESS;
}

/* Gives the range a region, if it has none yet. */
static void reach(struct capture_job *job, const struct extent *range)
{
    struct capture *capture = &job->capture;
    struct candidate *candidate = candidate_of(job, range);
    if (candidate->region != NOT_REACHED)
        return;
    enum memory_kind kind = candidate->name ? MEMORY_KIND_DEVICE : memory_home_of(range->address).kind;
    uint32_t count = capture_region_count(capture);
    const struct capture_region *last = count ? capture_region(capture, count - 1) : NULL;
    struct capture_region region = {.address = range->address,
                                    .size = range->size,
                                    .first_chunk = last ? last->first_chunk + region_chunks(last) : 0,
                                    .kind = candidate->name               ? CAPTURED_VARIABLE
                                            : kind == MEMORY_KIND_MANAGED ? CAPTURED_MANAGED
                                            : kind == MEMORY_KIND_PINNED  ? CAPTURED_HOST
                                                                          : CAPTURED_DEVICE,
                                    .name = candidate->name};
    bool ok = kind != MEMORY_KIND_PAGEABLE && is_readable(job, range) && add_pieces(job, &region) &&
              buffer_append(&capture->tables[TABLE_REGIONS], &region, sizeof region);
    candidate->region = ok ? count : UNREADABLE;
    if (!ok)
        capture_note(job, "a pointer leads to memory that could not be read, which is not saved");
}

static void follow(struct capture_job *job, const struct extent *range, uint64_t word, uint32_t from,
                   uint64_t offset)
{
    const struct candidate *candidate = candidate_of(job, range);
    bool is_listed = from == IN_ARGUMENTS || candidate->region == NOT_REACHED ||
                     CAPTURE_COUNT(&job->capture, TABLE_LINKS, struct capture_link) < MOST_LINKS;
    reach(job, range);
    struct capture_link link = {offset, word - range->address, from, candidate->region};
    if (candidate->region == UNREADABLE)
        return;
    want_around(job, link.to, link.target);
    if (is_listed)
        buffer_append(&job->capture.tables[TABLE_LINKS], &link, sizeof link);
}

/* The bytes lie at `offset` in the region `from`, and at `address`. */
static void follow_tensor_maps(struct capture_job *job, struct text bytes, uint32_t from, uint64_t offset,
                               uint64_t address)
{
    struct buffer *maps = &job->capture.tables[TABLE_TENSOR_MAPS];
    size_t first = BUFFER_COUNT(*maps, struct capture_tensor_map);
    tensor_recipes_find(bytes.at, bytes.length, address, maps);
    for (size_t i = first; i < BUFFER_COUNT(*maps, struct capture_tensor_map); i++) {
        struct capture_tensor_map *map = &BUFFER_ITEMS(*maps, struct capture_tensor_map)[i];
        const struct extent *range = extents_find(&job->known, map->address);
        map->region = from;
        map->offset += offset;
        if (range)
            follow(job, range, map->address, from, map->offset);
    }
}

/* Memory that came by a route which the hook does not see, such as IPC or another module's variable. */
static void ask_driver_about(struct capture_job *job, uint64_t word)
{
    CUdeviceptr base = 0;
    size_t size = 0;
    const struct extent *known = extents_find(&job->known, word);
    if (word > UINT32_MAX && (!known || word == known->address + known->size) &&
        CUDA_CALL(cuMemGetAddressRange_v2, &base, &size, word) == CUDA_SUCCESS)
        add_known(job, base, size, (struct candidate){.region = NOT_REACHED});
}

static void scan_arguments(struct capture_job *job)
{
    const char *arguments = job->launch->arguments;
    CAPTURE_EACH (struct capture_param, param, &job->capture, TABLE_PARAMS) {
        /* Only a packed struct has a size or an offset that its pointers' alignment does not divide. */
        uint32_t step = (param->offset | param->size) % WORD ? 1 : WORD;
        for (uint32_t at = param->offset; at + WORD <= param->offset + param->size; at += step) {
            uint64_t word = word_at(arguments + at);
            ask_driver_about(job, word);
            const struct extent *range = extents_find(&job->known, word);
            if (range) {
                follow(job, range, word, IN_ARGUMENTS, at);
                at += WORD - step;
            }
        }
        follow_tensor_maps(job, (struct text){arguments + param->offset, param->size}, IN_ARGUMENTS,
                           param->offset, 0);
    }
}

static void scan_chunk(struct capture_job *job, struct text bytes, uint32_t from, uint64_t offset)
{
    const struct buffer known = job->known;
    const struct extent *first = BUFFER_ITEMS(known, struct extent);
    const struct extent *last = first + BUFFER_COUNT(known, struct extent) - 1;
    const uint64_t lowest = first->address, span = last->address + last->size - lowest;
    uint64_t address = capture_region(&job->capture, from)->address + offset;
    for (size_t at = 0; at + WORD <= bytes.length; at += WORD) {
        uint64_t word = word_at(bytes.at + at);
        const struct extent *range = word - lowest <= span ? extents_find(&known, word) : NULL;
        if (range)
            follow(job, range, word, from, offset + at);
    }
    follow_tensor_maps(job, bytes, from, offset, address);
}

static bool fetch(struct capture_job *job, uint64_t address, size_t size)
{
    CUresult result = CUDA_CALL(cuMemcpyAsync, (uintptr_t)job->staging, address, size, job->stream);
    if (result == CUDA_SUCCESS)
        result = capture_wait(job->stream);
    return result == CUDA_SUCCESS ||
           error_set(&job->err, "reading the memory at 0x%" PRIx64 " failed with %s", address,
                     cuda_error_name(result));
}

/* A chunk that has been fetched. */
struct visit {
    struct text bytes;
    uint32_t region;
    uint64_t offset;
    uint64_t place; /* in TABLE_BEFORE */
};

static struct piece *piece_of(const struct capture_job *job, struct visit visit)
{
    return &BUFFER_ITEMS(job->pieces, struct piece)[visit.place];
}

static bool store_before(struct capture_job *job, struct visit visit)
{
    return chunks_put(&job->capture.store, visit.bytes.at, visit.bytes.length,
                      &CAPTURE_ITEMS(&job->capture, TABLE_BEFORE, uint32_t)[visit.place], &job->err);
}

static bool save_alone(struct capture_job *job, struct visit visit)
{
    piece_of(job, visit)->state = SAVED;
    return store_before(job, visit);
}

static bool save_and_scan(struct capture_job *job, struct visit visit)
{
    bool ok = save_alone(job, visit);
    scan_chunk(job, visit.bytes, visit.region, visit.offset);
    return ok;
}

static bool save_after(struct capture_job *job, struct visit visit)
{
    uint32_t number = 0;
    if (!chunks_put(&job->capture.store, visit.bytes.at, visit.bytes.length, &number, &job->err))
        return false;
    if (number != CAPTURE_ITEMS(&job->capture, TABLE_BEFORE, uint32_t)[visit.place])
        CAPTURE_ITEMS(&job->capture, TABLE_AFTER, uint32_t)[visit.place] = number;
    return true;
}

static bool leave_out(struct capture_job *job, struct visit visit)
{
    piece_of(job, visit)->hash = hash_bytes(visit.bytes.at, visit.bytes.length);
    memset(job->staging + (visit.bytes.at - job->staging), 0, visit.bytes.length);
    return store_before(job, visit);
}

static bool check_unchanged(struct capture_job *job, struct visit visit)
{
    return piece_of(job, visit)->hash == hash_bytes(visit.bytes.at, visit.bytes.length) ||
           error_set(&job->err,
                     "it changed memory that is further from every pointer than --reach; raise that");
}

static bool any_piece_is(const struct capture_job *job, unsigned state)
{
    for (size_t i = 0; i < BUFFER_COUNT(job->pieces, struct piece); i++)
        if (BUFFER_ITEMS(job->pieces, struct piece)[i].state == state)
            return true;
    return false;
}

/* Fetches each chunk in that state. The list of regions may grow as it is walked. */
static bool visit_pieces(struct capture_job *job, unsigned state,
                         bool (*take)(struct capture_job *, struct visit))
{
    for (uint32_t i = 0; i < capture_region_count(&job->capture); i++) {
        const struct capture_region region = *capture_region(&job->capture, i);
        for (uint64_t first = 0, end = 0; first < region_chunks(&region); first = end + (end == first)) {
            for (end = first; end < smaller(first + STAGING_BYTES / CHUNK_BYTES, region_chunks(&region)) &&
                              pieces_of(job, i)[end].state == state;)
                end++;
            if (end > first && !fetch(job, region.address + first * CHUNK_BYTES,
                                      smaller(end * CHUNK_BYTES, region.size) - first * CHUNK_BYTES))
                return false;
            for (uint64_t chunk = first; chunk < end; chunk++) {
                struct text bytes = {job->staging + (chunk - first) * CHUNK_BYTES,
                                     region_chunk_size(&region, chunk)};
                if (!take(job, (struct visit){bytes, i, chunk * CHUNK_BYTES, region.first_chunk + chunk}))
                    return false;
            }
        }
    }
    return true;
}

static void reach_variables(struct capture_job *job, uint64_t unused_up_to)
{
    for (size_t i = 0; i < BUFFER_COUNT(job->known, struct extent); i++) {
        const struct extent *range = &BUFFER_ITEMS(job->known, struct extent)[i];
        const struct candidate *candidate = candidate_of(job, range);
        if (candidate->used || (candidate->name && range->size <= unused_up_to))
            reach(job, range);
    }
}

static bool has_room(struct capture_job *job)
{
    return !(job->known.failed || job->candidates.failed || job->capture.tables[TABLE_REGIONS].failed) ||
           error_set(&job->err, "out of memory");
}

/* A variant may use a variable that the kernel does not, so small ones are saved too, but lead nowhere. */
bool capture_read_before(struct capture_job *job)
{
    if (!CUDA_TRY(&job->err, cuMemHostAlloc, (void **)&job->staging, STAGING_BYTES + 1, 0))
        return false;
    scan_arguments(job);
    reach_variables(job, 0);
    while (any_piece_is(job, WANTED))
        if (!has_room(job) || !visit_pieces(job, WANTED, save_and_scan))
            return false;
    reach_variables(job, SMALL_VARIABLE);
    if (any_piece_is(job, FAR))
        capture_note(job, "memory beyond --reach is not saved, and holds zeros in a replay");
    return has_room(job) && visit_pieces(job, WANTED, save_alone) && visit_pieces(job, FAR, leave_out);
}

bool capture_read_after(struct capture_job *job)
{
    return visit_pieces(job, SAVED, save_after) && visit_pieces(job, FAR, check_unchanged);
}
