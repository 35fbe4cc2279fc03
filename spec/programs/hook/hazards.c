/* Programs that the hook's own calls could hang, break or give wrong results. */
#include "hook.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/resource.h>

static volatile int *new_flag(void)
{
    void *flag = NULL;
    OK(cuMemHostAlloc(&flag, sizeof(int), CU_MEMHOSTALLOC_DEVICEMAP));
    return memset(flag, 0, sizeof(int));
}

static void launch_on(CUfunction function, const volatile void *argument, CUstream stream)
{
    OK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&argument}, NULL));
}

static CUfunction function_in(const char *ptx, const char *name)
{
    CUmodule loaded = NULL;
    OK(cuModuleLoadData(&loaded, ptx));
    return function_of(loaded, name);
}

#define HEADER ".version 7.0\n.target sm_75\n.address_size 64\n"

/* The offsets are the driver's. */
CASE(packs_a_parameter_aligned_to_64_bytes)
{
    start();
    CUfunction function = function_in(
        HEADER
        ".visible .entry aligned(.param .u64 p, .param .align 64 .b8 block[64], .param .u32 amount) {\n"
        ".reg .u64 a; .reg .u32 x, y; ld.param.u64 a, [p]; ld.param.u32 x, [block]; ld.param.u32 y, "
        "[amount];\n"
        "add.u32 x, x, y; st.global.u32 [a], x; ret; }\n",
        "aligned");
    char packed[256] = {0};
    size_t offset = 0, bytes = 0;
    const void *values[] = {&data, (int[16]){100}, &(int){7}};
    for (size_t i = 0; i < 3; i++) {
        OK(cuFuncGetParamInfo(function, i, &offset, &bytes));
        memcpy(packed + offset, values[i], bytes);
    }
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, packed, CU_LAUNCH_PARAM_BUFFER_SIZE,
                     &(size_t){offset + bytes}, CU_LAUNCH_PARAM_END};
    OK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, extra));
    expect_range(data, 0, 1, 107);
}

/* Stores 1 to its argument from two levels down. */
static CUfunction recursive(void)
{
    return function_in(
        HEADER ".func down(.param .b64 cell, .param .b32 depth) { .reg .b64 c; .reg .b32 d; .reg .pred p;\n"
               "ld.param.b64 c, [cell]; ld.param.b32 d, [depth]; setp.eq.u32 p, d, 0; @p st.global.u32 [c], "
               "1; @p ret;\n"
               "sub.u32 d, d, 1; { .param .b64 x; .param .b32 y; st.param.b64 [x], c; st.param.b32 [y], d;\n"
               "call down, (x, y); } ret; }\n"
               ".visible .entry deep(.param .u64 p) { .reg .b64 c; ld.param.u64 c, [p];\n"
               "{ .param .b64 x; .param .b32 y; st.param.b64 [x], c; st.param.b32 [y], 2; call down, (x, y); "
               "} ret; }\n",
        "deep");
}

CASE(spins_for_a_recursive_kernel)
{
    start();
    CUfunction spin = kernel("spin"), deep = recursive();
    CUstream first = new_stream(), second = new_stream();
    volatile int *flag = new_flag();
    launch_on(spin, flag, first);
    launch_on(deep, flag, second);
    OK(cuCtxSynchronize());
    usleep(300000);
    launch_on(deep, flag, second);
    OK(cuCtxSynchronize());
}

CASE(launches_a_recursive_kernel_during_a_capture)
{
    CUgraph graph = NULL;
    start();
    CUfunction deep = recursive();
    CUstream captured = new_stream(), other = new_stream();
    volatile int *flag = new_flag();
    OK(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
    launch_on(deep, flag, other);
    OK(cuStreamEndCapture(captured, &graph));
    launch_on(deep, flag, other);
    OK(cuCtxSynchronize());
}

/* A download stands behind a kernel that ends only once the host has waited for another. */
CASE(waits_while_a_download_is_held_up)
{
    start();
    CUfunction spin = kernel("spin");
    CUstream first = new_stream(), second = new_stream();
    volatile int *flag = new_flag(), *target = new_flag();
    add(1, second);
    OK(cuStreamSynchronize(second));
    launch_on(spin, flag, first);
    OK(cuMemcpyDtoHAsync((void *)target, data, sizeof *target, first));
    add(2, second);
    OK(cuStreamSynchronize(second));
    *flag = 1;
    expect_all(3);
}

static CUgraph graph_that_adds(int amount)
{
    CUgraph graph = NULL;
    CUstream stream = new_stream();
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    add(amount, stream);
    OK(cuStreamEndCapture(stream, &graph));
    return graph;
}

static CUgraphExec use_up(CUgraph graph)
{
    CUgraphExec executable = NULL;
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphDestroy(graph));
    return executable;
}

static atomic_int destructions;

static void count_destruction(void *unused)
{
    (void)unused;
    destructions++;
}

static CUgraph with_object(CUgraph graph)
{
    CUuserObject object = NULL;
    OK(cuUserObjectCreate(&object, NULL, count_destruction, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    OK(cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
    return graph;
}

static CUgraphExec last_executable;

/* As NCCL does before it destroys a communicator. */
static void await_object(void)
{
    EQUAL(0, destructions);
    OK(cuGraphExecDestroy(last_executable));
    OK(cuCtxSynchronize());
    for (int i = 0; i < 10000 && !destructions; i++)
        usleep(1000);
    printf("%d destroyed\n", destructions);
}

static void use_an_object(void)
{
    start();
    last_executable = use_up(with_object(graph_that_adds(1)));
    OK(cuGraphUpload(last_executable, NULL));
    OK(cuGraphLaunch(last_executable, NULL));
    expect_all(1);
}

CASE(waits_for_a_user_object)
{
    use_an_object();
    await_object();
}

/* As a static destructor does, it runs after Neutrino's own handler. */
CASE(waits_for_a_user_object_at_exit)
{
    OK(cuInit(0));
    OK(atexit(await_object));
    use_an_object();
}

/* The executables are never destroyed, and later ones get their handles. */
CASE(leaves_executables_to_resets)
{
    enum { EXECUTABLES = 12 };
    for (int round = 1; round <= 4; round++) {
        CUgraphExec executables[EXECUTABLES];
        start();
        for (int i = 0; i < EXECUTABLES; i++)
            executables[i] = use_up(graph_that_adds(round));
        for (int i = 0; i < EXECUTABLES; i++)
            OK(cuGraphLaunch(executables[i], NULL));
        expect_all(round * EXECUTABLES);
        OK(round % 2 ? cuDevicePrimaryCtxRelease(0) : cuDevicePrimaryCtxReset(0));
    }
}

static void await_flag(void *flag)
{
    while (!*(volatile int *)flag)
        usleep(1000);
}

/* Recording stops between two launches of one executable, which must still run in turn. */
CASE(relaunches_after_the_disk_has_filled)
{
    start();
    CUstream first = new_stream(), second = new_stream();
    CUdeviceptr other = zeros(1);
    CUgraphExec executable = use_up(graph_that_adds(1));
    volatile int *flag = new_flag();
    OK(cuLaunchHostFunc(first, await_flag, (void *)flag));
    OK(cuGraphLaunch(executable, first));
    signal(SIGXFSZ, SIG_IGN);
    OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){200000, 200000}));
    for (int i = 0; i < 2000; i++)
        OK(apply(kernel("add"), other, 1, 1, second));
    OK(cuStreamSynchronize(second));
    OK(cuGraphLaunch(executable, second));
    usleep(100000);
    printf("%s\n", cuStreamQuery(second) == CUDA_ERROR_NOT_READY ? "in turn" : "overtook");
    *flag = 1;
    expect_all(2);
}

/* Prints the device memory, in KB, that 1,000 launches in flight take. */
CASE(queues_a_thousand_launches)
{
    size_t before = 0, after = 0, total = 0;
    start();
    volatile int *flag = new_flag();
    add(0, NULL);
    OK(cuCtxSynchronize());
    OK(cuMemGetInfo(&before, &total));
    OK(cuLaunchHostFunc(NULL, await_flag, (void *)flag));
    for (int i = 0; i < 1000; i++)
        OK(apply(kernel("add"), data, 1, 1, NULL));
    OK(cuMemGetInfo(&after, &total));
    *flag = 1;
    expect_range(data, 0, 1, 1000);
    printf("%zu\n", (before - after) >> 10);
}

CASE(uses_a_mapping_after_its_context)
{
    CUcontext passing = NULL;
    CUdeviceptr mapped = 0;
    CUmemGenericAllocationHandle handle = 0;
    CUmemAllocationProp where = {CU_MEM_ALLOCATION_TYPE_PINNED, .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    size_t bytes = 0;
    start();
    OK(cuCtxCreate(&passing, NULL, 0, 0));
    OK(cuMemGetAllocationGranularity(&bytes, &where, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    OK(cuMemCreate(&handle, bytes, &where, 0));
    OK(cuMemAddressReserve(&mapped, bytes, 0, 0, 0));
    OK(cuMemMap(mapped, bytes, 0, handle, 0));
    OK(cuMemSetAccess(mapped, bytes, &(CUmemAccessDesc){where.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE},
                      1));
    OK(cuCtxDestroy(passing));
    OK(apply(kernel("add"), mapped, COUNT, 1, NULL));
    OK(cuCtxSynchronize());
}

CASE(allocates_in_a_general_node)
{
    CUgraph graph = NULL;
    CUgraphNode first = NULL, second = NULL;
    CUgraphNodeParams memory = {.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC};
    memory.alloc.poolProps =
        (CUmemPoolProps){CU_MEM_ALLOCATION_TYPE_PINNED, .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    memory.alloc.bytesize = COUNT * sizeof(int);
    start();
    OK(cuGraphCreate(&graph, 0));
    OK(cuGraphAddNode(&first, graph, NULL, NULL, 0, &memory));
    CUDA_KERNEL_NODE_PARAMS call = {
        kernel("add"), GRID, 1, 1, BLOCK, 1, 1, .kernelParams = ARGUMENTS(memory.alloc.dptr, COUNT, 1)};
    OK(cuGraphAddKernelNode(&second, graph, &first, 1, &call));
    OK(cuGraphLaunch(use_up(graph), NULL));
    OK(cuCtxSynchronize());
}
