/* wmma. PTX leaves the layout of its fragments open, and those here are the ones of product.h. An f16
 * multiplicand always has 8 registers, so it repeats its tiles. */
#include "cpu/engine/ops/product.h"

enum { F16_FRAGMENT_ROWS = 8, MOST_FRAGMENT_WORDS = 8, MOST_PIECES = 16 };
enum role { ROLE_A, ROLE_B, ROLE_C, ROLE_D };

/* Between two elements of a matrix. */
struct distance {
    uint16_t stride_bits; /* for each element of the stride */
    uint16_t bytes;
};

struct fragment {
    enum ptx_type type;
    uint32_t lines;  /* rows, or for B columns */
    uint32_t length; /* of each */
    uint32_t rows;   /* of the engine */
    bool accumulator;
    bool lines_are_contiguous;

    /* A lane's part is made of pieces, which lie at the same distances from its first in every lane. */
    uint32_t piece_bytes;
    uint32_t piece_count;
    struct distance pieces[MOST_PIECES];
    struct distance next_lane; /* among four that share a line */
    struct distance next_line;
};

static bool is_wmma_shape(struct shape shape, enum ptx_type type)
{
    bool full = (shape.m == 16 && shape.n == 16) || (shape.m == 8 && shape.n == 32) ||
                (shape.m == 32 && shape.n == 8);
    bool small = shape.m == 8 && shape.n == 8;
    if (type == PTX_F32 || type == PTX_S32)
        return full || small;
    if (type == PTX_TF32)
        return shape.m == 16 && shape.n == 16 && shape.k == 8;
    if (type == PTX_F64 || bits_of(type) < 8)
        return small && shape.k == (type == PTX_F64 ? 4 : TILE_ROW_BYTES * 8 / bits_of(type));
    return full && shape.k == 16;
}

static uint32_t multiplicand_rows(enum ptx_type type, uint32_t elements)
{
    return type == PTX_F16 ? F16_FRAGMENT_ROWS : fragment_rows(type, elements);
}

static uint32_t neighbours_in_lane(const struct fragment *fragment)
{
    uint32_t bits = bits_of(fragment->type);
    return fragment->accumulator ? 2 : bits < 32 ? 32 / bits : 1;
}

static struct distance distance_of(const struct fragment *fragment, uint32_t lines, uint32_t along)
{
    uint32_t bits = bits_of(fragment->type);
    return (struct distance){(uint16_t)((fragment->lines_are_contiguous ? lines : along) * bits),
                             (uint16_t)((fragment->lines_are_contiguous ? along : lines) * bits / 8)};
}

static void find_pieces(struct fragment *fragment)
{
    uint32_t bits = bits_of(fragment->type), per_lane = neighbours_in_lane(fragment);
    uint32_t down = fragment->lines / TILE, tiles = down * fragment->length / (4 * per_lane);
    /* Types narrower than a byte are always contiguous, and so is each word of a multiplicand's line. */
    fragment->piece_bytes = bits < 8 || bits > 32 || fragment->lines_are_contiguous ? 4 : bits / 8;
    fragment->piece_count = fragment->rows * 4 / fragment->piece_bytes;
    for (uint32_t i = 0, byte = 0; i < fragment->piece_count; i++, byte += fragment->piece_bytes) {
        uint32_t element = byte * 8 / bits, tile = element / per_lane % tiles;
        fragment->pieces[i] =
            distance_of(fragment, tile % down * TILE, tile / down * 4 * per_lane + element % per_lane);
        fragment->pieces[i].bytes += bits == 64 ? byte % 8 : 0;
    }
    fragment->next_lane = distance_of(fragment, 0, per_lane);
    fragment->next_line = distance_of(fragment, 1, 0);
}

/* The distances in bytes, at one stride. */
struct layout {
    uint64_t pieces[MOST_PIECES];
    uint64_t next_lane;
    uint64_t next_line;
    uint64_t lane_bytes; /* from a lane's first to the end of its last piece */
};

static uint64_t bytes_of(struct distance distance, uint64_t stride)
{
    return distance.stride_bits * stride / 8 + distance.bytes;
}

static void lay_out(const struct fragment *fragment, uint32_t stride, struct layout *layout)
{
    layout->next_lane = bytes_of(fragment->next_lane, stride);
    layout->next_line = bytes_of(fragment->next_line, stride);
    layout->lane_bytes = 0;
    for (uint32_t i = 0; i < fragment->piece_count; i++) {
        layout->pieces[i] = bytes_of(fragment->pieces[i], stride);
        layout->lane_bytes = larger(layout->lane_bytes, layout->pieces[i] + fragment->piece_bytes);
    }
}

static uint64_t start_of_lane(const struct layout *layout, uint32_t lane)
{
    return lane / 4 * layout->next_line + lane % 4 * layout->next_lane;
}

#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* The register's bytes that hold a piece, in the first lane. */
ALWAYS_INLINE char *holder_of(const struct warp *warp, const struct step *step, uint32_t piece, uint32_t size)
{
    return (char *)operand(warp, step, (step->destination_count ? 0 : 3) + piece * size / 4) +
           piece * size % 4;
}

ALWAYS_INLINE void move_bytes(char *held, char *kept, size_t size, bool writes)
{
    memcpy(writes ? kept : held, writes ? held : kept, size);
}

/* With constants for `size` and `writes`. Four lanes whose words are neighbours move together. */
ALWAYS_INLINE void move_pieces(const struct warp *warp, const struct step *step, const struct layout *layout,
                               char *matrix, uint32_t size, bool writes)
{
    const struct fragment *fragment = step->detail;
    const uint64_t next_lane = layout->next_lane, next_line = layout->next_line;
    for (uint32_t i = 0; i < fragment->piece_count; i++) {
        char *held = holder_of(warp, step, i, size), *kept = matrix + layout->pieces[i];
        if (size == 4 && next_lane == 4) {
#pragma GCC unroll 8
            for (size_t line = 0; line < TILE; line++)
                move_bytes(held + line * TILE_ROW_BYTES, kept + line * next_line, TILE_ROW_BYTES, writes);
            continue;
        }
        for (size_t line = 0; line < TILE; line++, held += TILE_ROW_BYTES, kept += next_line) {
#pragma GCC unroll 4
            for (size_t lane = 0; lane < 4; lane++)
                move_bytes(held + 4 * lane, kept + lane * next_lane, size, writes);
        }
    }
}

/* How many bytes from there on the warp may touch, as far as is quickly known. */
static uint64_t room_at(struct warp *warp, struct place place, uint64_t address)
{
    if (place.space == PTX_SPACE_SHARED)
        return (uint64_t)(place.block->shared + warp->worker->launch->shared_end - place.host);
    const struct window *window = place.space == PTX_SPACE_GLOBAL ? window_at(warp, address) : NULL;
    return window ? window->size - (address - window->start) : 0;
}

static void charge_matrix(struct warp *warp, const struct step *step, const struct layout *layout,
                          enum ptx_space space, uint64_t address)
{
    const struct fragment *fragment = step->detail;
    uint32_t starts[LANES];
    for (uint32_t lane = 0; lane < LANES; lane++)
        starts[lane] = (uint32_t)start_of_lane(layout, lane);
    struct traffic traffic;
    for (uint32_t i = 0; i < fragment->piece_count; i += 4 / fragment->piece_bytes) {
        traffic.count = 0;
        traffic_add(&traffic, space, address + layout->pieces[i]);
        uint32_t first = traffic.offsets[0];
#pragma omp simd
        for (uint32_t lane = 0; lane < LANES; lane++)
            traffic.offsets[lane] = first + starts[lane];
        traffic.count = LANES;
        traffic_charge(warp, &traffic, 4);
    }
}

/* False unless the lanes agree on a matrix that lies wholly in the memory at `place`. */
static bool move_matrix(struct warp *warp, const struct step *step, struct place place)
{
    const struct fragment *fragment = step->detail;
    uint64_t address = wide_input(warp, step, 0, 0);
    uint32_t stride = input(warp, step, 2)[0];
    bool writes = !step->destination_count;
    struct layout layout;
    lay_out(fragment, stride, &layout);
    bool overlaps = stride < (fragment->lines_are_contiguous ? fragment->length : fragment->lines);
    if ((writes && overlaps) || !is_uniform_source(warp, step, 0) || !is_uniform_source(warp, step, 1) ||
        !is_uniform_source(warp, step, 2) ||
        start_of_lane(&layout, LANES - 1) + layout.lane_bytes > room_at(warp, place, address))
        return false;
    if (writes && fragment->piece_bytes == 4)
        move_pieces(warp, step, &layout, place.host, 4, true);
    else if (writes)
        move_pieces(warp, step, &layout, place.host, 2, true);
    else if (fragment->piece_bytes == 4)
        move_pieces(warp, step, &layout, place.host, 4, false);
    else if (fragment->piece_bytes == 2)
        move_pieces(warp, step, &layout, place.host, 2, false);
    else
        move_pieces(warp, step, &layout, place.host, 1, false);
    if (warp->block->model)
        charge_matrix(warp, step, &layout, place.space, address);
    return true;
}

/* This is also the path that reports faults. */
static void move_each_lane(struct warp *warp, const struct step *step)
{
    const struct fragment *fragment = step->detail;
    struct traffic traffic[MOST_FRAGMENT_WORDS] = {0};
    uint32_t size = fragment->piece_bytes;
    bool writes = !step->destination_count;
    for (uint32_t lane = 0; lane < LANES; lane++) {
        struct layout layout;
        lay_out(fragment, input(warp, step, 2)[lane], &layout);
        uint64_t address = wide_input(warp, step, 0, lane) + start_of_lane(&layout, lane);
        struct place place =
            locate(warp, lane, (struct access){step->mode.space, address, layout.lane_bytes, size, writes});
        if (place.space == PTX_SPACE_LOCAL)
            fault(warp, lane, ENGINE_INVALID_SPACE, "a matrix must lie in global or shared memory");
        for (uint32_t i = 0; i < fragment->piece_count; i++) {
            move_bytes(holder_of(warp, step, i, size) + 4 * (size_t)lane, place.host + layout.pieces[i], size,
                       writes);
            if (i * size % 4 == 0)
                traffic_add(&traffic[i * size / 4], place.space, address + layout.pieces[i]);
        }
    }
    for (uint32_t word = 0; word < fragment->rows; word++)
        traffic_charge(warp, &traffic[word], 4);
}

/* The sources are the address, the stride, and what is stored. */
static void move_fragment(struct warp *warp, const struct step *step)
{
    const struct fragment *fragment = step->detail;
    require_whole_warp(warp);
    struct place place = locate(warp, 0,
                                (struct access){step->mode.space, wide_input(warp, step, 0, 0), 1,
                                                TILE_ROW_BYTES, !step->destination_count});
    if ((uint64_t)input(warp, step, 2)[0] * bits_of(fragment->type) / 8 % TILE_ROW_BYTES)
        fault(warp, 0, ENGINE_MISALIGNED_ADDRESS, "a stride of %u elements is no multiple of 16 bytes",
              input(warp, step, 2)[0]);
    if (!move_matrix(warp, step, place))
        move_each_lane(warp, step);
}

static void decode_move_fragment(struct decoder *d, struct shape shape, bool loads)
{
    int role = take_choice(d, "a b c d"), column_major = take_choice(d, "row col");
    require(d, role >= 0 && (role != ROLE_D) == loads && column_major >= 0 && take(d, "sync"),
            "expected a matrix, a layout and .sync");
    take(d, "aligned");
    struct fragment fragment = {.accumulator = role >= ROLE_C,
                                .lines_are_contiguous = column_major == (role == ROLE_B)};
    fragment.type = take_type(d, fragment.accumulator ? ACCUMULATOR_TYPES : MULTIPLICAND_TYPES);
    fragment.lines = role == ROLE_B ? shape.n : shape.m;
    fragment.length = fragment.accumulator ? shape.n : shape.k;
    fragment.rows = (fragment.accumulator ? fragment_rows : multiplicand_rows)(
        fragment.type, fragment.lines * fragment.length);
    require(d,
            is_wmma_shape(shape, fragment.type) &&
                (bits_of(fragment.type) >= 8 || fragment.lines_are_contiguous),
            "this shape or layout does not go with this type");
    struct mode mode = {.space = take_space(d, SPACE(GENERIC) | SPACE(GLOBAL) | SPACE(SHARED))};
    if (!expect_operands(d, 2, 3))
        return;
    find_pieces(&fragment);

    struct value address = folded_address(d, loads, mode.space);
    row_id stride = d->statement->operand_count == 3
                        ? word_source(d, 2)
                        : constant(d, fragment.lines_are_contiguous ? fragment.length : fragment.lines);
    /* Copies, as the fragment may overwrite the registers that they came from. */
    struct row_list to = {0},
                    from = {3, {address.low, address.high, compute(d, LANE_OR, ROWS(stride, ROW_ZERO))}};
    from.ids[0] = compute(d, LANE_OR, ROWS(address.low, ROW_ZERO));
    from.ids[1] = compute(d, LANE_OR, ROWS(address.high, ROW_ZERO));
    add_fragment(d, loads ? &to : &from, !loads, fragment.rows, fragment.type, loads);
    add_row(d, &from, ROW_ONES);
    const void *detail = keep_detail(d, &fragment, sizeof fragment);
    struct step *step = emit(d, STEP_SYNC, move_fragment, rows_of(&to), rows_of(&from));
    step->mode = mode;
    step->detail = detail;
}

void decode_wmma(struct decoder *d)
{
    int action = take_choice(d, "store load mma");
    struct product product = {.shape = take_shape(d), .a = PTX_F16, .b = PTX_F16};
    require(d, action >= 0, "expected .load, .store or .mma");
    if (action < 2) {
        decode_move_fragment(d, product.shape, action == 1);
        return;
    }
    product.d = take_type(d, ACCUMULATOR_TYPES);
    if (d->opcode->type_count == 4) {
        product.a = take_type(d, MULTIPLICAND_TYPES);
        product.b = take_type(d, MULTIPLICAND_TYPES);
    }
    product.c = take_type(d, ACCUMULATOR_TYPES);
    require(d, is_wmma_shape(product.shape, product.a), "this shape does not go with this type");
    skip_choices(d, "row col");
    take_product_modifiers(d, &product);
    product.a_rows = multiplicand_rows(product.a, product.shape.m * product.shape.k);
    product.b_rows = multiplicand_rows(product.b, product.shape.n * product.shape.k);
    emit_product(d, &product);
}
