/* The state of a running launch.
 *
 * A launch deals its clusters out to processors in turn. A processor is one SM, or as many as a cluster has
 * blocks, and is run by one host thread at a time. So nothing within a cluster needs a lock, and no
 * modelled time depends on the host. A launch without clusters has clusters of one block. */
#ifndef NEUTRINO_CPU_ENGINE_STATE_MACHINE_H
#define NEUTRINO_CPU_ENGINE_STATE_MACHINE_H

#include "cpu/engine/memory/space.h"
#include "cpu/engine/state/chip.h"
#include "cpu/engine/state/lanes.h"
#include "cpu/engine/state/module.h"

#include <pthread.h>
#include <setjmp.h>

enum { MAX_RESIDENT = 32, BARRIERS = 16, GROUP_WARPS = 4, WINDOWS = 32, POLLS = 4 };

/* Lanes of a warp that execute together. */
struct path {
    const struct step *next;
    uint32_t lanes;
    uint32_t frame; /* its first row in the warp's stack */
    bool at_sync;   /* `next` is waiting for other lanes */
};

/* A place where lanes that diverged wait for each other. */
struct join {
    const struct step *at;
    uint32_t frame;
    uint32_t expected;
    uint32_t arrived;
    uint32_t spins; /* of other lanes, while some have waited here */
};

/* Rows that grow on demand. */
struct row_stack {
    uint32_t (*rows)[LANES];
    uint32_t capacity;
};

enum warp_state { WARP_READY, WARP_AT_BARRIER, WARP_AT_CLUSTER_BARRIER, WARP_EXITED };

/* Why a loop seems to be waiting for somebody else. */
enum spin { SPIN_NONE, SPIN_ON_MBARRIER = 1, SPIN_ON_MEMORY = 2 };

/* What one instruction last read from memory that others may change. */
struct poll {
    const struct step *step;
    uint64_t hash;
};

enum { COPY_SCOREBOARD = SCOREBOARDS, NO_SCOREBOARD };

/* A warp's work since its clock was last settled; see timing.h. Floats are cycles from then. */
struct burst {
    struct demand demand;
    float alone;
    float hoisted_to;   /* when the loads that come now can be issued */
    uint32_t in_flight; /* a bit for each scoreboard with a load in this burst */
    float issued[COPY_SCOREBOARD + 1];
    float latency[COPY_SCOREBOARD + 1];
    uint64_t ready[COPY_SCOREBOARD + 1]; /* the cycle in which the loads of earlier bursts arrive */
    uint64_t turn_began;
    bool is_polling; /* an mbarrier, which costs nothing */
};

struct warp {
    char *banks[BANK_COUNT]; /* each less its own number, so that adding a row_id gives the row */
    const struct step *step; /* the one being executed, unless it is pure */
    uint32_t mask;           /* the lanes that execute it */
    uint32_t alive;
    int32_t fuel;  /* backward branches and calls left in this turn */
    uint32_t spin; /* enum spin, since the turn began */
    uint64_t clock;
    uint32_t executed; /* instructions, from a start that differs between warps */
    struct worker *worker;
    struct block *block;
    uint32_t index; /* within the block */
    enum warp_state state;

    struct path path;
    uint32_t parked_count;
    uint32_t join_count;
    bool polled; /* both since the turn began */
    bool changed_memory;

    uint32_t barrier;       /* the one that it waits at */
    uint32_t barrier_votes; /* for bar.red: how many of how many threads said yes */
    uint32_t barrier_threads;
    uint32_t cluster_phase; /* in which it last arrived, counted from 1 */

    struct row_stack registers;
    struct row_stack local; /* word N of a lane's local memory is in row N */
    uint32_t local_rows;    /* that this block has used */
    uint32_t local_top[LANES];
    uint32_t (*specials)[LANES];
    struct async_copies *copies; /* NULL until the first */

    struct burst burst;
    struct poll polls[POLLS];
    struct path parked[LANES];
    struct join joins[LANES];
};

struct barrier {
    uint32_t arrived;  /* warps */
    uint32_t visitors; /* a bit for each of those */
    uint32_t gone;     /* how many of them have exited since */
    uint32_t expected; /* warps; 0 for all that have not exited */
    uint32_t threads;
    uint32_t votes;
    uint64_t clock;
};

/* Of the mbarriers whose addresses share their low bits. */
enum { PHASE_CLOCKS = 64 };
struct phase_clock {
    uint64_t latest_arrival;
    uint64_t completed;
};

struct block {
    struct sm *model;
    struct cluster *cluster;
    struct warp *warps;
    char *shared;                        /* from address 0 */
    struct tensor_memory *tensor_memory; /* NULL until it is first used */
    uint32_t (*specials)[LANES];
    uint32_t rank;
    uint32_t id[3];
    uint32_t sm;
    uint32_t warp_count;
    uint32_t live_warps;
    uint32_t grid_arrivals;   /* at grid.sync() */
    uint32_t barriers_in_use; /* one bit for each at which some warp has arrived */
    struct barrier
        barriers[BARRIERS + LANES / GROUP_WARPS]; /* the named ones, then one for each warp group */
    struct phase_clock phase_clocks[PHASE_CLOCKS];
};

struct cluster {
    struct cluster *next_spare;
    struct block *blocks;
    uint64_t number;
    uint32_t id[3];
    uint32_t slot;
    uint32_t live_warps;
    uint64_t clock; /* of its latest warp */
    uint32_t phase; /* of its barrier, from 1 */
    uint32_t arrived_warps;
    uint64_t barrier_clock;
    uint32_t idle_rounds;    /* in which its warps did nothing but find mbarriers incomplete */
    struct buffer transfers; /* asynchronous operations that will signal an mbarrier */
    struct buffer issued;    /* those of tcgen05 that have yet to run */
    uint64_t finished;       /* and how many have */
};

struct processor {
    _Alignas(64) bool finished;
    uint32_t allowance; /* instructions left in its turn */
    uint32_t spins;
    uint32_t index;
    uint32_t running;
    uint32_t turn;
    uint64_t next_cluster;
    uint64_t cancelled; /* the last so many of its clusters will never start */
    struct cluster *slots[MAX_RESIDENT];
    uint64_t free_at[MAX_RESIDENT];
};

struct launch {
    struct processor *processors;
    const struct engine_launch *request;
    const struct engine_device *device;
    const struct program *program;
    const struct lane_code *code;
    uint32_t (*inputs)[LANES];
    uint64_t grid_workspace;

    uint32_t cluster_shape[3];
    uint32_t cluster_grid[3];
    uint64_t cluster_count;
    uint32_t cluster_blocks;
    uint32_t block_threads;
    uint32_t block_warps;
    uint32_t shared_start;
    uint32_t shared_end;
    uint32_t processor_count;
    uint32_t resident; /* clusters on a processor at once */
    struct chip *chip; /* NULL without the time model */

    atomic_bool stopping;
    atomic_uint unfinished; /* processors */
    _Atomic uint64_t clusters_done;
    atomic_uint possible_grid_syncs; /* the fewest arrivals of any block that has exited */

    pthread_mutex_t lock; /* of what follows */
    struct engine_outcome *outcome;
    struct buffer messages;
    struct buffer message_text;
};

/* What a set of addresses was found to cost; see traffic.c. */
enum { PATTERN_BITS = 7 };
struct pattern {
    uint32_t addresses[LANES];
    uint32_t lanes;
    uint32_t kind;
    float wavefronts;
    uint32_t line_count;
    uint64_t digest; /* of the lines */
    uint32_t lines[LANES];
};

/* A host thread. */
struct worker {
    _Alignas(32) uint32_t scratch[2][LANES];
    struct launch *launch;
    uint64_t instructions;
    uint64_t generation; /* of the address space, when `windows` was last emptied */
    uint64_t clusters_done;
    struct cluster *spares;
    struct buffer line; /* that printf is writing */
    struct window windows[WINDOWS];
    struct pattern patterns[1 << PATTERN_BITS];
    jmp_buf escape; /* from a fault */
};

/* Operand `index` of a step. */
static inline uint32_t *operand(const struct warp *warp, const struct step *step, uint32_t index)
{
    row_id row = step->rows[index];
    return __builtin_assume_aligned(warp->banks[bank_of(row)] + row, 32);
}

static inline uint32_t *input(const struct warp *warp, const struct step *step, uint32_t index)
{
    return operand(warp, step, step->destination_count + index);
}

/* The 64-bit value in sources `index` and `index` + 1. */
static inline uint64_t wide_input(const struct warp *warp, const struct step *step, uint32_t index,
                                  uint32_t lane)
{
    return input(warp, step, index)[lane] | (uint64_t)input(warp, step, index + 1)[lane] << 32;
}

/* Gives those lanes of destination `index` one value. */
static inline void write_lanes(const struct warp *warp, const struct step *step, uint32_t index,
                               uint32_t lanes, uint32_t value)
{
    warp->worker->launch->code->fill(operand(warp, step, index), value, lanes);
}

static inline uint32_t first_lane(uint32_t mask)
{
    return (uint32_t)__builtin_ctz(mask);
}

/* Whether the executing lanes agree on source `index`. */
static inline bool is_uniform_source(const struct warp *warp, const struct step *step, uint32_t index)
{
    const uint32_t *row = input(warp, step, index);
    return !(warp->mask & ~warp->worker->launch->code->equal_lanes(row, row[first_lane(warp->mask)]));
}

static inline uint32_t count_lanes(uint32_t mask)
{
    return (uint32_t)__builtin_popcount(mask);
}

static inline uint32_t predicate(bool truth)
{
    return truth ? UINT32_MAX : 0;
}

static inline bool is_true(uint32_t word)
{
    return word >> 31;
}

/* fault.c. These end the launch, and leave through the worker's `escape`. */
_Noreturn void fault(struct warp *warp, uint32_t lane, enum engine_fault kind, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
_Noreturn void fault_out_of_memory(struct worker *worker);

/* Records a failure, unless there is one already, and tells the workers to stop. */
void launch_fail(struct launch *launch, enum engine_fault kind, const char *message);

void thread_index(const struct warp *warp, uint32_t lane, uint32_t index[3]);

/* warp.c */
void warp_start(struct warp *warp, uint64_t clock);

/* Runs until the warp exits, waits, spins or runs out of fuel. */
void warp_run(struct warp *warp);

/* Makes room for that many rows. Rows may move. */
void row_stack_reserve(struct worker *worker, struct row_stack *stack, uint32_t rows);

/* rounds.c. Returns when the launch has finished or failed. */
void run_rounds(struct launch *launch);

/* processor.c. Gives one cluster a turn; false if it did nothing but spin. */
bool processor_advance(struct worker *worker, struct processor *processor);

/* Cancels a cluster that would have had to wait for a slot, on the processor of `asker`, and gives its first
 * block. False if there is none. */
bool processor_cancel(struct worker *worker, const struct cluster *asker, uint32_t first_block[3]);

/* cluster.c */
struct cluster *cluster_start(struct worker *worker, struct processor *processor, uint32_t slot);
bool cluster_run(struct worker *worker, struct cluster *cluster);
void cluster_free(const struct launch *launch, struct cluster *cluster);

/* barrier.c. Barriers do not wait for a warp that has exited. */
void barriers_forget(struct warp *warp);

/* async.c. Completes what an exiting warp never waited for. */
void async_finish(struct warp *warp);
void async_free(struct async_copies *copies);

/* tensor_memory.c. For the last warp of a block that has some, as it exits. */
void tensor_memory_finish(struct warp *warp);

/* services.c. Moves what the kernel printed to the outcome. */
void messages_deliver(struct launch *launch);

#endif
