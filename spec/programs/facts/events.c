/* The hook puts events round the program's work, and sets their clock against the host's. */
#include "facts.h"

static CUevent recorded(CUstream stream)
{
    CUevent event = NULL;
    OK(cuEventCreate(&event, CU_EVENT_DEFAULT));
    OK(cuEventRecord(event, stream));
    return event;
}

static volatile uint32_t *start_spinning(CUstream stream)
{
    CUdeviceptr address = 0;
    volatile uint32_t *flag = mapped_word(&address);
    OK(LAUNCH(function_of(HEADER SPIN, "spin"), 1, stream, &address));
    return flag;
}

static double host_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

CASE(elapsed_time_is_signed_and_spans_streams_also_destroyed_ones)
{
    float forward = 0, back = 0;
    start();
    CUstream first = new_stream(), second = new_stream();
    CUevent before = recorded(first);
    OK(LAUNCH(function_of(HEADER ADD, "add"), 1, first, &out, &(int){1}));
    OK(cuStreamWaitEvent(second, recorded(first), 0));
    CUevent after = recorded(second);
    OK(cuStreamDestroy(first));
    OK(cuEventSynchronize(after));
    OK(cuEventElapsedTime(&forward, before, after));
    OK(cuEventElapsedTime(&back, after, before));
    EXPECT(forward > 0 && back == -forward);
}

CASE(an_event_on_an_idle_stream_does_not_wait_for_a_running_kernel)
{
    start();
    CUstream own = new_stream();
    CUevent event = recorded(own);
    volatile uint32_t *flag = start_spinning(new_stream());
    double fastest = 1e9;
    for (int i = 0; i < 20; i++) {
        double began = host_us();
        OK(cuEventRecord(event, own));
        while (cuEventQuery(event) == CUDA_ERROR_NOT_READY)
            EXPECT(host_us() - began < 2e6);
        fastest = host_us() - began < fastest ? host_us() - began : fastest;
    }
    *flag = 1;
    OK(cuCtxSynchronize());
    printf("it took %.0f us; the clocks are compared only if that is under 200\n", fastest);
}

CASE(a_copy_of_64_kilobytes_from_pageable_memory_does_not_wait_for_its_stream)
{
    static char table[64 << 10];
    CUdeviceptr target = 0;
    start();
    OK(cuMemAlloc(&target, 4 * sizeof table));
    CUstream stream = new_stream();
    volatile uint32_t *flag = start_spinning(stream);
    for (size_t i = 0; i < 4; i++)
        OK(cuMemcpyHtoDAsync(target + i * sizeof table, table, sizeof table, stream));
    *flag = 1;
    OK(cuCtxSynchronize());
}

CASE(asking_about_the_legacy_stream_or_a_pointer_does_not_break_a_capture)
{
    CUstream blocking = NULL;
    CUgraph graph = NULL;
    CUstreamCaptureStatus status;
    unsigned type = 1;
    start();
    OK(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
    OK(cuStreamBeginCapture(blocking, CU_STREAM_CAPTURE_MODE_GLOBAL));
    EQUAL(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, cuStreamIsCapturing(CU_STREAM_LEGACY, &status));
    OK(cuPointerGetAttributes(1, &(CUpointer_attribute){CU_POINTER_ATTRIBUTE_MEMORY_TYPE}, (void *[]){&type},
                              (CUdeviceptr)&status));
    EQUAL(0, type);
    OK(cuStreamEndCapture(blocking, &graph));
}

CASE(nor_does_recording_an_event_on_another_stream_or_polling_in_relaxed_mode)
{
    CUgraph graph = NULL;
    float ms = 0;
    start();
    CUstream captured = new_stream(), other = new_stream();
    CUevent before = recorded(other), after = recorded(other);
    OK(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuEventRecord(after, other));
    OK(cuThreadExchangeStreamCaptureMode(&(CUstreamCaptureMode){CU_STREAM_CAPTURE_MODE_RELAXED}));
    while (cuStreamQuery(other) == CUDA_ERROR_NOT_READY)
        continue;
    OK(cuEventElapsedTime(&ms, before, after));
    OK(cuStreamEndCapture(captured, &graph));
}
