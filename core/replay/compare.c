#include "replay/compare.h"

#include <math.h>

enum { WORD = sizeof(uint64_t), BLOCK = 256 };

struct comparison_work {
    struct comparison comparison;
    struct pairing pairing; /* its arrays are in the order of the comparison's */
    struct outcome outcomes[SIDES];
    bool is_one_capture; /* so inputs and addresses are the same */
    /* A window's bytes, and room to pad its last element. */
    char before[SIDES][CHUNK_BYTES + WORD];
    char after[SIDES][CHUNK_BYTES + WORD];
    /* Differing elements that neither run changed, since the array's last output. They count once another
     * output follows. */
    uint64_t left_since_output;
    struct error *err;
};

/* A stretch of an array, whose bytes are in the work's buffers. */
struct window {
    const struct array *array;
    struct array_result *result;
    int64_t start; /* in bytes from the array's address */
    uint64_t size;
    const char *after[SIDES];
    bool has_leftovers; /* two builds may begin with different bytes here, which are not inputs */
};

/* What an address of the other side would be on the reference's. Any other word stays as it is. */
static uint64_t translate(const struct comparison_work *work, uint64_t word)
{
    const struct pairing *pairing = &work->pairing;
    if (work->is_one_capture || !extents_find(&pairing->captures[OTHER]->by_address, word))
        return word;
    const struct array *array = pairing_find_near(pairing, OTHER, word);
    return array ? word - array_address(pairing, array, OTHER) + array_address(pairing, array, REFERENCE)
                 : word;
}

/* Whether the byte at `at` belongs to a pointer that means the same on both sides. */
static bool is_same_pointer(const struct comparison_work *work, const char *const bytes[SIDES], uint64_t at,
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
        memcpy(&half, bytes, sizeof half);
        return half;
    case 4:
        memcpy(&word, bytes, sizeof word);
        return word;
    default:
        return word_at(bytes);
    }
}

static struct element_value value_of(const struct pairing *pairing, int side, uint64_t bits, unsigned size)
{
    const struct array *target = size == WORD ? pairing_find(pairing, side, bits) : NULL;
    if (!target)
        return (struct element_value){.bits = bits};
    return (struct element_value){bits, target->name, bits - array_address(pairing, target, side)};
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

static void compare_element(struct comparison_work *work, const struct window *window, uint64_t at,
                            unsigned size)
{
    struct array_result *result = window->result;
    uint64_t values[SIDES];
    bool changed[SIDES];
    for (int side = 0; side < SIDES; side++) {
        values[side] = element_at(window->after[side] + at, size);
        changed[side] = values[side] != element_at(work->before[side] + at, size);
    }
    if (!changed[REFERENCE] && !changed[OTHER]) {
        if (window->has_leftovers && result->compared && values[REFERENCE] != values[OTHER] &&
            !is_same_pointer(work, window->after, at, window->size))
            work->left_since_output++;
        return;
    }
    if (work->left_since_output) {
        result->left_differing += work->left_since_output;
        work->left_since_output = 0;
    }
    result->compared++;
    uint64_t reference = values[REFERENCE];
    uint64_t other = size == WORD ? translate(work, values[OTHER]) : values[OTHER];
    if (reference == other || is_same_pointer(work, window->after, at, window->size))
        return;

    int64_t index = (window->start + (int64_t)at) / (int64_t)size;
    struct difference difference = element_difference(result->type, reference, other, &result->tolerance);
    note_distance(result, difference.distance, index);
    if (difference.passes && result->may_hold_integers &&
        element_looks_like_integer(result->type, reference) &&
        element_looks_like_integer(result->type, other)) {
        result->like_integers++;
    } else if (difference.passes) {
        bool is_number = !element_is_nan(result->type, other);
        result->inexact += is_number;
        result->zero_signs += is_number && difference.distance.absolute == 0;
        return;
    }

    if (result->mismatches == 0) {
        result->first_index = index;
        for (int side = 0; side < SIDES; side++)
            result->first_values[side] = value_of(&work->pairing, side, values[side], size);
    }
    result->mismatches++;
    result->both_nan += difference.both_nan;
    result->changed_only[REFERENCE] += !changed[OTHER];
    result->changed_only[OTHER] += !changed[REFERENCE];
}

static void compare_outputs(struct comparison_work *work, const struct window *window)
{
    unsigned size = element_types[window->result->type].bytes;
    for (uint64_t block = 0; block < window->size; block += BLOCK) {
        uint64_t length = smaller(BLOCK, window->size - block);
        const char *reference = work->before[REFERENCE] + block, *other = work->before[OTHER] + block;
        bool has_outputs = memcmp(reference, window->after[REFERENCE] + block, length) != 0 ||
                           memcmp(other, window->after[OTHER] + block, length) != 0;
        bool counts_leftovers = window->has_leftovers && window->result->compared;
        if (!has_outputs && (!counts_leftovers || memcmp(reference, other, length) == 0))
            continue;
        for (uint64_t at = block; at < block + length; at += size)
            compare_element(work, window, at, size);
    }
}

/* A tensor map's bytes depend on its address in ways that only the driver knows. */
static bool is_in_tensor_map(const struct comparison_work *work, const struct window *window, uint64_t at)
{
    const struct array_side *side = &window->array->sides[REFERENCE];
    uint64_t offset = side->offset + (uint64_t)window->start + at;
    CAPTURE_EACH (struct capture_tensor_map, map, work->outcomes[REFERENCE].capture, TABLE_TENSOR_MAPS)
        if (map->region == side->region && offset - map->offset < TENSOR_MAP_BYTES)
            return true;
    return false;
}

static void compare_inputs(struct comparison_work *work, const struct window *window)
{
    struct array_result *result = window->result;
    const char *const before[SIDES] = {work->before[REFERENCE], work->before[OTHER]};
    unsigned size = element_types[result->type].bytes;
    if (memcmp(before[REFERENCE], before[OTHER], window->size) == 0)
        return;
    for (uint64_t at = 0; at < window->size; at += size) {
        if (element_at(before[REFERENCE] + at, size) == element_at(before[OTHER] + at, size) ||
            is_same_pointer(work, before, at, window->size) || is_in_tensor_map(work, window, at))
            continue;
        if (result->inputs_differing == 0)
            result->first_input_index = (window->start + (int64_t)at) / (int64_t)size;
        result->inputs_differing++;
    }
}

static bool compare_window(struct comparison_work *work, struct window window, bool has_inputs)
{
    struct region_part parts[SIDES];
    bool differs[SIDES];
    unsigned element = element_types[window.result->type].bytes;
    for (int side = 0; side < SIDES; side++) {
        const struct array_side *place = &window.array->sides[side];
        parts[side] =
            (struct region_part){place->region, place->offset + (uint64_t)window.start, window.size};
        differs[side] = outcome_may_differ(&work->outcomes[side], parts[side]);
    }
    if (!has_inputs && !differs[REFERENCE] && !differs[OTHER])
        return true;
    for (int side = 0; side < SIDES; side++) {
        const struct outcome *outcome = &work->outcomes[side];
        if (!outcome_read(outcome, parts[side], false, work->before[side], work->err))
            return false;
        if (differs[side] && !outcome_read(outcome, parts[side], true, work->after[side], work->err))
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

static const struct array *array_at(const struct comparison_work *work, size_t number)
{
    return &BUFFER_ITEMS(work->pairing.arrays, struct array)[number];
}

static uint64_t common_size(const struct array *array)
{
    return smaller(array->sides[REFERENCE].size, array->sides[OTHER].size);
}

/* The bytes before an array that are compared with it: its lead, in whole elements. */
static uint64_t compared_lead(const struct comparison_work *work, size_t number)
{
    uint64_t lead = array_at(work, number)->lead;
    return lead - lead % element_types[work->comparison.arrays[number].type].bytes;
}

/* Small variables are saved even if the kernel does not name them. Those are not inputs. */
static bool may_read(const struct pairing *pairing, const struct array *array, int side)
{
    const struct array_side *place = &array->sides[side];
    bool is_unused = pairing->traces[side] && array->is_variable &&
                     memcmp(&place->origins, &(struct origins){0}, sizeof place->origins) == 0;
    return !is_unused && trace_may_read(pairing->traces[side], place->origins);
}

static bool compare_array(struct comparison_work *work, size_t number)
{
    const struct array *array = array_at(work, number);
    const struct pairing *pairing = &work->pairing;
    bool is_input =
        !work->is_one_capture && (may_read(pairing, array, REFERENCE) || may_read(pairing, array, OTHER));
    struct window window = {.array = array, .result = &work->comparison.arrays[number]};
    int64_t end = (int64_t)common_size(array);
    work->left_since_output = 0;
    for (window.start = -(int64_t)compared_lead(work, number); window.start < end;
         window.start += (int64_t)window.size) {
        bool is_in_lead = window.start < 0;
        int64_t limit = is_in_lead ? 0 : end;
        window.size = smaller(CHUNK_BYTES, (uint64_t)(limit - window.start));
        if (!compare_window(work, window, is_input && !is_in_lead))
            return false;
    }
    return true;
}

static bool count_changes(struct comparison_work *work, int side, struct region_part part)
{
    for (uint64_t end = part.offset + part.size; part.offset < end; part.offset += part.size) {
        part.size = smaller(CHUNK_BYTES, end - part.offset);
        if (!outcome_may_differ(&work->outcomes[side], part))
            continue;
        if (!outcome_read(&work->outcomes[side], part, false, work->before[side], work->err) ||
            !outcome_read(&work->outcomes[side], part, true, work->after[side], work->err))
            return false;
        for (uint64_t i = 0; i < part.size; i++)
            work->comparison.unpaired[side] += work->before[side][i] != work->after[side][i];
    }
    return true;
}

/* Walks the side's regions and arrays together, in order of address. */
static bool count_unpaired(struct comparison_work *work, int side)
{
    const struct pairing *pairing = &work->pairing;
    const struct buffer *regions = &pairing->captures[side]->by_address;
    const struct extent *starts = BUFFER_ITEMS(pairing->starts[side], struct extent);
    size_t next = 0, count = BUFFER_COUNT(pairing->starts[side], struct extent);
    for (size_t i = 0; i < BUFFER_COUNT(*regions, struct extent); i++) {
        const struct extent *region = &BUFFER_ITEMS(*regions, struct extent)[i];
        uint64_t covered = 0;
        for (; next < count && starts[next].address < region->address + region->size; next++) {
            const struct array *array = array_at(work, starts[next].value);
            uint64_t from = array->sides[side].offset - compared_lead(work, starts[next].value);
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

/* False when out of memory. */
static bool compare_arguments(struct comparison *comparison, struct capture *const captures[SIDES])
{
    comparison->signatures_differ = !text_equal(buffer_text(&captures[REFERENCE]->tables[TABLE_PARAMS]),
                                                buffer_text(&captures[OTHER]->tables[TABLE_PARAMS]));
    if (comparison->signatures_differ)
        return true;
    const struct capture_param *params =
        CAPTURE_ITEMS(captures[REFERENCE], TABLE_PARAMS, struct capture_param);
    size_t count = CAPTURE_COUNT(captures[REFERENCE], TABLE_PARAMS, struct capture_param);
    char *reference = plain_arguments(captures[REFERENCE]), *other = plain_arguments(captures[OTHER]);
    comparison->differing_arguments = calloc(count + 1, sizeof(uint32_t));
    bool ok = reference && other && comparison->differing_arguments;
    for (uint32_t i = 0; ok && i < count; i++)
        if (memcmp(reference + params[i].offset, other + params[i].offset, params[i].size) != 0)
            comparison->differing_arguments[comparison->differing_argument_count++] = i;
    free(reference);
    free(other);
    return ok;
}

/* False when out of memory. */
static bool list_arrays(struct comparison_work *work)
{
    struct comparison *comparison = &work->comparison;
    comparison->array_count = BUFFER_COUNT(work->pairing.arrays, struct array);
    comparison->arrays = calloc(comparison->array_count + 1, sizeof *comparison->arrays);
    if (!comparison->arrays)
        return false;
    for (size_t i = 0; i < comparison->array_count; i++) {
        const struct array *array = array_at(work, i);
        struct array_result *result = &comparison->arrays[i];
        result->name = array->name;
        result->tensor = array->tensor;
        result->dtype = array->dtype;
        result->tensor_map_types = array->tensor_map_types;
        result->is_variable = array->is_variable;
        result->extent =
            (struct poisoned){array_address(&work->pairing, array, REFERENCE), array->sides[REFERENCE].size};
        result->use = trace_use(work->pairing.traces[REFERENCE], array->sides[REFERENCE].origins);
        for (int side = 0; side < SIDES; side++)
            result->stored_types[side] =
                trace_stored_types(work->pairing.traces[side], array->sides[side].origins);
    }
    return true;
}

struct comparison *comparison_open(const struct outcome *const *outcomes, const struct trace *const *traces,
                                   struct error *err)
{
    struct comparison_work *work = calloc(1, sizeof *work);
    if (!work) {
        error_set(err, "out of memory");
        return NULL;
    }
    work->comparison.work = work;
    work->is_one_capture = outcomes[REFERENCE]->capture == outcomes[OTHER]->capture;
    for (int side = 0; side < SIDES; side++) {
        work->outcomes[side] = *outcomes[side];
        work->pairing.captures[side] = outcomes[side]->capture;
        work->pairing.traces[side] = traces[side];
    }
    if (!pairing_make(&work->pairing) || !list_arrays(work) ||
        !compare_arguments(&work->comparison, work->pairing.captures)) {
        comparison_free(&work->comparison);
        error_set(err, "out of memory");
        return NULL;
    }
    return &work->comparison;
}

bool comparison_run(struct comparison *comparison, struct error *err)
{
    struct comparison_work *work = comparison->work;
    work->err = err;
    for (size_t i = 0; i < comparison->array_count; i++) {
        if ((unsigned)comparison->arrays[i].type >= ELEMENT_UNKNOWN)
            return error_set(err, "no type was chosen for %s", comparison->arrays[i].name);
        if (!compare_array(work, i))
            return false;
    }
    return count_unpaired(work, REFERENCE) && count_unpaired(work, OTHER);
}

void comparison_free(struct comparison *comparison)
{
    struct comparison_work *work = comparison->work;
    free(comparison->arrays);
    free(comparison->differing_arguments);
    pairing_free(&work->pairing);
    free(work);
}
