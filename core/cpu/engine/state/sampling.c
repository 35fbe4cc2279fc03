#include "cpu/engine/state/sampling.h"

#include "cpu/engine/state/formats.h"

#include <inttypes.h>
#include <math.h>

/* A weight has 8 bits of fraction. */
enum { WEIGHT_BITS = 8, WHOLE_WEIGHT = 1 << WEIGHT_BITS, ALPHA = 3, ON_BORDER = -1 };

#define INLINED static inline __attribute__((always_inline))

void sampler_look_up(struct sampler *sampler, uint64_t handle, bool is_surface)
{
    struct warp *warp = sampler->warp;
    if (!engine_texture_find(handle, &sampler->texture) || sampler->texture.is_surface != is_surface ||
        sampler->texture.context != warp->worker->launch->request->owner.context)
        fault(warp, sampler->lane, ENGINE_ILLEGAL_ADDRESS,
              "%" PRIu64 " is no %s object of this context, or no longer one", handle,
              is_surface ? "surface" : "texture");
    sampler->handle = handle;
    const struct engine_image *image = sampler->texture.levels;
    const struct window *window = window_at(warp, image->address);
    uint64_t end = image_row(image, image->size[1] - 1, image->size[2] - 1, sampler->texture.layers - 1) +
                   (uint64_t)image->size[0] * engine_texel_bytes(sampler->texture.texel);
    sampler->first_level = window && end - window->start <= window->size
                               ? window->host + (image->address - window->start)
                               : NULL;
}

static bool gives_floats(struct engine_texel texel)
{
    return texel.kind == ENGINE_FLOAT || texel.normalized;
}

static float from_srgb(float value)
{
    return value <= 0.04045f ? value / 12.92f : powf((value + 0.055f) / 1.055f, 2.4f);
}

static uint32_t widen_channel(const struct engine_texture *texture, uint32_t bits, uint32_t channel)
{
    struct engine_texel texel = texture->texel;
    unsigned width = 8u * texel.channel_bytes;
    if (texel.kind == ENGINE_FLOAT)
        return width == 32 ? bits : f32_bits((float)float_value(PTX_F16, bits));
    if (texel.kind == ENGINE_SIGNED) {
        int32_t value = (int32_t)sign_extend(bits, width);
        return texel.normalized ? f32_bits(fmaxf((float)value / (float)low_bits(UINT32_MAX, width - 1), -1))
                                : (uint32_t)value;
    }
    if (!texel.normalized)
        return bits;
    float fraction = (float)bits / (float)low_bits(UINT32_MAX, width);
    return f32_bits(texture->srgb && channel != ALPHA ? from_srgb(fraction) : fraction);
}

/* `colour` has the channels that the texel lacks. */
static struct colour widen_texel(const struct engine_texture *texture, const uint8_t *stored,
                                 struct colour colour)
{
    struct engine_texel texel = texture->texel;
    for (uint32_t i = 0; i < texel.channels; i++, stored += texel.channel_bytes) {
        uint32_t bits = stored[0];
        if (texel.channel_bytes == sizeof bits)
            memcpy(&bits, stored, sizeof bits);
        else if (texel.channel_bytes == 2)
            bits |= (uint32_t)stored[1] << 8;
        colour.channels[i] = widen_channel(texture, bits, i);
    }
    return colour;
}

static struct colour border_colour(const struct engine_texture *texture)
{
    struct colour colour;
    for (int i = 0; i < 4; i++) {
        float whole = fminf(fmaxf(texture->border[i], (float)INT32_MIN), (float)UINT32_MAX);
        colour.channels[i] = gives_floats(texture->texel) ? f32_bits(texture->border[i])
                             : whole >= (float)UINT32_MAX ? UINT32_MAX
                                                          : (uint32_t)(int64_t)whole;
    }
    return colour;
}

INLINED struct colour read_texel(struct sampler *sampler, const struct engine_image *image,
                                 const int64_t at[3], uint32_t layer)
{
    const struct engine_texture *texture = &sampler->texture;
    if (at[0] == ON_BORDER || at[1] == ON_BORDER || at[2] == ON_BORDER)
        return border_colour(texture);
    struct engine_texel texel = texture->texel;
    uint32_t bytes = engine_texel_bytes(texel);
    uint64_t address =
        image_row(image, (uint64_t)at[1], (uint64_t)at[2], smaller(layer, texture->layers - 1)) +
        (uint64_t)at[0] * bytes;
    const uint8_t *stored =
        (const uint8_t *)(image == texture->levels && sampler->first_level
                              ? sampler->first_level + (address - image->address)
                              : readable_global(sampler->warp, sampler->lane, address, bytes, 1));
    traffic_add(&sampler->traffic, PTX_SPACE_GLOBAL, address);
    struct colour colour = {{[ALPHA] = gives_floats(texel) ? F32_ONE : 1}};
    if (texel.channel_bytes == sizeof(uint32_t) && texel.channels == 1) {
        uint32_t word;
        memcpy(&word, stored, sizeof word);
        return (struct colour){{word, 0, 0, colour.channels[ALPHA]}};
    }
    return widen_texel(texture, stored, colour);
}

INLINED int64_t address_texel(enum engine_addressing mode, int64_t index, int64_t size)
{
    if (index >= 0 && index < size)
        return index;
    if (mode == ENGINE_BORDER)
        return ON_BORDER;
    if (mode == ENGINE_CLAMP)
        return index < 0 ? 0 : size - 1;
    int64_t period = mode == ENGINE_MIRROR ? 2 * size : size, within = (index % period + period) % period;
    return within < size ? within : period - 1 - within;
}

/* The one or two texels that count along each axis, and the weight of the second. */
struct footprint {
    int64_t texels[3][2];
    uint32_t weights[3];
};

INLINED struct footprint footprint_of(const struct engine_texture *texture, const struct engine_image *image,
                                      const struct position *position, uint32_t axes, bool blends)
{
    static const double far = 0x1p40;
    struct footprint footprint = {0};
#pragma GCC unroll 3
    for (uint32_t axis = 0; axis < 3 && axis < axes; axis++) {
        int64_t size = image->size[axis];
        double x = position->at[axis];
        x *= texture->normalized_coordinates || position->on_cube ? (double)size : 1;
        x = isnan(x) ? 0 : x < -far ? -far : x > far ? far : x;
        x = blends ? (x - 0.5) * WHOLE_WEIGHT + 0.5 : x * WHOLE_WEIGHT;
        int64_t fixed = (int64_t)x - (x < (double)(int64_t)x); /* floor, which would be a call */
        int64_t first = (fixed >> WEIGHT_BITS) + position->offset[axis];
        enum engine_addressing mode = position->on_cube ? ENGINE_CLAMP : texture->addressing[axis];
        footprint.texels[axis][0] = address_texel(mode, first, size);
        if (blends) {
            footprint.texels[axis][1] = address_texel(mode, first + 1, size);
            footprint.weights[axis] = (uint32_t)(fixed & (WHOLE_WEIGHT - 1));
        }
    }
    return footprint;
}

/* Bit N of `corner` chooses the second texel along axis N. */
INLINED struct colour read_corner(struct sampler *sampler, const struct engine_image *image,
                                  const struct footprint *footprint, uint32_t corner, uint32_t layer)
{
    int64_t at[3];
    for (int axis = 0; axis < 3; axis++)
        at[axis] = footprint->texels[axis][corner >> axis & 1];
    return read_texel(sampler, image, at, layer);
}

INLINED void accumulate(double sums[4], struct colour colour, double weight)
{
    for (int i = 0; i < 4; i++)
        sums[i] += weight * as_f32(colour.channels[i]);
}

static struct colour rounded(const double sums[4])
{
    struct colour colour;
    for (int i = 0; i < 4; i++)
        colour.channels[i] = f32_result((float)sums[i]);
    return colour;
}

INLINED struct colour filter_image(struct sampler *sampler, const struct engine_image *image,
                                   const struct position *position, uint32_t axes, bool blends)
{
    struct footprint footprint = footprint_of(&sampler->texture, image, position, axes, blends);
    if (!(footprint.weights[0] | footprint.weights[1] | footprint.weights[2]))
        return read_corner(sampler, image, &footprint, 0, position->layer);
    double sums[4] = {0};
    for (uint32_t corner = 0; corner < 1u << axes; corner++) {
        uint32_t weight = 1;
#pragma GCC unroll 3
        for (uint32_t axis = 0; axis < 3; axis++)
            weight *= corner >> axis & 1 ? footprint.weights[axis] : WHOLE_WEIGHT - footprint.weights[axis];
        if (weight)
            accumulate(sums, read_corner(sampler, image, &footprint, corner, position->layer),
                       (double)weight / (1 << 3 * WEIGHT_BITS));
    }
    return rounded(sums);
}

/* Two axes are the usual case, and get code of their own. */
static struct colour filter_level(struct sampler *sampler, const struct position *position, uint32_t level)
{
    const struct engine_texture *texture = &sampler->texture;
    const struct engine_image *image = &texture->levels[level];
    bool blends = texture->blends_texels && gives_floats(texture->texel);
    if (texture->axes != 2)
        return filter_image(sampler, image, position, texture->axes, blends);
    return blends ? filter_image(sampler, image, position, 2, true)
                  : filter_image(sampler, image, position, 2, false);
}

struct colour sampler_filter(struct sampler *sampler, const struct position *position, float level)
{
    const struct engine_texture *texture = &sampler->texture;
    if (texture->level_count == 1)
        return filter_level(sampler, position, 0);
    level = fminf(fmaxf(level + texture->level_bias, texture->least_level), texture->most_level);
    level = fminf(fmaxf(level, 0), (float)texture->level_count - 1);
    uint32_t fixed = (uint32_t)lroundf(level * WHOLE_WEIGHT), lower = fixed >> WEIGHT_BITS;
    double weight = (double)(fixed % WHOLE_WEIGHT) / WHOLE_WEIGHT, sums[4] = {0};
    if (!texture->blends_levels || !gives_floats(texture->texel) || weight == 0)
        return filter_level(sampler, position, lower + (weight >= 0.5));
    accumulate(sums, filter_level(sampler, position, lower), 1 - weight);
    accumulate(sums, filter_level(sampler, position, lower + 1), weight);
    return rounded(sums);
}

/* As footprint_of, for all lanes. Clears `found` where that is not simply one texel within the image. */
static void find_on_axis(const struct engine_texture *texture, uint32_t size, const uint32_t *coordinates,
                         uint32_t *texels, uint32_t *found)
{
    bool blends = texture->blends_texels && gives_floats(texture->texel);
    const double scale = texture->normalized_coordinates ? size : 1, half = blends ? 0.5 : 0;
    const double end = (double)smaller((uint64_t)size * WHOLE_WEIGHT, INT32_MAX);
    const uint32_t weights = blends ? WHOLE_WEIGHT - 1 : 0;
#pragma omp simd
    for (uint32_t lane = 0; lane < LANES; lane++) {
        double x = (as_f32(coordinates[lane]) * scale - half) * WHOLE_WEIGHT + half;
        x = x >= 0 ? x : end;
        uint32_t fixed = (uint32_t)(int32_t)(x < end ? x : end);
        texels[lane] = fixed >> WEIGHT_BITS;
        found[lane] &= -(uint32_t)((fixed != (uint32_t)end) & !(fixed & weights));
    }
}

/* As widen_channel, for a row. */
static void widen_row(const struct engine_texture *texture, uint32_t *row, uint32_t channel)
{
    struct engine_texel texel = texture->texel;
    if (texel.kind == ENGINE_UNSIGNED && texel.normalized && texel.channel_bytes < 4 && !texture->srgb) {
        const float highest = (float)low_bits(UINT32_MAX, 8u * texel.channel_bytes);
#pragma omp simd
        for (uint32_t lane = 0; lane < LANES; lane++)
            row[lane] = f32_bits((float)(int32_t)row[lane] / highest);
    } else if (texel.normalized || (texel.channel_bytes < 4 && texel.kind != ENGINE_UNSIGNED)) {
        for (uint32_t lane = 0; lane < LANES; lane++)
            row[lane] = widen_channel(texture, row[lane], channel);
    }
}

INLINED void read_channel(uint32_t *row, const char *channel, const uint64_t *offsets, size_t bytes)
{
    for (uint32_t lane = 0; lane < LANES; lane++) {
        uint32_t bits = 0;
        memcpy(&bits, channel + offsets[lane], bytes);
        row[lane] = bits;
    }
}

bool sampler_read_texels(struct sampler *sampler, const uint32_t *x, const uint32_t *y, uint32_t *const to[4])
{
    const struct engine_texture *texture = &sampler->texture;
    const struct engine_image *image = texture->levels;
    const struct engine_texel texel = texture->texel;
    const struct warp *warp = sampler->warp;
    const struct lane_code *code = warp->worker->launch->code;
    if (texture->axes != 2 || texture->level_count != 1 || texture->layers != 1 || !sampler->first_level)
        return false;
    uint32_t columns[LANES], rows[LANES], found[LANES], values[LANES];
    memset(found, -1, sizeof found);
    find_on_axis(texture, image->size[0], x, columns, found);
    find_on_axis(texture, image->size[1], y, rows, found);
    if (warp->mask & ~code->true_lanes(found))
        return false;
    uint64_t offsets[LANES];
    for (uint32_t lane = 0; lane < LANES; lane++)
        offsets[lane] = (rows[lane] & found[lane]) * image->row_pitch +
                        (uint64_t)(columns[lane] & found[lane]) * engine_texel_bytes(texel);
    EACH_LANE (lane, warp->block->model ? warp->mask : 0)
        traffic_add(&sampler->traffic, PTX_SPACE_GLOBAL, image->address + offsets[lane]);
    for (uint32_t i = 0; i < texel.channels; i++) {
        const char *channel = sampler->first_level + (size_t)i * texel.channel_bytes;
        if (texel.channel_bytes == 4)
            read_channel(values, channel, offsets, 4);
        else if (texel.channel_bytes == 2)
            read_channel(values, channel, offsets, 2);
        else
            read_channel(values, channel, offsets, 1);
        widen_row(texture, values, i);
        code->blend(to[i], values, warp->mask);
    }
    for (uint32_t i = texel.channels; i < 4; i++)
        code->fill(to[i], i != ALPHA ? 0 : gives_floats(texel) ? F32_ONE : 1, warp->mask);
    return true;
}

struct colour sampler_gather(struct sampler *sampler, const struct position *position, uint32_t channel)
{
    static const uint32_t corners[] = {2, 3, 1, 0};
    const struct engine_image *image = sampler->texture.levels;
    struct footprint footprint =
        footprint_of(&sampler->texture, image, position, sampler->texture.axes, true);
    struct colour four;
    for (int i = 0; i < 4; i++)
        four.channels[i] =
            read_corner(sampler, image, &footprint, corners[i], position->layer).channels[channel];
    return four;
}

struct colour sampler_fetch(struct sampler *sampler, const int64_t at[3], uint32_t layer, uint32_t level)
{
    if (level >= sampler->texture.level_count)
        return (struct colour){0};
    const struct engine_image *image = &sampler->texture.levels[level];
    for (int axis = 0; axis < 3; axis++)
        if (at[axis] < 0 || at[axis] >= image->size[axis])
            return (struct colour){0};
    return read_texel(sampler, image, at, layer);
}

float sampler_level(const struct sampler *sampler, float gradients[2][3])
{
    const struct engine_texture *texture = &sampler->texture;
    double squares[2] = {0};
    for (int i = 0; i < 2; i++)
        for (uint32_t axis = 0; axis < texture->axes; axis++)
            squares[i] += pow((double)gradients[i][axis] * texture->levels[0].size[axis], 2);
    return (float)(log2(fmax(squares[0], squares[1])) / 2);
}

/* A vector's s, t and m on a face. */
static void on_face(uint32_t face, const float vector[3], float stm[3])
{
    float x = vector[0], y = vector[1], z = vector[2];
    const float faces[CUBE_FACES][3] = {{-z, -y, x}, {z, -y, -x}, {x, z, y},
                                        {x, -z, -y}, {x, -y, z},  {-x, -y, -z}};
    memcpy(stm, faces[face], sizeof faces[face]);
}

struct position sampler_project(const float direction[3], uint32_t cube, float gradients[2][3])
{
    float x = fabsf(direction[0]), y = fabsf(direction[1]), z = fabsf(direction[2]), stm[3], change[3];
    uint32_t axis = x > y && x > z ? 0 : y > z ? 1 : 2, face = 2 * axis + (direction[axis] < 0);
    on_face(face, direction, stm);
    float m = stm[2] > 0 ? stm[2] : 1;
    for (int i = 0; i < 2; i++) {
        on_face(face, gradients[i], change);
        for (int minor = 0; minor < 2; minor++)
            gradients[i][minor] = (change[minor] - stm[minor] / m * change[2]) / m / 2;
    }
    return (struct position){.at = {(stm[0] / m + 1) / 2, (stm[1] / m + 1) / 2},
                             .layer = cube * CUBE_FACES + face,
                             .on_cube = true};
}
