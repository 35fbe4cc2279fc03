/* What the time model keeps of a device: its caches, and how busy each SM is when.
 * docs/internals/model.md explains the whole. */
#ifndef NEUTRINO_CPU_ENGINE_STATE_CHIP_H
#define NEUTRINO_CPU_ENGINE_STATE_CHIP_H

#include "cpu/engine/engine.h"
#include "model/caches.h"
#include "model/costs.h"

/* An SM has all of the first six, and a share of the last two. */
enum resource {
    RESOURCE_ISSUE,
    RESOURCE_FLOAT,
    RESOURCE_INTEGER,
    RESOURCE_SPECIAL,
    RESOURCE_HEAVY, /* FP64 and tensor cores */
    RESOURCE_L1,
    RESOURCE_L2,
    RESOURCE_DRAM,
    RESOURCES,
};

/* The cycles for which some work keeps each resource busy. */
struct demand {
    float cycles[RESOURCES];
};

/* Unlike fminf and fmaxf, these are one instruction. */
static inline float lesser(float a, float b)
{
    return a < b ? a : b;
}

static inline float greater(float a, float b)
{
    return a > b ? a : b;
}

enum { PERIOD_CYCLES = 256, PERIODS = 1024 };

/* The host runs warps out of modelled order, so each books its work in whatever room the earlier ones left.
 */
struct calendar {
    uint64_t end;             /* the first period that has no entry */
    double bygone[RESOURCES]; /* booked in the periods that have left the ring */
    float earliest[PERIODS];  /* the cycle of each period from which it is in use */
    struct demand booked[PERIODS];
};

struct sm {
    struct calendar calendar;
    struct tags l1;
    uint64_t last_loads[2];
    uint64_t fills;        /* of lines in L1 */
    struct buffer passed;  /* uint64_t: the requests to L2 in this round; see l2_request */
    uint64_t absent_reads; /* sectors of those that L2 did not have when the round began */
    uint64_t writes;
    float owed; /* sectors of DRAM that its earlier requests paid too little for, or if negative too much */
};

/* L2 changes only between rounds, so no time depends on which host thread runs first. Until then an SM pays
 * for DRAM at the rates of the round before, and later makes up the difference. */
struct chip {
    struct gpu gpu;
    struct l2 l2;
    uint32_t sm_count; /* that the launch uses */
    uint32_t l1_lines;
    float request_cycles; /* of L1, at the least */
    float wavefront_cycles;
    float l2_sector_cycles; /* of an SM's share */
    float dram_sector_cycles;
    float read_rate; /* DRAM's sectors for each absent one */
    float write_rate;
    double dram_sectors;
    struct sm *sms[MAX_SMS];
};

/* For one launch, with L1 empty and L2 as the device's last launch left it. NULL if memory ran out. */
struct chip *chip_borrow(const struct engine_device *device, uint32_t ordinal, uint32_t sm_count,
                         uint64_t shared_bytes_per_sm);
void chip_return(struct chip *chip, uint32_t ordinal);

/* Runs the round's requests through L2, and sets the rates at which that many SMs go on. */
void chip_end_round(struct chip *chip, uint32_t busy_sms);

/* The cycle before which DRAM cannot have served the launch. */
uint64_t chip_dram_end(const struct chip *chip);

/* What `passed` holds. */
static inline uint64_t l2_request(uint64_t line, uint32_t sectors, enum touch touch)
{
    return line << 8 | touch << 4 | sectors;
}

/* When work that starts then is done, if alone it would take `alone` cycles. */
double calendar_book(struct calendar *calendar, double start, float alone, const struct demand *demand);

#endif
