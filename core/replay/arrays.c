#include "replay/arrays.h"

#include "base/demangle.h"

#include <cuda.h>
#include <inttypes.h>
#include <stdio.h>

enum { NAMED_DEPTH = 3, PASSES = 3 };

struct builder {
    struct pairing *pairing;
    struct table links[SIDES]; /* by place_of */
    struct table tensor_maps;  /* the reference's, likewise */
    bool *reached[SIDES];      /* by region */
};

/* An address, or an offset in the arguments. No address is so low that the two could be confused. */
static uint64_t place_of(const struct capture *capture, uint32_t region, uint64_t offset)
{
    return offset + (region == IN_ARGUMENTS ? 0 : capture_region(capture, region)->address);
}

uint64_t array_address(const struct pairing *pairing, const struct array *array, int side)
{
    return place_of(pairing->captures[side], array->sides[side].region, array->sides[side].offset);
}

static const struct capture_tensor *find_tensor(const struct capture *capture, uint64_t address)
{
    CAPTURE_EACH (struct capture_tensor, tensor, capture, TABLE_TENSORS)
        if (tensor->address == address)
            return tensor;
    return NULL;
}

static struct array *array_at(const struct pairing *pairing, size_t number)
{
    return &BUFFER_ITEMS(pairing->arrays, struct array)[number];
}

const struct array *pairing_find(const struct pairing *pairing, int side, uint64_t address)
{
    size_t below = extents_up_to(&pairing->starts[side], address);
    if (below == 0)
        return NULL;
    const struct array *array =
        array_at(pairing, BUFFER_ITEMS(pairing->starts[side], struct extent)[below - 1].value);
    const struct capture_region *region = capture_region(pairing->captures[side], array->sides[side].region);
    return address - region->address <= region->size ? array : NULL;
}

const struct array *pairing_find_near(const struct pairing *pairing, int side, uint64_t address)
{
    const struct array *holder = pairing_find(pairing, side, address);
    size_t next = extents_up_to(&pairing->starts[side], address);
    if (holder || next == BUFFER_COUNT(pairing->starts[side], struct extent))
        return holder;
    const struct extent *start = &BUFFER_ITEMS(pairing->starts[side], struct extent)[next];
    return start->address - address <= array_at(pairing, start->value)->lead ? array_at(pairing, start->value)
                                                                             : NULL;
}

bool array_may_hold_pointers(const struct pairing *pairing, const struct array *array)
{
    return trace_may_follow(pairing->traces[REFERENCE], array->sides[REFERENCE].origins) ||
           trace_may_follow(pairing->traces[OTHER], array->sides[OTHER].origins);
}

static struct array *find_equal(const struct pairing *pairing, const struct array *wanted)
{
    const struct extent *starts = BUFFER_ITEMS(pairing->starts[REFERENCE], struct extent);
    uint64_t address = array_address(pairing, wanted, REFERENCE);
    for (size_t i = extents_up_to(&pairing->starts[REFERENCE], address);
         i > 0 && starts[i - 1].address == address; i--)
        if (array_address(pairing, array_at(pairing, starts[i - 1].value), OTHER) ==
            array_address(pairing, wanted, OTHER))
            return array_at(pairing, starts[i - 1].value);
    return NULL;
}

static bool add_array(struct builder *builder, const struct array *fresh)
{
    struct pairing *pairing = builder->pairing;
    struct array *known = find_equal(pairing, fresh);
    if (known) {
        for (int side = 0; side < SIDES; side++)
            origins_add(&known->sides[side].origins, fresh->sides[side].origins);
        known->is_variable = false;
        known->tensor_map_types |= fresh->tensor_map_types;
        if (fresh->dtype)
            known->dtype = fresh->dtype;
        return true;
    }
    size_t number = BUFFER_COUNT(pairing->arrays, struct array);
    for (int side = 0; side < SIDES; side++)
        builder->reached[side][fresh->sides[side].region] = true;
    bool ok = buffer_append(&pairing->arrays, fresh, sizeof *fresh);
    for (int side = 0; ok && side < SIDES; side++)
        ok = extents_insert(&pairing->starts[side],
                            (struct extent){array_address(pairing, fresh, side), 0, number});
    return ok;
}

static uint32_t types_of_tensor_map(const struct capture_tensor_map *map)
{
    static const uint8_t types[] = {
        [CU_TENSOR_MAP_DATA_TYPE_UINT8] = ELEMENT_U8,
        [CU_TENSOR_MAP_DATA_TYPE_UINT16] = ELEMENT_U16,
        [CU_TENSOR_MAP_DATA_TYPE_UINT32] = ELEMENT_U32,
        [CU_TENSOR_MAP_DATA_TYPE_INT32] = ELEMENT_S32,
        [CU_TENSOR_MAP_DATA_TYPE_UINT64] = ELEMENT_U64,
        [CU_TENSOR_MAP_DATA_TYPE_INT64] = ELEMENT_S64,
        [CU_TENSOR_MAP_DATA_TYPE_FLOAT16] = ELEMENT_F16,
        [CU_TENSOR_MAP_DATA_TYPE_FLOAT32] = ELEMENT_F32,
        [CU_TENSOR_MAP_DATA_TYPE_FLOAT64] = ELEMENT_F64,
        [CU_TENSOR_MAP_DATA_TYPE_BFLOAT16] = ELEMENT_BF16,
        [CU_TENSOR_MAP_DATA_TYPE_FLOAT32_FTZ] = ELEMENT_F32,
        [CU_TENSOR_MAP_DATA_TYPE_TFLOAT32] = ELEMENT_F32,
        [CU_TENSOR_MAP_DATA_TYPE_TFLOAT32_FTZ] = ELEMENT_F32,
    };
    return map && map->type < COUNT_OF(types) ? 1u << types[map->type] : 0;
}

/* Adds what the pointers at `places` lead to. They lie `offset` bytes into the memory that `fresh` has the
 * origins of. */
static bool follow(struct builder *builder, struct array *fresh, const uint64_t places[SIDES],
                   uint64_t offset)
{
    const struct pairing *pairing = builder->pairing;
    for (int side = 0; side < SIDES; side++) {
        const struct capture_link *link = table_get_id(&builder->links[side], places[side]);
        if (!link || link->target == capture_region(pairing->captures[side], link->to)->size)
            return true;
        fresh->sides[side] =
            (struct array_side){link->to, link->target, 0,
                                trace_follow(pairing->traces[side], fresh->sides[side].origins, offset)};
    }
    const struct capture *reference = pairing->captures[REFERENCE];
    fresh->tensor_map_types = types_of_tensor_map(table_get_id(&builder->tensor_maps, places[REFERENCE]));
    fresh->tensor = find_tensor(reference, array_address(pairing, fresh, REFERENCE));
    fresh->dtype = fresh->tensor ? capture_string(reference, fresh->tensor->dtype) : NULL;
    return add_array(builder, fresh);
}

static bool follow_argument(struct builder *builder, const struct capture_link *link)
{
    const struct pairing *pairing = builder->pairing;
    const struct capture_param *params[SIDES];
    size_t count = SIZE_MAX;
    for (int side = 0; side < SIDES; side++) {
        params[side] = CAPTURE_ITEMS(pairing->captures[side], TABLE_PARAMS, struct capture_param);
        count = smaller(count, CAPTURE_COUNT(pairing->captures[side], TABLE_PARAMS, struct capture_param));
    }
    for (uint32_t i = 0; i < count; i++) {
        uint64_t offset = link->offset - params[REFERENCE][i].offset;
        if (offset >= params[REFERENCE][i].size || offset >= params[OTHER][i].size)
            continue;
        struct array fresh = {0};
        bool is_whole = params[REFERENCE][i].size == sizeof(uint64_t) ||
                        (params[REFERENCE][i].size == TENSOR_MAP_BYTES &&
                         table_get_id(&builder->tensor_maps, link->offset));
        snprintf(fresh.name, sizeof fresh.name, is_whole ? "arg %u" : "arg %u → +%" PRIu64, i + 1, offset);
        for (int side = 0; side < SIDES; side++)
            fresh.sides[side].origins = trace_param(pairing->traces[side], i);
        return follow(builder, &fresh, (uint64_t[]){link->offset, params[OTHER][i].offset + offset}, offset);
    }
    return true;
}

static bool add_variable(struct builder *builder, uint32_t number)
{
    const struct pairing *pairing = builder->pairing;
    const struct capture *reference = pairing->captures[REFERENCE], *other = pairing->captures[OTHER];
    const char *name = capture_string(reference, capture_region(reference, number)->name);
    for (uint32_t i = 0; i < capture_region_count(other); i++) {
        if (strcmp(name, capture_string(other, capture_region(other, i)->name)) != 0)
            continue;
        struct array fresh = {
            .is_variable = true,
            .sides = {{.region = number, .origins = trace_variable(pairing->traces[REFERENCE], name)},
                      {.region = i, .origins = trace_variable(pairing->traces[OTHER], name)}}};
        if (!demangle(name, fresh.name, sizeof fresh.name))
            snprintf(fresh.name, sizeof fresh.name, "%s", name);
        return add_array(builder, &fresh);
    }
    return true;
}

/* Data can look like an address. So a word that the kernels are known not to follow starts no array, unless
 * `takes_doubtful` is set and nothing else leads to its allocation. */
static bool follow_in_memory(struct builder *builder, const struct capture_link *link, bool takes_doubtful)
{
    const struct pairing *pairing = builder->pairing;
    uint64_t place = place_of(pairing->captures[REFERENCE], link->from, link->offset);
    const struct array *holder = pairing_find(pairing, REFERENCE, place);
    if (!holder || holder->sides[REFERENCE].region != link->from)
        return true;
    if (!array_may_hold_pointers(pairing, holder) && !table_get_id(&builder->tensor_maps, place) &&
        (!takes_doubtful || builder->reached[REFERENCE][link->to]))
        return true;
    struct array fresh = *holder;
    fresh.is_variable = false;
    uint64_t offset = place - array_address(pairing, holder, REFERENCE);
    int stem = (int)smaller(strlen(holder->name), sizeof fresh.name / 2);
    fresh.depth++;
    if (fresh.depth <= NAMED_DEPTH) {
        snprintf(fresh.name, sizeof fresh.name, "%.*s → +%" PRIu64, stem, holder->name, offset);
    } else {
        const char *arrow = strstr(holder->name, " →");
        snprintf(fresh.name, sizeof fresh.name, "%.*s → (%u pointers) → +%" PRIu64,
                 arrow ? (int)smaller((uint64_t)(arrow - holder->name), (uint64_t)stem) : stem, holder->name,
                 fresh.depth - 1, offset);
    }
    return follow(builder, &fresh, (uint64_t[]){place, array_address(pairing, holder, OTHER) + offset},
                  offset);
}

static bool index_links(struct builder *builder)
{
    struct capture **captures = builder->pairing->captures;
    bool ok = true;
    for (int side = 0; side < SIDES; side++)
        CAPTURE_EACH (struct capture_link, link, captures[side], TABLE_LINKS)
            ok = ok && table_put_id(&builder->links[side], place_of(captures[side], link->from, link->offset),
                                    (void *)link);
    CAPTURE_EACH (struct capture_tensor_map, map, captures[REFERENCE], TABLE_TENSOR_MAPS)
        ok = ok && table_put_id(&builder->tensor_maps,
                                place_of(captures[REFERENCE], map->region, map->offset), (void *)map);
    return ok;
}

/* An allocation with no array yet, as when only its end is pointed to, is paired by its number. */
static bool add_leftover(struct builder *builder, uint32_t number)
{
    const struct capture *reference = builder->pairing->captures[REFERENCE],
                         *other = builder->pairing->captures[OTHER];
    struct array fresh = {.sides = {{.region = number}, {.region = number}}};
    if (number >= capture_region_count(other) || builder->reached[REFERENCE][number] ||
        builder->reached[OTHER][number] || capture_region(reference, number)->kind == CAPTURED_VARIABLE ||
        capture_region(reference, number)->size != capture_region(other, number)->size)
        return true;
    snprintf(fresh.name, sizeof fresh.name, "allocation %u", number);
    return add_array(builder, &fresh);
}

/* In a pool, a table of pointers may lie below the pointer that leads to it, hence the passes. */
static bool find_arrays(struct builder *builder)
{
    const struct capture *reference = builder->pairing->captures[REFERENCE];
    bool ok = true;
    for (uint32_t i = 0; ok && i < capture_region_count(reference); i++)
        if (capture_region(reference, i)->kind == CAPTURED_VARIABLE)
            ok = add_variable(builder, i);
    CAPTURE_EACH (struct capture_link, link, reference, TABLE_LINKS)
        if (ok && link->from == IN_ARGUMENTS)
            ok = follow_argument(builder, link);
    for (int pass = 1; pass <= PASSES; pass++)
        CAPTURE_EACH (struct capture_link, link, reference, TABLE_LINKS)
            if (ok && link->from != IN_ARGUMENTS)
                ok = follow_in_memory(builder, link, pass == PASSES);
    for (uint32_t i = 0; ok && i < capture_region_count(reference); i++)
        ok = add_leftover(builder, i);
    return ok;
}

static void measure(const struct pairing *pairing, struct array *array)
{
    array->lead = UINT64_MAX;
    for (int side = 0; side < SIDES; side++) {
        const struct buffer *starts = &pairing->starts[side];
        const struct capture_region *region =
            capture_region(pairing->captures[side], array->sides[side].region);
        uint64_t address = array_address(pairing, array, side), end = region->address + region->size;
        size_t next = extents_up_to(starts, address);
        if (next < BUFFER_COUNT(*starts, struct extent))
            end = smaller(end, BUFFER_ITEMS(*starts, struct extent)[next].address);
        array->sides[side].size = end - address;
        bool is_first = extents_up_to(starts, address - 1) == extents_up_to(starts, region->address - 1);
        array->lead = smaller(array->lead, is_first ? array->sides[side].offset : 0);
    }
}

bool pairing_make(struct pairing *pairing)
{
    struct builder builder = {.pairing = pairing};
    for (int side = 0; side < SIDES; side++)
        builder.reached[side] = calloc(capture_region_count(pairing->captures[side]) + 1, sizeof(bool));
    bool ok = builder.reached[REFERENCE] && builder.reached[OTHER] && index_links(&builder) &&
              find_arrays(&builder);
    for (size_t i = 0; ok && i < BUFFER_COUNT(pairing->arrays, struct array); i++)
        measure(pairing, array_at(pairing, i));
    for (int side = 0; side < SIDES; side++) {
        table_free(&builder.links[side]);
        free(builder.reached[side]);
    }
    table_free(&builder.tensor_maps);
    return ok;
}

void pairing_free(struct pairing *pairing)
{
    buffer_free(&pairing->arrays);
    for (int side = 0; side < SIDES; side++)
        buffer_free(&pairing->starts[side]);
}
