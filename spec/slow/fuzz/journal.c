/* A journal, as one stream of frames after 8 bytes that choose the report; journal.lua does the reading.
 * Most of the reader is Lua, which no compiler instruments, so Lua tells libFuzzer which lines it ran. */
#include "store/journal.h"
#include "base/text.h"
#include "fuzz.h"
#include "script/script.h"

#define INPUT_STRUCT         \
    struct fuzz_input {      \
        const char *data;    \
        size_t size;         \
        uint8_t *line_pairs; \
    }
#define SPELL(...) #__VA_ARGS__
#define EXPAND_AND_SPELL(...) SPELL(__VA_ARGS__)

INPUT_STRUCT;

enum { PREFIX_BYTES = 8, MOST_FRAMES = 1024 };

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);

__attribute__((section("__libfuzzer_extra_counters"))) static uint8_t line_pairs[1 << 16];

/* Pointers that only Lua holds would pass for leaks. */
__attribute__((visibility("default"))) int
__lsan_is_turned_off(void) /* NOLINT: the name is LeakSanitizer's */
{
    return 1;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* A report may declare C types, of which a Lua state holds only so many. */
    enum { INPUTS_FOR_A_STATE = 256 };
    static struct script *script;
    static unsigned inputs;
    struct error err;
    if (inputs++ % INPUTS_FOR_A_STATE == 0) {
        script_close(script);
        script = script_open(1, "spec.slow.fuzz.journal", EXPAND_AND_SPELL(INPUT_STRUCT) ";", &err);
        fuzz_require(script, "the scripts load", &err);
    }
    struct fuzz_input input = {(const char *)data, size, line_pairs};
    fuzz_require(size < PREFIX_BYTES || script_call(script, "read", &input, &err),
                 "an error names the damage", &err);
    return 0;
}

/* Fills `starts` with where each whole frame does, and then with where the last one ends. */
static size_t find_frames(const uint8_t *data, size_t size, size_t starts[MOST_FRAMES + 1])
{
    size_t count = 0;
    struct frame_header header;
    for (starts[0] = PREFIX_BYTES; count < MOST_FRAMES && starts[count] + sizeof header <= size; count++) {
        memcpy(&header, data + starts[count], sizeof header);
        starts[count + 1] = starts[count] + sizeof header + frame_padded(header.size);
        if (starts[count + 1] > size)
            break;
    }
    return count;
}

static size_t below(unsigned *seed, size_t limit)
{
    return (size_t)rand_r(seed) % limit;
}

static void change_word(uint8_t *frame, size_t size, unsigned *seed)
{
    enum { LONGEST_STRUCT = 192 };
    static const uint32_t edges[] = {0,     0,         1,          2,          31,        64,
                                     65536, INT32_MAX, 0x80000000, 0xfff80000, UINT32_MAX};
    uint8_t *at =
        frame + 4 * below(seed, (size > LONGEST_STRUCT && below(seed, 2) ? LONGEST_STRUCT : size) / 4);
    if (below(seed, 3))
        memcpy(at, &edges[below(seed, COUNT_OF(edges))], 4);
    else
        LLVMFuzzerMutate(at, 4, 4);
}

/* A report takes milliseconds, so few inputs may be spent on breaking the framing, which ends a file. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
    size_t starts[MOST_FRAMES + 1], count = find_frames(data, size, starts);
    if (count == 0 || below(&seed, 16) == 0)
        return LLVMFuzzerMutate(data, size, room);
    if (below(&seed, 8) == 0)
        data[0] = (uint8_t)rand_r(&seed);
    for (size_t changes = 1 + below(&seed, 4); changes > 0; changes--) {
        size_t frame = below(&seed, count), start = starts[frame], length = starts[frame + 1] - start;
        size_t choice = below(&seed, 16);
        if (choice == 0) {
            memmove(data + start, data + start + length, size - start - length);
            return size - length;
        }
        if (choice == 1 && size + length <= room) {
            memmove(data + start + length, data + start, size - start);
            return size + length;
        }
        if (length > sizeof(struct frame_header))
            change_word(data + start + sizeof(struct frame_header), length - sizeof(struct frame_header),
                        &seed);
    }
    return size;
}
