/* A capture copies memory out on a stream of its own, and a replay maps it back at the same addresses. */
#include "facts.h"

enum { MIB = 1 << 20, BLOCK_BYTES = 32 * MIB };

static const CUmemAllocationProp on_device = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                              .location.type = CU_MEM_LOCATION_TYPE_DEVICE};

static size_t granule(void)
{
    size_t size = 0;
    OK(cuMemGetAllocationGranularity(&size, &on_device, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    return size;
}

/* As a replay does, it releases the handle at once. */
static void map_granule(CUdeviceptr address)
{
    CUmemGenericAllocationHandle memory = 0;
    CUmemAccessDesc access = {on_device.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    OK(cuMemCreate(&memory, granule(), &on_device, 0));
    OK(cuMemMap(address, granule(), 0, memory, 0));
    OK(cuMemRelease(memory));
    OK(cuMemSetAccess(address, granule(), &access, 1));
}

static const uint32_t *fetched(CUdeviceptr address, size_t size)
{
    void *staging = NULL;
    CUstream stream = new_stream();
    OK(cuMemHostAlloc(&staging, 8 * MIB, 0));
    OK(cuMemcpyAsync((CUdeviceptr)staging, address, size, stream));
    OK(cuStreamSynchronize(stream));
    return staging;
}

CASE(pinning_memory_and_copying_into_it_do_not_wait_for_a_running_kernel)
{
    CUdeviceptr flag = 0;
    start();
    volatile uint32_t *release = mapped_word(&flag);
    OK(LAUNCH(function_of(HEADER SPIN, "spin"), 1, new_stream(), &flag));
    EQUAL(0, *fetched(out, 4096));
    *release = 1;
    OK(cuCtxSynchronize());
}

CASE(a_copy_with_no_direction_reads_and_writes_a_constant)
{
    CUdeviceptr constant = 0, seven = 0;
    start();
    CUmodule module = module_of(HEADER ".visible .const .align 4 .u32 x = 5;\n" KERNEL(
        "read", "", "ld.const.u32 %r, [x]; st.global.u32 [%out], %r;"));
    CUfunction read = function_in(module, "read");
    CUstream stream = new_stream();
    OK(cuModuleGetGlobal(&constant, NULL, module, "x"));
    EQUAL(5, *fetched(constant, 4));
    *mapped_word(&seven) = 7;
    OK(cuMemcpyAsync(constant, seven, 4, stream));
    OK(LAUNCH(read, 1, stream, &out));
    EQUAL(7, word_at(out));
}

CASE(the_range_of_an_inner_pointer_is_its_allocation_and_a_stray_word_harms_nothing)
{
    CUdeviceptr base = 0;
    size_t size = 0;
    start();
    EXPECT(cuMemGetAddressRange(&base, &size, 0x3f8000003f800000) != CUDA_SUCCESS);
    OK(cuMemGetAddressRange(&base, &size, out + 100));
    EXPECT(base == out && size == 4096);
}

CASE(one_copy_may_span_two_mappings_whose_handles_were_released)
{
    CUdeviceptr base = 0;
    start();
    OK(cuMemAddressReserve(&base, 2 * granule(), 0, 0, 0));
    map_granule(base);
    map_granule(base + granule());
    OK(cuMemsetD32(base + granule(), 9, 1));
    OK(cuCtxSynchronize());
    EQUAL(9, fetched(base + granule() - 4, 8)[1]);
}

CASE(a_part_of_a_reserved_block_can_be_mapped_and_used_wherever_a_hint_has_put_it)
{
    CUdeviceptr given = 0;
    start();
    CUdeviceptr hint = out / BLOCK_BYTES * BLOCK_BYTES - 1024ULL * BLOCK_BYTES;
    OK(cuMemAddressReserve(&given, BLOCK_BYTES, 0, hint, 0));
    puts(given == hint ? "the hint was followed" : "the hint was not followed, so replays may relocate");
    CUdeviceptr inner = given + granule();
    map_granule(inner);
    OK(cuMemsetD32(inner, 1, 1));
    OK(LAUNCH(function_of(HEADER ADD, "add"), 1, NULL, &inner, &(int){2}));
    EQUAL(3, word_at(inner));
}

static void CUDA_CB nap(void *unused)
{
    (void)unused;
    usleep(300000);
}

CASE(events_after_a_host_function_leave_out_its_time)
{
    CUevent began = NULL, ended = NULL;
    float milliseconds = 0;
    start();
    CUfunction add = function_of(HEADER ADD, "add");
    CUstream stream = new_stream();
    OK(cuEventCreate(&began, 0));
    OK(cuEventCreate(&ended, 0));
    OK(LAUNCH(add, 1, stream, &out, &(int){1}));
    OK(cuLaunchHostFunc(stream, nap, NULL));
    OK(cuEventRecord(began, stream));
    OK(LAUNCH(add, 1, stream, &out, &(int){1}));
    OK(cuEventRecord(ended, stream));
    OK(cuStreamSynchronize(stream));
    OK(cuEventElapsedTime(&milliseconds, began, ended));
    EXPECT(milliseconds > 0 && milliseconds < 150);
}

CASE(a_fault_that_one_query_has_seen_is_reported_again)
{
    CUresult seen;
    start();
    CUstream stream = new_stream();
    OK(LAUNCH(function_of(HEADER ADD, "add"), 1, stream, &(CUdeviceptr){16}, &(int){1}));
    while ((seen = cuStreamQuery(stream)) == CUDA_ERROR_NOT_READY)
        usleep(1000);
    EQUAL(CUDA_ERROR_ILLEGAL_ADDRESS, seen);
    EQUAL(seen, cuCtxSynchronize());
}

CASE(a_node_that_is_disabled_after_one_launch_has_run_in_it_and_keeps_its_update)
{
    CUgraph graph = NULL;
    CUgraphNode node = NULL;
    CUgraphExec executable = NULL;
    int amount = 1;
    start();
    CUstream stream = new_stream();
    CUDA_KERNEL_NODE_PARAMS params = {function_of(HEADER ADD, "add"),           1, 1, 1, 1, 1, 1, 0,
                                      .kernelParams = (void *[]){&out, &amount}};
    OK(cuGraphCreate(&graph, 0));
    OK(cuGraphAddKernelNode(&node, graph, NULL, 0, &params));
    OK(cuGraphInstantiate(&executable, graph, 0));
    amount = 10;
    OK(cuGraphExecKernelNodeSetParams(executable, node, &params));
    OK(cuLaunchHostFunc(stream, nap, NULL));
    for (unsigned launch = 0; launch < 3; launch++) {
        OK(cuGraphNodeSetEnabled(executable, node, launch != 1));
        OK(cuGraphLaunch(executable, stream));
    }
    EQUAL(20, word_at(out));
}
