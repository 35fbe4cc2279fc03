/* Finds the memory that a launch can reach, and streams it to disk. Any aligned word that falls within an
 * allocation is taken for a pointer, as a conservative collector would: a false one costs only room. */
#include "hook/allocations.h"
#include "hook/capture_job.h"
#include "hook/capture_recipes.h"
#include "hook/memory_kind.h"

#include <inttypes.h>

enum { WORD = sizeof(uint64_t), STAGING_BYTES = 8 * CHUNK_BYTES, MOST_LINKS = 16384 };

#define NOT_REACHED UINT32_MAX
#define UNREADABLE (UINT32_MAX - 1)

struct candidate {
    uint32_t region; /* or one of the above */
    uint32_t name;
    bool used;
};

static bool overlaps_known(const struct capture_job *job, uint64_t address, uint64_t size)
{
    size_t below = address_ranges_up_to(&job->known, address + size - 1);
    const struct address_range *last =
        below ? &BUFFER_ITEMS(job->known, struct address_range)[below - 1] : NULL;
    return last && last->address + last->size > address;
}

static void add_known(struct capture_job *job, uint64_t address, uint64_t size, struct candidate candidate)
{
    struct address_range range = {address, size, BUFFER_COUNT(job->candidates, struct candidate)};
    if (size && !overlaps_known(job, address, size) &&
        buffer_append(&job->candidates, &candidate, sizeof candidate))
        address_ranges_insert(&job->known, range);
}

void capture_list_allocations(struct capture_job *job)
{
    struct buffer all = {0};
    allocations_list_apart(&all);
    for (size_t i = 0; i < BUFFER_COUNT(all, struct address_range); i++) {
        const struct address_range *range = &BUFFER_ITEMS(all, struct address_range)[i];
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

static struct candidate *candidate_of(const struct capture_job *job, const struct address_range *range)
{
    return &BUFFER_ITEMS(job->candidates, struct candidate)[range->value];
}

/* A graph's memory is listed even while it is not mapped, and a mapping may be closed to this device. */
static bool is_readable(const struct capture_job *job, const struct address_range *range)
{
    return CUDA_CALL(cuMemcpyAsync, (uintptr_t)job->staging, range->address + range->size - 1, 1,
                     job->stream) == CUDA_SUCCESS;
}

/* Gives the range a region, if it has none yet. */
static void reach(struct capture_job *job, const struct address_range *range)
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
    bool ok = kind != MEMORY_KIND_PAGEABLE && is_readable(job, range) &&
              buffer_append(&capture->tables[TABLE_REGIONS], &region, sizeof region);
    candidate->region = ok ? count : UNREADABLE;
    if (!ok)
        capture_note(job, "a pointer leads to memory that could not be read, which is not saved");
}

static void follow(struct capture_job *job, const struct address_range *range, uint64_t word, uint32_t from,
                   uint64_t offset)
{
    const struct candidate *candidate = candidate_of(job, range);
    bool is_listed = from == IN_ARGUMENTS || candidate->region == NOT_REACHED ||
                     CAPTURE_COUNT(&job->capture, TABLE_LINKS, struct capture_link) < MOST_LINKS;
    reach(job, range);
    struct capture_link link = {offset, word - range->address, from, candidate->region};
    if (is_listed && candidate->region != UNREADABLE)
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
        const struct address_range *range = address_ranges_find(&job->known, map->address);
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
    const struct address_range *known = address_ranges_find(&job->known, word);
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
            const struct address_range *range = address_ranges_find(&job->known, word);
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
    const struct address_range *first = BUFFER_ITEMS(known, struct address_range);
    const struct address_range *last = first + BUFFER_COUNT(known, struct address_range) - 1;
    const uint64_t lowest = first->address, span = last->address + last->size - lowest;
    uint64_t address = capture_region(&job->capture, from)->address + offset;
    for (size_t at = 0; at + WORD <= bytes.length; at += WORD) {
        uint64_t word = word_at(bytes.at + at);
        const struct address_range *range = word - lowest <= span ? address_ranges_find(&known, word) : NULL;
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

static bool save_chunk(struct capture_job *job, struct text bytes, uint32_t region, uint64_t offset,
                       bool is_after)
{
    struct capture *capture = &job->capture;
    uint64_t place = capture_region(capture, region)->first_chunk + offset / CHUNK_BYTES;
    uint32_t number = 0;
    if (!chunks_put(&capture->store, bytes.at, bytes.length, &number, &job->err))
        return false;
    if (is_after) {
        if (number != CAPTURE_ITEMS(capture, TABLE_BEFORE, uint32_t)[place])
            CAPTURE_ITEMS(capture, TABLE_AFTER, uint32_t)[place] = number;
        return true;
    }
    scan_chunk(job, bytes, region, offset);
    return (buffer_append(&capture->tables[TABLE_BEFORE], &number, sizeof number) &&
            buffer_append(&capture->tables[TABLE_AFTER], &(uint32_t){UNCHANGED}, sizeof(uint32_t))) ||
           error_set(&job->err, "out of memory");
}

/* Before the launch, the list of regions grows as it is walked. */
static bool save_regions(struct capture_job *job, bool is_after)
{
    for (uint32_t i = 0; i < capture_region_count(&job->capture); i++) {
        const struct capture_region region = *capture_region(&job->capture, i);
        for (uint64_t offset = 0; offset < region.size; offset += CHUNK_BYTES) {
            uint64_t left = region.size - offset;
            struct text bytes = {job->staging + offset % STAGING_BYTES, smaller(left, CHUNK_BYTES)};
            if (offset % STAGING_BYTES == 0 &&
                !fetch(job, region.address + offset, smaller(left, STAGING_BYTES)))
                return false;
            if (!save_chunk(job, bytes, i, offset, is_after))
                return false;
        }
    }
    return true;
}

bool capture_read_before(struct capture_job *job)
{
    if (!CUDA_TRY(&job->err, cuMemHostAlloc, (void **)&job->staging, STAGING_BYTES, 0))
        return false;
    scan_arguments(job);
    for (size_t i = 0; i < BUFFER_COUNT(job->known, struct address_range); i++)
        if (candidate_of(job, &BUFFER_ITEMS(job->known, struct address_range)[i])->used)
            reach(job, &BUFFER_ITEMS(job->known, struct address_range)[i]);
    return job->known.failed || job->candidates.failed ? error_set(&job->err, "out of memory")
                                                       : save_regions(job, false);
}

bool capture_read_after(struct capture_job *job)
{
    return save_regions(job, true);
}
