/* Reads a day of events through the timebase. As from the driver, their distances come as floats. Prints the
 * largest error, in ns, of a time and of the duration between two that follow each other. */
#include "hook/context.h"

#include <stdio.h>
#include <stdlib.h>

struct driver driver;

struct CUevent_st {
    int64_t ns;
};

static CUresult elapsed(float *ms, CUevent start, CUevent end)
{
    *ms = (float)((double)(end->ns - start->ns) / 1e6);
    return CUDA_SUCCESS;
}

int main(void)
{
    struct CUevent_st events[2] = {{0}};
    struct context context = {.lock = PTHREAD_MUTEX_INITIALIZER, .anchor = &events[0]};
    CUevent event = &events[1];
    long long worst_time = 0, worst_duration = 0;
    driver.cuEventElapsedTime = elapsed;
    for (int64_t now = 0; now < 86400 * INT64_C(1000000000); now += 123456789) {
        int64_t start = 0, end = 0;
        event->ns = now;
        timebase_read(&context, &event, &start);
        event->ns = now + 5000;
        timebase_read(&context, &event, &end);
        worst_time = llabs(start - now) > worst_time ? llabs(start - now) : worst_time;
        worst_duration =
            llabs(end - start - 5000) > worst_duration ? llabs(end - start - 5000) : worst_duration;
    }
    printf("%lld %lld\n", worst_time, worst_duration);
    return 0;
}
