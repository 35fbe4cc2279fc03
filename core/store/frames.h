/* The journal's format. Each process appends frames to two files in the run's raw/ folder: NAME.launches as
 * the program goes, and NAME.results as work on the device finishes. A frame cut short by a crash ends its
 * file, and so does a header of zeros.
 *
 * The format grows in two ways only: by new types, which readers skip, and by new fields at the end of a
 * frame's own struct, which readers step over by `head_size`. Zero in a new field means "not recorded".
 *
 * Times are nanoseconds since the run began, the device's on the same clock as the host's. A field that is
 * called a text holds the number of a FRAME_TEXT, which comes before it in NAME.launches.
 *
 * Lua reads this header through the FFI, so it holds plain declarations only. */
#ifndef NEUTRINO_STORE_FRAMES_H
#define NEUTRINO_STORE_FRAMES_H

#include <stdint.h>

enum { JOURNAL_FORMAT = 1 };

/* The bit of a type that puts it in NAME.results. */
enum { FRAME_IN_RESULTS = 0x100 };

/* Texts and kernels are numbered from 1 in the order written, and so are launches. Text 0 means none. */
enum frame_type {
    FRAME_PROCESS = 1,
    FRAME_TEXT = 2, /* no struct: its bytes alone */
    FRAME_DEVICE = 3,
    FRAME_KERNEL = 4,
    FRAME_SPLICED = 5,
    FRAME_ALLOCATION = 6,
    FRAME_RELEASE = 7, /* a struct frame_allocation too */
    FRAME_LAUNCH = 8,
    FRAME_NOTICE = 9,
    FRAME_THREAD = 10,
    FRAME_RANGE = 11,
    FRAME_CALL = 12,
    FRAME_HOST_OPERATOR =
        13, /* no struct: the name of an operator that ran on the host, and not on the device */
    FRAME_REFUSAL = 14,
    FRAME_UNDER_WAY = 16,

    FRAME_RECORDS = FRAME_IN_RESULTS | 1,
    FRAME_RESULT = FRAME_IN_RESULTS | 2,
    FRAME_RETURNED = FRAME_IN_RESULTS | 3,
    FRAME_END = FRAME_IN_RESULTS | 4, /* every result that could be saved has been */
    FRAME_COPY = FRAME_IN_RESULTS | 5,
    FRAME_MEMSET = FRAME_IN_RESULTS | 6,
    FRAME_GRAPH = FRAME_IN_RESULTS | 7,
    FRAME_SETTLED = FRAME_IN_RESULTS | 9, /* no struct: each result so far has all that goes with it */
};

/* `size` bytes follow, then zeros up to a multiple of 8. The first `head_size` are the frame's struct, and
 * the rest is what that struct is said to be followed by. */
struct frame_header {
    uint16_t type;
    uint16_t head_size;
    uint32_t size;
};

/* A call of the program's to the driver, our work in it included. It is part of other frames, so it never
 * grows. */
struct host_call {
    uint64_t number; /* from 1 in the process; shared by the nodes of a graph's launch, and within a batch */
    int64_t start_ns;
    int64_t end_ns;
    uint32_t name;   /* a text, such as "cuMemcpyHtoDAsync": no _v2, _ptsz or _ptds */
    uint32_t thread; /* the system's id; a FRAME_THREAD in NAME.launches has its name */
};

/* When the device ran an operation. Events bracket it, so it took at most this long. It never grows. */
struct device_span {
    int64_t start_ns;
    int64_t end_ns;
    uint32_t timed;   /* else the times are 0 */
    uint32_t untimed; /* a text that says why not */
};

/* Where an operation ran. It never grows. */
struct device_place {
    uint32_t device;  /* the ordinal */
    uint32_t context; /* from 1 in the process, by first use */
    uint32_t stream;  /* likewise, and never reused; but 0 is each context's legacy default stream */
    uint32_t graph;   /* the executable graph, from 1 in the process, or 0. Its branches share `stream`. */
    uint32_t node;    /* from 1 in that graph, the same in each of its launches */
    uint32_t unused;
};

struct frame_process {
    uint32_t format;
    uint32_t pid;
    int32_t rank;         /* or -1 */
    uint32_t write_error; /* an errno, which is written over the 0 if a later frame cannot be */
    char host[64];
};

/* Comes again when the name changes, and the last holds. */
struct frame_thread {
    uint32_t id;
    uint32_t name; /* a text: NVTX's name for it, else the system's */
};

/* Comes again for each context on the device. What the driver would not tell is 0. */
struct frame_device {
    uint32_t ordinal;
    uint32_t name;
    uint32_t sm; /* 10 * major + minor */
    uint32_t multiprocessors;
    uint8_t uuid[16];
    uint64_t memory_bytes;
    uint32_t bus; /* a text, such as "0000:01:00.0" */
    uint32_t integrated;
    uint32_t clock_khz;
    uint32_t memory_clock_khz; /* the peak in bytes a second is 2 * 1000 * this * memory_bus_bits / 8 */
    uint32_t memory_bus_bits;
    uint32_t l2_bytes;
    uint32_t constant_bytes;
    uint32_t async_engines;
    uint32_t fp32_per_fp64; /* the ratio of their peak rates */
    uint32_t warp_size;
    uint32_t threads_per_sm;
    uint32_t blocks_per_sm;
    uint32_t registers_per_sm;
    uint32_t shared_per_sm;
    uint32_t threads_per_block;
    uint32_t registers_per_block;
    uint32_t shared_per_block;
    uint32_t shared_per_block_optin;
    uint32_t reserved_shared_per_block;
    uint32_t max_block[3];
    uint32_t max_grid[3];
    uint32_t unused;
};

enum param_kind { PARAM_BYTES, PARAM_UNSIGNED, PARAM_SIGNED, PARAM_FLOAT };

struct frame_param {
    uint32_t offset;
    uint32_t size;
    uint32_t kind;
};

enum compiler { COMPILER_NVIDIA, COMPILER_CLANG, COMPILER_GCC };

/* Followed by a struct frame_param for each parameter, if they are known. */
struct frame_kernel {
    uint64_t id;
    uint32_t symbol;
    uint32_t instructions; /* in its PTX */
    uint32_t registers;
    uint32_t spill_bytes; /* local memory beyond what its PTX declares */
    uint32_t shared_bytes;
    uint32_t param_count;
    uint32_t local_bytes; /* of a thread, spills included */
    uint8_t is_unread;    /* it has no instructions, but not for want of PTX */
    uint8_t has_children; /* it launches kernels */
    uint16_t compiler;    /* enum compiler */
};

/* Followed by a struct spliced. */
struct frame_spliced {
    uint32_t kernel;
    uint32_t from_cache;
};

/* These two have the numbers that Nsight Systems gives them. */
enum memory_kind {
    MEMORY_KIND_PAGEABLE = 0,
    MEMORY_KIND_PINNED = 1,
    MEMORY_KIND_DEVICE = 2,
    MEMORY_KIND_ARRAY = 3,
    MEMORY_KIND_MANAGED = 4,
    MEMORY_KIND_UNKNOWN = 7,
};

enum copy_kind {
    COPY_UNKNOWN = 0,
    COPY_HOST_TO_DEVICE = 1,
    COPY_DEVICE_TO_HOST = 2,
    COPY_HOST_TO_ARRAY = 3,
    COPY_ARRAY_TO_HOST = 4,
    COPY_ARRAY_TO_ARRAY = 5,
    COPY_ARRAY_TO_DEVICE = 6,
    COPY_DEVICE_TO_ARRAY = 7,
    COPY_DEVICE_TO_DEVICE = 8,
    COPY_HOST_TO_HOST = 9,
    COPY_PEER_TO_PEER = 10,
};

/* A release repeats its allocation, but for `time_ns`. The call that made either is a FRAME_CALL. */
struct frame_allocation {
    uint64_t base;
    uint64_t bytes;
    uint32_t name; /* a text, for a module's variable */
    uint32_t kind; /* enum memory_kind */
    int64_t time_ns;
    int32_t device; /* or -1 for the host's memory */
    uint32_t
        is_replaced; /* of a release: it was not freed, but is listed anew, or by a pool's pieces of it */
};

/* Where a tensor that a launch was given starts, and the memory that it is a view of, if that is known. */
struct frame_tensor {
    uint64_t address;
    uint64_t base;
    uint64_t bytes;
};

/* Followed by the kernel's packed arguments. It gets a FRAME_RESULT if it is probed or `untimed` is 0, unless
 * the process dies first. */
struct frame_launch {
    struct host_call call;
    struct device_place place;
    uint64_t nth;
    uint32_t kernel;
    uint32_t label;
    uint32_t grid[3];
    uint32_t block[3];
    uint32_t cluster[3]; /* as the launch or .blocksareclusters gave it, else zeros */
    uint32_t shared;     /* dynamic */
    uint32_t blocks_per_sm;
    uint32_t reason;  /* a text: why it was not probed */
    uint32_t untimed; /* a text: why it is not timed */
    uint32_t range;   /* a text: the innermost NVTX range */
    uint8_t chosen;
    uint8_t probed;
    uint8_t cooperative;
    uint8_t programmatic; /* it may start before the kernel ahead of it has ended */

    /* The rest is of a Python program's launches. */
    uint32_t file; /* a text: of the user's line */
    uint32_t line;
    uint32_t operator_name; /* a text, such as "aten::addmm" */
    uint32_t source;        /* a text: the file in the run that holds the kernel's generated source */
    /* A text with a line for each tensor: its name, type, sizes, strides and the bytes of an element. Tabs
     * part those, and ", " the numbers of a list. */
    uint32_t tensors;
    uint32_t tensor_places; /* a text that holds a struct frame_tensor for each, if a script may ask */
    uint16_t is_trial;      /* an autotuner was timing it */

    uint16_t is_light; /* if probed, it went without the probes of costly scripts */
    uint32_t probed_blocks_per_sm;
    uint32_t unused;
};

/* A launch of the program's that the driver would not take. */
struct frame_refusal {
    uint32_t kernel;
    uint32_t error;          /* a text, such as "CUDA_ERROR_INVALID_VALUE" */
    uint32_t is_passed_over; /* it was not chosen */
    uint32_t unused;
};

/* Followed by a message for the user. */
struct frame_notice {
    uint32_t fails_run;
    uint32_t is_remark; /* nothing is missing from the run, so --strict lets it pass */
};

enum range_kind { RANGE_MARK, RANGE_PUSHED, RANGE_STARTED };

/* An NVTX range or mark. It is written when it ends, so an inner range comes before its outer one. */
struct frame_range {
    int64_t start_ns;
    int64_t end_ns; /* of a mark, its start */
    uint32_t kind;
    uint32_t text;
    uint32_t domain; /* a text, or 0 for the default one */
    uint32_t thread;
    uint32_t end_thread;
    uint32_t depth; /* of a pushed range in its thread and domain, from 0 */
    uint32_t category;
    uint32_t color;      /* ARGB, or 0 */
    uint32_t unfinished; /* it was still open when the process ended, at `end_ns` */
    uint32_t unused;
};

enum call_purpose {
    CALL_WAITS_FOR_CONTEXT,
    CALL_WAITS_FOR_STREAM,
    CALL_WAITS_FOR_EVENT,
    CALL_ALLOCATES,
    CALL_FREES
};

/* A call that succeeded and gave the device no kernel, copy or memset. */
struct frame_call {
    struct host_call call;
    struct device_place place; /* `stream` only if it waits for one; `context` is 0 if there was none */
    uint32_t purpose;
    uint32_t unused;
};

/* Followed by whole records of one map. A launch may have many of these, all before its result. */
struct frame_records {
    uint64_t launch;
    uint64_t dropped;
    uint32_t map;
    uint32_t count;
    uint32_t checksum; /* see journal_checksum */
    uint32_t unused;
    uint64_t thinned; /* records that a sample leaves out */
};

struct frame_result {
    uint64_t launch;
    struct device_span span;
    uint64_t unknown_tensor_copies;
    uint32_t lost; /* a text: why its maps could not be read */
    uint32_t unused;
};

/* Followed by what a script's `result` callback returned, as LuaJIT's string.buffer encodes it. */
struct frame_returned {
    uint64_t launch;
    uint32_t script;
    uint32_t checksum;
};

struct frame_end {
    uint64_t launches_bytes; /* NAME.launches is at least this long */
};

/* So many more of the next three frames are to come, unless the process dies first. */
struct frame_under_way {
    uint64_t operations;
};

/* What the next three frames begin with. Each is written once its operation has ended, so they are not in
 * the order of their calls. None is written under --no-timing. It never grows. */
struct frame_operation {
    struct host_call call;
    struct device_place place;
    struct device_span span;
    uint32_t range; /* a text: the innermost NVTX range */
    uint32_t unused;
};

/* A batch gives one of these for each kind of copy in it, all with the times of the whole batch. */
struct frame_copy {
    struct frame_operation operation;
    uint64_t bytes;
    uint32_t count;    /* of copies: 1, but for a batch */
    uint8_t kind;      /* enum copy_kind; managed memory counts as the device's */
    uint8_t from_kind; /* enum memory_kind */
    uint8_t to_kind;
    uint8_t blocking;    /* the call was not an ...Async one */
    int32_t from_device; /* or -1 for the host's memory */
    int32_t to_device;
};

struct frame_memset {
    struct frame_operation operation;
    uint64_t bytes;
    uint32_t value;
    uint8_t element_bytes;
    uint8_t memory_kind;
    uint16_t unused;
};

/* The launch of a graph whose nodes could not be timed one by one. They are listed too, as untimed. */
struct frame_graph {
    struct frame_operation operation;
    uint32_t reason; /* a text */
    uint32_t unused;
};

/* One frame, as it is read. */
struct frame {
    uint32_t type;
    uint32_t size;
    uint32_t head_size;
    const char *bytes; /* until the next read; of a FRAME_RECORDS, only its struct */
    uint64_t offset;   /* of `bytes` in the file */
};

#endif
