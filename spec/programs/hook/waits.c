/* Programs that wait for five launches, and then end badly. */
#include "hook.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum { LAUNCHES = 5 };

static int pageable[COUNT];

static void add_five(CUstream stream)
{
    for (int amount = 1; amount <= LAUNCHES; amount++)
        add(amount, stream);
}

static CUevent event_on(CUstream stream)
{
    CUevent event = NULL;
    OK(cuEventCreate(&event, CU_EVENT_DEFAULT));
    OK(cuEventRecord(event, stream));
    return event;
}

static int *pinned(void)
{
    void *memory = NULL;
    OK(cuMemHostAlloc(&memory, sizeof(int), CU_MEMHOSTALLOC_DEVICEMAP));
    return memset(memory, 0, sizeof(int));
}

static void launch_on(const char *name, const void *argument, CUstream stream)
{
    OK(cuLaunchKernel(kernel(name), 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&argument}, NULL));
}

#define KILLED_AFTER(name)       \
    static void name##_by(void); \
    CASE(name)                   \
    {                            \
        start();                 \
        name##_by();             \
        OK(raise(SIGKILL));      \
    }                            \
    static void name##_by(void)

#define UNTIL_READY(query)                  \
    while ((query) == CUDA_ERROR_NOT_READY) \
    usleep(100)

KILLED_AFTER(context_wait)
{
    add_five(new_stream());
    OK(cuCtxSynchronize());
}

KILLED_AFTER(stream_wait)
{
    CUstream stream = new_stream();
    add_five(stream);
    OK(cuStreamSynchronize(stream));
}

KILLED_AFTER(wait_for_a_stream_that_follows)
{
    CUstream first = new_stream(), second = new_stream();
    add_five(first);
    OK(cuStreamWaitEvent(second, event_on(first), 0));
    OK(cuStreamSynchronize(second));
}

KILLED_AFTER(event_wait)
{
    add_five(NULL);
    OK(cuEventSynchronize(event_on(NULL)));
}

KILLED_AFTER(stream_query)
{
    add_five(NULL);
    UNTIL_READY(cuStreamQuery(NULL));
}

KILLED_AFTER(event_query)
{
    add_five(NULL);
    CUevent event = event_on(NULL);
    UNTIL_READY(cuEventQuery(event));
}

KILLED_AFTER(elapsed_time)
{
    float milliseconds = 0;
    CUevent before = event_on(NULL);
    add_five(NULL);
    CUevent after = event_on(NULL);
    UNTIL_READY(cuEventElapsedTime(&milliseconds, before, after));
}

KILLED_AFTER(blocking_copy)
{
    add_five(NULL);
    OK(cuMemcpyDtoH(pageable, data, sizeof pageable));
}

KILLED_AFTER(copy_to_pageable_memory)
{
    add_five(NULL);
    OK(cuMemcpyDtoHAsync(pageable, data, sizeof pageable, NULL));
}

KILLED_AFTER(memset_of_pinned_memory)
{
    int *word = pinned();
    add_five(NULL);
    OK(cuMemsetD32((uintptr_t)word, 1, 1));
}

KILLED_AFTER(freeing)
{
    add_five(NULL);
    OK(cuMemFree(data));
}

KILLED_AFTER(graph_wait)
{
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    CUstream stream = new_stream();
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    add_five(stream);
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphLaunch(executable, stream));
    OK(cuStreamSynchronize(stream));
}

/* For CUDA_LAUNCH_BLOCKING. */
KILLED_AFTER(blocking_launch)
{
    add_five(NULL);
}

KILLED_AFTER(wait_during_a_capture)
{
    CUgraph graph = NULL;
    CUstream captured = new_stream(), stream = new_stream();
    add(0, stream);
    OK(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_RELAXED));
    for (int amount = 2; amount <= LAUNCHES; amount++)
        add(amount, stream);
    OK(cuStreamSynchronize(stream));
    OK(cuStreamEndCapture(captured, &graph));
}

/* The first launch is waited for, so that no code is loaded beside the kernel that never ends. */
KILLED_AFTER(wait_beside_an_endless_kernel)
{
    CUstream stream = new_stream();
    add(1, stream);
    OK(cuStreamSynchronize(stream));
    launch_on("spin", pinned(), new_stream());
    for (int amount = 2; amount <= LAUNCHES; amount++)
        add(amount, stream);
    OK(cuStreamSynchronize(stream));
}

static void hold_stream(void *unused)
{
    (void)unused;
    sleep(60);
}

KILLED_AFTER(leaving_a_copy_in_flight)
{
    int *word = pinned();
    add_five(NULL);
    OK(cuCtxSynchronize());
    OK(cuLaunchHostFunc(NULL, hold_stream, NULL));
    OK(cuMemcpyDtoHAsync(word, data, sizeof *word, NULL));
}

static const char *path_in(const char *variable)
{
    const char *path = getenv(variable);
    return path ? path : "";
}

static void start_and_wait(void)
{
    start();
    add_five(NULL);
    OK(cuCtxSynchronize());
}

CASE(faults_later)
{
    start_and_wait();
    launch_on("release", NULL, NULL);
    EXPECT(cuCtxSynchronize() != CUDA_SUCCESS);
}

/* A `finish` callback sends the signal. */
CASE(exits)
{
    start_and_wait();
}

/* The worker has nothing in flight, but lives until PIPE, a FIFO, is opened for writing. */
CASE(leaves_a_worker_running)
{
    int ready[2];
    char byte = 0;
    OK(pipe(ready));
    if (fork() != 0) {
        EQUAL(1, read(ready[0], &byte, 1));
        return;
    }
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    alarm(120);
    start_and_wait();
    EQUAL(1, write(ready[1], &byte, 1));
    close(open(path_in("PIPE"), O_RDONLY));
    raise(SIGKILL);
}

/* FILE may be executed but is no program. The last exec has an argument that is too long. */
CASE(fails_to_exec)
{
    static char huge[4 << 20];
    start();
    add(1, NULL);
    EQUAL(-1, execlp("no-such-program", "none", NULL));
    add(2, NULL);
    EQUAL(-1, execl("/", "folder", NULL));
    add(3, NULL);
    OK(chmod(path_in("FILE"), 0700));
    EQUAL(-1, execl(path_in("FILE"), "text", NULL));
    add(4, NULL);
    if (getenv("TOO_LONG"))
        EQUAL(-1, execl("/proc/self/exe", "again", memset(huge, 'x', sizeof huge - 1), NULL));
    add(5, NULL);
    expect_all(15);
}
