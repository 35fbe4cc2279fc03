/* The program behind `neutrino replay` and `neutrino validate`. To the driver, and to the hook when scripts
 * probe it, it is an ordinary CUDA program. It leaves its findings as JSON, and what it holds goes with its
 * process. */
#ifndef NEUTRINO_REPLAY_REPLAYER_H
#define NEUTRINO_REPLAY_REPLAYER_H

#include "capture/calls.h"
#include "image/image.h"
#include "replay/compare.h"

struct options {
    const char *folders[SIDES];
    const char *driver;
    const char *variant;      /* a file of code */
    const char *variant_name; /* as the user knows it */
    const char *entry;
    uint32_t grid[3]; /* these three are the variant's; 0 and -1 keep the capture's */
    uint32_t block[3];
    int64_t shared;
    uint32_t repeats;
    double max_wait;
    bool has_variant;
    bool relocates;
    bool skips_poison;
    bool runs_ptx; /* the device executes nothing else */
    struct compare_options comparing;
};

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
    bool is_from_ptx;
    uint32_t grid[3];
    uint32_t block[3];
    uint32_t shared;
};

/* Scripts need PTX, so with `is_probed` a cubin that holds none gives way to the capture's PTX. */
bool program_load_original(struct program *program, const struct capture *capture,
                           const struct device *device, const struct options *options, bool is_probed,
                           struct error *err);
bool program_load_variant(struct program *program, const struct capture *capture, const struct device *device,
                          const struct options *options, bool is_probed, struct error *err);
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
    struct buffer write_only; /* struct extent: the arrays that the original writes and does not read */
    bool is_poisoned;         /* those are restored with other bytes */
    bool *holds_pointers;     /* by region */
    bool *is_dirty;           /* by chunk: some run has changed it */
    char *arguments;
    char *staging;
    struct chunk_store store; /* of the runs' outputs */
    struct buffer entries;
};

bool state_open(struct state *state, const struct pairing *pairing, const char *scratch, struct error *err);

/* Before either has run. A variable that the program had left as it was initialised is part of the code, so
 * the variant keeps its own. Appends the names of those that differ to `json`. */
bool state_keep_own_values(struct state *state, const struct program *original, struct program *variant,
                           struct buffer *json, struct error *err);

/* Chooses the program whose variables are restored and read. */
bool state_bind(struct state *state, const struct program *program, struct error *err);

/* Of a run from what is now being restored. */
struct outcome state_outcome(struct state *state, const uint32_t *after);

/* Without `everything`, each keeps to the chunks that are known to be dirty. */
bool state_restore(struct state *state, bool everything, struct error *err);

/* `*after` is for a struct outcome, and the caller frees it. */
bool state_collect(struct state *state, bool everything, uint32_t **after, struct error *err);

/* The bytes that were written between the regions. */
bool state_count_strays(struct state *state, uint64_t *count, struct error *err);

/* replay.c */

bool replay_and_compare(struct capture *capture, const struct options *options, const char *scratch,
                        struct buffer *json, struct error *err);

/* One launch, of the variant if there is one. */
bool replay_once(struct capture *capture, const struct options *options, const char *scratch,
                 struct error *err);

/* findings.c: each appends to an object whose last member is followed by a comma, and leaves it so. */

void json_open(struct buffer *json, const char *key, char bracket);
void json_close(struct buffer *json, char bracket);
void json_string(struct buffer *json, const char *key, const char *value);
void json_number(struct buffer *json, const char *key, double value);
void json_boolean(struct buffer *json, const char *key, bool value);
void json_triple(struct buffer *json, const char *key, const uint32_t values[3]);
void findings_capture(struct buffer *json, const char *key, const struct capture *capture);
bool findings_compare(struct buffer *json, const char *key, const struct outcome outcomes[SIDES],
                      const struct trace *const traces[SIDES], const struct compare_options *options,
                      struct error *err);

/* Fails if a choice of type names no array. */
bool findings_check_names(const struct pairing *pairing, const struct compare_options *options,
                          struct error *err);

#endif
