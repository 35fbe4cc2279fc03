/* Control flow within a warp.
 *
 * Lanes that branch apart become separate paths, which run one at a time. They meet again at a join, the
 * branch's post-dominator, unless the schedule is adversarial. A .sync instruction holds its path until
 * the lanes that it names have come. When nothing else can run, lanes held at a join go on alone. */
#include "cpu/engine/memory/backing.h"
#include "cpu/engine/state/grid.h"
#include "cpu/engine/state/lanes.h"
#include "cpu/engine/state/timing.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    FUEL = 256,
    ADVERSARIAL_FUEL = 3,
    MAX_STACK_ROWS = 1 << 16,
    PATIENCE = 4096,
    POLLING_TURN_COST = 16, /* a whole turn in which lanes polled, but were not seen to repeat themselves */
    IDLE_SPIN_COST = 64,    /* a loop that changes no memory is more surely waiting */
};

void row_stack_reserve(struct worker *worker, struct row_stack *stack, uint32_t rows)
{
    if (rows <= stack->capacity)
        return;
    uint32_t capacity = rows > 2 * stack->capacity ? rows : 2 * stack->capacity;
    uint32_t(*grown)[LANES] = aligned_alloc(ROW_BYTES, (size_t)capacity * ROW_BYTES);
    if (!grown)
        fault_out_of_memory(worker);
    if (stack->capacity)
        memcpy(grown, stack->rows, (size_t)stack->capacity * ROW_BYTES);
    fill_with_garbage(grown + stack->capacity, (size_t)(capacity - stack->capacity) * ROW_BYTES);
    free(stack->rows);
    *stack = (struct row_stack){grown, capacity};
}

static void select_frame(struct warp *warp, uint32_t frame)
{
    warp->banks[BANK_FRAME] = (char *)(warp->registers.rows + frame);
}

static bool is_adversarial(const struct warp *warp)
{
    return warp->worker->launch->request->adversarial;
}

/* The operand of a step as a path other than the selected one sees it. */
static uint32_t *operand_in(const struct warp *warp, uint32_t frame, const struct step *step, uint32_t index)
{
    row_id row = step->rows[index];
    return bank_of(row) == BANK_FRAME ? warp->registers.rows[frame + index_of(row)]
                                      : operand(warp, step, index);
}

static void copy_lanes(const struct warp *warp, uint32_t *to, const uint32_t *from, uint32_t lanes)
{
    warp->worker->launch->code->blend(to, from, lanes);
}

static void park(struct warp *warp, struct path path)
{
    if (path.lanes)
        warp->parked[warp->parked_count++] = path;
}

static struct path unpark(struct warp *warp, uint32_t index)
{
    struct path path = warp->parked[index];
    memmove(warp->parked + index, warp->parked + index + 1, (--warp->parked_count - index) * sizeof path);
    return path;
}

/* Parks the lanes of the running path that its guard has turned off. They skip the step. */
static void park_unguarded(struct warp *warp)
{
    park(warp, (struct path){warp->step + 1, warp->path.lanes & ~warp->mask, warp->path.frame, false});
    warp->path.lanes = 0;
}

/* ---- Joins ---- */

static struct join *find_join(struct warp *warp, const struct step *at)
{
    for (uint32_t i = warp->join_count; i-- > 0;) {
        struct join *join = &warp->joins[i];
        if (join->at == at && join->frame == warp->path.frame && (join->expected & warp->path.lanes))
            return join;
    }
    return NULL;
}

static void expect_at(struct warp *warp, const struct step *at)
{
    if (is_adversarial(warp))
        return;
    struct join *join = find_join(warp, at);
    if (join)
        join->expected |= warp->path.lanes;
    else if (warp->join_count < COUNT_OF(warp->joins))
        warp->joins[warp->join_count++] = (struct join){at, warp->path.frame, warp->path.lanes, 0, 0};
}

/* Lets those that have arrived go on, and forgets the join if no others are to come. */
static void open_join(struct warp *warp, struct join *join)
{
    park(warp, (struct path){join->at + 1, join->arrived, join->frame, false});
    join->expected &= ~join->arrived;
    join->arrived = join->spins = 0;
    if (!join->expected)
        memmove(join, join + 1, (size_t)(warp->joins + --warp->join_count - join) * sizeof *join);
}

static bool open_innermost_join(struct warp *warp)
{
    for (uint32_t i = warp->join_count; i-- > 0;) {
        if (warp->joins[i].arrived) {
            open_join(warp, &warp->joins[i]);
            return true;
        }
    }
    return false;
}

static void reach_label(struct warp *warp)
{
    struct join *join = find_join(warp, warp->step);
    if (!join)
        return;
    join->expected |= warp->path.lanes;
    join->arrived |= warp->path.lanes;
    warp->path.lanes = 0;
    if (join->arrived == join->expected)
        open_join(warp, join);
}

/* ---- Instructions that wait for lanes ---- */

static const uint32_t *members_of(const struct warp *warp, uint32_t frame, const struct step *step)
{
    return operand_in(warp, frame, step, step->destination_count + step->source_count - 1u);
}

/* Those of `lanes` whose every living member is among `lanes` with the same mask. */
static uint32_t complete_groups(const struct warp *warp, const uint32_t *members, uint32_t lanes)
{
    uint32_t complete = 0;
    for (uint32_t left = lanes; left;) {
        uint32_t named = members[first_lane(left)];
        uint32_t agreeing = warp->worker->launch->code->equal_lanes(members, named) & lanes;
        if (agreeing == (named & warp->alive))
            complete |= agreeing;
        left &= ~agreeing;
    }
    return complete;
}

static bool are_alike(const struct step *a, const struct step *b)
{
    return a->run == b->run && a->destination_count == b->destination_count &&
           a->source_count == b->source_count && a->offset == b->offset &&
           memcmp(&a->mode, &b->mode, sizeof a->mode) == 0;
}

static bool waits_like(const struct path *path, const struct step *step)
{
    return path->at_sync && are_alike(path->next, step);
}

/* Runs a step for lanes that wait at different copies of it, through a frame above all others. */
static void run_gathered(struct warp *warp, const struct step *step, uint32_t lanes)
{
    uint32_t count = step->destination_count + step->source_count, top = 0;
    const struct program *program = warp->worker->launch->program;
    for (uint32_t i = 0; i < warp->parked_count; i++)
        top = (uint32_t)larger(top, warp->parked[i].frame);
    for (uint32_t i = 0; i < warp->join_count; i++)
        top = (uint32_t)larger(top, warp->joins[i].frame);
    top += program->largest_frame;
    row_stack_reserve(warp->worker, &warp->registers, top + count);

    row_id rows[MAX_SYNC_OPERANDS];
    struct step gathered = *step;
    gathered.rows = rows;
    for (uint32_t i = 0; i < count; i++)
        rows[i] = row_in(BANK_FRAME, i);
    for (const struct path *path = warp->parked; path < warp->parked + warp->parked_count; path++)
        for (uint32_t i = step->destination_count; (path->lanes & lanes) && i < count; i++)
            copy_lanes(warp, warp->registers.rows[top + i], operand_in(warp, path->frame, path->next, i),
                       path->lanes & lanes);
    select_frame(warp, top);
    step->run(warp, &gathered);
    for (const struct path *path = warp->parked; path < warp->parked + warp->parked_count; path++)
        for (uint32_t i = 0; (path->lanes & lanes) && i < step->destination_count; i++)
            copy_lanes(warp, operand_in(warp, path->frame, path->next, i), warp->registers.rows[top + i],
                       path->lanes & lanes);
}

/* Lanes that leave a .sync at one place go on as one path. */
static void resume_after_sync(struct warp *warp, uint32_t lanes)
{
    struct path resumed[LANES];
    uint32_t count = 0;
    for (uint32_t i = warp->parked_count; i-- > 0;) {
        struct path *path = &warp->parked[i];
        if (!(path->lanes & lanes))
            continue;
        uint32_t same = 0;
        while (same < count && (resumed[same].next != path->next + 1 || resumed[same].frame != path->frame))
            same++;
        if (same == count)
            resumed[count++] = (struct path){path->next + 1, 0, path->frame, false};
        resumed[same].lanes |= path->lanes & lanes;
        if (!(path->lanes &= ~lanes))
            unpark(warp, i);
    }
    while (count)
        park(warp, resumed[--count]);
}

/* Executes the step for every group of waiting lanes that is now complete. */
static bool complete_sync(struct warp *warp, const struct step *step)
{
    _Alignas(32) uint32_t members[LANES] = {0};
    uint32_t waiting = 0;
    for (const struct path *path = warp->parked; path < warp->parked + warp->parked_count; path++) {
        if (waits_like(path, step)) {
            copy_lanes(warp, members, members_of(warp, path->frame, path->next), path->lanes);
            waiting |= path->lanes;
        }
    }
    uint32_t lanes = complete_groups(warp, members, waiting);
    if (!lanes)
        return false;
    warp->step = step;
    warp->mask = lanes;
    run_gathered(warp, step, lanes);
    resume_after_sync(warp, lanes);
    return true;
}

static bool complete_any_sync(struct warp *warp)
{
    for (uint32_t i = 0; i < warp->parked_count; i++)
        if (warp->parked[i].at_sync && complete_sync(warp, warp->parked[i].next))
            return true;
    return false;
}

static void reach_sync(struct warp *warp)
{
    const struct step *step = warp->step;
    const uint32_t *members = members_of(warp, warp->path.frame, step);
    bool whole_warp = step->rows[step->destination_count + step->source_count - 1] == ROW_ONES;
    if ((whole_warp && warp->mask == warp->alive) ||
        complete_groups(warp, members, warp->mask) == warp->mask) {
        step->run(warp, step);
        return;
    }
    EACH_LANE (lane, warp->mask) {
        if (!(members[lane] >> lane & 1))
            fault(warp, lane, ENGINE_ILLEGAL_INSTRUCTION, "lane %u is not in its own member mask 0x%08x",
                  lane, members[lane]);
    }
    park_unguarded(warp);
    park(warp, (struct path){step, warp->mask, warp->path.frame, true});
    complete_sync(warp, step);
}

static _Noreturn void report_stuck_sync(struct warp *warp)
{
    /* A wrong mask is the likelier culprit than the barrier at which the other lanes wait. */
    const struct path *stuck = warp->parked, *end = warp->parked + warp->parked_count;
    while (stuck + 1 < end && stuck->next->kind == STEP_BARRIER)
        stuck++;
    uint32_t lane = first_lane(stuck->lanes), named = members_of(warp, stuck->frame, stuck->next)[lane];
    for (const struct path *other = warp->parked; other < end; other++) {
        EACH_LANE (absent, other->lanes & named) {
            uint32_t theirs = members_of(warp, other->frame, other->next)[absent];
            if (theirs == named && are_alike(other->next, stuck->next))
                continue;
            warp->step = stuck->next;
            fault(warp, lane, ENGINE_ILLEGAL_INSTRUCTION,
                  "member mask 0x%08x names lane %u, which waits at PTX line %u with mask 0x%08x", named,
                  absent, other->next->statement->line, theirs);
        }
    }
    fault(warp, lane, ENGINE_DEADLOCK, "the lanes of a warp wait for each other");
}

/* ---- Branches, calls and exits ---- */

static void branch(struct warp *warp)
{
    const struct step *step = warp->step;
    struct path taken = {step + step->target, warp->mask, warp->path.frame, false};
    if (taken.lanes == warp->path.lanes) {
        warp->path = taken;
        return;
    }
    if (step->join)
        expect_at(warp, step + step->join);
    warp->path.lanes &= ~taken.lanes;
    if (is_adversarial(warp) && (warp->executed * UINT64_C(0x9e3779b97f4a7c15)) >> 63) {
        park(warp, warp->path);
        warp->path = taken;
    } else {
        park(warp, taken);
    }
}

static const struct routine *find_routine(struct warp *warp, uint32_t lane, uint64_t address)
{
    const struct program *program = warp->worker->launch->program;
    const struct routine *routine = table_get_id(&program->routines_by_address, address);
    if (!routine)
        fault(warp, lane, ENGINE_INVALID_PC, "call to 0x%" PRIx64 ", which is no function of this module",
              address);
    if (routine->unusable)
        fault(warp, lane, ENGINE_ILLEGAL_INSTRUCTION, "call to %.*s, which cannot run: %s",
              TEXT_ARGS(routine->function->name), routine->unusable);
    return routine;
}

/* A driver makes room for any calls but recursive ones. What is counted is the least that hardware needs:
 * local variables, and a return address for each level. */
static void check_recursion(struct warp *warp, uint32_t frame, uint32_t lanes)
{
    const struct launch *launch = warp->worker->launch;
    const struct program *program = launch->program;
    uint64_t limit = launch->request->stack_bytes;
    if (limit == 0 || frame < program->all_frames)
        return;
    uint64_t return_addresses = sizeof(uint64_t) * (frame / program->largest_frame);
    EACH_LANE (lane, lanes)
        if (warp->local_top[lane] + return_addresses > limit + program->resources.local_bytes)
            fault(warp, lane, ENGINE_STACK_OVERFLOW,
                  "stack overflow: a recursion needs more than the limit of %lu bytes; raise "
                  "cudaLimitStackSize",
                  limit);
}

static void enter(struct warp *warp, const struct routine *routine, uint32_t lanes)
{
    const struct step *call = warp->step, *steps = program_steps(warp->worker->launch->program);
    const struct step *entry = steps + routine->first_step, *leave = steps + routine->last_step;
    uint32_t caller = warp->path.frame, frame = caller + call->caller_rows;
    if (entry->destination_count - 1 != call->source_count - 2 ||
        leave->source_count - 1 < call->destination_count)
        fault(warp, first_lane(lanes), ENGINE_INVALID_PC, "call to %.*s, which has other parameters",
              TEXT_ARGS(routine->function->name));
    if (frame + routine->frame_rows > MAX_STACK_ROWS)
        fault(warp, first_lane(lanes), ENGINE_STACK_OVERFLOW, "stack overflow: calls are nested too deeply");
    check_recursion(warp, frame, lanes);
    row_stack_reserve(warp->worker, &warp->registers, frame + routine->frame_rows);
    select_frame(warp, caller);
    uint32_t *link = operand_in(warp, frame, entry, 0);
    EACH_LANE (lane, lanes)
        link[lane] = (uint32_t)(call - steps);
    for (uint32_t i = 1; i < entry->destination_count; i++)
        copy_lanes(warp, operand_in(warp, frame, entry, i), input(warp, call, i + 1), lanes);
    park(warp, (struct path){entry + 1, lanes, frame, false});
}

static void call(struct warp *warp)
{
    const struct step *step = warp->step;
    const struct lane_code *code = warp->worker->launch->code;
    uint32_t all = warp->path.lanes;
    park(warp, (struct path){step + 1, all & ~warp->mask, warp->path.frame, false});
    for (uint32_t left = warp->mask; left;) {
        uint64_t address = wide_input(warp, step, 0, first_lane(left));
        uint32_t lanes = left & code->equal_lanes(input(warp, step, 0), (uint32_t)address) &
                         code->equal_lanes(input(warp, step, 1), (uint32_t)(address >> 32));
        if (lanes != all)
            expect_at(warp, step + 1);
        enter(warp, find_routine(warp, first_lane(lanes), address), lanes);
        left &= ~lanes;
    }
    warp->path.lanes = 0;
    warp->fuel--;
}

/* Lanes that met at a .sync inside the function may have come from different calls. */
static void return_to_callers(struct warp *warp)
{
    const struct launch *launch = warp->worker->launch;
    const uint32_t *links = input(warp, warp->step, 0);
    for (uint32_t left = warp->mask; left;) {
        uint32_t link = links[first_lane(left)], lanes = left & launch->code->equal_lanes(links, link);
        const struct step *call = program_steps(launch->program) + link;
        uint32_t frame = warp->path.frame - call->caller_rows;
        for (uint32_t i = 0; i < call->destination_count; i++)
            copy_lanes(warp, operand_in(warp, frame, call, i), input(warp, warp->step, i + 1), lanes);
        park(warp, (struct path){call + 1, lanes, frame, false});
        left &= ~lanes;
    }
    warp->path.lanes = 0;
}

static void exit_lanes(struct warp *warp)
{
    warp->alive &= ~warp->mask;
    warp->path.lanes &= ~warp->mask;
    for (uint32_t i = warp->join_count; i-- > 0;) {
        struct join *join = &warp->joins[i];
        join->expected &= warp->alive;
        if (join->arrived == join->expected)
            open_join(warp, join);
    }
    if (warp->alive)
        return;
    if (warp->block->model) {
        charge_spills(warp, TOUCH_LOAD);
        wait_until(warp, copies_arrive_at(warp));
    }
    if (warp->copies)
        async_finish(warp);
    if (warp->block->tensor_memory && warp->block->live_warps == 1)
        tensor_memory_finish(warp);
    warp->state = WARP_EXITED;
    barriers_forget(warp);
    grid_note_exit(warp);
}

/* ---- Scheduling ---- */

/* False if a barrier was reached meanwhile. */
static bool choose_path(struct warp *warp)
{
    while (warp->state == WARP_READY) {
        for (uint32_t i = warp->parked_count; i-- > 0;) {
            if (!warp->parked[i].at_sync) {
                warp->path = unpark(warp, i);
                return true;
            }
        }
        if (!complete_any_sync(warp) && !open_innermost_join(warp))
            report_stuck_sync(warp);
    }
    return false;
}

/* The running path goes to the back of the queue, so that every lane makes progress. */
static void end_turn(struct warp *warp)
{
    if (warp->path.lanes == warp->alive)
        return;
    if (warp->path.lanes) {
        memmove(warp->parked + 1, warp->parked, warp->parked_count++ * sizeof(struct path));
        warp->parked[0] = warp->path;
        warp->path.lanes = 0;
    }
    if (complete_any_sync(warp) || !(warp->spin || warp->polled))
        return;
    uint32_t cost = !warp->spin ? POLLING_TURN_COST : warp->changed_memory ? 1 : IDLE_SPIN_COST;
    /* What the spinning lanes wait for may be up to those held at a join. */
    for (uint32_t i = warp->join_count; i-- > 0;) {
        struct join *join = &warp->joins[i];
        if (join->arrived && (join->spins += cost) >= PATIENCE)
            open_join(warp, join);
    }
}

void warp_start(struct warp *warp, uint64_t clock)
{
    const struct launch *launch = warp->worker->launch;
    uint32_t threads = launch->block_threads - warp->index * LANES;
    warp->alive = threads >= LANES ? ALL_LANES : (1u << threads) - 1;
    warp->path = (struct path){program_steps(launch->program) + 1, warp->alive, 0, false};
    warp->state = WARP_READY;
    warp->clock = clock;
    warp->executed = (uint32_t)warp->block->cluster->number + warp->index;
    if (warp->block->model) {
        static const struct burst empty; /* which is quicker to copy than zeros are to store */
        warp->burst = empty;
        charge_spills(warp, TOUCH_STORE);
    }
    if (warp->local_rows)
        memset(warp->local_top, 0, sizeof warp->local_top);
    warp->parked_count = warp->join_count = warp->cluster_phase = warp->local_rows = 0;
    memset(warp->polls, 0, sizeof warp->polls);
}

void warp_run(struct warp *warp)
{
    const struct lane_code *code = warp->worker->launch->code;
    warp->fuel = is_adversarial(warp) ? ADVERSARIAL_FUEL : FUEL;
    warp->spin = SPIN_NONE;
    warp->burst.turn_began = warp->clock;
    warp->changed_memory = warp->polled = false;
    while (warp->state == WARP_READY && (warp->path.lanes || choose_path(warp))) {
        select_frame(warp, warp->path.frame);
        code->execute(warp);
        const struct step *step = warp->step;
        warp->path.next = step + 1;
        switch (step->kind) {
        case STEP_SYNC:
        case STEP_BARRIER:
            reach_sync(warp);
            break;
        case STEP_LABEL:
            reach_label(warp);
            break;
        case STEP_BRANCH:
            branch(warp);
            break;
        case STEP_CALL:
            call(warp);
            break;
        case STEP_RETURN:
            return_to_callers(warp);
            break;
        case STEP_EXIT:
            exit_lanes(warp);
            break;
        default:
            step->run(warp, step);
        }
        bool loops = step->kind == STEP_BRANCH && step->target <= 0;
        if ((warp->fuel <= 0 && (loops || step->kind == STEP_CALL)) || (warp->spin && loops)) {
            end_turn(warp);
            return;
        }
    }
    warp->spin = SPIN_NONE;
}
