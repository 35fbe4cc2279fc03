/* Everything but f64 is multiplied as f32, which holds the sums of the integer types exactly. */
#include "cpu/engine/ops/product.h"

#include <math.h>

uint32_t fragment_rows(enum ptx_type type, uint32_t elements)
{
    return elements * bits_of(type) / (LANES * 32);
}

void require_whole_warp(struct warp *warp)
{
    if (warp->mask != ALL_LANES)
        fault(warp, first_lane(warp->mask), ENGINE_ILLEGAL_INSTRUCTION,
              "all 32 lanes must execute this instruction, and only 0x%08x do", warp->mask);
}

void spread_to_bytes(uint8_t *to, const void *from, uint32_t bits)
{
    uint8_t packed[TILE_ROW_BYTES + 1] = {0};
    memcpy(packed, from, TILE_ROW_BYTES);
    for (uint32_t i = 0; i < TILE_ROW_BYTES; i++) {
        const uint8_t *at = &packed[i * bits / 8];
        to[i] = (uint8_t)low_bits((uint32_t)(at[0] | at[1] << 8) >> i * bits % 8, bits);
    }
}

void widen_tile(const struct warp *warp, const struct product *product, enum ptx_type type, const void *tile,
                float *to)
{
    uint32_t bits = bits_of(type), count = TILE * tile_depth(type);
    const uint32_t *words = tile;
    if (bits == 16) {
        warp->worker->launch->code->widen_halves(to, tile, count, type);
    } else if (type == PTX_TF32) {
#pragma omp simd
        for (uint32_t i = 0; i < LANES; i++)
            to[i] = as_f32(words[i] & 0xffffe000);
    } else if (type == PTX_S8 || type == PTX_U8) {
        int32_t sign = type == PTX_S8 ? 0x80 : 0;
#pragma omp simd
        for (uint32_t i = 0; i < ROW_BYTES; i++)
            to[i] = (float)((((const uint8_t *)tile)[i] ^ sign) - sign);
    } else {
        for (uint32_t i = 0; i < count; i++) {
            uint64_t element = words[i * bits / 32] >> i * bits % 32;
            to[i] = is_float(type) ? (float)float_value(type, element)
                                   : (float)(int64_t)extend_integer(type, element);
        }
    }
    /* With bits as 1 and -1, the product counts agreements less differences. */
    for (uint32_t i = 0; product->counts_differences && i < count; i++)
        to[i] = 1 - 2 * to[i];
}

void place_in_a(const struct product *product, float *a, const float *tile, uint32_t line, uint32_t depth)
{
    size_t count = tile_depth(product->a), k = product->shape.k;
    for (size_t row = 0; row < TILE; row++)
        for (size_t i = 0; i < count; i += 4)
            memcpy(a + (line + row) * k + depth + i, tile + row * count + i, 4 * sizeof(float));
}

typedef float four_floats __attribute__((vector_size(16), aligned(4)));

static void transpose_into(float *to, size_t pitch, const four_floats from[4])
{
    four_floats a = __builtin_shufflevector(from[0], from[1], 0, 4, 1, 5);
    four_floats b = __builtin_shufflevector(from[0], from[1], 2, 6, 3, 7);
    four_floats c = __builtin_shufflevector(from[2], from[3], 0, 4, 1, 5);
    four_floats d = __builtin_shufflevector(from[2], from[3], 2, 6, 3, 7);
    *(four_floats *)to = __builtin_shufflevector(a, c, 0, 1, 4, 5);
    *(four_floats *)(to + pitch) = __builtin_shufflevector(a, c, 2, 3, 6, 7);
    *(four_floats *)(to + 2 * pitch) = __builtin_shufflevector(b, d, 0, 1, 4, 5);
    *(four_floats *)(to + 3 * pitch) = __builtin_shufflevector(b, d, 2, 3, 6, 7);
}

void place_in_b(const struct product *product, float *b, const float *tile, uint32_t line, uint32_t depth)
{
    size_t count = tile_depth(product->b), n = product->shape.n;
    for (size_t i = 0; i < count; i += 4) {
        for (size_t side = 0; side < 2; side++) {
            four_floats columns[4];
#pragma GCC unroll 4
            for (size_t pair = 0; pair < 4; pair++)
                columns[pair] = *(const four_floats *)&tile[(2 * pair + side) * count + i];
            transpose_into(&b[(depth + i) * n + line + 4 * side], n, columns);
        }
    }
}

void unpack_a(const struct warp *warp, const struct step *step, const struct product *product, float *a)
{
    float tile[TILE * TILE_ROW_BYTES * 8];
    uint32_t row = 0;
    for (uint32_t depth = 0; depth < product->shape.k; depth += tile_depth(product->a)) {
        for (uint32_t line = 0; line < product->shape.m; line += TILE) {
            widen_tile(warp, product, product->a, input(warp, step, row++), tile);
            place_in_a(product, a, tile, line, depth);
        }
    }
}

static void unpack_b(const struct warp *warp, const struct step *step, const struct product *product,
                     float *b)
{
    float tile[TILE * TILE_ROW_BYTES * 8];
    uint32_t row = product->a_rows;
    for (uint32_t depth = 0; depth < product->shape.k; depth += tile_depth(product->b)) {
        for (uint32_t line = 0; line < product->shape.n; line += TILE) {
            widen_tile(warp, product, product->b, input(warp, step, row++), tile);
            place_in_b(product, b, tile, line, depth);
        }
    }
}

/* One of a lane's two elements of a tile, for all lanes. Four lanes hold half of one of its rows. */
struct strip {
    float *sums;
    size_t pitch;
    uint32_t tile;
    uint32_t side;
};

static struct strip strip_of(const struct product *product, float *sums, uint32_t index)
{
    size_t tile = index / 2, down = product->shape.m / TILE, n = product->shape.n;
    size_t shift = (size_t)__builtin_ctzll(down);
    return (struct strip){sums + (tile & (down - 1)) * TILE * n + (tile >> shift) * TILE +
                              (size_t)(index % 2) * 4,
                          n, (uint32_t)tile, index % 2};
}

static void read_strip(struct strip strip, float *values)
{
    for (size_t row = 0; row < TILE; row++)
        memcpy(values + 4 * row, strip.sums + row * strip.pitch, 4 * sizeof(float));
}

static void load_strip(const struct warp *warp, const struct step *step, enum ptx_type type, uint32_t first_c,
                       struct strip strip)
{
    float widened[LANES];
    const float *values = widened;
    if (type == PTX_F32)
        values = (const float *)input(warp, step, first_c + 2 * strip.tile + strip.side);
    for (uint32_t lane = 0; type == PTX_F16 && lane < LANES; lane++)
        widened[lane] =
            (float)float_value(PTX_F16, input(warp, step, first_c + strip.tile)[lane] >> 16 * strip.side);
    for (size_t row = 0; row < TILE; row++)
        memcpy(strip.sums + row * strip.pitch, values + 4 * row, 4 * sizeof(float));
}

static void store_halves(uint32_t *to, struct strip strip)
{
    float values[LANES];
    read_strip(strip, values);
    for (uint32_t lane = 0; lane < LANES; lane++) {
        uint32_t half = (uint32_t)float_bits(PTX_F16, values[lane], ROUND_NEAREST, false);
        to[lane] = strip.side ? to[lane] | half << 16 : half;
    }
}

static void store_integers(const struct product *product, uint32_t *to, const uint32_t *c, struct strip strip)
{
    float values[LANES];
    read_strip(strip, values);
    if (c && !product->counts_differences && !product->saturates) {
#pragma omp simd
        for (uint32_t lane = 0; lane < LANES; lane++)
            to[lane] = c[lane] + (uint32_t)(int32_t)values[lane];
        return;
    }
    for (uint32_t lane = 0; lane < LANES; lane++) {
        int64_t sum = (int64_t)values[lane];
        sum = (product->counts_differences ? (product->shape.k - sum) / 2 : sum) + (c ? (int32_t)c[lane] : 0);
        to[lane] = (uint32_t)(!product->saturates ? sum
                              : sum < INT32_MIN   ? INT32_MIN
                              : sum > INT32_MAX   ? INT32_MAX
                                                  : sum);
    }
}

/* The metadata has two bits for each element, which place it in its group of four. Elements of 4 bits go in
 * pairs, and one of 32 bits counts as two. A tile's row takes half of a lane's word, or all of it. */
void read_metadata(const struct product *product, const uint32_t *metadata, uint8_t *depths)
{
    uint32_t bits = bits_of(product->a), count = tile_depth(product->a), stored = product->shape.k / 2;
    for (uint32_t row = 0; row < product->shape.m; row++) {
        for (uint32_t i = 0; i < stored; i++) {
            uint32_t tile = product->selector * (stored / count) + i / count, half = row / TILE;
            const uint32_t *quad = metadata + (size_t)(row % TILE) * 4;
            uint32_t indices = bits >= 16 ? quad[tile] >> 16 * half : quad[2 * tile + half];
            uint32_t unit = bits == 4 ? i / 2 : bits == 32 ? 2 * i : i;
            uint32_t place = unit / 2 * 4 + (indices >> 2 * (unit % (bits >= 16 ? 8 : 16)) & 3);
            depths[row * stored + i] = (uint8_t)(bits == 4    ? 2 * place + i % 2
                                                 : bits == 32 ? place / 2
                                                              : place);
        }
    }
}

/* What is left out takes no part, so an infinity that faces it makes no NaN. */
static void multiply_sparse(const struct product *product, float *sums, const struct multiplicands *of)
{
    size_t n = product->shape.n, stored = product->shape.k / 2;
    for (size_t i = 0; i < product->shape.m * stored; i++)
        for (size_t column = 0; column < n; column++)
            sums[i / stored * n + column] =
                fmaf(of->a[i], of->b[of->depths[i] * n + column], sums[i / stored * n + column]);
}

void finish_product(struct warp *warp, const struct step *step, const struct product *product,
                    const struct multiplicands *of, uint32_t first_c, bool accumulates)
{
    float sums[MAX_RESULT_ELEMENTS];
    uint32_t count = product->shape.m * product->shape.n, strips = count / LANES;
    if (!accumulates || product->c == PTX_S32)
        memset(sums, 0, count * sizeof(float));
    else
        for (uint32_t i = 0; i < strips; i++)
            load_strip(warp, step, product->c, first_c, strip_of(product, sums, i));
    if (product->is_sparse)
        multiply_sparse(product, sums, of);
    else
        warp->worker->launch->code->multiply(sums, of->a, of->b, product->shape.m, product->shape.n,
                                             product->shape.k);
    for (uint32_t i = 0; i < strips; i++) {
        struct strip strip = strip_of(product, sums, i);
        if (product->d == PTX_F32)
            read_strip(strip, (float *)operand(warp, step, i));
        else if (product->d == PTX_F16)
            store_halves(operand(warp, step, strip.tile), strip);
        else
            store_integers(product, operand(warp, step, i),
                           accumulates ? input(warp, step, first_c + i) : NULL, strip);
    }
}

void finish_tile_product(struct warp *warp, const struct step *step, const struct product *product,
                         struct tile_product *tiles, uint32_t first_c, bool accumulates)
{
    static const uint32_t zeros[LANES];
    tiles->type = product->a;
    tiles->down = product->shape.m / TILE;
    tiles->across = product->shape.n / TILE;
    tiles->deep = product->shape.k / TILE;
    for (uint32_t i = 0; i < step->destination_count; i++)
        tiles->c[i] = accumulates ? input(warp, step, first_c + i) : zeros;
    warp->worker->launch->code->multiply_tiles(tiles);
    for (uint32_t i = 0; i < step->destination_count; i++)
        memcpy(operand(warp, step, i), tiles->d[i], sizeof tiles->d[i]);
}

static void multiply_half_fragments(struct warp *warp, const struct step *step)
{
    const struct product *product = step->detail;
    struct tile_product tiles;
    require_whole_warp(warp);
    tiles.b_transposed = false;
    for (uint32_t i = 0; i < product->shape.m * product->shape.k / (TILE * TILE); i++)
        tiles.a[i] = input(warp, step, i);
    for (uint32_t i = 0; i < product->shape.n * product->shape.k / (TILE * TILE); i++)
        tiles.b[i] = input(warp, step, product->a_rows + i);
    finish_tile_product(warp, step, product, &tiles, product->a_rows + product->b_rows, true);
}

/* The sources from `first` on are the factors, which byte has the first, and which lanes of each four. */
static float factor_at(const struct warp *warp, const struct step *step, uint32_t first, uint32_t lane,
                       uint32_t index)
{
    const struct product *product = step->detail;
    uint32_t byte = (input(warp, step, first + 1)[0] + index) % 4;
    return (float)float_value(product->scale, input(warp, step, first)[lane] >> 8 * byte);
}

/* A pair of lanes holds the factors of A's rows r and r + 8, and one lane those of a column of B. */
/* NOLINTBEGIN(clang-analyzer-core.uninitialized.Assign): it thinks that nothing was unpacked */
static void scale_blocks(const struct warp *warp, const struct step *step, struct multiplicands *of)
{
    const struct product *product = step->detail;
    uint32_t of_a = step->source_count - 7u, of_b = of_a + 3, k = product->shape.k,
             stored = stored_part(product).shape.k;
    uint32_t pair = input(warp, step, of_a + 2)[0] % 2, single = input(warp, step, of_b + 2)[0] % 4;
    for (uint32_t row = 0; row < product->shape.m; row++)
        for (uint32_t i = 0; i < stored; i++)
            of->a[row * stored + i] *= factor_at(warp, step, of_a, row % TILE * 4 + 2 * pair + row / TILE,
                                                 i * product->scale_count / stored);
    for (uint32_t column = 0; column < TILE; column++)
        for (uint32_t i = 0; i < k; i++)
            of->b[i * TILE + place_of_column(column)] *=
                factor_at(warp, step, of_b, column * 4 + single, i * product->scale_count / k);
}
/* NOLINTEND(clang-analyzer-core.uninitialized.Assign) */

static void multiply_fragments(struct warp *warp, const struct step *step)
{
    const struct product *product = step->detail, stored = stored_part(product);
    uint32_t first_c = product->a_rows + product->b_rows;
    struct multiplicands of;
    require_whole_warp(warp);
    unpack_a(warp, step, &stored, of.a);
    unpack_b(warp, step, product, of.b);
    if (product->is_sparse)
        read_metadata(product,
                      input(warp, step, first_c + fragment_rows(product->c, product->shape.m * TILE)),
                      of.depths);
    if (product->scale_count)
        scale_blocks(warp, step, &of);
    finish_product(warp, step, product, &of, first_c, true);
}

/* A tile of f64 multiplicands is 8 by 4. */
static void multiply_doubles(struct warp *warp, const struct step *step)
{
    enum { TILE_SUM_ROWS = 4 };
    const struct product *product = step->detail;
    uint32_t down = product->shape.m / TILE, first_c = product->a_rows + product->b_rows;
    _Alignas(32) uint32_t sums[2 * TILE_SUM_ROWS][LANES];
    require_whole_warp(warp);
    for (uint32_t i = 0; i < step->destination_count; i++)
        memcpy(sums[i], input(warp, step, first_c + i), ROW_BYTES);
    if (product->rounding != ROUND_NEAREST)
        set_host_rounding(product->rounding);
    for (uint32_t tile = 0; 2 * tile < product->a_rows; tile++) {
        uint32_t of_b = product->a_rows + 2 * (tile >> (down - 1));
        const uint32_t *a[] = {input(warp, step, 2 * tile), input(warp, step, 2 * tile + 1)};
        const uint32_t *b[] = {input(warp, step, of_b), input(warp, step, of_b + 1)};
        warp->worker->launch->code->multiply_doubles(sums + (size_t)(tile & (down - 1)) * TILE_SUM_ROWS, a,
                                                     b);
    }
    if (product->rounding != ROUND_NEAREST)
        set_host_rounding(ROUND_NEAREST);
    for (uint32_t i = 0; i < step->destination_count; i++)
        memcpy(operand(warp, step, i), sums[i], ROW_BYTES);
}

static uint64_t accumulators_for(enum ptx_type type)
{
    if (!is_float(type))
        return TYPE(S32);
    return type == PTX_F64                        ? TYPE(F64)
           : type == PTX_BF16 || type == PTX_TF32 ? TYPE(F32)
                                                  : TYPE(F16) | TYPE(F32);
}

void take_product_modifiers(struct decoder *d, struct product *product)
{
    uint64_t accumulators = accumulators_for(product->a);
    require(d,
            (product->a == product->b || bits_of(product->a) <= 8) &&
                bits_of(product->a) == bits_of(product->b) && is_float(product->a) == is_float(product->b) &&
                (accumulators >> product->c & 1) && (accumulators >> product->d & 1),
            "these types do not go together");
    require(d, take(d, "sync"), "expected .sync");
    take(d, "aligned");
    product->saturates = product->d == PTX_S32 && take(d, "satfinite");
    if (product->a == PTX_B1) {
        int op = take_choice(d, "and xor");
        require(d, op >= 0 && take(d, "popc"), "expected .and.popc or .xor.popc");
        product->counts_differences = op == 1;
    }
    int rounding = product->a == PTX_F64 ? take_choice(d, "rn rz rm rp") : -1;
    product->rounding = rounding < 0 ? ROUND_NEAREST : (enum rounding)rounding;
}

void add_fragment(struct decoder *d, struct row_list *list, uint32_t position, uint32_t rows,
                  enum ptx_type type, bool written)
{
    bool wide = type == PTX_F64;
    (written ? add_destinations : add_sources)(d, list, &d->operands[position], wide ? rows / 2 : rows,
                                               wide ? PTX_B64 : PTX_B32);
}

void add_metadata(struct decoder *d, struct row_list *list, uint32_t position, struct product *product)
{
    uint32_t lanes = product->shape.k / 2 / tile_depth(product->a) * (bits_of(product->a) >= 16 ? 1 : 2);
    int64_t selector = immediate(d, position + 1);
    require(d, selector >= 0 && selector < 4 && (selector + 1) * lanes <= 4,
            "the sparsity selector is out of range");
    product->selector = (uint8_t)selector;
    add_row(d, list, word_source(d, position));
}

void emit_product(struct decoder *d, struct product *product)
{
    struct row_list to = {0}, from = {0};
    uint32_t results = product->shape.m * product->shape.n;
    uint32_t first_scale = product->is_sparse ? 6 : 4, count = first_scale + (product->scale_count ? 4 : 0);
    if (!expect_operands(d, count, count))
        return;
    add_fragment(d, &to, 0, fragment_rows(product->d, results), product->d, true);
    add_fragment(d, &from, 1, product->a_rows, product->a, false);
    add_fragment(d, &from, 2, product->b_rows, product->b, false);
    add_fragment(d, &from, 3, fragment_rows(product->c, results), product->c, false);
    if (product->is_sparse)
        add_metadata(d, &from, 4, product);
    for (uint32_t position = first_scale; position < count; position += 2) {
        add_row(d, &from, word_source(d, position));
        add_sources(d, &from, &d->operands[position + 1], 2, PTX_B16);
    }
    add_row(d, &from, ROW_ONES);
    const void *detail = keep_detail(d, product, sizeof *product);
    step_function *run = product->a == PTX_F64      ? multiply_doubles
                         : is_tile_product(product) ? multiply_half_fragments
                                                    : multiply_fragments;
    emit(d, STEP_SYNC, run, rows_of(&to), rows_of(&from))->detail = detail;
}
