#include "cpu/engine/state/chip.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>

enum { KIB = 1024, DEVICES = 32, PORT_BYTES = 64, REQUESTS_IN_A_TURN = 8 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct chip *idle_chips[DEVICES];
static bool flushed[DEVICES];

static void chip_free(struct chip *chip)
{
    for (uint32_t i = 0; chip && i < MAX_SMS && chip->sms[i]; i++) {
        tags_free(&chip->sms[i]->l1);
        buffer_free(&chip->sms[i]->passed);
        free(chip->sms[i]);
    }
    if (chip)
        l2_free(&chip->l2);
    free(chip);
}

void engine_flush_caches(uint32_t ordinal)
{
    pthread_mutex_lock(&lock);
    flushed[ordinal] = true;
    pthread_mutex_unlock(&lock);
}

static bool start_sm(struct chip *chip, uint32_t index)
{
    struct sm *sm = chip->sms[index] ? chip->sms[index] : (chip->sms[index] = calloc(1, sizeof *sm));
    if (!sm)
        return false;
    sm->calendar.end = sm->fills = sm->absent_reads = sm->writes = 0;
    sm->last_loads[0] = sm->last_loads[1] = 0;
    sm->owed = 0;
    memset(sm->calendar.bygone, 0, sizeof sm->calendar.bygone);
    buffer_truncate(&sm->passed, 0);
    return tags_reset(&sm->l1, chip->l1_lines);
}

static float sector_cycles(const struct gpu *gpu, uint32_t gb_s, uint32_t sharers)
{
    return SECTOR_BYTES * (float)gpu->mhz / 1000 / (float)gb_s * (float)sharers;
}

static void share_out(struct chip *chip, uint32_t busy_sms)
{
    const struct gpu *gpu = &chip->gpu;
    chip->l2_sector_cycles =
        fmaxf(sector_cycles(gpu, gpu->l2_gb_s, busy_sms), (float)SECTOR_BYTES / PORT_BYTES);
    chip->dram_sector_cycles = sector_cycles(gpu, gpu->dram_gb_s, busy_sms);
}

/* A launch that runs beside another gets caches of its own. */
struct chip *chip_borrow(const struct engine_device *device, uint32_t ordinal, uint32_t sm_count,
                         uint64_t shared_bytes_per_sm)
{
    const struct gpu *gpu = &device->gpu;
    pthread_mutex_lock(&lock);
    struct chip *chip = idle_chips[ordinal];
    bool is_warm = chip && !flushed[ordinal] && !device->cold && memcmp(&chip->gpu, gpu, sizeof *gpu) == 0;
    idle_chips[ordinal] = NULL;
    flushed[ordinal] = false;
    pthread_mutex_unlock(&lock);
    if (!chip && !(chip = calloc(1, sizeof *chip)))
        return NULL;
    chip->gpu = *gpu;
    chip->sm_count = sm_count;
    chip->l1_lines = gpu_l1_bytes(gpu, shared_bytes_per_sm) / LINE_BYTES;
    chip->request_cycles = 32.0f / (float)gpu->memory_lanes;
    chip->wavefront_cycles = (float)LINE_BYTES / (float)gpu->l1_bytes;
    chip->read_rate = chip->write_rate = 0;
    chip->dram_sectors = 0;
    share_out(chip, sm_count);
    bool ok = is_warm || l2_reset(&chip->l2, (uint64_t)gpu->l2_kib * KIB / LINE_BYTES, gpu->l2_halves);
    for (uint32_t i = 0; ok && i < sm_count; i++)
        ok = start_sm(chip, i);
    if (ok)
        return chip;
    chip_free(chip);
    return NULL;
}

void chip_return(struct chip *chip, uint32_t ordinal)
{
    pthread_mutex_lock(&lock);
    struct chip *older = idle_chips[ordinal];
    idle_chips[ordinal] = chip;
    pthread_mutex_unlock(&lock);
    chip_free(older);
}

/* The SMs take turns, and each gets through its requests at an even pace. */
static void serve_requests(struct chip *chip, uint64_t *read, uint64_t *written)
{
    uint64_t turns = 0, served[MAX_SMS] = {0};
    for (uint32_t i = 0; i < chip->sm_count; i++)
        turns = larger(turns, divide_up(BUFFER_COUNT(chip->sms[i]->passed, uint64_t), REQUESTS_IN_A_TURN));
    for (uint64_t turn = 0; turn < turns; turn++) {
        for (uint32_t i = 0; i < chip->sm_count; i++) {
            const uint64_t *requests = BUFFER_ITEMS(chip->sms[i]->passed, uint64_t);
            uint64_t count = BUFFER_COUNT(chip->sms[i]->passed, uint64_t), end = count * (turn + 1) / turns;
            for (uint64_t at = served[i]; at < end; at++) {
                const uint64_t *next_turn = &requests[smaller(at + (end - served[i]), count - 1)];
                l2_expect(&chip->l2, *next_turn >> 8);
                __builtin_prefetch(&requests[smaller(at + UINT64_C(2) * REQUESTS_IN_A_TURN, count - 1)]);
                struct l2_outcome outcome = l2_touch(&chip->l2, i, requests[at] >> 8,
                                                     requests[at] & ALL_SECTORS, requests[at] >> 4 & 15, 0);
                *read += outcome.read;
                *written += outcome.written[0] + outcome.written[1];
            }
            served[i] = end;
        }
    }
}

void chip_end_round(struct chip *chip, uint32_t busy_sms)
{
    uint64_t read = 0, written = 0, absent_reads = 0, writes = 0;
    serve_requests(chip, &read, &written);
    for (uint32_t i = 0; i < chip->sm_count; i++) {
        absent_reads += chip->sms[i]->absent_reads;
        writes += chip->sms[i]->writes;
    }
    float paid = chip->read_rate * (float)absent_reads + chip->write_rate * (float)writes;
    float shortfall = ((float)(read + written) - paid) / (float)larger(absent_reads + writes, 1);
    for (uint32_t i = 0; i < chip->sm_count; i++) {
        struct sm *sm = chip->sms[i];
        sm->owed += shortfall * (float)(sm->absent_reads + sm->writes);
        sm->absent_reads = sm->writes = 0;
        buffer_truncate(&sm->passed, 0);
    }
    share_out(chip, (uint32_t)larger(busy_sms, 1));
    chip->dram_sectors += (double)(read + written);
    if (absent_reads)
        chip->read_rate = fminf((float)read / (float)absent_reads, 1);
    if (writes)
        chip->write_rate = fminf((float)written / (float)writes, 1);
}

uint64_t chip_dram_end(const struct chip *chip)
{
    double cycles = chip->dram_sectors * sector_cycles(&chip->gpu, chip->gpu.dram_gb_s, 1);
    return cycles > 0 ? (uint64_t)cycles + chip->gpu.dram_cycles : 0;
}
