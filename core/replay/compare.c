#include "replay/compare.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { WORD = sizeof(uint64_t), BLOCK = 256 };

struct work {
    struct comparison *comparison;
    const struct outcome *outcomes;
    const struct compare_options *options;
    bool is_one_capture; /* so inputs and addresses are the same */
    char *before[SIDES];
    char *after[SIDES];
    struct error *err;
};

/* A stretch of an array, whose bytes are in the work's buffers. */
struct window {
    struct array_result *result;
    int64_t start; /* in bytes from the array's address */
    uint64_t size;
    const char *after[SIDES];
    bool has_leftovers; /* two builds may begin with different bytes here, which are not inputs */
};

/* What an address of the other side would be on the reference's. Any other word stays as it is. */
static uint64_t translate(const struct work *work, uint64_t word)
{
    const struct pairing *pairing = &work->comparison->pairing;
    if (work->is_one_capture || !extents_find(&pairing->captures[OTHER]->by_address, word))
        return word;
    const struct array *array = pairing_find_near(pairing, OTHER, word);
    return array ? word - array_address(pairing, array, OTHER) + array_address(pairing, array, REFERENCE)
                 : word;
}

/* Whether the byte at `at` belongs to a pointer that means the same on both sides. */
static bool is_same_pointer(const struct work *work, const char *const bytes[SIDES], uint64_t at,
                            uint64_t size)
{
    at -= at % WORD;
    return at + WORD <= size && word_at(bytes[REFERENCE] + at) == translate(work, word_at(bytes[OTHER] + at));
}

static inline uint64_t element_at(const char *bytes, unsigned size)
{
    uint32_t word;
    uint16_t half;
    switch (size) {
    case 1:
        return (uint8_t)*bytes;
    case 2:
        return memcpy(&half, bytes, sizeof half), half;
    case 4:
        return memcpy(&word, bytes, sizeof word), word;
    default:
        return word_at(bytes);
    }
}

static void describe_value(const struct work *work, struct array_result *result, int side, uint64_t bits)
{
    const struct pairing *pairing = &work->comparison->pairing;
    const struct array *target =
        element_types[result->type].bytes == WORD ? pairing_find(pairing, side, bits) : NULL;
    if (target)
        snprintf(result->first_values[side], sizeof result->first_values[side], "&(%s) + %" PRIu64,
                 target->name, bits - array_address(pairing, target, side));
    else
        element_format(result->type, bits, result->first_values[side], sizeof result->first_values[side]);
}

static void note_distance(struct array_result *result, struct distance distance, int64_t index)
{
    if (distance.absolute > result->largest.absolute) {
        result->largest.absolute = distance.absolute;
        result->largest_index = index;
    }
    result->largest.relative = fmax(result->largest.relative, distance.relative);
    result->largest.ulps = larger(result->largest.ulps, distance.ulps);
}

static void compare_element(const struct work *work, const struct window *window, uint64_t at, unsigned size)
{
    struct array_result *result = window->result;
    uint64_t values[SIDES];
    bool changed[SIDES];
    for (int side = 0; side < SIDES; side++) {
        values[side] = element_at(window->after[side] + at, size);
        changed[side] = values[side] != element_at(work->before[side] + at, size);
    }
    if (!changed[REFERENCE] && !changed[OTHER]) {
        result->left_since_output += window->has_leftovers && result->compared &&
                                     values[REFERENCE] != values[OTHER] &&
                                     !is_same_pointer(work, window->after, at, window->size);
        return;
    }
    result->left_differing += result->left_since_output;
    result->left_since_output = 0;
    result->compared++;
    uint64_t other = size == WORD ? translate(work, values[OTHER]) : values[OTHER];
    if (values[REFERENCE] == other ? !element_is_nan(result->type, other)
                                   : is_same_pointer(work, window->after, at, window->size))
        return;
    int64_t index = (window->start + (int64_t)at) / (int64_t)size;
    struct distance distance =
        element_distance(result->type, values[REFERENCE], other, &work->options->tolerance);
    note_distance(result, distance, index);
    if (distance.passes && result->may_hold_integers && values[REFERENCE] != other &&
        element_looks_like_integer(result->type, values[REFERENCE]) &&
        element_looks_like_integer(result->type, other)) {
        result->like_integers++;
    } else if (distance.passes) {
        bool is_number = !element_is_nan(result->type, other);
        result->inexact += is_number;
        result->zero_signs += is_number && distance.absolute == 0;
        return;
    }
    result->both_nan += distance.is_nan;
    for (int side = 0; side < SIDES; side++) {
        result->changed_only[side] += changed[side] && !changed[!side];
        if (result->mismatches == 0)
            describe_value(work, result, side, values[side]);
    }
    if (result->mismatches++ == 0)
        result->first_index = index;
}

static void compare_outputs(const struct work *work, const struct window *window)
{
    unsigned size = element_types[window->result->type].bytes;
    for (uint64_t block = 0; block < window->size; block += BLOCK) {
        uint64_t length = smaller(BLOCK, window->size - block);
        if (memcmp(work->before[REFERENCE] + block, window->after[REFERENCE] + block, length) == 0 &&
            memcmp(work->before[OTHER] + block, window->after[OTHER] + block, length) == 0 &&
            !(window->has_leftovers && window->result->compared &&
              memcmp(work->before[REFERENCE] + block, work->before[OTHER] + block, length) != 0))
            continue;
        for (uint64_t at = block; at < block + length; at += size)
            compare_element(work, window, at, size);
    }
}

/* A tensor map's bytes depend on its address in ways that only the driver knows. */
static bool is_in_tensor_map(const struct work *work, const struct window *window, uint64_t at)
{
    const struct array_side *side = &window->result->array->sides[REFERENCE];
    uint64_t offset = side->offset + (uint64_t)window->start + at;
    CAPTURE_EACH (struct capture_tensor_map, map, work->outcomes[REFERENCE].capture, TABLE_TENSOR_MAPS)
        if (map->region == side->region && offset - map->offset < TENSOR_MAP_BYTES)
            return true;
    return false;
}

static void compare_inputs(const struct work *work, const struct window *window)
{
    struct array_result *result = window->result;
    const char *const before[SIDES] = {work->before[REFERENCE], work->before[OTHER]};
    unsigned size = element_types[result->type].bytes;
    if (memcmp(before[REFERENCE], before[OTHER], window->size) == 0)
        return;
    for (uint64_t at = 0; at < window->size; at += size)
        if (element_at(before[REFERENCE] + at, size) != element_at(before[OTHER] + at, size) &&
            !is_same_pointer(work, before, at, window->size) && !is_in_tensor_map(work, window, at) &&
            result->inputs_differing++ == 0)
            result->first_input_index = (window->start + (int64_t)at) / (int64_t)size;
}

static bool compare_window(const struct work *work, struct window window, bool has_inputs)
{
    struct region_part parts[SIDES];
    bool differs[SIDES];
    unsigned element = element_types[window.result->type].bytes;
    for (int side = 0; side < SIDES; side++) {
        const struct array_side *place = &window.result->array->sides[side];
        parts[side] =
            (struct region_part){place->region, place->offset + (uint64_t)window.start, window.size};
        differs[side] = outcome_may_differ(&work->outcomes[side], parts[side]);
    }
    if (!has_inputs && !differs[REFERENCE] && !differs[OTHER])
        return true;
    for (int side = 0; side < SIDES; side++) {
        const struct outcome *outcome = &work->outcomes[side];
        if (!outcome_read(outcome, parts[side], false, work->before[side], work->err) ||
            (differs[side] && !outcome_read(outcome, parts[side], true, work->after[side], work->err)))
            return false;
        window.after[side] = differs[side] ? work->after[side] : work->before[side];
        /* An array's last element may be cut short. */
        memset(work->before[side] + window.size, 0, element);
        memset(work->after[side] + window.size, 0, element);
    }
    window.has_leftovers = !has_inputs && !work->is_one_capture;
    if (has_inputs)
        compare_inputs(work, &window);
    if (differs[REFERENCE] || differs[OTHER])
        compare_outputs(work, &window);
    return true;
}

static bool is_of_kind(enum element_type type, enum element_kind kind)
{
    return type != ELEMENT_UNKNOWN && element_types[type].kind == kind;
}

/* A float type that is given for all arrays would let a tolerance into those of indices. */
static enum element_type chosen_type(const struct compare_options *options, const struct pairing *pairing,
                                     const struct array *array, enum element_type traced)
{
    enum element_type named = ELEMENT_UNKNOWN, general = ELEMENT_UNKNOWN;
    for (size_t i = 0; i < options->type_count; i++) {
        if (options->types[i].array.length == 0)
            general = options->types[i].type;
        else if (array_is_called(pairing, array, options->types[i].array))
            named = options->types[i].type;
    }
    bool is_integer = is_of_kind(traced, KIND_SIGNED) || is_of_kind(traced, KIND_UNSIGNED);
    return named != ELEMENT_UNKNOWN || (is_integer && is_of_kind(general, KIND_FLOAT)) ? named : general;
}

static void choose_type(const struct work *work, struct array_result *result)
{
    const struct array *array = result->array;
    enum element_type traced[SIDES];
    uint32_t stored = 0;
    for (int side = 0; side < SIDES; side++) {
        uint32_t types = array->tensor_type ? array->tensor_type
                                            : trace_stored_types(work->comparison->pairing.traces[side],
                                                                 array->sides[side].origins);
        traced[side] = element_type_among(types);
        stored |= types;
    }
    bool reference_knows = traced[REFERENCE] != ELEMENT_UNKNOWN && !is_of_kind(traced[REFERENCE], KIND_BITS);
    enum element_type known = traced[reference_knows || traced[OTHER] == ELEMENT_UNKNOWN ? REFERENCE : OTHER];
    enum element_type chosen = chosen_type(work->options, &work->comparison->pairing, array, known);
    result->type = chosen != ELEMENT_UNKNOWN ? chosen : known != ELEMENT_UNKNOWN ? known : ELEMENT_B32;
    result->may_hold_integers = chosen == ELEMENT_UNKNOWN
                                    ? stored & (STORED_INTEGERS | STORED_UNTYPED)
                                    : stored & STORED_INTEGERS && stored & STORED_FLOATS;
}

static uint64_t common_size(const struct array *array)
{
    return smaller(array->sides[REFERENCE].size, array->sides[OTHER].size);
}

static uint64_t whole_lead(const struct array_result *result)
{
    return result->array->lead - result->array->lead % element_types[result->type].bytes;
}

/* A variable that a kernel does not name is saved too, and is no input. */
static bool may_read(const struct pairing *pairing, const struct array *array, int side)
{
    const struct array_side *place = &array->sides[side];
    bool is_unused = pairing->traces[side] && array->is_variable &&
                     memcmp(&place->origins, &(struct origins){0}, sizeof place->origins) == 0;
    return !is_unused && trace_may_read(pairing->traces[side], place->origins);
}

static bool compare_array(const struct work *work, struct array_result *result)
{
    const struct array *array = result->array;
    const struct pairing *pairing = &work->comparison->pairing;
    bool is_input =
        !work->is_one_capture && (may_read(pairing, array, REFERENCE) || may_read(pairing, array, OTHER));
    choose_type(work, result);
    for (int64_t start = -(int64_t)whole_lead(result), end = (int64_t)common_size(array); start < end;) {
        struct window window = {.result = result,
                                .start = start,
                                .size = smaller(CHUNK_BYTES, (uint64_t)((start < 0 ? 0 : end) - start))};
        if (!compare_window(work, window, is_input && start >= 0))
            return false;
        start += (int64_t)window.size;
    }
    return true;
}

static bool count_changes(const struct work *work, int side, struct region_part part)
{
    for (uint64_t end = part.offset + part.size; part.offset < end; part.offset += part.size) {
        part.size = smaller(CHUNK_BYTES, end - part.offset);
        if (!outcome_may_differ(&work->outcomes[side], part))
            continue;
        if (!outcome_read(&work->outcomes[side], part, false, work->before[side], work->err) ||
            !outcome_read(&work->outcomes[side], part, true, work->after[side], work->err))
            return false;
        for (uint64_t i = 0; i < part.size; i++)
            work->comparison->unpaired[side] += work->before[side][i] != work->after[side][i];
    }
    return true;
}

/* Walks the side's regions and arrays together, in order of address. */
static bool count_unpaired(const struct work *work, int side)
{
    const struct pairing *pairing = &work->comparison->pairing;
    const struct buffer *regions = &pairing->captures[side]->by_address;
    const struct extent *starts = BUFFER_ITEMS(pairing->starts[side], struct extent);
    size_t next = 0, count = BUFFER_COUNT(pairing->starts[side], struct extent);
    for (size_t i = 0; i < BUFFER_COUNT(*regions, struct extent); i++) {
        const struct extent *region = &BUFFER_ITEMS(*regions, struct extent)[i];
        uint64_t covered = 0;
        for (; next < count && starts[next].address < region->address + region->size; next++) {
            const struct array_result *result =
                &BUFFER_ITEMS(work->comparison->results, struct array_result)[starts[next].value];
            const struct array *array = result->array;
            uint64_t from = array->sides[side].offset - whole_lead(result);
            uint64_t to = array->sides[side].offset + common_size(array);
            if (from > covered &&
                !count_changes(work, side,
                               (struct region_part){(uint32_t)region->value, covered, from - covered}))
                return false;
            covered = larger(covered, to);
        }
        if (!count_changes(work, side,
                           (struct region_part){(uint32_t)region->value, covered, region->size - covered}))
            return false;
    }
    return true;
}

/* A copy of a side's arguments without their addresses, which the arrays stand for. The caller frees it. */
static char *plain_arguments(const struct capture *capture)
{
    const struct buffer *arguments = &capture->tables[TABLE_ARGUMENTS];
    char *copy = malloc(arguments->length + 1);
    if (!copy)
        return NULL;
    memcpy(copy, buffer_text(arguments).at, arguments->length);
    CAPTURE_EACH (struct capture_link, link, capture, TABLE_LINKS)
        if (link->from == IN_ARGUMENTS)
            memset(copy + link->offset, 1, WORD);
    CAPTURE_EACH (struct capture_tensor_map, map, capture, TABLE_TENSOR_MAPS)
        if (map->region == IN_ARGUMENTS)
            memset(copy + map->offset, 1, TENSOR_MAP_BYTES);
    return copy;
}

static bool compare_arguments(struct comparison *comparison)
{
    struct capture **captures = comparison->pairing.captures;
    comparison->signatures_differ = !text_equal(buffer_text(&captures[REFERENCE]->tables[TABLE_PARAMS]),
                                                buffer_text(&captures[OTHER]->tables[TABLE_PARAMS]));
    char *reference = plain_arguments(captures[REFERENCE]), *other = plain_arguments(captures[OTHER]);
    bool ok = reference && other;
    uint32_t number = 0;
    CAPTURE_EACH (struct capture_param, param, captures[REFERENCE], TABLE_PARAMS) {
        if (ok && !comparison->signatures_differ &&
            memcmp(reference + param->offset, other + param->offset, param->size) != 0)
            ok = buffer_append(&comparison->arguments, &number, sizeof number);
        number++;
    }
    free(reference);
    free(other);
    return ok;
}

static bool compare_all(const struct work *work)
{
    struct comparison *comparison = work->comparison;
    for (size_t i = 0; i < BUFFER_COUNT(comparison->pairing.arrays, struct array); i++) {
        struct array_result result = {.array = &BUFFER_ITEMS(comparison->pairing.arrays, struct array)[i]};
        if (!compare_array(work, &result))
            return false;
        if (!buffer_append(&comparison->results, &result, sizeof result))
            return error_set(work->err, "out of memory");
    }
    return count_unpaired(work, REFERENCE) && count_unpaired(work, OTHER);
}

bool compare_outcomes(struct comparison *comparison, const struct outcome outcomes[SIDES],
                      const struct trace *const traces[SIDES], const struct compare_options *options,
                      struct error *err)
{
    const size_t room = CHUNK_BYTES + WORD;
    char *buffers = malloc(room * 2 * SIDES);
    struct work work = {.comparison = comparison,
                        .outcomes = outcomes,
                        .options = options,
                        .is_one_capture = outcomes[REFERENCE].capture == outcomes[OTHER].capture,
                        .err = err};
    for (int side = 0; buffers && side < SIDES; side++) {
        comparison->pairing.captures[side] = outcomes[side].capture;
        comparison->pairing.traces[side] = traces[side];
        work.before[side] = buffers + room * 2 * side;
        work.after[side] = work.before[side] + room;
    }
    bool ok = buffers && pairing_make(&comparison->pairing) && compare_arguments(comparison)
                  ? compare_all(&work)
                  : error_set(err, "out of memory");
    free(buffers);
    return ok;
}

bool comparison_has_mismatch(const struct comparison *comparison)
{
    for (size_t i = 0; i < BUFFER_COUNT(comparison->results, struct array_result); i++)
        if (BUFFER_ITEMS(comparison->results, struct array_result)[i].mismatches)
            return true;
    return comparison->unpaired[REFERENCE] || comparison->unpaired[OTHER];
}

void comparison_free(struct comparison *comparison)
{
    pairing_free(&comparison->pairing);
    buffer_free(&comparison->results);
    buffer_free(&comparison->arguments);
}
