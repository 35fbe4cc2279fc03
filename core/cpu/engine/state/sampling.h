/* Addressing and filtering, as "Texture Fetching" in the CUDA programming guide specifies them. */
#ifndef NEUTRINO_CPU_ENGINE_STATE_SAMPLING_H
#define NEUTRINO_CPU_ENGINE_STATE_SAMPLING_H

#include "cpu/engine/state/address.h"
#include "cpu/engine/textures.h"

/* One warp's use of an object. Lanes nearly always share it, so it is looked up only when it changes. */
struct sampler {
    struct warp *warp;
    uint32_t lane;
    uint64_t handle;         /* 0 before the first */
    const char *first_level; /* on the host, if all of it may be read */
    struct traffic traffic;
    struct engine_texture texture;
};

void sampler_look_up(struct sampler *sampler, uint64_t handle, bool is_surface);

/* Goes on to a lane, whose object is in the step's first two sources. Faults unless it is of that kind. */
static inline void sampler_bind(struct sampler *sampler, const struct step *step, uint32_t lane,
                                bool is_surface)
{
    uint64_t handle = wide_input(sampler->warp, step, 0, lane);
    sampler->lane = lane;
    if (!handle || handle != sampler->handle)
        sampler_look_up(sampler, handle, is_surface);
}

/* The bits of four floats, or of four integers if the texture is read as such. */
struct colour {
    uint32_t channels[4];
};

struct position {
    float at[3];
    int32_t offset[3]; /* in texels */
    uint32_t layer;
    bool on_cube;
};

/* Where a direction meets cubemap `cube`. Turns the direction's two `gradients` into those on that face. */
struct position sampler_project(const float direction[3], uint32_t cube, float gradients[2][3]);

/* The level of detail at which neither gradient spans more than a texel. */
float sampler_level(const struct sampler *sampler, float gradients[2][3]);

struct colour sampler_filter(struct sampler *sampler, const struct position *position, float level);

/* sampler_filter for the warp's lanes at once, if each comes to a single texel of a plain 2D texture. False
 * otherwise, and then nothing is written. All lanes must have the bound object. */
bool sampler_read_texels(struct sampler *sampler, const uint32_t *x, const uint32_t *y,
                         uint32_t *const to[4]);

/* One channel of the four texels that would be blended, anticlockwise from the lower left. */
struct colour sampler_gather(struct sampler *sampler, const struct position *position, uint32_t channel);

/* By whole coordinates, unfiltered. Zeros lie outside. */
struct colour sampler_fetch(struct sampler *sampler, const int64_t at[3], uint32_t layer, uint32_t level);

/* The address of a row of texels. */
static inline uint64_t image_row(const struct engine_image *image, uint64_t y, uint64_t z, uint64_t layer)
{
    return image->address + ((layer * image->size[2] + z) * image->size[1] + y) * image->row_pitch;
}

#endif
