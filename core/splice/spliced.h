/* A spliced kernel as one block of memory, which is also how the cache and the journal hold it.
 * Lua reads this header through the FFI, so it holds plain declarations only. */
#ifndef NEUTRINO_SPLICE_SPLICED_H
#define NEUTRINO_SPLICE_SPLICED_H

#include <stdint.h>

enum {
    SPLICE_MAX_SCRIPTS = 32,
    SPLICE_MAX_PROBES = 512,
    SPLICE_MAX_MAPS = 64,
    SPLICE_MAX_ADDED_BYTES = 1073741824, /* of the probes' code in one kernel */
    SPLICE_MAX_STATES = 256,             /* shared registers and counter fields, of each width */
    SPLICE_MAX_SITES = 4194303,          /* ids start at 1, and take 22 bits of a record */
};

/* A region is an array in device memory that probes may index. Map N owns regions 2N and 2N + 1. */
enum {
    REGION_CLOCK = 2 * SPLICE_MAX_MAPS, /* `base` is %globaltimer when the run began */
    REGION_ALLOCATIONS,                 /* struct region_allocation: the recent ones, in order */
    REGION_TENSOR_MAPS,                 /* struct region_tensor_map */
    REGION_UNKNOWN_TENSORS,             /* one count of copies whose map was not in that list */
    REGION_POINTERS, /* struct region_allocation: what each word of the arguments may reach */
    REGION_OLDER_ALLOCATIONS,
    REGION_RELEASED,           /* the older ones that no longer hold */
    REGION_ARGUMENTS,          /* packed, with `limit` in bytes */
    REGION_EDITED_TENSOR_MAPS, /* struct region_tensor_map, by a hash that is in the first opaque word */
    REGION_COUNT,
};

/* The kernel's appended parameter is an array of these, one for each region that it uses. */
struct region {
    uint64_t base;
    uint32_t limit; /* slots */
    uint32_t span;  /* a counter's slots per shard, an array's per block, or a table's first window; a block
                       shadow's seats, and its slots per block; for a log, see `struct log_cursor` */
};

enum { SHADOW_PAGE_BYTES = 4096 };

/* Where maps may have code of their own. A turn is the end of a loop, or the start of a device function. */
enum upkeep { UPKEEP_ENTRY, UPKEEP_TURN, UPKEEP_EXIT };

/* How many of a kernel's firings may add to the narrow registers of counters; see counters.lua. */
enum { MOST_NARROW_FIRINGS = 8192 };

/* A tally holds two counts of 16 bits, and is drained once either has its top bit set. */
enum { MOST_TALLIES = 4, TALLY_TOP_BITS = -0x7FFF8000 };

struct region_allocation {
    uint64_t start;
    uint64_t end;
};

/* For a lasting shadow. The last of a list starts and ends at UINT64_MAX. */
struct region_unwritten {
    uint64_t start;
    uint64_t end;
    uint64_t bias; /* added to an address / 64, it gives the word of marks in its low 32 bits */
};

/* CUTLASS and Triton clear this bit of a map for a small tensor, after the driver has encoded it. */
enum { TENSOR_MAP_EDITED_WORD = 1, TENSOR_MAP_EDITED_BIT = 1 << 21 };

struct region_tensor_map {
    uint64_t opaque[16]; /* the CUtensorMap, without that bit */
    uint64_t base;
    uint64_t strides[5]; /* in bytes; the first is the size of an element */
    uint64_t extents[5];
    uint32_t box[5]; /* elements that a copy takes in each dimension; an im2col's channels and pixels */
    uint32_t steps[5];
    int32_t lower[3]; /* an im2col's corners, as its map was made with them */
    int32_t upper[3];
};

enum site_flag {
    SITE_INLINED = 32768, /* the string after its file's lists the lines inlined there; see sources.c */
    SITE_GUARDED = 1,     /* some active lanes may not fire */
    SITE_TILED = 2,
    SITE_MERGED = 4,
    SITE_SIZED_AT_RUN_TIME = 8,
    SITE_BRANCH = 16,
    SITE_CONDITIONAL = 32,
    SITE_PREDICATED = 64,  /* it has a guard, and is not a branch */
    SITE_HAS_TENSOR = 128, /* a basic block with a matrix instruction */
    SITE_HAS_MBARRIER = 256,
    SITE_TAGGED_INPUTS = 512, /* a loaded value can reach its inputs */
    SITE_STEERED = 1024,      /* or its guard or its address */
    SITE_UNROLLED = 2048,     /* as SITE_MERGED, but with its own later iterations */
    SITE_NARROW = 4096,       /* it is part of an atomic on 8 or 16 bits of its word */
    SITE_REPEATS = 16384,     /* it is in a loop or a device function */
};

/* Names are offsets into the kernel's strings, where 0 is the empty string. */
struct site {
    uint32_t id;
    uint16_t flags;
    uint16_t pointer; /* the word of the arguments that its address is computed from, from 1; or 0 */
    uint32_t scripts; /* a bit for each script with a probe here */
    uint32_t kind;    /* entry, exit, basic_block or instruction */
    uint32_t opcode;
    uint32_t class_name;
    uint32_t space;
    uint32_t access;
    uint32_t type;
    uint32_t inputs; /* a letter a value: p, i, u, f for 32 bits, and I, U, d for 64 */
    uint32_t outputs;
    uint32_t body; /* as describe.c writes them: a block's instructions, or a shared access's variable */
    uint32_t function_name;
    uint32_t callee;
    uint32_t file;
    uint32_t line;
    uint32_t ptx_line;
    uint32_t bytes;
    uint32_t merged_bytes : 8;
    uint32_t twin : 24; /* a site, or 0; see twins.h */
    uint32_t flops;
    uint32_t instructions;
    uint32_t position; /* of its instruction in its basic block, from 1 */
};

/* An instruction that a probe asked for and cannot see into, or that is not known at all. */
struct site_gap {
    uint32_t opcode; /* then, unless it concerns every script, a space and a bit for each that asked */
    uint32_t reason;
    uint32_t file;
    uint32_t line;
    uint32_t ptx_line;
};

/* After all other variables come the places where initial values hold the addresses of functions. Those
 * before any ANCHOR_FIRST only show whether the others have changed. The rest are in the order of the table
 * of functions, and a function that needs none has one with no name. */
enum anchor_flag {
    ANCHOR_LISTED = 1,
    ANCHOR_FIRST = 2,  /* of its function */
    ANCHOR_STEADY = 4, /* the program cannot change it */
    ANCHOR_CLOSED = 8, /* every function whose address the program could store is listed */
};

/* An entry of the table through which the kernel reaches the original module's variables. */
struct spliced_variable {
    uint32_t name;
    uint8_t managed;
    uint8_t
        has_copy; /* the entry starts out pointing at a copy, for constants that the original folded away */
    /* It has no entry. These come next, and are all the module's constants. The table then ends with the
     * address of their bank. */
    uint8_t marks_bank;
    uint8_t anchor;      /* enum anchor_flag */
    uint32_t copy_bytes; /* or an anchor's offset */
};

struct spliced_array {
    uint32_t offset; /* from the start of struct spliced */
    uint32_t count;
};

/* For each 16 bytes of shared memory, in the shadow of lua/neutrino/script/history.lua. */
struct history_size {
    uint16_t slots;
    uint8_t slots_per_warp; /* more, for each warp of a cluster */
};

struct spliced {
    uint32_t size;
    uint32_t param_offset; /* of the appended parameter */
    uint16_t may_round_differently;
    uint16_t cluster_blocks; /* that the kernel requires, or 0 */
    uint32_t variable_table; /* its name */
    uint8_t probes_recursion;
    uint8_t history_slots_per_warp; /* see struct history_size */
    uint16_t history_slots;
    uint32_t checksum; /* see spliced_checksum; 0 if it was not recorded */
    struct spliced_array sites;
    struct spliced_array gaps;
    struct spliced_array variables;
    struct spliced_array regions; /* uint32_t ids, in the order of the parameter */
    struct spliced_array strings;
    struct spliced_array ptx; /* empty if no probe has anything to do in this kernel */
};

#endif
