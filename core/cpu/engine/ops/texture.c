/* Textures and surfaces. A step's sources are the object, the layer, three coordinates, and then its own. */
#include "cpu/engine/decode/families.h"
#include "cpu/engine/ops/atomic.h"
#include "cpu/engine/state/sampling.h"

enum { LAYER = 2, COORDINATES = 3, REST = 6 };
enum { OFFSETS = REST, LEVEL = 9, GRADIENTS = 10 };

enum { ON_CUBE = 1, WHOLE_COORDINATES = 2, BY_GRADIENTS = 4, GATHERS = 8, IS_ADJUSTED = 16 };
enum boundary { BOUNDARY_TRAP, BOUNDARY_CLAMP, BOUNDARY_ZERO };

struct geometry {
    uint32_t axes; /* 3 for a cube's direction */
    bool is_layered;
    bool is_cube;
};

static struct geometry take_geometry(struct decoder *d)
{
    static const struct geometry geometries[] = {{1, false, false}, {2, false, false}, {3, false, false},
                                                 {1, true, false},  {2, true, false},  {3, false, true},
                                                 {3, true, true}};
    int choice = take_choice(d, "1d 2d 3d a1d a2d cube acube");
    require(d, choice >= 0, "the CPU device does not implement multisampled textures");
    return geometries[choice < 0 ? 0 : choice];
}

/* Adds three rows, from the `count` elements that start at `first`. */
static void add_triple(struct decoder *d, struct row_list *rows, const struct ptx_operand *vector,
                       uint32_t first, uint32_t count, enum ptx_type type)
{
    for (uint32_t i = 0; i < 3; i++) {
        struct ptx_operand element = vector ? element_of(vector, first + i) : (struct ptx_operand){0};
        add_row(d, rows, vector && i < count ? source_of(d, &element, type).low : ROW_ZERO);
    }
}

/* [object], or [object, coordinates]. Returns the last of them. */
static const struct ptx_operand *add_object(struct decoder *d, struct row_list *rows, uint32_t position,
                                            uint32_t count)
{
    const struct ptx_operand *address = &d->operands[position];
    require(d, address->kind == PTX_OPERAND_ADDRESS && address->count >= count,
            "expected [object, coordinates]");
    if (d->failed)
        return address;
    require(d, address->count == count && address->elements->kind != PTX_OPERAND_VARIABLE,
            "the CPU device does not implement texture and surface references; use objects");
    struct value object = source_of(d, address->elements, PTX_U64);
    add_row(d, rows, object.low);
    add_row(d, rows, object.high);
    return &address->elements[count - 1];
}

static void add_place(struct decoder *d, struct row_list *rows, uint32_t position, struct geometry geometry,
                      enum ptx_type type)
{
    const struct ptx_operand *coordinates = add_object(d, rows, position, 2);
    struct ptx_operand layer = element_of(coordinates, 0);
    add_row(d, rows, geometry.is_layered ? source_of(d, &layer, PTX_B32).low : ROW_ZERO);
    add_triple(d, rows, coordinates, geometry.is_layered, geometry.axes, type);
}

/* ---- Textures ---- */

static struct colour fetch_whole(struct sampler *sampler, const struct step *step)
{
    const struct warp *warp = sampler->warp;
    uint32_t lane = sampler->lane;
    int64_t at[3];
    for (uint32_t axis = 0; axis < 3; axis++)
        at[axis] = (int64_t)(int32_t)input(warp, step, COORDINATES + axis)[lane] +
                   (int32_t)input(warp, step, OFFSETS + axis)[lane];
    return sampler_fetch(sampler, at, input(warp, step, LAYER)[lane], input(warp, step, LEVEL)[lane]);
}

static struct colour fetch_filtered(struct sampler *sampler, const struct step *step)
{
    const struct warp *warp = sampler->warp;
    uint32_t lane = sampler->lane, flags = step->mode.flags;
    struct position position = {.layer = input(warp, step, LAYER)[lane]};
    float gradients[2][3] = {0};
    for (uint32_t axis = 0; axis < 3; axis++) {
        position.at[axis] = as_f32(input(warp, step, COORDINATES + axis)[lane]);
        position.offset[axis] = (int32_t)input(warp, step, OFFSETS + axis)[lane];
        for (uint32_t i = 0; i < 2 && flags & BY_GRADIENTS; i++)
            gradients[i][axis] = as_f32(input(warp, step, GRADIENTS + 3 * i + axis)[lane]);
    }
    if (flags & ON_CUBE) {
        uint64_t cubes = larger(sampler->texture.layers / CUBE_FACES, 1);
        position = sampler_project(position.at, (uint32_t)smaller(position.layer, cubes - 1), gradients);
    }
    if (flags & GATHERS)
        return sampler_gather(sampler, &position, step->mode.op);
    return sampler_filter(sampler, &position,
                          flags & BY_GRADIENTS ? sampler_level(sampler, gradients)
                                               : as_f32(input(warp, step, LEVEL)[lane]));
}

/* With no level, offset or cube, only the coordinates need be read. */
static void fetch_plain(struct sampler *sampler, const struct step *step)
{
    struct warp *warp = sampler->warp;
    const uint32_t *layers = input(warp, step, LAYER), *x = input(warp, step, COORDINATES),
                   *y = input(warp, step, COORDINATES + 1), *z = input(warp, step, COORDINATES + 2);
    uint32_t *to[4] = {operand(warp, step, 0), operand(warp, step, 1), operand(warp, step, 2),
                       operand(warp, step, 3)};
    sampler_bind(sampler, step, first_lane(warp->mask), false);
    if (is_uniform_source(warp, step, 0) && is_uniform_source(warp, step, 1) &&
        sampler_read_texels(sampler, x, y, to))
        return;
    EACH_LANE (lane, warp->mask) {
        struct position position = {.at = {as_f32(x[lane]), as_f32(y[lane]), as_f32(z[lane])},
                                    .layer = layers[lane]};
        sampler_bind(sampler, step, lane, false);
        struct colour colour = sampler_filter(sampler, &position, 0);
#pragma GCC unroll 4
        for (uint32_t i = 0; i < 4; i++)
            to[i][lane] = colour.channels[i];
    }
}

static void fetch(struct warp *warp, const struct step *step)
{
    struct sampler sampler = {.warp = warp};
    if (!step->mode.flags)
        fetch_plain(&sampler, step);
    EACH_LANE (lane, step->mode.flags ? warp->mask : 0) {
        sampler_bind(&sampler, step, lane, false);
        struct colour colour = step->mode.flags & WHOLE_COORDINATES ? fetch_whole(&sampler, step)
                                                                    : fetch_filtered(&sampler, step);
        for (uint32_t i = 0; i < 4; i++)
            operand(warp, step, i)[lane] = colour.channels[i];
    }
    traffic_charge(warp, &sampler.traffic, 4);
}

/* The destination may be `colour|resident`, and every texel is resident. */
static void emit_fetch(struct decoder *d, struct mode mode, const struct row_list *from)
{
    struct ptx_operand colour = d->operands[0];
    struct row_list to = {0};
    bool asks_residency = colour.kind == PTX_OPERAND_PAIR, is_packed = mode.type == PTX_F16X2;
    if (asks_residency)
        colour = element_of(d->operands, 0);
    add_destinations(d, &to, &colour, is_packed ? 2 : 4, mode.type);
    if (d->failed)
        return;
    bool narrows = is_packed || mode.type == PTX_F16;
    row_id wide[4];
    for (int i = 0; i < 4; i++)
        wide[i] = narrows ? temporary(d) : to.ids[i];
    emit(d, STEP_MASKED, fetch, (struct rows){wide, 4}, rows_of(from))->mode = mode;
    for (size_t i = 0; narrows && i < 4; i++)
        wide[i] = compute(d, LANE_F32_TO_F16, ROWS(wide[i]));
    for (size_t i = 0; narrows && i < to.count; i++)
        emit_move(d, to.ids[i],
                  is_packed ? compute(d, LANE_PACK, ROWS(wide[2 * i], wide[2 * i + 1])) : wide[i]);
    if (asks_residency) {
        struct ptx_operand resident = element_of(d->operands, 1);
        emit_move(d, destination_of(d, &resident, PTX_PRED).low, ROW_ONES);
    }
}

void decode_texture(struct decoder *d)
{
    enum { BASE, GIVEN_LEVEL, GRADIENT };
    bool gathers = d->opcode->op == PTX_OP_TLD4;
    int choice = take_choice(d, gathers ? "r g b a" : "base level grad");
    int detail = gathers || choice < 0 ? BASE : choice;
    require(d, choice >= 0 || !gathers, "expected the channel to gather");
    struct geometry geometry = take_geometry(d);
    take_choice(d, "v2 v4");
    struct mode mode = {.op = (uint8_t)choice,
                        .type = take_type(d, WORD_INTEGER_TYPES | TYPE(F32) | TYPE(F16) | TYPE(F16X2))};
    enum ptx_type coordinate = take_type(d, gathers || geometry.is_cube ? TYPE(F32) : TYPE(F32) | TYPE(S32));
    mode.flags = (geometry.is_cube ? ON_CUBE : 0) | (coordinate == PTX_S32 ? WHOLE_COORDINATES : 0) |
                 (detail == GRADIENT ? BY_GRADIENTS : 0) | (gathers ? GATHERS : 0);
    uint32_t needed = 2 + (uint32_t)detail, count = d->statement->operand_count;
    if (!expect_operands(d, needed, needed + 2))
        return;
    const struct ptx_operand *offsets = count > needed ? &d->operands[needed] : NULL;
    require(d,
            !offsets ||
                (count == needed + 1 && (offsets->kind == PTX_OPERAND_VECTOR || element_count(offsets) > 1)),
            "the CPU device does not implement depth textures");
    mode.flags |= offsets || detail == GIVEN_LEVEL ? IS_ADJUSTED : 0;
    struct row_list from = {0};
    add_place(d, &from, 1, geometry, coordinate);
    add_triple(d, &from, offsets, 0, geometry.axes, PTX_S32);
    add_row(d, &from, detail == GIVEN_LEVEL ? source(d, 2, coordinate).low : ROW_ZERO);
    for (uint32_t i = 0; detail == GRADIENT && i < 2; i++)
        add_triple(d, &from, &d->operands[2 + i], 0, geometry.axes, PTX_F32);
    emit_fetch(d, mode, &from);
}

/* ---- Surfaces ---- */

/* Where the lane's bytes are, or NULL if they lie outside and that is to be ignored. x counts bytes. */
static char *locate_element(struct sampler *sampler, const struct step *step, bool writes)
{
    const struct engine_image *image = sampler->texture.levels;
    struct warp *warp = sampler->warp;
    uint32_t lane = sampler->lane, bytes = step->mode.bytes;
    int64_t at[4] = {[3] = input(warp, step, LAYER)[lane]};
    int64_t row_bytes = (int64_t)image->size[0] * engine_texel_bytes(sampler->texture.texel);
    int64_t last[4] = {(row_bytes / bytes - 1) * bytes, image->size[1] - 1, image->size[2] - 1,
                       sampler->texture.layers - 1};
    for (uint32_t axis = 0; axis < 3; axis++)
        at[axis] = (int32_t)input(warp, step, COORDINATES + axis)[lane];
    if (at[0] % bytes)
        fault(warp, lane, ENGINE_MISALIGNED_ADDRESS,
              "misaligned access of %u bytes at x = %ld of a surface; x counts bytes", bytes, at[0]);
    for (int axis = 0; axis < 4; axis++) {
        if (at[axis] >= 0 && at[axis] <= last[axis])
            continue;
        if (step->mode.flags == BOUNDARY_TRAP)
            fault(warp, lane, ENGINE_ILLEGAL_ADDRESS,
                  "out-of-bounds access at (%ld,%ld,%ld) in layer %ld of a surface of %ld bytes by %u by %u",
                  at[0], at[1], at[2], at[3], row_bytes, image->size[1], image->size[2]);
        if (step->mode.flags == BOUNDARY_ZERO || last[axis] < 0)
            return NULL;
        at[axis] = at[axis] < 0 ? 0 : last[axis];
    }
    uint64_t address = image_row(image, (uint64_t)at[1], (uint64_t)at[2], (uint64_t)at[3]) + (uint64_t)at[0];
    traffic_add(&sampler->traffic, PTX_SPACE_GLOBAL, address);
    uint32_t alignment = step->mode.op == PTX_OP_SURED ? bytes : 1;
    return locate(warp, lane, (struct access){PTX_SPACE_GLOBAL, address, bytes, alignment, writes}).host;
}

/* `mode.op` is the instruction, and `mode.from` the operation of a reduction. */
static void access_surface(struct warp *warp, const struct step *step)
{
    struct sampler sampler = {.warp = warp};
    bool loads = step->mode.op == PTX_OP_SULD;
    size_t rows = loads ? step->destination_count : step->source_count - REST,
           piece = step->mode.bytes / rows;
    EACH_LANE (lane, warp->mask) {
        sampler_bind(&sampler, step, lane, true);
        char *element = locate_element(&sampler, step, !loads);
        uint64_t operand_bits = 0;
        for (uint32_t i = 0; i < rows; i++) {
            uint32_t *word = loads ? &operand(warp, step, i)[lane] : &input(warp, step, REST + i)[lane];
            if (loads)
                *word = 0;
            if (step->mode.op == PTX_OP_SURED)
                operand_bits |= (uint64_t)*word << (i ? 32 : 0);
            else if (element)
                memcpy(loads ? (char *)word : element + i * piece, loads ? element + i * piece : (char *)word,
                       piece);
        }
        if (element && step->mode.op == PTX_OP_SURED)
            atomic_update(
                element,
                (struct mode){.op = step->mode.from, .type = step->mode.type, .bytes = step->mode.bytes},
                operand_bits, 0);
    }
    traffic_charge(warp, &sampler.traffic, 4);
}

void decode_surface(struct decoder *d)
{
    _Static_assert(PTX_OP_SULD < 256 && PTX_OP_SURED < 256 && PTX_OP_SUST < 256, "a mode's op has a byte");
    bool loads = d->opcode->op == PTX_OP_SULD, reduces = d->opcode->op == PTX_OP_SURED;
    require(d, take(d, "b"), "the CPU device does not implement formatted access to surfaces");
    int reduction = reduces ? take_choice(d, "add min max and or") : 0;
    require(d, reduction >= 0, "expected an operation");
    struct geometry geometry = take_geometry(d);
    require(d, !geometry.is_cube, "a cubemap's surface is addressed as layers");
    skip_choices(d, reduces ? "" : "v2 v4 ca cg cs cv wb wt");
    struct mode mode = {.op = (uint8_t)d->opcode->op,
                        .from = (uint8_t)reduction,
                        .type =
                            take_type(d, reduces ? LONG_INTEGER_TYPES | TYPE(B32) : BIT_TYPES | TYPE(B8))};
    int boundary = take_choice(d, "trap clamp zero");
    mode.flags = boundary < 0 ? BOUNDARY_TRAP : (uint16_t)boundary;
    mode.bytes = (uint8_t)(ptx_type_bytes(mode.type) * d->opcode->vector);
    if (!expect_operands(d, 2, 2))
        return;
    struct row_list to = {0}, from = {0};
    add_place(d, &from, loads, geometry, PTX_S32);
    if (loads)
        add_destinations(d, &to, &d->operands[0], d->opcode->vector, mode.type);
    else
        add_sources(d, &from, &d->operands[1], d->opcode->vector, mode.type);
    emit(d, STEP_MASKED, access_surface, rows_of(&to), rows_of(&from))->mode = mode;
}

/* ---- Queries ---- */

#define QUERIES "width height depth array_size num_mipmap_levels normalized_coords filter_mode"

/* The sources are the object and the level. */
static void query(struct warp *warp, const struct step *step)
{
    struct sampler sampler = {.warp = warp};
    const struct engine_texture *texture = &sampler.texture;
    EACH_LANE (lane, warp->mask) {
        sampler_bind(&sampler, step, lane, step->mode.flags);
        const uint32_t *size =
            texture->levels[smaller(input(warp, step, 2)[lane], texture->level_count - 1)].size;
        const uint32_t answers[] = {size[0],
                                    size[1],
                                    size[2],
                                    texture->layers,
                                    texture->level_count,
                                    texture->normalized_coordinates,
                                    texture->blends_texels};
        operand(warp, step, 0)[lane] = answers[step->mode.op];
    }
}

void decode_texture_query(struct decoder *d)
{
    bool has_level = take(d, "level");
    int question = take_choice(d, QUERIES);
    require(d, question >= 0, "the CPU device does not implement this query");
    take_type(d, TYPE(B32));
    if (!expect_operands(d, 2 + has_level, 2 + has_level))
        return;
    struct row_list from = {0};
    add_object(d, &from, 1, 1);
    add_row(d, &from, has_level ? word_source(d, 2) : ROW_ZERO);
    emit(d, STEP_MASKED, query, ROWS(destination(d, 0, PTX_B32).low), rows_of(&from))->mode =
        (struct mode){.op = (uint8_t)question, .flags = d->opcode->op == PTX_OP_SUQ};
}
