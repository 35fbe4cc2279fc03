/* Much of one thing at a time; SIZE says how much. Each launch stores one int, and each case checks the sum.
 * Every case prints "FIGURE BEFORE AFTER" lines: what the process held a quarter of the way, and at the end.
 */
#include "../../programs/hook/hook.h"

#include <dirent.h>
#include <malloc.h>
#include <sys/wait.h>

enum { THREADS = 16, MOST_THREADS = 100, PROCESSES = 8, LONG_STEPS = 1000 };

struct holdings {
    long descriptors;
    long heap_bytes;
    long resident_bytes;
};

static int size;

static struct holdings holdings(void)
{
    struct holdings held = {0};
    char text[128] = "", *resident = NULL;
    OK(cuCtxSynchronize());
    struct mallinfo2 heap = mallinfo2();
    held.heap_bytes = (long)(heap.uordblks + heap.hblkhd);
    DIR *listing = opendir("/proc/self/fd");
    while (readdir(listing))
        held.descriptors++;
    closedir(listing);
    FILE *file = fopen("/proc/self/statm", "r");
    EXPECT(fgets(text, sizeof text, file) && strtol(text, &resident, 10));
    held.resident_bytes = strtol(resident, NULL, 10) * getpagesize();
    fclose(file);
    return held;
}

/* Kernel `kN` adds N. */
static CUmodule load_kernels(int first, int count)
{
    char *ptx = NULL;
    size_t length = 0;
    CUmodule loaded = NULL;
    FILE *text = open_memstream(&ptx, &length);
    fputs(".version 7.0\n.target sm_75\n.address_size 64\n", text);
    for (int n = first; n < first + count; n++)
        fprintf(text,
                ".visible .entry k%d(.param .u64 p)\n{\n.reg .u64 %%at;\n.reg .u32 %%v;\n"
                "ld.param.u64 %%at, [p];\nld.global.u32 %%v, [%%at];\nadd.u32 %%v, %%v, %d;\n"
                "st.global.u32 [%%at], %%v;\nret;\n}\n",
                n, n);
    fclose(text);
    OK(cuModuleLoadData(&loaded, ptx));
    free(ptx);
    return loaded;
}

static void launch(CUmodule owner, int n, CUdeviceptr target, CUstream stream)
{
    char name[16];
    snprintf(name, sizeof name, "k%d", n);
    OK(cuLaunchKernel(function_of(owner, name), 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&target}, NULL));
}

static void begin(void)
{
    const char *given = getenv("SIZE");
    size = given ? (int)strtol(given, NULL, 10) : 1;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    module = load_kernels(1, 1);
    data = zeros(MOST_THREADS);
}

static void repeat(void (*step)(int n), int sum)
{
    struct holdings before = {0};
    for (int n = 1; n <= size; n++) {
        step(n);
        before = n == size / 4 ? holdings() : before;
    }
    struct holdings after = holdings();
    expect_range(data, 0, 1, sum);
    printf("descriptors %ld %ld\nheap %ld %ld\nresident %ld %ld\n", before.descriptors, after.descriptors,
           before.heap_bytes, after.heap_bytes, before.resident_bytes, after.resident_bytes);
}

/* SIZE launches of k1, each in a step of its own. */
#define CYCLE(name)                \
    static void name##_step(int);  \
    CASE(name)                     \
    {                              \
        begin();                   \
        repeat(name##_step, size); \
    }                              \
    static void name##_step(int n __attribute__((unused)))

CYCLE(launches)
{
    launch(module, 1, data, NULL);
}

CYCLE(modules)
{
    CUmodule loaded = load_kernels(1, 1);
    launch(loaded, 1, data, NULL);
    OK(cuCtxSynchronize());
    OK(cuModuleUnload(loaded));
}

CYCLE(graphs)
{
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    CUstream stream = new_stream();
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    launch(module, 1, data, stream);
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphDestroy(graph));
    OK(cuGraphLaunch(executable, stream));
    OK(cuStreamSynchronize(stream));
    OK(cuGraphExecDestroy(executable));
    OK(cuStreamDestroy(stream));
}

CYCLE(allocations)
{
    CUdeviceptr spare = zeros(n % 100 + 1);
    launch(module, 1, data, NULL);
    OK(cuCtxSynchronize());
    OK(cuMemFree(spare));
}

static void *launch_on_own_stream(void *unused)
{
    OK(cuCtxSetCurrent(context));
    launch(module, 1, data, CU_STREAM_PER_THREAD);
    OK(cuStreamSynchronize(CU_STREAM_PER_THREAD));
    return unused;
}

CYCLE(short_threads)
{
    pthread_t thread;
    OK(pthread_create(&thread, NULL, launch_on_own_stream, NULL));
    OK(pthread_join(thread, NULL));
}

CYCLE(contexts)
{
    CUcontext other = NULL;
    OK(cuCtxCreate(&other, NULL, 0, 0));
    CUdeviceptr own = zeros(1);
    launch(load_kernels(1, 1), 1, own, NULL);
    expect_range(own, 0, 1, 1);
    OK(cuCtxDestroy(other));
    OK(cuCtxSetCurrent(context));
    OK(cuMemsetD32(data, n, 1));
}

static void launch_from_own_module(int n)
{
    launch(load_kernels(n, 1), n, data, NULL);
}

static void launch_nth(int n)
{
    launch(module, n, data, NULL);
}

/* One launch of each of SIZE kernels. */
CASE(kernels_apart)
{
    begin();
    repeat(launch_from_own_module, (int)((long)size * (size + 1) / 2));
}

CASE(kernels_together)
{
    begin();
    module = load_kernels(1, size);
    repeat(launch_nth, (int)((long)size * (size + 1) / 2));
}

/* A kernel of several pages that adds LONG_STEPS, and then 1 for each of its earlier launches if `counts`. */
static CUmodule load_long_kernel(int counts)
{
    char *ptx = NULL;
    size_t length = 0;
    CUmodule loaded = NULL;
    FILE *text = open_memstream(&ptx, &length);
    fputs(".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry k1(.param .u64 p)\n{\n"
          ".reg .u64 %at;\n.reg .u32 %v, %w;\nld.param.u64 %at, [p];\nld.global.u32 %v, [%at];\n",
          text);
    if (counts)
        fputs(".global .u32 calls;\natom.global.add.u32 %w, [calls], 1;\nadd.u32 %v, %v, %w;\n", text);
    for (int i = 0; i < LONG_STEPS; i++)
        fputs("add.u32 %v, %v, 1;\n", text);
    fputs("st.global.u32 [%at], %v;\nret;\n}\n", text);
    fclose(text);
    OK(cuModuleLoadData(&loaded, ptx));
    free(ptx);
    return loaded;
}

/* More code than the CPU device keeps decoded, in two rounds. */
CASE(long_kernels_twice)
{
    enum { MODULES = 100 };
    CUmodule loaded[MODULES];
    begin();
    for (int i = 0; i < MODULES; i++) {
        loaded[i] = load_long_kernel(i % 2);
        launch(loaded[i], 1, data, NULL);
        OK(cuCtxSynchronize());
    }
    for (int i = 0; i < MODULES; i++)
        launch(loaded[i], 1, data, NULL);
    expect_range(data, 0, 1, 2 * MODULES * LONG_STEPS + MODULES / 2);
}

static void *launch_many(void *target)
{
    OK(cuCtxSetCurrent(context));
    CUstream stream = new_stream();
    for (int i = 0; i < size; i++)
        launch(module, 1, *(CUdeviceptr *)target, stream);
    return NULL;
}

/* SIZE launches of k1 from each thread. */
static void launch_from_threads(int count)
{
    pthread_t threads[MOST_THREADS];
    CUdeviceptr targets[MOST_THREADS];
    begin();
    for (int i = 0; i < count; i++) {
        targets[i] = data + i * sizeof(int);
        OK(pthread_create(&threads[i], NULL, launch_many, &targets[i]));
    }
    for (int i = 0; i < count; i++)
        OK(pthread_join(threads[i], NULL));
    expect_range(data, 0, count, size);
}

CASE(one_thread)
{
    launch_from_threads(1);
}

CASE(threads)
{
    launch_from_threads(THREADS);
}

CASE(hundred_threads)
{
    launch_from_threads(MOST_THREADS);
}

/* And from each thread of each process. */
CASE(processes)
{
    for (int i = 0; i < PROCESSES; i++) {
        if (fork() == 0) {
            threads();
            exit(0);
        }
    }
    for (int i = 0, status = -1; i < PROCESSES; i++)
        EXPECT(wait(&status) > 0 && status == 0);
}
