/* One capture in the making. Once a step has failed the later ones do nothing, so callers just go on. */
#ifndef NEUTRINO_HOOK_CAPTURE_CAPTURE_STATE_H
#define NEUTRINO_HOOK_CAPTURE_CAPTURE_STATE_H

#include "capture/calls.h"
#include "capture/manifest.h"
#include "hook/code/launch_state.h"

struct capture_state {
    const struct launch *launch;
    struct capture capture;
    bool failed;
    struct error err;

    CUstream stream;     /* ours, for copies */
    char *staging;       /* pinned, so that no copy blocks us; never freed, as that waits for every stream */
    struct buffer known; /* struct extent: what a pointer may lead to */
    struct buffer candidates; /* by their values; see capture_memory.c */
    struct buffer pieces;     /* one for each chunk of each region; likewise */
    uint64_t reach;           /* how far from a pointer memory is saved; 0 for its whole allocation */
    struct buffer cubin;
    int64_t launched_ns;
};

/* capture.c */

/* For the launch that this thread claimed last. */
void capture_begin(struct capture_state *state);

/* Each first waits for the work that is on the launch's stream. */
void capture_save_before(struct capture_state *state);
void capture_save_after(struct capture_state *state);

/* Writes the capture, or why there is none. If the driver refused the launch, a later one may be claimed. */
void capture_end(struct capture_state *state, CUresult launched);

/* CUDA_ERROR_NOT_READY if it is still busy when no launch has ended for the time that --max-wait allows. */
CUresult capture_wait(CUstream stream);

void capture_note(struct capture_state *state, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* capture_code.c: all but the memory. */
bool capture_describe(struct capture_state *state);
void capture_describe_node(struct capture_state *state, CUgraphNode node);

/* capture_memory.c */
void capture_list_allocations(struct capture_state *state);

/* One that is not `used` is saved only if it is small, or a pointer leads to it. */
void capture_add_variable(struct capture_state *state, const char *name, uint64_t address, uint64_t size,
                          bool used);
bool capture_read_before(struct capture_state *state);
bool capture_read_after(struct capture_state *state);

#endif
