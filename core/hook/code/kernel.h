/* A kernel by its code: the same in every module, context and device that holds that code. Never freed. */
#ifndef NEUTRINO_HOOK_CODE_KERNEL_H
#define NEUTRINO_HOOK_CODE_KERNEL_H

#include "hook/code/registry.h"
#include "hook/code/shape.h"
#include "hook/device/streams.h"
#include "store/frames.h"

#include <stdatomic.h>

struct kernel {
    uint64_t id;
    uint32_t number; /* in the journal */
    struct frame_param *params;
    uint32_t param_count;
    uint32_t param_bytes;
    bool is_overaligned;  /* it has a parameter aligned to more than 16 bytes */
    bool has_children;    /* it launches kernels */
    uint32_t no_ptx;      /* a text that says why, or 0 */
    bool counts_clusters; /* it has .blocksareclusters, and so the next two */
    uint32_t block[3];
    uint32_t cluster[3];
    _Atomic uint64_t launches;
    _Atomic uint64_t launches_in_range;
    _Atomic uint64_t trials; /* that `launches` leaves out */
    _Atomic int chosen;      /* by the command line; -1 until asked */

    /* Set once, under the session's lock, by the first kernel_splice. It is without its PTX. */
    struct spliced *spliced;

    /* By map: the most that a launch has needed, in bytes of a log or keys of a table. */
    _Atomic uint64_t map_needs[SPLICE_MAX_MAPS];
};

/* What runs when the kernel is launched with `given`. */
struct launch_shape kernel_shape(const struct kernel *kernel, const struct launch_shape *given);

/* What the driver says of the function that the program loaded. */
struct resources {
    int registers;
    int local_bytes;
    int shared_bytes;
};

/* The code that a device of capability `sm` runs for the function, with its PTX if that is known. It belongs
 * to the function's code. Call it, and use the result, under the session's lock. */
struct source *kernel_source(struct function *function, uint32_t sm, struct error *err);

/* Identifies a function as a device of capability `sm` would run it. NULL when out of memory. */
struct kernel *kernel_find(struct function *function, uint32_t sm, struct resources resources);

/* Which of a kernel's probed functions is meant. */
struct probed_form {
    uint32_t max_registers; /* or 0 */
    bool is_light;          /* without the probes of costly scripts */
};

/* The probed kernel, from the cache or the splicer, and how to assemble it. The caller frees the result.
 * NULL sets `err` to why the kernel runs unprobed. */
struct spliced *kernel_splice(struct kernel *kernel, struct function *function, uint32_t sm,
                              struct probed_form form, struct assembler_options *assembler,
                              struct error *err);

#endif
