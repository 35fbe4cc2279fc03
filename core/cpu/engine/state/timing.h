/* A warp's side of the time model.
 *
 * A warp gathers its work into a burst, and books that in its SM's calendar when it must know the time:
 * before it waits for a load, at a barrier, or to read a clock. Without the model, `block->model` is NULL,
 * nothing here has any cost, and each instruction takes one cycle. */
#ifndef NEUTRINO_CPU_ENGINE_STATE_TIMING_H
#define NEUTRINO_CPU_ENGINE_STATE_TIMING_H

#include "cpu/engine/state/machine.h"
#include "model/requests.h"

enum {
    CYCLES_BLOCK_START = 280, /* from the end of the block whose place it takes */
    CYCLES_SERVICE = 1000,    /* of printf or malloc */
    TIMER_STEP_NANOSECONDS = 32,
};

/* Instructions that a warp runs without a wait, a branch or a barrier. */
struct stretch {
    struct demand demand;
    float alone;   /* its cycles if nothing else runs on the SM */
    uint8_t waits; /* scoreboards, before it begins */
    bool hoists;
};

/* What decoding adds to a stretch for each instruction. */
void stretch_add(struct stretch *stretch, const struct gpu *gpu, const struct cost *cost);

/* The step that begins a stretch, which is its `detail`. */
step_function begin_stretch;

/* Brings `warp->clock` up to date. */
void settle(struct warp *warp);

/* Forgets what the warp has done since then. */
static inline void discard_burst(struct warp *warp)
{
    warp->burst.demand = (struct demand){0};
    warp->burst.alone = 0;
}

static inline void wait_until(struct warp *warp, uint64_t cycle)
{
    settle(warp);
    warp->clock = larger(warp->clock, cycle);
}

/* The cycle by which all the warp's asynchronous copies so far will have arrived. */
static inline uint64_t copies_arrive_at(struct warp *warp)
{
    settle(warp);
    return larger(warp->clock, warp->burst.ready[COPY_SCOREBOARD]);
}

static inline uint64_t nanoseconds_of(const struct engine_device *device, uint64_t cycles)
{
    return cycles * 1000 / device->gpu.mhz;
}

/* ---- traffic.c. These charge for the access of `warp->step`, and are called only under the model. ---- */

/* The lanes' addresses are `base` plus their offsets. */
void charge_global(struct warp *warp, uint64_t base, const uint32_t *offsets, uint32_t lanes, uint32_t width);
void charge_shared(struct warp *warp, const uint32_t *addresses, uint32_t lanes, uint32_t width);

/* Quicker, if the lanes take `count` successive words between them. */
void charge_global_words(struct warp *warp, uint64_t address, uint32_t count);

/* Quicker, for words of shared memory that are in a bank each, and merge with no others. */
void charge_one_wavefront(struct warp *warp, uint32_t first_address);

/* ---- These may be called without it. ---- */

/* Only machine code shows where registers are spilled, so each is stored at the start and loaded at the end.
 */
void charge_spills(struct warp *warp, enum touch touch);

/* Part of a bulk copy, which bypasses L1. */
void charge_range(struct warp *warp, uint64_t address, uint64_t bytes, enum touch touch);

/* A product of that many FP16 FMAs, which runs beside the warp and completes as its copies do. */
void charge_tensor_cores(struct warp *warp, uint32_t fmas);

/* Gathers an access that is made one lane at a time. A zeroed one has seen none. */
struct traffic {
    uint64_t base;
    uint32_t offsets[LANES];
    uint32_t count;
    enum ptx_space space;
};

/* Addresses of shared memory may be generic. */
static inline void traffic_add(struct traffic *traffic, enum ptx_space space, uint64_t address)
{
    if (!traffic->count) {
        traffic->base =
            space == PTX_SPACE_GLOBAL ? (address - (UINT64_C(1) << 31)) / LINE_BYTES * LINE_BYTES : 0;
        traffic->space = space;
    }
    if (space == traffic->space && traffic->count < LANES)
        traffic->offsets[traffic->count++] = (uint32_t)(address - traffic->base);
}

void traffic_charge(struct warp *warp, const struct traffic *traffic, uint32_t width);

#endif
