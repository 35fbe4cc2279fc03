/* What an access costs in L1's banks and tags, in L2 and in DRAM, and when its data arrive. */
#include "cpu/engine/state/timing.h"

#define ALWAYS_INLINE static inline __attribute__((always_inline))

enum {
    LINES_PER_CYCLE = 4, /* whose tags L1 looks up */
    RELOADS_IN_FLIGHT = 8,
    FUEL_PER_ACCESS = 32, /* so that the warps of an SM take turns at L1, as they do on hardware */
};

/* A pattern's lines are counted from this far before the first lane's, as others may lie on either side. */
#define LEAD_BYTES (UINT32_C(1) << 31)

static void digest_lines(struct pattern *pattern)
{
    pattern->digest = 0;
    for (uint32_t i = 0; i < pattern->line_count; i++)
        pattern->digest = (pattern->digest + pattern->lines[i]) * UINT64_C(0x9e3779b97f4a7c15);
}

static __attribute__((noinline)) void work_out(struct pattern *pattern, struct request request,
                                               uint32_t origin, uint32_t kind)
{
    for (uint32_t lane = 0; lane < LANES; lane++)
        pattern->addresses[lane] = request.addresses[lane] - origin;
    request.addresses = pattern->addresses;
    pattern->lanes = request.lanes;
    pattern->kind = kind;
    pattern->wavefronts = (float)request_wavefronts(request);
    pattern->line_count = kind & 1 ? request_lines(request, pattern->lines) : 0;
    pattern->wavefronts = greater(pattern->wavefronts, (float)pattern->line_count / LINES_PER_CYCLE);
    digest_lines(pattern);
}

/* Warps repeat a few patterns of addresses, so the last ones are remembered. Only the offset within a line of
 * the first lane matters to global memory, and not even that to the banks. */
ALWAYS_INLINE const struct pattern *pattern_of(struct warp *warp, struct request request, uint32_t origin,
                                               bool is_global)
{
    typedef uint32_t four __attribute__((vector_size(16), aligned(4), may_alias));
    const uint32_t *at = request.addresses;
    uint32_t kind = request.width << 8 | request.touch << 2 | request.is_matrix << 1 | is_global;
    uint32_t hash = (kind ^ request.lanes) + (at[1] - origin) + 3 * (at[10] - origin) + 7 * (at[31] - origin);
    struct pattern *pattern = &warp->worker->patterns[hash * UINT32_C(0x9e3779b1) >> (32 - PATTERN_BITS)];
    four differs = {pattern->lanes ^ request.lanes, pattern->kind ^ kind};
#pragma GCC unroll 8
    for (int i = 0; i < LANES / 4; i++)
        differs |= (((const four *)at)[i] - origin) ^ ((const four *)pattern->addresses)[i];
    if (differs[0] | differs[1] | differs[2] | differs[3])
        work_out(pattern, request, origin, kind);
    return pattern;
}

static void charge_wavefronts(struct warp *warp, float count)
{
    warp->burst.demand.cycles[RESOURCE_L1] += count * warp->worker->launch->chip->wavefront_cycles;
}

/* A stretch has already paid for the instruction itself. */
static void charge_replays(struct warp *warp, float wavefronts)
{
    const struct chip *chip = warp->worker->launch->chip;
    float cycles = wavefronts * chip->wavefront_cycles - chip->request_cycles;
    warp->burst.demand.cycles[RESOURCE_L1] += cycles > 0 ? cycles : 0;
}

static bool is_merged_away(struct touching how, uint32_t first_address)
{
    return how.merged == 0 || (how.unrolled && first_address & (uint32_t)(how.merged - 1));
}

void charge_shared(struct warp *warp, const uint32_t *addresses, uint32_t lanes, uint32_t width)
{
    const struct touching how = warp->step->touching;
    uint32_t first = addresses[first_lane(lanes)];
    if (is_merged_away(how, first))
        return;
    struct request request = {addresses, lanes, how.merged > 0 ? (uint32_t)how.merged : width, how.touch,
                              how.is_matrix};
    charge_replays(warp,
                   pattern_of(warp, request, first & -(uint32_t)larger(request.width, 4), false)->wavefronts);
}

void charge_one_wavefront(struct warp *warp, uint32_t first_address)
{
    if (!is_merged_away(warp->step->touching, first_address))
        charge_replays(warp, 1);
}

/* The cycles of DRAM that a request pays for. It also pays off up to as much again of what its SM owes. */
ALWAYS_INLINE float pay_for_dram(const struct chip *chip, float *owed, uint32_t sectors, float rate)
{
    float due = (float)sectors * rate, extra = lesser((float)sectors, greater(-due, *owed));
    *owed -= extra;
    return (due + extra) * chip->dram_sector_cycles;
}

/* Takes that many of l2_request(), all with the same `touch`. Returns the longest latency. */
ALWAYS_INLINE float pass_to_l2(struct warp *warp, const uint64_t *requests, uint32_t count, enum touch touch)
{
    const struct chip *chip = warp->worker->launch->chip;
    struct sm *sm = warp->block->model;
    uint64_t *kept = buffer_extend(&sm->passed, count * sizeof *requests);
    if (!kept)
        fault_out_of_memory(warp->worker);
    float *cycles = warp->burst.demand.cycles, l2 = cycles[RESOURCE_L2], dram = cycles[RESOURCE_DRAM];
    float owed = sm->owed;
    uint32_t latency = 0, near_cycles = chip->gpu.l2_cycles;
    touch &= ~TOUCH_PAST_L1;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t sectors = (kept[i] = requests[i]) & ALL_SECTORS, asked = count_sectors(sectors);
        struct l2_places places = {0};
        l2 += (float)asked * chip->l2_sector_cycles;
        if (touch != TOUCH_LOAD) {
            sm->writes += asked;
            dram += pay_for_dram(chip, &owed, asked, chip->write_rate);
        }
        if (touch != TOUCH_STORE)
            places = l2_find(&chip->l2, warp->block->sm, requests[i] >> 8, sectors);
        if (places.absent) {
            sm->absent_reads += count_sectors(places.absent);
            dram += pay_for_dram(chip, &owed, count_sectors(places.absent), chip->read_rate);
        }
        latency = (uint32_t)larger(latency, places.absent ? chip->gpu.dram_cycles
                                            : places.far  ? 2 * near_cycles
                                                          : near_cycles);
    }
    cycles[RESOURCE_L2] = l2;
    cycles[RESOURCE_DRAM] = dram;
    sm->owed = owed;
    return (float)latency;
}

static float pass_line(struct warp *warp, uint64_t line, uint32_t sectors, enum touch touch)
{
    uint64_t request = l2_request(line, sectors, touch);
    return pass_to_l2(warp, &request, 1, touch);
}

static void signal_after(struct warp *warp, uint32_t board, float latency)
{
    struct burst *burst = &warp->burst;
    bool is_first = !(burst->in_flight >> board & 1);
    burst->latency[board] = is_first || latency > burst->latency[board] ? latency : burst->latency[board];
    burst->issued[board] = burst->hoisted_to;
    burst->in_flight |= 1u << board;
}

/* Returns how many requests go on to L2. The host fetches their tags meanwhile. */
ALWAYS_INLINE uint32_t pass_l1(struct warp *warp, const struct pattern *pattern, uint64_t first_line,
                               enum touch touch, uint64_t *requests)
{
    const struct l2 *l2 = &warp->worker->launch->chip->l2;
    uint32_t count = 0, warp_number = (uint32_t)warp->block->cluster->number * LANES + warp->index + 1;
    for (uint32_t i = 0; i < pattern->line_count; i++) {
        uint64_t line = first_line + (pattern->lines[i] >> 4);
        uint32_t sectors = pattern->lines[i] & ALL_SECTORS;
        uint32_t passed = l1_touch(&warp->block->model->l1, line, sectors, touch, warp_number).passed;
        if (!passed)
            continue;
        if ((touch & ~TOUCH_PAST_L1) != TOUCH_STORE)
            l2_expect(l2, line);
        requests[count++] = l2_request(line, passed, touch);
    }
    return count;
}

static void charge_lines(struct warp *warp, const struct pattern *pattern, uint64_t origin)
{
    const struct touching how = warp->step->touching;
    struct sm *sm = warp->block->model;
    /* What one of the SM's last two loads asked for is still in L1. */
    uint64_t digest = how.touch == TOUCH_LOAD ? pattern->digest + origin : 0, requests[LANES];
    bool is_repeat = digest && (digest == sm->last_loads[0] || digest == sm->last_loads[1]);
    sm->last_loads[1] = sm->last_loads[0];
    sm->last_loads[0] = digest;
    uint32_t count = is_repeat ? 0 : pass_l1(warp, pattern, origin / LINE_BYTES, how.touch, requests);
    float latency = (float)warp->worker->launch->chip->gpu.l1_cycles;
    charge_replays(warp, pattern->wavefronts);
    if (count) {
        uint32_t filled = 0;
        for (uint32_t i = 0; how.touch == TOUCH_LOAD && i < count; i++)
            filled += count_sectors(requests[i] & ALL_SECTORS);
        charge_wavefronts(warp, (float)filled * SECTOR_BYTES / LINE_BYTES);
        sm->fills += count;
        latency = greater(latency, pass_to_l2(warp, requests, count, how.touch));
    }
    if (how.scoreboard <= COPY_SCOREBOARD)
        signal_after(warp, how.scoreboard, latency + pattern->wavefronts);
    warp->fuel -= FUEL_PER_ACCESS;
}

void charge_global(struct warp *warp, uint64_t base, const uint32_t *offsets, uint32_t lanes, uint32_t width)
{
    const struct touching how = warp->step->touching;
    if (how.merged == 0)
        return;
    uint64_t origin = (base + offsets[first_lane(lanes)]) / LINE_BYTES * LINE_BYTES - LEAD_BYTES;
    struct request request = {offsets, lanes, width, how.touch, false};
    charge_lines(warp, pattern_of(warp, request, (uint32_t)(origin - base), true), origin);
}

void charge_global_words(struct warp *warp, uint64_t address, uint32_t count)
{
    if (warp->step->touching.merged == 0)
        return;
    uint32_t skipped = address % LINE_BYTES, first = LEAD_BYTES / LINE_BYTES;
    uint32_t sectors = (2u << (skipped + 4 * count - 1) / SECTOR_BYTES) - (1u << skipped / SECTOR_BYTES);
    struct pattern pattern;
    pattern.wavefronts = 1;
    pattern.line_count = sectors > ALL_SECTORS ? 2 : 1;
    pattern.lines[0] = first << 4 | (sectors & ALL_SECTORS);
    pattern.lines[1] = (first + 1) << 4 | sectors >> 4;
    digest_lines(&pattern);
    /* The next warp is likely to want what follows. */
    if (count == LANES)
        __builtin_prefetch(tags_set(&warp->block->model->l1, address / LINE_BYTES + pattern.line_count));
    charge_lines(warp, &pattern, address - skipped - LEAD_BYTES);
}

void charge_range(struct warp *warp, uint64_t address, uint64_t bytes, enum touch touch)
{
    if (!warp->block->model)
        return;
    for (uint64_t end = address + bytes, next; address < end; address = next) {
        next = smaller(address / LINE_BYTES * LINE_BYTES + LINE_BYTES, end);
        uint32_t sectors = (2u << (next - 1) / SECTOR_BYTES % 4) - (1u << address / SECTOR_BYTES % 4);
        signal_after(warp, COPY_SCOREBOARD, pass_line(warp, address / LINE_BYTES, sectors, touch));
    }
    charge_wavefronts(warp, (float)bytes / LINE_BYTES);
}

void charge_spills(struct warp *warp, enum touch touch)
{
    const struct launch *launch = warp->worker->launch;
    const struct block *block = warp->block;
    uint32_t declared = launch->program->resources.local_bytes, all = launch->request->local_bytes;
    if (!block->model || all <= declared || list_count(&launch->program->routines) != 1)
        return;
    uint64_t words = (all - declared) / 4;
    uint64_t place =
        ((uint64_t)block->sm * launch->resident + block->cluster->slot) * launch->block_warps + warp->index;
    for (uint64_t line = place * words + 1; line <= (place + 1) * words; line++) {
        uint32_t passed =
            l1_touch(&block->model->l1, line, ALL_SECTORS, touch, (uint32_t)block->cluster->number).passed;
        float latency = passed ? pass_line(warp, line, passed, touch) : 0;
        warp->burst.alone += 1 + (touch == TOUCH_LOAD ? latency / RELOADS_IN_FLIGHT : 0);
        warp->burst.demand.cycles[RESOURCE_L1] += launch->chip->request_cycles;
    }
}

/* Local memory is taken to stay in L1, and constants in their own cache. */
void traffic_charge(struct warp *warp, const struct traffic *traffic, uint32_t width)
{
    if (!warp->block->model || !traffic->count || warp->step->mode.space == PTX_SPACE_CONST)
        return;
    uint32_t lanes = ALL_LANES >> (LANES - traffic->count);
    if (traffic->space == PTX_SPACE_GLOBAL)
        charge_global(warp, traffic->base, traffic->offsets, lanes, width);
    else if (traffic->space == PTX_SPACE_SHARED)
        charge_shared(warp, traffic->offsets, lanes, width);
    else if (traffic->space == PTX_SPACE_LOCAL)
        charge_replays(warp, (float)traffic->count / 4);
}
