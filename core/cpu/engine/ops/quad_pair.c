/* mma.m8n8k4 on f16, which is four products at once. Each belongs to a pair of quads, 16 lanes apart. */
#include "cpu/engine/ops/product.h"

#include <math.h>

enum { DEPTH = 4, QUAD = 4, ELEMENTS = 8, FIRST_B = 2, FIRST_C = 4 };

struct quad_product {
    enum ptx_type d, c;
    bool a_along_k, b_along_k; /* a lane holds a row of A, or a column of B */
};

static float half_of(const struct warp *warp, const struct step *step, uint32_t first, uint32_t lane,
                     uint32_t i)
{
    return (float)float_value(PTX_F16, input(warp, step, first + i / 2)[lane] >> i % 2 * 16);
}

/* The first lane of the quad that holds that row of A or the sums, or that column of B. */
static uint32_t quad_of(uint32_t lane, uint32_t line)
{
    return (lane & 12) + line / QUAD * 16;
}

static float multiplicand(const struct warp *warp, const struct step *step, uint32_t first, bool along_k,
                          uint32_t lane, uint32_t line, uint32_t k)
{
    return half_of(warp, step, first, quad_of(lane, line) + (along_k ? line % QUAD : k),
                   along_k ? k : line % QUAD);
}

static float sum_at(const struct warp *warp, const struct step *step, uint32_t lane, uint32_t row,
                    uint32_t column)
{
    const struct quad_product *product = step->detail;
    uint32_t quad = quad_of(lane, row);
    float sum =
        product->c == PTX_F16
            ? half_of(warp, step, FIRST_C, quad + row % QUAD, column)
            : as_f32(input(warp, step, FIRST_C + (column & 5) + (row & 2))[quad + (row & 1) + (column & 2)]);
    for (uint32_t k = 0; k < DEPTH; k++)
        sum = fmaf(multiplicand(warp, step, 0, product->a_along_k, lane, row, k),
                   multiplicand(warp, step, FIRST_B, product->b_along_k, lane, column, k), sum);
    return sum;
}

static void multiply_in_quad_pairs(struct warp *warp, const struct step *step)
{
    const struct quad_product *product = step->detail;
    uint32_t results[ELEMENTS][LANES] = {{0}};
    require_whole_warp(warp);
    for (uint32_t lane = 0; lane < LANES; lane++) {
        uint32_t top = lane / 16 * QUAD;
        for (uint32_t i = 0; i < ELEMENTS; i++) {
            if (product->d == PTX_F32)
                results[i][lane] =
                    f32_bits(sum_at(warp, step, lane, top + (lane & 1) + (i & 2), (i & 5) + (lane & 2)));
            else
                results[i / 2][lane] |=
                    (uint32_t)float_bits(PTX_F16, sum_at(warp, step, lane, top + lane % QUAD, i),
                                         ROUND_NEAREST, false)
                    << i % 2 * 16;
        }
    }
    for (uint32_t i = 0; i < step->destination_count; i++)
        memcpy(operand(warp, step, i), results[i], sizeof results[i]);
}

void emit_quad_pair_product(struct decoder *d, struct product *product)
{
    static const char *const layouts[] = {".row.row", ".row.col", ".col.row", ".col.col"};
    size_t layout = 0;
    while (layout < COUNT_OF(layouts) &&
           !memmem(d->opcode->text.at, d->opcode->text.length, layouts[layout], strlen(layouts[layout])))
        layout++;
    require(d, layout < COUNT_OF(layouts), "expected the layouts of A and B");
    skip_choices(d, "row col");
    struct quad_product quads = {product->d, product->c, layout < 2, layout % 2 == 1};
    struct row_list to = {0}, from = {0};
    take_product_modifiers(d, product);
    require(d, product->d == PTX_F32 || product->c == PTX_F16, "sums of f32 need a result of f32");
    if (!expect_operands(d, 4, 4))
        return;
    add_fragment(d, &to, 0, fragment_rows(product->d, ELEMENTS * LANES), product->d, true);
    add_fragment(d, &from, 1, 2, PTX_F16, false);
    add_fragment(d, &from, 2, 2, PTX_F16, false);
    add_fragment(d, &from, 3, fragment_rows(product->c, ELEMENTS * LANES), product->c, false);
    add_row(d, &from, ROW_ONES);
    const void *detail = keep_detail(d, &quads, sizeof quads);
    emit(d, STEP_SYNC, multiply_in_quad_pairs, rows_of(&to), rows_of(&from))->detail = detail;
}
