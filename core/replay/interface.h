/* What the replayer's C gives its Lua, which starts in lua/neutrino/capture/replayer_main.lua.
 * Lua reads this header and capture/format.h through the FFI, so both hold plain declarations only. */
#ifndef NEUTRINO_REPLAY_INTERFACE_H
#define NEUTRINO_REPLAY_INTERFACE_H

#include "base/error_type.h"
#include "capture/format.h"

#include <stdbool.h>
#include <stddef.h>

struct capture;
struct outcome; /* the memory before and after one run of a capture's launch */
struct trace;   /* what a kernel's PTX does with each array; NULL if it has none */

/* The two sides of a comparison. */
enum { REFERENCE, OTHER, SIDES };

/* Captures. */

struct capture_view {
    struct capture *capture;
    const struct outcome *outcome;
    const struct capture_launch *launch;
    struct {
        const char *data;
        size_t length; /* in bytes */
    } tables[TABLE_COUNT];
    bool changed_memory;
    bool ptx_was_edited;
};

/* Elements. A set of types is a uint32_t with a bit for each. */

enum element_type {
    ELEMENT_B8,
    ELEMENT_B16,
    ELEMENT_B32,
    ELEMENT_B64,
    ELEMENT_U8,
    ELEMENT_U16,
    ELEMENT_U32,
    ELEMENT_U64,
    ELEMENT_S8,
    ELEMENT_S16,
    ELEMENT_S32,
    ELEMENT_S64,
    ELEMENT_E4M3,
    ELEMENT_E5M2,
    ELEMENT_F16,
    ELEMENT_BF16,
    ELEMENT_F32,
    ELEMENT_F64,
    ELEMENT_UNKNOWN /* in a set: a value was stored whose type is not known, and that may be an integer */
};

enum element_kind { KIND_BITS, KIND_UNSIGNED, KIND_SIGNED, KIND_FLOAT };

struct element_info {
    const char *name;
    unsigned bytes;
    enum element_kind kind;
    unsigned fraction_bits;
};

/* Only floats are given any. */
struct tolerance {
    double absolute;
    double relative;
    uint64_t ulps;
    bool equal_nan;
};

struct distance {
    double absolute; /* infinite if only one of the two is finite, or either is a NaN that does not pass */
    double relative; /* to the reference */
    uint64_t ulps;
};

/* Comparisons. An output is any element that either run changed. */

struct element_value {
    uint64_t bits;
    const char *target; /* the array that it points into, or NULL */
    uint64_t target_offset;
};

/* Memory that a trial begins with other bytes in, by its captured address. */
struct poisoned {
    uint64_t address;
    uint64_t size;
};

/* What a kernel's PTX shows that it does with an array. */
enum array_use { USE_UNKNOWN, USE_READ, USE_ONLY_WRITTEN };

/* Indices count elements from the array's address, and so can be negative. */
struct array_result {
    /* Set by comparison_open. */
    const char *name;
    const struct capture_tensor *tensor; /* of the reference, or NULL */
    const char *dtype;                   /* a framework's name for its type, or NULL */
    uint32_t tensor_map_types;           /* of the tensor maps that describe it */
    uint32_t stored_types[SIDES];        /* with which each kernel writes it */
    bool is_variable;
    struct poisoned extent; /* these two are the reference's */
    enum array_use use;

    /* Set by the caller, before comparison_run. */
    enum element_type type;
    struct tolerance tolerance;
    bool may_hold_integers; /* among its floats; values that look like integers then get no tolerance */

    /* Set by comparison_run. */
    uint64_t compared;
    uint64_t mismatches;
    uint64_t inexact;             /* unequal, but within the tolerance */
    uint64_t zero_signs;          /* of those: zeros of opposite signs */
    uint64_t both_nan;            /* of the mismatches */
    uint64_t like_integers;       /* of the mismatches: within the tolerance, were they floats */
    uint64_t changed_only[SIDES]; /* of the mismatches: changed by that side alone */
    struct distance largest;      /* each measure's own maximum */
    int64_t largest_index;        /* of the largest absolute error */
    int64_t first_index;          /* of the first mismatch */
    struct element_value first_values[SIDES];
    uint64_t inputs_differing;
    int64_t first_input_index;
    uint64_t left_differing; /* elements between outputs that differ, but that neither run changed */
};

struct comparison {
    struct array_result *arrays;
    size_t array_count;
    uint32_t *differing_arguments; /* from 0 */
    size_t differing_argument_count;
    uint64_t unpaired[SIDES]; /* bytes that a run changed, where the other has no such memory */
    bool signatures_differ;
    struct comparison_work *work; /* private */
};

/* Replays. A process makes one at most. */

enum program_role { ORIGINAL, VARIANT, PROGRAMS };

/* The strings are borrowed until the replay ends. */
struct replay_options {
    const char *driver;
    const char *names[PROGRAMS]; /* for messages; the variant's is NULL if there is none */
    const char *variant_file;    /* NULL if the variant is the captured code in another shape */
    const char *entry;
    uint32_t grid[3]; /* these three are the variant's; 0 and -1 keep the capture's */
    uint32_t block[3];
    int64_t shared;
    bool relocates;
    bool runs_ptx; /* the device executes nothing else */
};

struct program_view {
    const char *symbol;
    const struct trace *trace;
    const uint32_t *grid;
    const uint32_t *block;
    uint32_t shared;
    bool is_from_ptx;
    int registers; /* these four are -1 where the driver does not tell */
    int stack_bytes;
    int shared_bytes;
    int blocks_per_sm;
};

struct replay_view {
    struct program_view programs[PROGRAMS];
    uint32_t sm;
    uint32_t relocated; /* allocations */
    /* Strings of the capture: the variables for which the variant keeps initial values of its own. */
    const uint32_t *own_variables;
    size_t own_variable_count;
};

/* One launch, from the captured memory. */
struct trial {
    /* Set by the caller. Unless told otherwise, a trial copies only the memory that earlier ones changed. */
    enum program_role role;
    bool restores_all; /* needed whenever `role` or `poison` changes */
    bool reads_all;
    const struct poisoned *poison; /* its outcome is good only until a trial has other poison */
    size_t poison_count;
    double max_wait; /* in seconds */

    bool timed_out;
    const char *fault;       /* the driver's error, or NULL */
    double waited;           /* in seconds */
    double time_ns;          /* between events on the device */
    struct outcome *outcome; /* NULL if it timed out or faulted; the caller frees it */
};

struct replayer {
    int argument_count;
    char **arguments;
    bool exits_at_once; /* set by Lua: the driver's own exit could wait for a kernel that never ends */

    /* It lasts as long as the process. NULL sets `err`. */
    const struct capture_view *(*capture_open)(int side, const char *folder, struct error *err);
    struct trace *(*trace_capture)(const struct capture *capture);
    void (*trace_free)(struct trace *trace);

    /* See elements.h. */
    const struct element_info *element_types;
    double (*element_float)(enum element_type type, uint64_t bits);

    /* See compare.h. */
    struct comparison *(*comparison_open)(const struct outcome *const *outcomes,
                                          const struct trace *const *traces, struct error *err);
    bool (*comparison_run)(struct comparison *comparison, struct error *err);
    void (*comparison_free)(struct comparison *comparison);

    /* See prune.h. */
    bool (*prune_keep_given)(struct capture *capture, bool *kept);
    bool (*prune_may_follow)(struct capture *capture, const bool *kept);
    bool (*prune_write)(struct capture *capture, const bool *kept, const char *folder, struct error *err);

    /* See replayer.h. */
    bool (*replay_start)(struct capture *capture, const struct replay_options *options, const char *scratch,
                         struct replay_view *view, struct error *err);
    bool (*replay_trial)(struct trial *trial, struct error *err);
    bool (*replay_count_stray_bytes)(uint64_t *count, struct error *err);
    bool (*replay_outcomes_equal)(const struct outcome *a, const struct outcome *b);
    void (*replay_free_outcome)(struct outcome *outcome);
    bool (*replay_once)(struct capture *capture, const struct replay_options *options, const char *scratch,
                        struct trial *trial, struct error *err);
    bool (*replay_find_touched)(struct capture *capture, const struct replay_options *options,
                                const char *scratch, struct trial *trial, bool *touched, struct error *err);
};

#endif
