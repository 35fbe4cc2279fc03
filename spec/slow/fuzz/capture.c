/* A capture's manifest, and then its chunks. It is loaded from a folder and compared with itself and with a
 * sound one, as `neutrino validate` does. The checksums are put right first, or nothing would get past them.
 */
#include "base/file.h"
#include "fuzz.h"
#include "replay/compare.h"

/* Equal chunks are stored once, so a small capture may rightly hold terabytes, and take that long to compare.
 */
enum { MOST_BYTES = 1 << 18 };

static struct capture sound;
static struct trace *sound_trace;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    struct error err;
    fuzz_require(capture_load(&sound, "sound", &err), "the seeds are made", &err);
    sound_trace = trace_capture(&sound);
    return 0;
}

/* The end of the manifest. `chunks` is set to its table of them. */
static size_t walk_tables(const char *data, size_t size, struct text *chunks)
{
    size_t at = sizeof(struct capture_header) + sizeof(struct capture_launch);
    for (uint64_t table = 0, length = 0; table < TABLE_COUNT; table++, at += length) {
        if (at + sizeof length > size)
            return size;
        memcpy(&length, data + at, sizeof length);
        at += sizeof length;
        if (length > size - at)
            return size;
        if (table == TABLE_CHUNKS)
            *chunks = (struct text){data + at, length};
    }
    return at;
}

static void write_file(const char *path, const char *data, size_t size)
{
    FILE *file = fopen(path, "wb");
    fuzz_require(file && fwrite(data, 1, size, file) == size && fclose(file) == 0, "the input is written",
                 NULL);
}

static void write_folder(char *data, size_t size)
{
    struct text table = {0};
    size_t end = walk_tables(data, size, &table);
    struct capture_chunk chunk;
    for (size_t at = 0; at + sizeof chunk <= table.length; at += sizeof chunk) {
        memcpy(&chunk, table.at + at, sizeof chunk);
        if (chunk.offset <= size - end && chunk.stored <= size - end - chunk.offset)
            chunk.checksum = hash_bytes(data + end + chunk.offset, chunk.stored);
        memcpy((char *)table.at + at, &chunk, sizeof chunk);
    }
    if (end >= sizeof(struct capture_header)) {
        uint64_t checksum =
            hash_bytes(data + sizeof(struct capture_header), end - sizeof(struct capture_header));
        memcpy(data + offsetof(struct capture_header, checksum), &checksum, sizeof checksum);
    }
    write_file("input/" CAPTURE_MANIFEST, data, end);
    write_file("input/" CAPTURE_CHUNKS, data + end, size - end);
}

static void compare(struct capture *a, const struct trace *a_trace, struct capture *b,
                    const struct trace *b_trace)
{
    struct error err = {0};
    struct outcome reference = captured_outcome(a), other = captured_outcome(b);
    struct comparison *comparison = comparison_open((const struct outcome *[]){&reference, &other},
                                                    (const struct trace *[]){a_trace, b_trace}, &err);
    fuzz_require(comparison != NULL, "the arrays are paired", &err);
    /* Lua chooses the types in the replayer. Here an array takes the highest of those that are stored in it.
     */
    for (size_t i = 0; i < comparison->array_count; i++) {
        struct array_result *array = &comparison->arrays[i];
        fuzz_touch_string(array->name);
        array->type = ELEMENT_B32;
        for (enum element_type type = 0; type < ELEMENT_UNKNOWN; type++)
            if ((array->tensor_map_types | array->stored_types[REFERENCE]) >> type & 1)
                array->type = type;
    }
    if (!comparison_run(comparison, &err))
        fuzz_check_refusal(&err);
    comparison_free(comparison);
}

static void use(struct capture *capture)
{
    const struct capture_launch *launch = &capture->launch;
    const uint32_t strings[] = {launch->symbol, launch->device_name, launch->source_path, launch->fault};
    for (size_t i = 0; i < COUNT_OF(strings); i++)
        fuzz_touch_string(capture_string(capture, strings[i]));
    CAPTURE_EACH (uint32_t, note, capture, TABLE_NOTES)
        fuzz_touch_string(capture_string(capture, *note));
    uint64_t bytes = 0;
    CAPTURE_EACH (struct capture_region, region, capture, TABLE_REGIONS)
        bytes += region->size;
    struct trace *trace = trace_capture(capture);
    if (bytes <= MOST_BYTES) {
        compare(capture, trace, capture, trace);
        compare(capture, trace, &sound, sound_trace);
        compare(&sound, sound_trace, capture, trace);
    }
    trace_free(trace);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct buffer input = {0};
    buffer_append(&input, data, size);
    write_folder(input.data, size);
    buffer_free(&input);

    struct error err = {0};
    struct capture capture = {0};
    if (capture_load(&capture, "input", &err))
        use(&capture);
    else
        fuzz_check_refusal(&err);
    capture_free(&capture);
    return 0;
}
