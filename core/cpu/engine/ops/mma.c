/* mma, and the instructions that move its 8 by 8 tiles of 16-bit elements. */
#include "cpu/engine/lanes/halves.h"
#include "cpu/engine/ops/product.h"

static bool is_mma_shape(struct shape shape, enum ptx_type type)
{
    uint32_t tiles = type == PTX_F64 ? shape.k / 4 : shape.k * bits_of(type) / (TILE_ROW_BYTES * 8);
    bool whole = type == PTX_F64 ? shape.k % 4 == 0 : shape.k * bits_of(type) % (TILE_ROW_BYTES * 8) == 0;
    if (shape.n != 8 || !whole)
        return false;
    if (shape.m == 8)
        return tiles == 1 && (type == PTX_F64 || !is_float(type));
    return shape.m == 16 && (tiles == 1 || tiles == 2 || (tiles == 4 && type == PTX_F64));
}

void decode_mma(struct decoder *d)
{
    require(d, take_choice(d, "sp sp::ordered_metadata") < 0,
            "the CPU device does not implement sparse matrices");
    struct product product = {.shape = take_shape(d), .d = take_type(d, ACCUMULATOR_TYPES)};
    product.a = take_type(d, MULTIPLICAND_TYPES);
    product.b = take_type(d, MULTIPLICAND_TYPES);
    product.c = take_type(d, ACCUMULATOR_TYPES);
    if (product.a == PTX_F16 && product.shape.m == 8 && product.shape.n == 8 && product.shape.k == 4) {
        emit_quad_pair_product(d, &product);
        return;
    }
    require(d, is_mma_shape(product.shape, product.a),
            "the CPU device does not implement this shape for this type");
    require(d, take(d, "row") && take(d, "col"), "expected .row.col");
    take_product_modifiers(d, &product);
    product.a_rows = fragment_rows(product.a, product.shape.m * product.shape.k);
    product.b_rows = fragment_rows(product.b, product.shape.n * product.shape.k);
    emit_product(d, &product);
}

static void copy_tile(void *to, const void *from, bool transposes)
{
    eight_halves rows[TILE];
    memcpy(rows, from, sizeof rows);
    if (transposes)
        transpose_halves(rows);
    memcpy(to, rows, sizeof rows);
}

/* Lanes 8i to 8i + 7 give the rows of tile i. */
static inline char *tile_row(struct warp *warp, const struct step *step, uint32_t lane, bool writes)
{
    if (step->mode.space != PTX_SPACE_SHARED)
        return locate_in(warp, lane, access_of(warp, step, lane, writes), PTX_SPACE_SHARED).host;
    return own_shared(warp, lane, input(warp, step, 0)[lane] + (uint32_t)step->offset, TILE_ROW_BYTES,
                      writes);
}

/* Whether all 32 lanes name an aligned row of the block's own shared memory, as they usually do. */
static bool find_own_rows(const struct warp *warp, const struct step *step, uint32_t *restrict addresses)
{
    const uint32_t *bases = input(warp, step, 0), offset = (uint32_t)step->offset;
    uint32_t size = warp->worker->launch->shared_end - SHARED_START, wrong = 0;
    if (step->mode.space != PTX_SPACE_SHARED || size < TILE_ROW_BYTES)
        return false;
#pragma omp simd reduction(| : wrong)
    for (uint32_t lane = 0; lane < LANES; lane++) {
        addresses[lane] = bases[lane] + offset;
        wrong |= (addresses[lane] - SHARED_START > size - TILE_ROW_BYTES) | addresses[lane] % TILE_ROW_BYTES;
    }
    return !wrong;
}

static void load_tiles(struct warp *warp, const struct step *step)
{
    uint32_t addresses[LANES];
    const char *shared = warp->block->shared;
    eight_halves rows[LANES];
    require_whole_warp(warp);
    bool own = find_own_rows(warp, step, addresses);
    for (uint32_t lane = 0; !own && lane < step->destination_count * (uint32_t)TILE; lane++)
        rows[lane] = *(const eight_halves *)tile_row(warp, step, lane, false);
    for (size_t i = 0; i < step->destination_count; i++) {
        eight_halves tile[TILE], *to = (eight_halves *)operand(warp, step, (uint32_t)i);
        EACH_OF_EIGHT (row)
            tile[row] =
                own ? *(const eight_halves *)(shared + addresses[i * TILE + row]) : rows[i * TILE + row];
        if (step->mode.op)
            transpose_halves(tile);
        EACH_OF_EIGHT (row)
            to[row] = tile[row];
    }
    warp->clock += CYCLES_NEAR_MEMORY;
}

static void store_tiles(struct warp *warp, const struct step *step)
{
    char rows[TILE][TILE_ROW_BYTES];
    require_whole_warp(warp);
    for (uint32_t i = 0; i + 3 < step->source_count; i++) {
        copy_tile(rows, input(warp, step, 2 + i), step->mode.op);
        for (uint32_t row = 0; row < TILE; row++)
            memcpy(tile_row(warp, step, i * TILE + row, true), rows[row], TILE_ROW_BYTES);
    }
    warp->clock += CYCLES_NEAR_MEMORY;
}

static void transpose_tile(struct warp *warp, const struct step *step)
{
    require_whole_warp(warp);
    copy_tile(operand(warp, step, 0), input(warp, step, 0), true);
}

void decode_tile_move(struct decoder *d)
{
    require(d, take(d, "sync") && take(d, "aligned") && take(d, "m8n8"), "expected .sync.aligned.m8n8");
    take_type(d, TYPE(B16));
    struct mode mode = {.op = take(d, "trans"), .bytes = TILE_ROW_BYTES};
    if (!expect_operands(d, 2, 2))
        return;
    if (d->opcode->op == PTX_OP_MOVMATRIX) {
        emit(d, STEP_SYNC, transpose_tile, ROWS(destination(d, 0, PTX_B32).low),
             ROWS(word_source(d, 1), ROW_ONES));
        return;
    }
    bool loads = d->opcode->op == PTX_OP_LDMATRIX;
    int doublings = take_choice(d, "x1 x2 x4");
    require(d, doublings >= 0, "expected .x1, .x2 or .x4");
    mode.space = take_space(d, SPACE(GENERIC) | SPACE(SHARED));
    struct address address = address_of(d, &d->operands[loads], mode.space);
    struct row_list to = {0}, from = {2, {address.base.low, address.base.high}};
    add_fragment(d, loads ? &to : &from, !loads, 1u << (doublings & 3), PTX_B32, loads);
    add_row(d, &from, ROW_ONES);
    struct step *step = emit(d, STEP_SYNC, loads ? load_tiles : store_tiles, rows_of(&to), rows_of(&from));
    step->mode = mode;
    step->offset = address.offset;
}
