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
    enum { FAR, WANTED, SAVED } status;
    bool is_pointed_at;
    uint64_t hash; /* of a FAR one */
};

static struct piece *pieces_of(const struct capture_state *state, uint32_t region)
{
    return &BUFFER_ITEMS(state->pieces, struct piece)[capture_region(&state->capture, region)->first_chunk];
}

static bool add_pieces(struct capture_state *state, const struct capture_region *region)
{
    struct piece piece = {.status = state->reach && region->kind != CAPTURED_VARIABLE ? FAR : WANTED};
    for (uint64_t i = 0; i < region_chunks(region); i++)
        if (!buffer_append(&state->capture.tables[TABLE_BEFORE], &(uint32_t){0}, sizeof(uint32_t)) ||
            !buffer_append(&state->capture.tables[TABLE_AFTER], &(uint32_t){UNCHANGED}, sizeof(uint32_t)) ||
            !buffer_append(&state->pieces, &piece, sizeof piece)) {
            state->candidates.failed = true;
            return false;
        }
    return true;
}

static void want_around(struct capture_state *state, uint32_t region, uint64_t offset)
{
    uint64_t count = region_chunks(capture_region(&state->capture, region));
    uint64_t middle = smaller(offset / CHUNK_BYTES, count - 1),
             far = (state->reach + CHUNK_BYTES - 1) / CHUNK_BYTES;
    struct piece *pieces = pieces_of(state, region);
    if (pieces[middle].is_pointed_at)
        return;
    pieces[middle].is_pointed_at = true;
    for (uint64_t i = middle - smaller(middle, far); i < smaller(middle + far + 1, count); i++)
        if (pieces[i].status == FAR)
            pieces[i].status = WANTED;
}

static bool overlaps_known(const struct capture_state *state, uint64_t address, uint64_t size)
{
    size_t below = extents_up_to(&state->known, address + size - 1);
    const struct extent *last = below ? &BUFFER_ITEMS(state->known, struct extent)[below - 1] : NULL;
    return last && last->address + last->size > address;
}

static void add_known(struct capture_state *state, uint64_t address, uint64_t size,
                      struct candidate candidate)
{
    struct extent extent = {address, size, BUFFER_COUNT(state->candidates, struct candidate)};
    if (size && !overlaps_known(state, address, size) &&
        buffer_append(&state->candidates, &candidate, sizeof candidate))
        extents_insert(&state->known, extent);
}

void capture_list_allocations(struct capture_state *state)
{
    struct buffer all = {0};
    allocations_list_apart(&all);
    for (size_t i = 0; i < BUFFER_COUNT(all, struct extent); i++) {
        const struct extent *extent = &BUFFER_ITEMS(all, struct extent)[i];
        add_known(state, extent->address, extent->size, (struct candidate){.region = NOT_REACHED});
    }
    state->known.failed |= all.failed;
    buffer_free(&all);
}

void capture_add_variable(struct capture_state *state, const char *name, uint64_t address, uint64_t size,
                          bool used)
{
    add_known(state, address, size,
              (struct candidate){NOT_REACHED, capture_add_string(&state->capture, name), used});
}

static struct candidate *candidate_of(const struct capture_state *state, const struct extent *extent)
{
    return &BUFFER_ITEMS(state->candidates, struct candidate)[extent->value];
}

/* A graph's memory is listed even while it is not mapped, and a mapping may be closed to this device. */
static bool is_readable(const struct capture_state *state, const struct extent *extent)
{
    /* The byte lands past the chunks, as one of those may be in the middle of being scanned and saved. */
    uintptr_t spare = (uintptr_t)state->staging + STAGING_BYTES;
    return CUDA_CALL(cuMemcpyAsync, spare, extent->address + extent->size - 1, 1, state->stream) ==
           CUDA_SUCCESS;
}

static uint32_t region_kind_of(enum memory_kind kind)
{
    if (kind == MEMORY_KIND_MANAGED)
        return CAPTURED_MANAGED;
    return kind == MEMORY_KIND_PINNED ? CAPTURED_HOST : CAPTURED_DEVICE;
}

/* Gives the extent a region, if it has none yet. */
static void reach(struct capture_state *state, const struct extent *extent)
{
    struct capture *capture = &state->capture;
    struct candidate *candidate = candidate_of(state, extent);
    if (candidate->region != NOT_REACHED)
        return;
    enum memory_kind kind = candidate->name ? MEMORY_KIND_DEVICE : memory_home_of(extent->address).kind;
    uint32_t count = capture_region_count(capture);
    const struct capture_region *last = count ? capture_region(capture, count - 1) : NULL;
    struct capture_region region = {.address = extent->address,
                                    .size = extent->size,
                                    .first_chunk = last ? last->first_chunk + region_chunks(last) : 0,
                                    .kind = candidate->name ? CAPTURED_VARIABLE : region_kind_of(kind),
                                    .name = candidate->name};
    bool ok = kind != MEMORY_KIND_PAGEABLE && is_readable(state, extent) && add_pieces(state, &region) &&
              buffer_append(&capture->tables[TABLE_REGIONS], &region, sizeof region);
    candidate->region = ok ? count : UNREADABLE;
    if (!ok)
        capture_note(state, "a pointer leads to memory that could not be read, which is not saved");
}

static void follow(struct capture_state *state, const struct extent *extent, uint64_t word, uint32_t from,
                   uint64_t offset)
{
    const struct candidate *candidate = candidate_of(state, extent);
    bool is_listed = from == IN_ARGUMENTS || candidate->region == NOT_REACHED ||
                     CAPTURE_COUNT(&state->capture, TABLE_LINKS, struct capture_link) < MOST_LINKS;
    reach(state, extent);
    struct capture_link link = {offset, word - extent->address, from, candidate->region};
    if (candidate->region == UNREADABLE)
        return;
    want_around(state, link.to, link.target);
    if (is_listed)
        buffer_append(&state->capture.tables[TABLE_LINKS], &link, sizeof link);
}

/* The bytes lie at `offset` in the region `from`, and at `address`. */
static void follow_tensor_maps(struct capture_state *state, struct text bytes, uint32_t from, uint64_t offset,
                               uint64_t address)
{
    struct buffer *maps = &state->capture.tables[TABLE_TENSOR_MAPS];
    size_t first = BUFFER_COUNT(*maps, struct capture_tensor_map);
    tensor_recipes_find(bytes.at, bytes.length, address, maps);
    for (size_t i = first; i < BUFFER_COUNT(*maps, struct capture_tensor_map); i++) {
        struct capture_tensor_map *map = &BUFFER_ITEMS(*maps, struct capture_tensor_map)[i];
        const struct extent *extent = extents_find(&state->known, map->address);
        map->region = from;
        map->offset += offset;
        if (extent)
            follow(state, extent, map->address, from, map->offset);
    }
}

/* Memory that came by a route which the hook does not see, such as IPC or another module's variable. */
static void ask_driver_about(struct capture_state *state, uint64_t word)
{
    CUdeviceptr base = 0;
    size_t size = 0;
    const struct extent *known = extents_find(&state->known, word);
    if (word > UINT32_MAX && (!known || word == known->address + known->size) &&
        CUDA_CALL(cuMemGetAddressRange_v2, &base, &size, word) == CUDA_SUCCESS)
        add_known(state, base, size, (struct candidate){.region = NOT_REACHED});
}

static void scan_arguments(struct capture_state *state)
{
    const char *arguments = state->launch->arguments;
    CAPTURE_EACH (struct capture_param, param, &state->capture, TABLE_PARAMS) {
        /* Only a packed struct has a size or an offset that its pointers' alignment does not divide. */
        uint32_t step = (param->offset | param->size) % WORD ? 1 : WORD;
        for (uint32_t at = param->offset; at + WORD <= param->offset + param->size; at += step) {
            uint64_t word = word_at(arguments + at);
            ask_driver_about(state, word);
            const struct extent *extent = extents_find(&state->known, word);
            if (extent) {
                follow(state, extent, word, IN_ARGUMENTS, at);
                at += WORD - step;
            }
        }
        follow_tensor_maps(state, (struct text){arguments + param->offset, param->size}, IN_ARGUMENTS,
                           param->offset, 0);
    }
}

static void scan_chunk(struct capture_state *state, struct text bytes, uint32_t from, uint64_t offset)
{
    const struct buffer known = state->known;
    const struct extent *first = BUFFER_ITEMS(known, struct extent);
    const struct extent *last = first + BUFFER_COUNT(known, struct extent) - 1;
    const uint64_t lowest = first->address, span = last->address + last->size - lowest;
    uint64_t address = capture_region(&state->capture, from)->address + offset;
    for (size_t at = 0; at + WORD <= bytes.length; at += WORD) {
        uint64_t word = word_at(bytes.at + at);
        const struct extent *extent = word - lowest <= span ? extents_find(&known, word) : NULL;
        if (extent)
            follow(state, extent, word, from, offset + at);
    }
    follow_tensor_maps(state, bytes, from, offset, address);
}

static bool fetch(struct capture_state *state, uint64_t address, size_t size)
{
    CUresult result = CUDA_CALL(cuMemcpyAsync, (uintptr_t)state->staging, address, size, state->stream);
    if (result == CUDA_SUCCESS)
        result = capture_wait(state->stream);
    if (result != CUDA_SUCCESS)
        return error_set(&state->err, "reading the memory at 0x%" PRIx64 " failed with %s", address,
                         cuda_error_name(result));
    return true;
}

/* A chunk that has been fetched. */
struct visit {
    struct text bytes;
    uint32_t region;
    uint64_t offset;
    uint64_t place; /* in TABLE_BEFORE */
};

static struct piece *piece_of(const struct capture_state *state, struct visit visit)
{
    return &BUFFER_ITEMS(state->pieces, struct piece)[visit.place];
}

static bool store_before(struct capture_state *state, struct visit visit)
{
    return chunks_put(&state->capture.store, visit.bytes.at, visit.bytes.length,
                      &CAPTURE_ITEMS(&state->capture, TABLE_BEFORE, uint32_t)[visit.place], &state->err);
}

static bool save_alone(struct capture_state *state, struct visit visit)
{
    piece_of(state, visit)->status = SAVED;
    return store_before(state, visit);
}

static bool save_and_scan(struct capture_state *state, struct visit visit)
{
    bool ok = save_alone(state, visit);
    scan_chunk(state, visit.bytes, visit.region, visit.offset);
    return ok;
}

static bool save_after(struct capture_state *state, struct visit visit)
{
    uint32_t number = 0;
    if (!chunks_put(&state->capture.store, visit.bytes.at, visit.bytes.length, &number, &state->err))
        return false;
    if (number != CAPTURE_ITEMS(&state->capture, TABLE_BEFORE, uint32_t)[visit.place])
        CAPTURE_ITEMS(&state->capture, TABLE_AFTER, uint32_t)[visit.place] = number;
    return true;
}

static bool leave_out(struct capture_state *state, struct visit visit)
{
    piece_of(state, visit)->hash = hash_bytes(visit.bytes.at, visit.bytes.length);
    memset(state->staging + (visit.bytes.at - state->staging), 0, visit.bytes.length);
    return store_before(state, visit);
}

static bool check_unchanged(struct capture_state *state, struct visit visit)
{
    if (piece_of(state, visit)->hash == hash_bytes(visit.bytes.at, visit.bytes.length))
        return true;
    return error_set(&state->err,
                     "it changed memory that is further from every pointer than --reach; raise that");
}

static bool any_piece_is(const struct capture_state *state, unsigned status)
{
    for (size_t i = 0; i < BUFFER_COUNT(state->pieces, struct piece); i++)
        if (BUFFER_ITEMS(state->pieces, struct piece)[i].status == status)
            return true;
    return false;
}

/* Fetches each chunk with that status. The list of regions may grow as it is walked. */
static bool visit_pieces(struct capture_state *state, unsigned status,
                         bool (*take)(struct capture_state *, struct visit))
{
    for (uint32_t i = 0; i < capture_region_count(&state->capture); i++) {
        const struct capture_region region = *capture_region(&state->capture, i);
        for (uint64_t first = 0, end = 0; first < region_chunks(&region); first = larger(end, first + 1)) {
            /* Neighbours are fetched together, as far as the staging buffer allows. */
            uint64_t limit = smaller(first + STAGING_BYTES / CHUNK_BYTES, region_chunks(&region));
            end = first;
            while (end < limit && pieces_of(state, i)[end].status == status)
                end++;
            if (end > first && !fetch(state, region.address + first * CHUNK_BYTES,
                                      smaller(end * CHUNK_BYTES, region.size) - first * CHUNK_BYTES))
                return false;
            for (uint64_t chunk = first; chunk < end; chunk++) {
                struct text bytes = {state->staging + (chunk - first) * CHUNK_BYTES,
                                     region_chunk_size(&region, chunk)};
                if (!take(state, (struct visit){bytes, i, chunk * CHUNK_BYTES, region.first_chunk + chunk}))
                    return false;
            }
        }
    }
    return true;
}

static void reach_variables(struct capture_state *state, uint64_t unused_up_to)
{
    for (size_t i = 0; i < BUFFER_COUNT(state->known, struct extent); i++) {
        const struct extent *extent = &BUFFER_ITEMS(state->known, struct extent)[i];
        const struct candidate *candidate = candidate_of(state, extent);
        if (candidate->used || (candidate->name && extent->size <= unused_up_to))
            reach(state, extent);
    }
}

static bool has_room(struct capture_state *state)
{
    if (state->known.failed || state->candidates.failed || state->capture.tables[TABLE_REGIONS].failed)
        return error_set(&state->err, "out of memory");
    return true;
}

/* A variant may use a variable that the kernel does not, so small ones are saved too, but lead nowhere. */
bool capture_read_before(struct capture_state *state)
{
    if (!CUDA_TRY(&state->err, cuMemHostAlloc, (void **)&state->staging, STAGING_BYTES + 1, 0))
        return false;
    scan_arguments(state);
    reach_variables(state, 0);
    while (any_piece_is(state, WANTED))
        if (!has_room(state) || !visit_pieces(state, WANTED, save_and_scan))
            return false;
    reach_variables(state, SMALL_VARIABLE);
    if (any_piece_is(state, FAR))
        capture_note(state, "memory beyond --reach is not saved, and holds zeros in a replay");
    return has_room(state) && visit_pieces(state, WANTED, save_alone) && visit_pieces(state, FAR, leave_out);
}

bool capture_read_after(struct capture_state *state)
{
    return visit_pieces(state, SAVED, save_after) && visit_pieces(state, FAR, check_unchanged);
}
