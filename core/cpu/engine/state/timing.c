#include "cpu/engine/state/timing.h"

/* A scheduler loses some turns to conflicts between the banks of its registers. */
static const float ISSUE_CYCLES = 1.2f / SCHEDULERS_PER_SM;

/* A warp that runs further ahead of the others than this ends its turn. */
enum { LONGEST_TURN_CYCLES = 8192 };

void stretch_add(struct stretch *stretch, const struct gpu *gpu, const struct cost *cost)
{
    const struct {
        enum resource resource;
        uint32_t lanes;
    } pipes[PIPE_COUNT] = {
        [PIPE_FP16] = {RESOURCE_FLOAT, gpu->fp16_lanes / 2},
        [PIPE_FP32] = {RESOURCE_FLOAT, gpu->fp32_lanes},
        [PIPE_FP64] = {RESOURCE_HEAVY, gpu->fp64_lanes},
        [PIPE_INTEGER] = {RESOURCE_INTEGER, gpu->integer_lanes},
        [PIPE_SPECIAL] = {RESOURCE_SPECIAL, gpu->special_lanes},
        [PIPE_CONVERT] = {RESOURCE_SPECIAL, gpu->convert_lanes},
        [PIPE_TENSOR] = {RESOURCE_HEAVY, gpu->tensor_fmas},
        [PIPE_MEMORY] = {RESOURCE_L1, gpu->memory_lanes},
    };
    float *cycles = stretch->demand.cycles;
    float share = cost->unrolled ? 1.0f / (float)cost->unrolled : 1;
    cycles[RESOURCE_ISSUE] += share * ISSUE_CYCLES * (float)cost->slots;
    if (cost->pipe != PIPE_NONE)
        cycles[pipes[cost->pipe].resource] +=
            share * (float)cost->passes * LANES / (float)larger(pipes[cost->pipe].lanes, 1);
    stretch->alone += (float)cost->delay;
}

/* A warp has only its own scheduler's part of each pipe. */
static float cycles_alone(const struct burst *burst, float busiest_pipe)
{
    return greater(busiest_pipe * SCHEDULERS_PER_SM, burst->alone);
}

/* Quicker than converting to an unsigned type, for which the host has no instruction. */
static uint64_t whole_cycles(float cycles)
{
    return (uint64_t)(int64_t)cycles;
}

void settle(struct warp *warp)
{
    struct burst *burst = &warp->burst;
    const float *cycles = burst->demand.cycles;
    if (!warp->block->model || (cycles[RESOURCE_ISSUE] == 0 && burst->alone == 0 && !burst->in_flight))
        return;
    float busiest_pipe = cycles[0];
#pragma GCC unroll 4
    for (int r = 1; r < RESOURCE_L1; r++)
        busiest_pipe = greater(busiest_pipe, cycles[r]);
    double start = (double)(int64_t)warp->clock;
    double end = calendar_book(&warp->block->model->calendar, start, cycles_alone(burst, busiest_pipe),
                               &burst->demand);
    float taken = (float)(end - start);
    /* A load is issued part of the way through the burst. If memory held that up, it queued for all the
     * delay. */
    float delay = greater(taken - burst->alone, 0), progress = 1 / greater(burst->alone, 1);
    bool queued =
        greater(cycles[RESOURCE_L2], cycles[RESOURCE_DRAM]) >= greater(busiest_pipe, cycles[RESOURCE_L1]);
    EACH_LANE (board, burst->in_flight) {
        float issued = burst->issued[board];
        float late = queued ? delay : delay * lesser(greater(issued * progress, 0), 1);
        float arrives = greater(issued + late + burst->latency[board], 0);
        burst->ready[board] = larger(burst->ready[board], warp->clock + whole_cycles(arrives));
    }
    warp->clock += whole_cycles(taken + 0.5f);
    burst->hoisted_to -= taken;
    burst->in_flight = 0;
    discard_burst(warp);
    if (warp->clock > burst->turn_began + LONGEST_TURN_CYCLES)
        warp->fuel = 0;
}

void charge_tensor_cores(struct warp *warp, uint32_t fmas)
{
    if (!warp->block->model)
        return;
    struct demand demand = {0};
    float cycles = demand.cycles[RESOURCE_HEAVY] =
        (float)fmas / (float)warp->worker->launch->device->gpu.tensor_fmas;
    double start = (double)copies_arrive_at(warp);
    warp->burst.ready[COPY_SCOREBOARD] =
        (uint64_t)calendar_book(&warp->block->model->calendar, start, cycles, &demand);
}

static void wait_for_loads(struct warp *warp, uint32_t boards)
{
    struct burst *burst = &warp->burst;
    EACH_LANE (board, boards) {
        bool is_late =
            burst->in_flight >> board & 1 && burst->issued[board] + burst->latency[board] > burst->alone;
        if (!is_late && burst->ready[board] <= warp->clock + whole_cycles(burst->alone))
            continue;
        settle(warp);
        if (burst->ready[board] > warp->clock) {
            burst->hoisted_to -= (float)(burst->ready[board] - warp->clock);
            warp->clock = burst->ready[board];
        }
    }
}

void begin_stretch(struct warp *warp, const struct step *step)
{
    const struct stretch *stretch = step->detail;
    struct burst *burst = &warp->burst;
    if (stretch->waits)
        wait_for_loads(warp, stretch->waits);
    if (stretch->hoists) {
        if (burst->alone > LONGEST_TURN_CYCLES)
            settle(warp);
        burst->hoisted_to = burst->alone;
    }
#pragma omp simd
    for (int r = 0; r < RESOURCES; r++)
        burst->demand.cycles[r] += stretch->demand.cycles[r];
    burst->alone += stretch->alone;
}
