#include "cpu/engine/state/chip.h"

#include <math.h>

#define EACH_RESOURCE(r) _Pragma("omp simd") for (int r = 0; r < RESOURCES; r++)

/* Half of a demand, as a vector that any host has. */
typedef float four __attribute__((vector_size(16), aligned(4)));
typedef int32_t four_tests __attribute__((vector_size(16)));
_Static_assert(sizeof(struct demand) == 2 * sizeof(four), "a demand is two vectors");

static inline four each_of(float choose(float, float), four a, four b)
{
#pragma omp simd
    for (int i = 0; i < 4; i++)
        a[i] = choose(a[i], b[i]);
    return a;
}

static inline float one_of(float choose(float, float), four low, four high)
{
    four kept = each_of(choose, low, high);
    kept = each_of(choose, kept, __builtin_shufflevector(kept, kept, 2, 3, 0, 1));
    return choose(kept[0], kept[1]);
}

static four only_if(four_tests tests, four values)
{
    return (four)(tests & (four_tests)values);
}

/* Opens the periods up to that one. Those that leave the ring are lumped together. */
static void extend(struct calendar *calendar, uint64_t period)
{
    for (uint64_t opened = 0; calendar->end <= period; opened++) {
        if (opened == PERIODS) {
            calendar->end = period + 1;
            return;
        }
        struct demand *booked = &calendar->booked[calendar->end % PERIODS];
        if (calendar->end >= PERIODS) {
            EACH_RESOURCE(r)
            calendar->bygone[r] += booked->cycles[r];
        }
        *booked = (struct demand){0};
        calendar->earliest[calendar->end++ % PERIODS] = PERIOD_CYCLES;
    }
}

/* Books what fits before the ring begins. Returns the share of the work that is left. */
static float book_in_the_past(struct calendar *calendar, double *now, float alone,
                              const struct demand *demand)
{
    double ring = (double)(calendar->end - PERIODS) * PERIOD_CYCLES, crowding = alone;
    for (int r = 0; r < RESOURCES; r++) {
        double needed = demand->cycles[r] * ring / fmax(ring - calendar->bygone[r], 1);
        crowding = needed > crowding ? needed : crowding; /* gcc 12 for aarch64 crashes on fmax here */
    }
    double share = fmin(1, (ring - *now) / fmax(crowding, 1));
    EACH_RESOURCE(r)
    calendar->bygone[r] += share * demand->cycles[r];
    *now = share < 1 ? ring : *now + crowding;
    return (float)(1 - share);
}

double calendar_book(struct calendar *calendar, double start, float alone, const struct demand *demand)
{
    float left = 1;
    if (calendar->end > PERIODS && start < (double)(int64_t)(calendar->end - PERIODS) * PERIOD_CYCLES &&
        (left = book_in_the_past(calendar, &start, alone, demand)) <= 0)
        return start;
    const four low = ((const four *)demand->cycles)[0], high = ((const four *)demand->cycles)[1];
    const four_tests needs_low = low > 0, needs_high = high > 0;
    const four pace_low = only_if(needs_low, 1 / low), pace_high = only_if(needs_high, 1 / high);
    const four ones = {1, 1, 1, 1};
    int64_t period = (int64_t)start / PERIOD_CYCLES;
    float from = (float)(start - (double)(period * PERIOD_CYCLES)), own_pace = 1 / greater(alone, 1);
    for (;; period++) {
        if ((uint64_t)period >= calendar->end)
            extend(calendar, (uint64_t)period);
        four *booked = (four *)calendar->booked[(uint64_t)period % PERIODS].cycles;
        float *earliest = &calendar->earliest[(uint64_t)period % PERIODS];
        float opens = *earliest = lesser(*earliest, from), room = PERIOD_CYCLES - opens, began = from;
        float share = lesser(lesser(left, (PERIOD_CYCLES - from) * own_pace),
                             one_of(lesser, (room - booked[0]) * pace_low + only_if(~needs_low, ones),
                                    (room - booked[1]) * pace_high + only_if(~needs_high, ones)));
        from = 0;
        if (share <= 0)
            continue;
        booked[0] += share * low;
        booked[1] += share * high;
        if ((left -= share) > 0)
            continue;
        float busy = one_of(greater, only_if(needs_low, booked[0]), only_if(needs_high, booked[1]));
        return (double)(period * PERIOD_CYCLES) + greater(began + share * alone, opens + busy);
    }
}
