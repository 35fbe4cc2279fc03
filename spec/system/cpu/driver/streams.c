/* The order of work in streams, and its modelled times. */
#include "device.h"

static long long elapsed_ns(CUevent from, CUevent to)
{
    float milliseconds = 0;
    OK(cuEventElapsedTime(&milliseconds, from, to));
    return (long long)(milliseconds * 1e6 + (milliseconds < 0 ? -0.5 : 0.5));
}

/* Gives work that ought to be held up the time to go wrong. */
static void expect_held_up(CUstream stream)
{
    usleep(20000);
    FAILS(NOT_READY, cuStreamQuery(stream));
}

CASE(returns_before_the_work_is_done)
{
    float milliseconds = 0;
    start();
    int *number = pinned_int();
    CUevent before = record(NULL);
    volatile int *flag = block(NULL);
    for (int digit = 1; digit <= 5; digit++)
        OK(append(number, digit, NULL));
    CUevent after = record(NULL);
    expect_held_up(NULL);
    FAILS(NOT_READY, cuEventQuery(after));
    FAILS(NOT_READY, cuEventElapsedTime(&milliseconds, before, after));
    EQUAL(0, *number);
    *flag = 1;
    OK(cuEventSynchronize(after));
    EQUAL(12345, *number);
}

CASE(orders_blocking_streams_with_the_legacy_stream)
{
    start();
    int *number = pinned_int();
    CUstream first = new_stream(0), second = new_stream(0), apart = new_stream(CU_STREAM_NON_BLOCKING);
    volatile int *flag = block(first);
    OK(append(number, 3, first));
    OK(append(number, 1, second));
    OK(cuStreamSynchronize(second));
    OK(append(number, 4, CU_STREAM_LEGACY));
    OK(append(number, 5, second));
    OK(append(number, 6, NULL));
    OK(append(number, 7, CU_STREAM_PER_THREAD));
    OK(append(number, 2, apart));
    OK(cuStreamSynchronize(apart));
    expect_held_up(second);
    *flag = 1;
    OK(cuStreamSynchronize(NULL));
    EQUAL(1234567, *number);
}

static void *use_own_stream(void *number)
{
    CUresult (*synchronize)(CUstream) = NULL;
    OK(cuGetProcAddress("cuStreamSynchronize", (void **)&synchronize, 13000, 2, NULL));
    OK(cuCtxSetCurrent(context));
    OK(append(number, 1, CU_STREAM_PER_THREAD));
    OK(synchronize(NULL));
    EQUAL(1, *(int *)number);
    return NULL;
}

CASE(gives_each_thread_a_default_stream)
{
    start();
    int *number = pinned_int();
    volatile int *flag = block(CU_STREAM_PER_THREAD);
    on_another_thread(use_own_stream, number);
    expect_held_up(CU_STREAM_PER_THREAD);
    *flag = 1;
    OK(cuCtxSynchronize());
}

CASE(waits_for_the_record_that_an_event_had)
{
    start();
    int *number = pinned_int();
    CUstream first = new_stream(CU_STREAM_NON_BLOCKING), second = new_stream(CU_STREAM_NON_BLOCKING);
    volatile int *flag = block(first);
    OK(append(number, 1, first));
    CUevent event = record(first);
    OK(cuStreamWaitEvent(second, event, 0));
    OK(cuEventRecord(event, NULL));
    OK(cuStreamDestroy(first));
    OK(append(number, 2, second));
    expect_held_up(second);
    *flag = 1;
    OK(cuStreamSynchronize(second));
    EQUAL(12, *number);
}

CASE(runs_a_later_kernel_while_one_that_fills_the_device_spins)
{
    start();
    int *flag = pinned_int();
    OK(cuLaunchKernel(kernel("spin"), 64, 1, 1, 32, 1, 1, 0, new_stream(0), (void *[]){&flag}, NULL));
    OK(append(flag, 1, new_stream(0)));
    OK(cuCtxSynchronize());
}

static void append_on_host(void *number)
{
    *(int *)number = *(int *)number * 10 + 2;
    FAILS(NOT_PERMITTED, cuCtxSynchronize());
}

CASE(runs_host_functions_in_order_and_keeps_them_from_cuda)
{
    start();
    int *number = pinned_int();
    OK(append(number, 1, NULL));
    OK(cuLaunchHostFunc(NULL, append_on_host, number));
    OK(append(number, 3, NULL));
    OK(cuCtxSynchronize());
    EQUAL(123, *number);
}

static void *add_many(void *total)
{
    int one = 1;
    OK(cuCtxSetCurrent(context));
    CUfunction add = kernel("add");
    for (int i = 0; i < 3000; i++)
        OK(launch_one(add, NULL, (void *[]){&total, &one, &one}));
    return NULL;
}

CASE(takes_more_launches_than_a_stream_holds_from_many_threads)
{
    pthread_t threads[4];
    start();
    int *total = pinned_int();
    for (int i = 0; i < 4; i++)
        OK(pthread_create(&threads[i], NULL, add_many, total));
    for (int i = 0; i < 4; i++)
        OK(pthread_join(threads[i], NULL));
    OK(cuCtxSynchronize());
    EQUAL(12000, *total);
}

/* A pinned copy is modelled as 1 us and 16 bytes a nanosecond. */
CASE(overlaps_copies_in_opposite_directions_but_not_in_one)
{
    enum { BYTES = 1 << 20, COPY_NS = 1000 + BYTES / 16 };
    char *host = NULL;
    start();
    OK(cuMemAllocHost((void **)&host, 2 * BYTES));
    CUdeviceptr device = device_bytes(2 * BYTES);
    CUstream up = new_stream(0), up_again = new_stream(0), down = new_stream(0);
    CUevent begin = record(up);
    OK(cuMemcpyHtoDAsync(device, host, BYTES, up));
    OK(cuMemcpyHtoDAsync(device, host, BYTES, up_again));
    OK(cuMemcpyDtoHAsync(host + BYTES, device + BYTES, BYTES, down));
    CUevent ends[] = {record(up), record(up_again), record(down)};
    OK(cuCtxSynchronize());
    EQUAL(COPY_NS, elapsed_ns(begin, ends[0]));
    EQUAL(2 * COPY_NS, elapsed_ns(begin, ends[1]));
    EQUAL(COPY_NS, elapsed_ns(begin, ends[2]));
    EQUAL(-COPY_NS, elapsed_ns(ends[1], ends[2]));
}

static void time_two_kernels(unsigned blocks, int rounds_expected)
{
    CUstream streams[] = {new_stream(0), new_stream(0)};
    CUevent begin = record(streams[0]), ends[2];
    for (int i = 0; i < 2; i++) {
        OK(cuLaunchKernel(kernel("bounded"), blocks, 1, 1, 32, 1, 1, 0, streams[i], NULL, NULL));
        ends[i] = record(streams[i]);
    }
    OK(cuCtxSynchronize());
    EXPECT(elapsed_ns(begin, ends[0]) > 0);
    EQUAL(rounds_expected * elapsed_ns(begin, ends[0]), elapsed_ns(begin, ends[1]));
}

CASE(overlaps_kernels_only_if_they_leave_each_other_room)
{
    start();
    time_two_kernels(1, 1);
    time_two_kernels(100, 2);
}

CASE(shows_kernels_the_time_of_the_events)
{
    unsigned long long *times = NULL;
    CUevent ends[2];
    start();
    OK(cuMemAllocHost((void **)&times, 2 * sizeof *times));
    for (int i = 0; i < 2; i++) {
        OK(cuMemsetD8(device_bytes(1 << 20), 0, 1 << 20));
        OK(launch_one(kernel("read_timer"), NULL, (void *[]){&(void *){times + i}}));
        ends[i] = record(NULL);
    }
    OK(cuCtxSynchronize());
    EXPECT(times[0] > 1ull << 60);
    EXPECT(llabs((long long)(times[1] - times[0]) - elapsed_ns(ends[0], ends[1])) <= 1024);
}

CASE(times_only_events_that_were_recorded_with_timing)
{
    float milliseconds = 0;
    CUevent untimed = NULL;
    start();
    OK(cuEventCreate(&untimed, CU_EVENT_DISABLE_TIMING));
    OK(cuEventRecord(untimed, NULL));
    FAILS(INVALID_HANDLE, cuEventElapsedTime(&milliseconds, untimed, record(NULL)));
    FAILS(INVALID_HANDLE, cuEventElapsedTime(&milliseconds, new_event(), record(NULL)));
}

CASE(waits_for_a_value_that_another_stream_writes)
{
    start();
    int *number = pinned_int();
    CUdeviceptr word = device_bytes(4);
    CUstream waiting = new_stream(0), writing = new_stream(0);
    OK(cuStreamWriteValue32(NULL, word, UINT32_MAX, 0));
    OK(cuStreamWaitValue32(waiting, word, 1, CU_STREAM_WAIT_VALUE_GEQ));
    OK(append(number, 2, waiting));
    expect_held_up(waiting);
    OK(append(number, 1, writing));
    OK(cuStreamWriteValue32(writing, word, 2, 0));
    OK(cuStreamSynchronize(waiting));
    EQUAL(12, *number);
}
