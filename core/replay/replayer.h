/* The program behind `neutrino replay` and `neutrino validate`. To the driver, and to the hook when scripts
 * probe it, it is an ordinary CUDA program. It is a process of its own, so that a kernel that faults or hangs
 * cannot take `neutrino` with it. What a replay holds on the device is freed when the process ends. */
#ifndef NEUTRINO_REPLAY_REPLAYER_H
#define NEUTRINO_REPLAY_REPLAYER_H

#include "capture/calls.h"
#include "image/image.h"
#include "replay/compare.h"

struct device {
    CUdevice handle;
    uint32_t sm;
    CUstream stream;
    CUevent start;
    CUevent end;
};

/* program.c: the original or a variant, loaded. */

struct program {
    const char *name; /* for messages */
    char *symbol;
    struct image *image;
    CUmodule module;
    CUfunction function;
    struct text ptx;
    struct trace *trace;
    char **own_values; /* by chunk: what a variant's variable starts with, if not what was captured */
    struct buffer own_variables; /* uint32_t: the names of those variables, as the capture's strings */
    bool is_from_ptx;
    uint32_t grid[3];
    uint32_t block[3];
    uint32_t shared;
};

/* Scripts need PTX, so with `is_probed` a cubin that holds none gives way to the capture's PTX. */
bool program_load(struct program *program, enum program_role role, const struct capture *capture,
                  const struct device *device, const struct replay_options *options, bool is_probed,
                  struct error *err);

/* The original's PTX, with code that marks the regions that it touches; see touches.h. */
bool program_load_marked(struct program *program, const struct capture *capture, const char *name,
                         struct error *err);
struct program_view program_describe(const struct program *program);
bool program_launch(const struct program *program, const struct capture *capture, char *arguments,
                    CUstream stream, struct error *err);

/* signature.c */

/* Finds the kernel's symbol, and checks that it takes the captured arguments. NULL sets `err`. */
char *signature_find_entry(const struct image_code *code, const struct capture *capture, const char *entry,
                           struct error *err);

/* placement.c: where the capture's regions are in this process. */

struct placement {
    const struct capture *capture;
    uint64_t *addresses;  /* by region */
    struct buffer by_new; /* struct extent, whose values are the regions' numbers */
    struct buffer gaps;   /* likewise: mapped memory that belongs to no region */
    uint32_t moved;       /* of the allocations */
    bool any_moved;       /* variables too */
};

enum placing { AT_OLD_ADDRESSES, ANYWHERE, AS_ALLOCATIONS };

bool placement_make(struct placement *placement, const struct capture *capture, CUdevice device,
                    enum placing placing, struct error *err);

/* Takes the variables from this program's module. */
bool placement_bind(struct placement *placement, const struct program *program, struct error *err);

/* Each leaves a word that is no address as it is. */
uint64_t placement_to_new(const struct placement *placement, uint64_t word);
uint64_t placement_to_old(const struct placement *placement, uint64_t word);

/* state.c: puts the captured memory on the device, and reads back what a run made of it. */

struct state {
    struct capture *capture;
    struct placement placement;
    CUstream stream;
    const struct program *program;
    struct buffer poison; /* struct extent: what is restored with other bytes */
    bool *holds_pointers; /* by region */
    bool *is_dirty;       /* by chunk: some run has changed it */
    char *arguments;
    char *staging;
    struct chunk_store store; /* of the runs' outputs */
    struct buffer entries;
};

bool state_open(struct state *state, const struct pairing *pairing, const char *scratch, struct error *err);

/* Call it before either has run. A variable that the program had left as it was initialised is part of the
 * code, so the variant keeps its own values for it. */
bool state_keep_own_values(struct state *state, const struct program *original, struct program *variant,
                           struct error *err);

/* Chooses the program whose variables are restored and read. */
bool state_bind(struct state *state, const struct program *program, struct error *err);

bool state_poison(struct state *state, const struct poisoned *poison, size_t count, struct error *err);

/* Without `everything`, each keeps to the chunks that are known to be dirty. */
bool state_restore(struct state *state, bool everything, struct error *err);

/* The caller frees the result with free(). NULL sets `err`. */
struct outcome *state_collect(struct state *state, bool everything, struct error *err);

/* The bytes that were written between the regions. */
bool state_count_stray_bytes(struct state *state, uint64_t *count, struct error *err);

/* replay.c: the process's one replay. */

/* Opens the device, places the memory and loads the programs. It borrows `capture`. */
bool replay_start(struct capture *capture, const struct replay_options *options, const char *scratch,
                  struct replay_view *view, struct error *err);

/* A kernel that faults or times out is no error, but no trial can follow it. */
bool replay_trial(struct trial *trial, struct error *err);

/* The bytes written between the regions, since a trial last restored all the memory. */
bool replay_count_stray_bytes(uint64_t *count, struct error *err);

/* Both are for the outcomes of trials. */
bool replay_outcomes_equal(const struct outcome *a, const struct outcome *b);
void replay_free_outcome(struct outcome *outcome);

/* In place of all those: one launch for scripts to probe. It is not timed, and has no outcome. */
bool replay_once(struct capture *capture, const struct replay_options *options, const char *scratch,
                 struct trial *trial, struct error *err);

/* Or else: one launch of the original, which sets the item of `touched` for each region that it touches. */
bool replay_find_touched(struct capture *capture, const struct replay_options *options, const char *scratch,
                         struct trial *trial, bool *touched, struct error *err);

#endif
