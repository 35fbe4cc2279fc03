/* grid.sync() is a spin on a word of the launch's workspace. Counting each block's arrivals there tells when
 * one of them waits for a block that has exited. */
#ifndef NEUTRINO_CPU_ENGINE_STATE_GRID_H
#define NEUTRINO_CPU_ENGINE_STATE_GRID_H

#include "cpu/engine/state/machine.h"

enum { GRID_BARRIER_OFFSET = 4 };

static inline bool is_grid_barrier(const struct warp *warp, uint64_t address)
{
    return address == warp->worker->launch->grid_workspace + GRID_BARRIER_OFFSET;
}

static inline void grid_note_exit(const struct warp *warp)
{
    struct launch *launch = warp->worker->launch;
    if (!launch->grid_workspace || warp->block->live_warps)
        return;
    pthread_mutex_lock(&launch->lock);
    if (warp->block->grid_arrivals < launch->possible_grid_syncs)
        launch->possible_grid_syncs = warp->block->grid_arrivals;
    pthread_mutex_unlock(&launch->lock);
}

static inline void grid_check_wait(struct warp *warp, uint32_t lane)
{
    if (warp->block->grid_arrivals > warp->worker->launch->possible_grid_syncs)
        fault(warp, lane, ENGINE_DEADLOCK,
              "the grid's barrier can never complete: a block has exited without reaching it");
}

#endif
