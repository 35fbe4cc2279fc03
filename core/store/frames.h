/* The journal's format. Each process appends frames to two files in the run's raw/ folder: NAME.launches as
 * the program goes, and NAME.results as kernels finish. A frame cut short by a crash ends its file.
 * Lua reads this header through the FFI, so it holds plain declarations only. */
#ifndef NEUTRINO_STORE_FRAMES_H
#define NEUTRINO_STORE_FRAMES_H

#include <stdint.h>

enum { JOURNAL_FORMAT = 1 };

/* Texts and kernels are numbered from 1 in the order written, and so are launches. Text 0 means none. */
enum frame_type {
    FRAME_PROCESS = 1,
    FRAME_TEXT, /* its bytes alone */
    FRAME_DEVICE,
    FRAME_KERNEL,
    FRAME_SPLICED,
    FRAME_ALLOCATION,
    FRAME_RELEASE, /* a struct frame_allocation too */
    FRAME_LAUNCH,
    FRAME_NOTICE,
    FRAME_RECORDS,
    FRAME_RESULT,
    FRAME_RETURNED,
    FRAME_END, /* empty: every result that could be saved has been */
};

/* `size` bytes follow, then zeros up to a multiple of 8. */
struct frame_header {
    uint32_t type;
    uint32_t size;
};

struct frame_process {
    uint32_t format;
    uint32_t pid;
    int32_t rank; /* or -1 */
    uint32_t unused;
    char host[64];
};

struct frame_device {
    uint32_t ordinal;
    uint32_t name;
    uint32_t sm;
    uint32_t multiprocessors;
};

enum param_kind { PARAM_BYTES, PARAM_UNSIGNED, PARAM_SIGNED, PARAM_FLOAT };

struct frame_param {
    uint32_t offset;
    uint32_t size;
    uint32_t kind;
};

/* Followed by a struct frame_param for each parameter, if they are known. */
struct frame_kernel {
    uint64_t id;
    uint32_t symbol;
    uint32_t instructions; /* in its PTX */
    uint32_t registers;
    uint32_t spill_bytes; /* local memory beyond what its PTX declares */
    uint32_t shared_bytes;
    uint32_t param_count;
};

/* Followed by a struct spliced. */
struct frame_spliced {
    uint32_t kernel;
    uint32_t from_cache;
};

struct frame_allocation {
    uint64_t base;
    uint64_t bytes;
    uint32_t name; /* of a module's variable */
    uint32_t unused;
};

/* Followed by the kernel's packed arguments. */
struct frame_launch {
    uint64_t nth;
    uint64_t stream;
    uint64_t issued_ns; /* by the host's clock, since the run began */
    uint32_t kernel;
    uint32_t label;
    uint32_t grid[3];
    uint32_t block[3];
    uint32_t shared;
    uint32_t device;
    uint32_t blocks_per_sm;
    uint32_t reason; /* why it was not probed */
    uint8_t chosen;
    uint8_t probed;
    uint8_t in_graph;
    uint8_t unused;
    uint32_t range; /* the innermost NVTX range */
};

/* Followed by a message for the user. */
struct frame_notice {
    uint32_t fails_run;
    uint32_t unused;
};

/* Followed by whole records of one map. A launch may have many of these, all before its result. */
struct frame_records {
    uint64_t launch;
    uint64_t dropped;
    uint32_t map;
    uint32_t count;
};

struct frame_result {
    uint64_t launch;
    int64_t start_ns;
    int64_t end_ns;
    uint64_t unknown_tensor_copies;
    uint32_t timed;
    uint32_t lost; /* why its maps could not be read */
};

/* Followed by what a script's `result` callback returned, as LuaJIT's string.buffer encodes it. */
struct frame_returned {
    uint64_t launch;
    uint32_t script;
    uint32_t unused;
};

/* One frame, as it is read. */
struct frame {
    uint32_t type;
    uint32_t size;
    const char *bytes; /* until the next read; of a FRAME_RECORDS, only its struct */
    uint64_t offset;   /* of `bytes` in the file */
};

#endif
