/* mov, and arithmetic on the addresses of state spaces. */
#include "cpu/engine/decode/families.h"
#include "cpu/engine/state/address.h"

#define WINDOWED_SPACES \
    (SPACE(GLOBAL) | SPACE(SHARED) | SPACE(SHARED_CLUSTER) | SPACE(LOCAL) | SPACE(CONST) | SPACE(PARAM))

static enum ptx_type piece_type(struct decoder *d, enum ptx_type whole, uint32_t count)
{
    for (enum ptx_type type = PTX_B8; type <= PTX_B64; type++)
        if (bits_of(type) * count == bits_of(whole) && ptx_types[whole].kind == PTX_KIND_BITS)
            return type;
    refuse(d, ".%s cannot be split into %u elements", ptx_types[whole].name, count);
    return PTX_B32;
}

/* Merges each two neighbours, of `bits` bits each, into one row. */
static void merge_neighbours(struct decoder *d, struct row_list *list, uint32_t bits)
{
    list->count /= 2;
    for (size_t i = 0; i < list->count; i++) {
        row_id low = list->ids[2 * i], high = list->ids[2 * i + 1];
        list->ids[i] =
            bits == 16
                ? compute(d, LANE_PACK, ROWS(low, high))
                : compute(d, LANE_MERGE,
                          ROWS(low, compute(d, LANE_SHL, ROWS(high, constant(d, 8))), constant(d, 0xff)));
    }
}

static void pack(struct decoder *d, enum ptx_type type)
{
    struct row_list to = {0}, from = {0};
    uint32_t count = element_count(&d->operands[1]);
    enum ptx_type piece = piece_type(d, type, count);
    add_sources(d, &from, &d->operands[1], count, piece);
    add_destinations(d, &to, d->operands, 1, type);
    for (uint32_t bits = bits_of(piece); from.count > to.count && !d->failed; bits *= 2)
        merge_neighbours(d, &from, bits);
    for (size_t i = 0; i < to.count; i++)
        emit_move(d, to.ids[i], from.ids[i]);
}

static void unpack(struct decoder *d, enum ptx_type type)
{
    struct row_list to = {0}, from = {0};
    uint32_t count = element_count(d->operands);
    enum ptx_type piece = piece_type(d, type, count);
    add_sources(d, &from, &d->operands[1], 1, type);
    add_destinations(d, &to, d->operands, count, piece);
    for (uint32_t i = 0; i < to.count && !d->failed; i++) {
        uint32_t position = i * (bits_of(piece) < 32 ? bits_of(piece) : 32);
        if (position % 32)
            emit_lanes(d, LANE_SHR_U, ROWS(to.ids[i]),
                       ROWS(from.ids[position / 32], constant(d, position % 32)));
        else
            emit_move(d, to.ids[i], from.ids[position / 32]);
    }
}

static void move_rows(struct decoder *d, enum ptx_type type, uint32_t count)
{
    struct row_list to = {0}, from = {0};
    add_sources(d, &from, &d->operands[1], count, type);
    add_destinations(d, &to, d->operands, count, type);
    for (size_t i = 0; i < from.count; i++)
        from.ids[i] = compute(d, LANE_MOVE, ROWS(from.ids[i]));
    for (size_t i = 0; i < to.count; i++)
        emit_move(d, to.ids[i], from.ids[i]);
}

void decode_move(struct decoder *d)
{
    enum ptx_type type = take_type(d, PLAIN_TYPES | TYPE(PRED) | TYPE(B128));
    bool vector = take_choice(d, "v2 v4") >= 0;
    if (!expect_operands(d, 2, 2))
        return;
    if (!vector && element_count(&d->operands[1]) > 1)
        pack(d, type);
    else if (!vector && element_count(d->operands) > 1)
        unpack(d, type);
    else if (vector || type == PTX_B128)
        move_rows(d, type, d->opcode->vector);
    else
        emit_move_pair(d, destination(d, 0, type), source(d, 1, type));
}

void decode_cvta(struct decoder *d)
{
    bool to_space = take(d, "to");
    enum ptx_space space = take_space(d, WINDOWED_SPACES);
    enum ptx_type type = take_type(d, TYPE(U64) | (to_space && space != PTX_SPACE_GLOBAL ? TYPE(U32) : 0));
    if (!expect_operands(d, 2, 2))
        return;
    struct value address = source(d, 1, type);
    if (space != PTX_SPACE_GLOBAL)
        address.high = to_space ? ROW_ZERO : aperture_of(d, space);
    if (space == PTX_SPACE_CONST)
        address.low = compute(d, to_space ? LANE_SUB : LANE_ADD,
                              ROWS(address.low, constant(d, d->builder->module->bank)));
    emit_move_pair(d, destination(d, 0, type), address);
}

static void test_own_shared(struct warp *warp, const struct step *step)
{
    EACH_LANE (lane, warp->mask) {
        uint32_t owner = input(warp, step, 0)[lane] >> SHARED_RANK_SHIFT;
        operand(warp, step, 0)[lane] =
            predicate(input(warp, step, 1)[lane] == space_origin + APERTURE_SHARED &&
                      (!owner || owner - 1 == warp->block->rank));
    }
}

void decode_isspacep(struct decoder *d)
{
    enum ptx_space space = take_space(d, WINDOWED_SPACES);
    if (!expect_operands(d, 2, 2))
        return;
    row_id to = destination(d, 0, PTX_PRED).low;
    struct value address = source(d, 1, PTX_U64);
    if (space == PTX_SPACE_SHARED) {
        emit(d, STEP_MASKED, test_own_shared, ROWS(to), ROWS(address.low, address.high));
    } else if (space == PTX_SPACE_GLOBAL) {
        /* As on hardware, parameters and constants lie within the global window. */
        row_id aperture = compute(d, LANE_SUB, ROWS(address.high, aperture_of(d, PTX_SPACE_SHARED)));
        emit_lanes(d, LANE_LT_U, ROWS(to), ROWS(constant(d, APERTURE_LOCAL), aperture));
    } else {
        emit_lanes(d, LANE_EQ, ROWS(to), ROWS(address.high, aperture_of(d, space)));
    }
}

static void find_owner(struct warp *warp, const struct step *step)
{
    EACH_LANE (lane, warp->mask) {
        uint32_t owner = input(warp, step, 0)[lane] >> SHARED_RANK_SHIFT;
        operand(warp, step, 0)[lane] = owner ? owner - 1 : warp->block->rank;
    }
}

void decode_cluster_address(struct decoder *d)
{
    bool maps = d->opcode->op == PTX_OP_MAPA;
    enum ptx_space space = take_space(d, SPACE(GENERIC) | SPACE(SHARED_CLUSTER));
    enum ptx_type type = take_type(d, TYPE(U64) | (space == PTX_SPACE_GENERIC ? 0 : TYPE(U32)));
    if (!expect_operands(d, 2 + maps, 2 + maps))
        return;
    struct value address = source(d, 1, type);
    if (!maps) {
        emit(d, STEP_MASKED, find_owner, ROWS(destination(d, 0, PTX_U32).low), ROWS(address.low));
        return;
    }
    row_id unit = constant(d, 1 << SHARED_RANK_SHIFT),
           owner = compute(d, LANE_MAD, ROWS(word_source(d, 2), unit, unit));
    address.low = compute(d, LANE_MERGE, ROWS(address.low, owner, constant(d, (1 << SHARED_RANK_SHIFT) - 1)));
    emit_move_pair(d, destination(d, 0, type), address);
}
