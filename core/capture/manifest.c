#include "capture/manifest.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

/* No device has addresses this high, so sums of them cannot overflow. */
#define ADDRESS_LIMIT (UINT64_C(1) << 60)

enum { MAX_ARGUMENT_BYTES = 32768 };

_Static_assert(sizeof(struct capture_launch) == 144 && sizeof(struct capture_region) == 32 &&
                   sizeof(struct capture_link) == 24 && sizeof(struct capture_tensor_map) == 192 &&
                   sizeof(struct capture_chunk) == 40 && sizeof(struct capture_tensor) == 24,
               "the format has no padding, and does not change");

static const size_t item_sizes[TABLE_COUNT] = {
    [TABLE_STRINGS] = 1,
    [TABLE_NOTES] = sizeof(uint32_t),
    [TABLE_PTX] = 1,
    [TABLE_PARAMS] = sizeof(struct capture_param),
    [TABLE_ARGUMENTS] = 1,
    [TABLE_ATTRIBUTES] = sizeof(struct capture_attribute),
    [TABLE_REGIONS] = sizeof(struct capture_region),
    [TABLE_LINKS] = sizeof(struct capture_link),
    [TABLE_TENSOR_MAPS] = sizeof(struct capture_tensor_map),
    [TABLE_CHUNKS] = sizeof(struct capture_chunk),
    [TABLE_BEFORE] = sizeof(uint32_t),
    [TABLE_AFTER] = sizeof(uint32_t),
    [TABLE_TENSORS] = sizeof(struct capture_tensor),
    [TABLE_DURATION] = sizeof(uint64_t),
    [TABLE_BLANKS] = sizeof(uint32_t),
};

uint32_t capture_add_string(struct capture *capture, const char *string)
{
    struct buffer *strings = &capture->tables[TABLE_STRINGS];
    if (strings->length == 0)
        buffer_append(strings, "", 1);
    size_t offset = strings->length;
    if (*string == '\0' || !buffer_append(strings, string, strlen(string) + 1))
        return 0;
    return (uint32_t)offset;
}

bool capture_encode(const struct capture *capture, struct buffer *manifest)
{
    struct capture_header header = {.format = CAPTURE_FORMAT};
    bool complete = true;
    buffer_append(manifest, &header, sizeof header);
    buffer_append(manifest, &capture->launch, sizeof capture->launch);
    for (size_t i = 0; i < TABLE_COUNT; i++) {
        uint64_t length = capture->tables[i].length;
        buffer_append(manifest, &length, sizeof length);
        buffer_add_text(manifest, buffer_text(&capture->tables[i]));
        complete &= !capture->tables[i].failed;
    }
    if (!complete || manifest->failed)
        return false;
    memcpy(header.magic, CAPTURE_MAGIC, sizeof header.magic);
    header.checksum = hash_bytes(manifest->data + sizeof header, manifest->length - sizeof header);
    memcpy(manifest->data, &header, sizeof header);
    return true;
}

static bool take(struct text *rest, void *into, size_t size)
{
    if (rest->length < size)
        return false;
    memcpy(into, rest->at, size);
    *rest = (struct text){rest->at + size, rest->length - size};
    return true;
}

static bool take_table(struct text *rest, struct text *table)
{
    uint64_t length = 0;
    if (!take(rest, &length, sizeof length) || length > rest->length)
        return false;
    *table = (struct text){rest->at, length};
    *rest = (struct text){rest->at + length, rest->length - length};
    return true;
}

/* An older capture ends before TABLE_TENSORS, and a newer one may go on after the tables that we know. */
static bool take_tables(struct capture *capture, struct text rest)
{
    if (!take(&rest, &capture->launch, sizeof capture->launch))
        return false;
    for (size_t i = 0; i < TABLE_TENSORS || rest.length; i++) {
        struct text table;
        if (!take_table(&rest, &table))
            return false;
        if (i >= TABLE_COUNT)
            continue;
        if (table.length > INT32_MAX || table.length % item_sizes[i] ||
            !buffer_add_text(&capture->tables[i], table))
            return false;
    }
    return true;
}

static bool is_string(const struct capture *capture, uint32_t offset)
{
    return offset < capture->tables[TABLE_STRINGS].length;
}

static bool launch_is_sound(const struct capture *capture)
{
    const struct capture_launch *launch = &capture->launch;
    uint64_t end = 0, arguments = capture->tables[TABLE_ARGUMENTS].length;
    CAPTURE_EACH (uint32_t, note, capture, TABLE_NOTES)
        if (!is_string(capture, *note))
            return false;
    CAPTURE_EACH (struct capture_tensor, tensor, capture, TABLE_TENSORS)
        if (!is_string(capture, tensor->name) || !is_string(capture, tensor->dtype) ||
            !is_string(capture, tensor->shape))
            return false;
    CAPTURE_EACH (struct capture_param, param, capture, TABLE_PARAMS) {
        if (param->offset < end || !lies_within(arguments, param->offset, param->size))
            return false;
        end = param->offset + param->size;
    }
    return arguments <= MAX_ARGUMENT_BYTES && is_string(capture, launch->symbol) &&
           is_string(capture, launch->device_name) && is_string(capture, launch->source_path) &&
           is_string(capture, launch->fault);
}

static bool chunk_has_size(const struct capture *capture, uint32_t number, size_t size)
{
    return number < CAPTURE_COUNT(capture, TABLE_CHUNKS, struct capture_chunk) &&
           CAPTURE_ITEMS(capture, TABLE_CHUNKS, struct capture_chunk)[number].size == size;
}

/* Fills `by_address`. False unless the regions are apart, and have chunks of the right sizes. */
static bool index_regions(struct capture *capture)
{
    const uint32_t *before = CAPTURE_ITEMS(capture, TABLE_BEFORE, uint32_t);
    const uint32_t *after = CAPTURE_ITEMS(capture, TABLE_AFTER, uint32_t);
    uint64_t next = 0, count = CAPTURE_COUNT(capture, TABLE_BEFORE, uint32_t);
    if (count != CAPTURE_COUNT(capture, TABLE_AFTER, uint32_t))
        return false;
    for (uint32_t i = 0; i < capture_region_count(capture); i++) {
        const struct capture_region *region = capture_region(capture, i);
        if (!region->address || !region->size || !lies_within(ADDRESS_LIMIT, region->address, region->size) ||
            region->first_chunk != next || region_chunks(region) > count - next ||
            region->kind > CAPTURED_VARIABLE || !is_string(capture, region->name))
            return false;
        for (uint64_t chunk = 0; chunk < region_chunks(region); chunk++, next++) {
            size_t size = region_chunk_size(region, chunk);
            if (!chunk_has_size(capture, before[next], size) ||
                (after[next] != UNCHANGED && !chunk_has_size(capture, after[next], size)))
                return false;
        }
        buffer_append(&capture->by_address, &(struct extent){region->address, region->size, i},
                      sizeof(struct extent));
    }
    extents_sort(&capture->by_address);
    const struct extent *extents = BUFFER_ITEMS(capture->by_address, struct extent);
    for (size_t i = 1; i < BUFFER_COUNT(capture->by_address, struct extent); i++)
        if (extents[i - 1].address + extents[i - 1].size > extents[i].address)
            return false;
    return next == count && !capture->by_address.failed;
}

static bool holds(const struct capture *capture, uint32_t region, uint64_t offset, uint64_t size)
{
    if (region == IN_ARGUMENTS)
        return lies_within(capture->tables[TABLE_ARGUMENTS].length, offset, size);
    return region < capture_region_count(capture) &&
           lies_within(capture_region(capture, region)->size, offset, size);
}

static bool links_are_sound(const struct capture *capture)
{
    CAPTURE_EACH (uint32_t, blank, capture, TABLE_BLANKS)
        if (*blank >= capture_region_count(capture))
            return false;
    CAPTURE_EACH (struct capture_link, link, capture, TABLE_LINKS)
        if (!holds(capture, link->from, link->offset, sizeof(uint64_t)) || link->to == IN_ARGUMENTS ||
            !holds(capture, link->to, link->target, 0))
            return false;
    CAPTURE_EACH (struct capture_tensor_map, map, capture, TABLE_TENSOR_MAPS)
        if (!holds(capture, map->region, map->offset, TENSOR_MAP_BYTES) || map->rank > COUNT_OF(map->sizes))
            return false;
    return true;
}

bool capture_decode(struct capture *capture, const void *manifest, size_t size, struct error *err)
{
    struct text rest = {manifest, size};
    struct capture_header header;
    if (!take(&rest, &header, sizeof header) || memcmp(header.magic, CAPTURE_MAGIC, sizeof header.magic) != 0)
        return error_set(err, CAPTURE_MANIFEST " is damaged: it does not begin as a capture does");
    if (header.format > CAPTURE_FORMAT)
        return error_set(err, "it has format %" PRIu64 ", and this Neutrino reads format %d; use a newer one",
                         header.format, CAPTURE_FORMAT);
    if (header.format != CAPTURE_FORMAT || hash_bytes(rest.at, rest.length) != header.checksum)
        return error_set(err, CAPTURE_MANIFEST " is damaged: it does not match its checksum");
    if (!take_tables(capture, rest) || !launch_is_sound(capture) || !index_regions(capture) ||
        !links_are_sound(capture))
        return error_set(err, CAPTURE_MANIFEST " is damaged: its tables contradict each other");
    return true;
}

/* A pipe in a file's place must not block us. -1 sets `err`. */
static int open_plain(int folder, const char *name, struct error *err)
{
    struct stat status;
    int file = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0) {
        error_set(err, "cannot read %s: %s", name,
                  errno == ELOOP ? "it is a symbolic link" : strerror(errno));
    } else if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode)) {
        error_set(err, "cannot read %s: it is not a plain file", name);
        close(file);
        file = -1;
    }
    return file;
}

static bool read_plain(int folder, const char *name, struct buffer *contents, struct error *err)
{
    int file = open_plain(folder, name, err);
    if (file < 0)
        return false;
    off_t size = lseek(file, 0, SEEK_END);
    char *bytes = size >= 0 && size < INT32_MAX ? buffer_extend(contents, (size_t)size) : NULL;
    errno = EFBIG; /* the reason, unless pread gives another */
    bool ok = (bytes && pread(file, bytes, (size_t)size, 0) == size) ||
              error_set(err, "cannot read %s: %s", name, strerror(errno));
    close(file);
    return ok;
}

static bool read_code(struct capture *capture, int folder, struct error *err)
{
    struct buffer ptx = {0};
    bool has_ptx = capture->tables[TABLE_PTX].length && faccessat(folder, CAPTURE_PTX, F_OK, 0) == 0;
    bool ok = !has_ptx || read_plain(folder, CAPTURE_PTX, &ptx, err);
    capture->ptx_was_edited =
        has_ptx && !text_equal(buffer_text(&ptx), buffer_text(&capture->tables[TABLE_PTX]));
    buffer_free(&ptx);
    if (!ok || capture->launch.cubin_size == 0)
        return ok;
    if (!read_plain(folder, CAPTURE_CUBIN, &capture->cubin, err))
        return false;
    if (capture->cubin.length != capture->launch.cubin_size ||
        hash_bytes(capture->cubin.data, capture->cubin.length) != capture->launch.cubin_checksum)
        return error_set(err, CAPTURE_CUBIN " is damaged: it does not match its checksum");
    return true;
}

static bool read_folder(struct capture *capture, int folder, struct error *err)
{
    struct buffer manifest = {0};
    if (faccessat(folder, CAPTURE_MANIFEST, F_OK, AT_SYMLINK_NOFOLLOW) != 0 && errno == ENOENT)
        return error_set(err, "it is not a capture, as it has no " CAPTURE_MANIFEST);
    bool ok = read_plain(folder, CAPTURE_MANIFEST, &manifest, err) &&
              capture_decode(capture, manifest.data, manifest.length, err);
    buffer_free(&manifest);
    int chunks = ok ? open_plain(folder, CAPTURE_CHUNKS, err) : -1;
    if (chunks < 0)
        return false;
    chunks_open(&capture->store, chunks, &capture->tables[TABLE_CHUNKS]);
    return read_code(capture, folder, err) && chunks_verify(&capture->store, err);
}

bool capture_load(struct capture *capture, const char *folder, struct error *err)
{
    int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0)
        return error_set(err, "cannot read the capture %s: %s", folder, strerror(errno));
    bool ok = read_folder(capture, descriptor, err) || error_prefix(err, "%s", folder);
    close(descriptor);
    return ok;
}

void capture_free(struct capture *capture)
{
    chunks_close(&capture->store);
    for (size_t i = 0; i < TABLE_COUNT; i++)
        buffer_free(&capture->tables[i]);
    buffer_free(&capture->by_address);
    buffer_free(&capture->cubin);
}

bool outcome_may_differ(const struct outcome *outcome, struct region_part part)
{
    const uint32_t *after = outcome->after + capture_region(outcome->capture, part.region)->first_chunk;
    for (uint64_t chunk = part.offset / CHUNK_BYTES; chunk * CHUNK_BYTES < part.offset + part.size; chunk++)
        if (after[chunk] != UNCHANGED)
            return true;
    return false;
}

/* Changes every byte. Each type reads the result as a large number, which no tolerance hides. */
static void apply_poison(const struct buffer *extents, uint64_t address, char *bytes, uint64_t size)
{
    enum { POISON = 0x7b };
    for (size_t i = extents_up_to(extents, address + size - 1); i > 0; i--) {
        const struct extent *extent = &BUFFER_ITEMS(*extents, struct extent)[i - 1];
        if (extent->address + extent->size <= address)
            break;
        uint64_t end = smaller(extent->address + extent->size - address, size);
        for (uint64_t at = extent->address > address ? extent->address - address : 0; at < end; at++)
            bytes[at] = bytes[at] == POISON ? POISON - 1 : POISON;
    }
}

bool outcome_read(const struct outcome *outcome, struct region_part part, bool after, char *into,
                  struct error *err)
{
    struct capture *capture = outcome->capture;
    for (uint64_t at = part.offset, end = at + part.size; at < end;) {
        uint64_t place = capture_region(capture, part.region)->first_chunk + at / CHUNK_BYTES;
        uint64_t size = smaller(end - at, CHUNK_BYTES - at % CHUNK_BYTES);
        bool was_changed = after && outcome->after[place] != UNCHANGED;
        const char *chunk =
            was_changed
                ? chunks_get(outcome->store, outcome->after[place], err)
                : chunks_get(&capture->store, CAPTURE_ITEMS(capture, TABLE_BEFORE, uint32_t)[place], err);
        if (!chunk)
            return false;
        memcpy(into + (at - part.offset), chunk + at % CHUNK_BYTES, size);
        if (outcome->poison && !was_changed)
            apply_poison(outcome->poison, capture_region(capture, part.region)->address + at,
                         into + (at - part.offset), size);
        at += size;
    }
    return true;
}
