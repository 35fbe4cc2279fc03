#include "hook/drain/sweeps.h"

#include "hook/driver/thread.h"
#include "hook/record/session.h"

#include <sched.h>

/* Most sweeps take less than falling asleep and waking would. A copy of the drain's takes well under
 * HELD_UP_NS, unless the device has queued it behind one of the program's, whose stream we must not wait for.
 */
enum { EAGER_NS = 100000, HELD_UP_NS = 10000000 };

static _Atomic uint32_t requests;
static _Atomic uint32_t answers;
static _Atomic int sleepers;
static _Atomic int copies;
static atomic_bool is_resting;
static atomic_bool has_ended;

/* Twice the number of the drain's steps, plus one while it waits for a copy. */
static _Atomic uint64_t step;
static _Atomic uint64_t stuck_at = UINT64_MAX;

uint32_t sweeps_ask(void)
{
    uint32_t request = ++requests;
    if (is_resting)
        thread_wake_all(&requests);
    return request;
}

void sweeps_await(uint32_t request)
{
    const int64_t began = thread_clock_ns();
    int64_t moved = began;
    for (uint64_t seen = step; seen != stuck_at && !has_ended;) {
        uint32_t answered = answers;
        if ((int32_t)(answered - request) >= 0)
            return;
        int64_t now = thread_clock_ns();
        if (seen != step) {
            seen = step;
            moved = now;
        } else if ((uint64_t)(now - moved) > (seen % 2 && copies > 0 ? HELD_UP_NS : session.max_wait_ns)) {
            stuck_at = seen;
        } else if (now - began < EAGER_NS) {
            sched_yield();
        } else {
            sleepers++;
            thread_sleep_while(&answers, answered, HELD_UP_NS);
            sleepers--;
        }
    }
}

void sweeps_count_copies(int change)
{
    copies += change;
}

uint32_t sweeps_asked(void)
{
    return requests;
}

void sweeps_answer(uint32_t asked)
{
    if (atomic_exchange(&answers, asked) != asked && sleepers > 0)
        thread_wake_all(&answers);
}

void sweeps_step(bool awaits_copy)
{
    atomic_store_explicit(&step, (step | 1) + 1 + awaits_copy, memory_order_release);
}

void sweeps_rest(uint32_t asked, uint64_t ns)
{
    is_resting = true;
    thread_sleep_while(&requests, asked, ns);
    is_resting = false;
}

void sweeps_end(void)
{
    has_ended = true;
    thread_wake_all(&answers);
}
