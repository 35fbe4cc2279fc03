#include "hook/device/timebase.h"

#include "hook/record/session.h"

/* The driver gives milliseconds as a float, which resolves 60 ns over a span. */
enum { SPAN_NS = 1000000000, SLOWEST_SAMPLE_NS = 200000 };

/* Crystals differ by up to a tenth of this, and NTP slews by up to half of it. Beyond it the host's clock was
 * set, or the device's is modelled. */
static const double steepest = 1e-3;

static int64_t rounded(double value)
{
    return (int64_t)(value + (value < 0 ? -0.5 : 0.5));
}

static bool device_time(const struct timebase *timebase, CUevent event, int64_t *ns)
{
    float ms = 0;
    bool ok = driver.cuEventElapsedTime(&ms, timebase->anchor, event) == CUDA_SUCCESS;
    *ns = timebase->anchor_ns + rounded((double)ms * 1e6);
    return ok;
}

static double offset_at(const struct timebase *timebase, int64_t device_ns)
{
    uint64_t at = timebase->last_knot, first = at < TIMEBASE_KNOTS ? 0 : at - TIMEBASE_KNOTS + 1;
    while (at > first && timebase->knots[at % TIMEBASE_KNOTS].device_ns > device_ns)
        at--;
    const struct timebase_knot *knot = &timebase->knots[at % TIMEBASE_KNOTS];
    return knot->offset_ns + knot->slope * (double)(device_ns - knot->device_ns);
}

/* An event on an idle stream happens as it is recorded, unless the device queues it behind other work. */
static bool take_sample(const struct timebase *timebase, struct timebase_knot *sample)
{
    int64_t deadline = session_now_ns() + SLOWEST_SAMPLE_NS;
    CUresult result = driver.cuEventRecord(timebase->sampler, timebase->stream);
    int64_t host_ns = session_now_ns();
    if (result == CUDA_SUCCESS)
        result = CUDA_ERROR_NOT_READY;
    while (result == CUDA_ERROR_NOT_READY && session_now_ns() < deadline)
        result = driver.cuEventQuery(timebase->sampler);
    if (result != CUDA_SUCCESS || session_now_ns() >= deadline ||
        !device_time(timebase, timebase->sampler, &sample->device_ns))
        return false;
    sample->offset_ns = (double)(host_ns - sample->device_ns);
    return true;
}

/* Adds a knot whose slope makes up the clocks' difference gradually: over the time since the last reading, or
 * over SPAN_NS if that is longer. */
static void correct(struct timebase *timebase, struct timebase_knot sample)
{
    struct timebase_knot before = timebase->sample;
    timebase->sample = sample;
    if (sample.device_ns <= before.device_ns)
        return;
    double drift = (sample.offset_ns - before.offset_ns) / (double)(sample.device_ns - before.device_ns);
    if (drift > steepest || drift < -steepest)
        return;
    double offset = offset_at(timebase, timebase->latest_ns);
    double since = (double)(sample.device_ns - timebase->latest_ns);
    double slope = drift + (sample.offset_ns - offset - drift * since) / (since > SPAN_NS ? since : SPAN_NS);
    if (slope > steepest)
        slope = steepest;
    if (slope < -steepest)
        slope = -steepest;
    timebase->knots[++timebase->last_knot % TIMEBASE_KNOTS] =
        (struct timebase_knot){timebase->latest_ns, offset, slope};
}

bool timebase_start(struct timebase *timebase, CUstream stream, struct error *err)
{
    pthread_mutex_init(&timebase->lock, NULL);
    timebase->stream = stream;
    bool ok = DRIVER_TRY(err, cuEventCreate, &timebase->sampler, CU_EVENT_DEFAULT) &&
              DRIVER_TRY(err, cuEventCreate, &timebase->anchor, CU_EVENT_DEFAULT) &&
              DRIVER_TRY(err, cuEventRecord, timebase->anchor, stream);
    timebase->anchor_ns = timebase->latest_ns = timebase->sample.device_ns = session_now_ns();
    timebase->next_sample_ns = timebase->anchor_ns + SPAN_NS;
    return ok;
}

bool timebase_read(struct timebase *timebase, CUevent *event, int64_t *ns)
{
    int64_t device_ns = 0;
    pthread_mutex_lock(&timebase->lock);
    bool ok = device_time(timebase, *event, &device_ns);
    if (ok && device_ns - timebase->anchor_ns > SPAN_NS) {
        CUevent older = timebase->anchor;
        timebase->anchor = *event;
        timebase->anchor_ns = device_ns;
        *event = older;
    }
    if (ok && device_ns >= timebase->next_sample_ns) {
        struct timebase_knot sample = {0};
        bool is_taken = take_sample(timebase, &sample);
        if (is_taken)
            correct(timebase, sample);
        timebase->next_sample_ns = is_taken ? sample.device_ns + SPAN_NS : device_ns + SPAN_NS / 10;
    }
    if (ok && device_ns > timebase->latest_ns)
        timebase->latest_ns = device_ns;
    *ns = device_ns + rounded(offset_at(timebase, device_ns));
    pthread_mutex_unlock(&timebase->lock);
    return ok;
}

int64_t timebase_offset(struct timebase *timebase)
{
    pthread_mutex_lock(&timebase->lock);
    double offset = offset_at(timebase, timebase->latest_ns);
    offset = offset_at(timebase, session_now_ns() - rounded(offset));
    pthread_mutex_unlock(&timebase->lock);
    return rounded(offset);
}
