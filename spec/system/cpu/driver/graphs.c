/* Stream capture and graphs. */
#include "device.h"

static int *number;
static CUstream stream;
static CUgraph graph;

static void start_graph(void)
{
    start();
    number = pinned_int();
    stream = new_stream(0);
    OK(cuGraphCreate(&graph, 0));
}

/* The result lasts until the next call. */
static CUDA_KERNEL_NODE_PARAMS *appending(int digit)
{
    static int kept;
    static void *params[] = {&number, &kept};
    static CUDA_KERNEL_NODE_PARAMS node;
    kept = digit;
    node = (CUDA_KERNEL_NODE_PARAMS){kernel("append"), 1, 1, 1, 1, 1, 1, .kernelParams = params};
    return &node;
}

static CUgraphNode add_digit(CUgraph to, CUgraphNode after, int digit)
{
    CUgraphNode node = NULL;
    OK(cuGraphAddKernelNode(&node, to, &after, after != NULL, appending(digit)));
    return node;
}

static CUgraphExec instantiate(CUgraph from)
{
    CUgraphExec executable = NULL;
    OK(cuGraphInstantiate(&executable, from, 0));
    return executable;
}

static int result_of(CUgraphExec executable)
{
    *number = 0;
    OK(cuGraphLaunch(executable, stream));
    OK(cuStreamSynchronize(stream));
    return *number;
}

static void begin_capture(CUstreamCaptureMode mode)
{
    OK(cuStreamBeginCapture(stream, mode));
}

static void expect_invalidated(void)
{
    CUstreamCaptureStatus status = 0;
    OK(cuStreamIsCapturing(stream, &status));
    EQUAL(CU_STREAM_CAPTURE_STATUS_INVALIDATED, status);
    FAILS(STREAM_CAPTURE_INVALIDATED, append(number, 1, stream));
    FAILS(STREAM_CAPTURE_INVALIDATED, cuStreamEndCapture(stream, &graph));
    EXPECT(!graph);
}

CASE(captures_a_fork_and_a_join_without_running_them)
{
    size_t nodes = 0, edges = 0;
    start_graph();
    CUstream side = new_stream(0);
    CUdeviceptr scratch = device_bytes(4);
    begin_capture(CU_STREAM_CAPTURE_MODE_GLOBAL);
    OK(cuMemsetD32Async(scratch, 1, 1, stream));
    OK(cuStreamWaitEvent(side, record(stream), 0));
    OK(append((void *)scratch, 2, side));
    OK(launch_one(kernel("bounded"), stream, NULL));
    OK(cuStreamWaitEvent(stream, record(side), 0));
    OK(cuMemcpyDtoHAsync(number, scratch, 4, stream));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuCtxSynchronize());
    EQUAL(0, *number);
    OK(cuGraphGetNodes(graph, NULL, &nodes));
    OK(cuGraphGetEdges(graph, NULL, NULL, NULL, &edges));
    EXPECT(nodes == 4 && edges == 4);
    EQUAL(12, result_of(instantiate(graph)));
}

CASE(forbids_waiting_and_allocating_during_a_capture)
{
    CUdeviceptr address = 0;
    start_graph();
    begin_capture(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    FAILS(STREAM_CAPTURE_UNSUPPORTED, cuMemAlloc(&address, 4));
    expect_invalidated();
    begin_capture(CU_STREAM_CAPTURE_MODE_RELAXED);
    OK(cuMemAlloc(&address, 4));
    FAILS(STREAM_CAPTURE_UNSUPPORTED, cuStreamSynchronize(stream));
    expect_invalidated();
    begin_capture(CU_STREAM_CAPTURE_MODE_RELAXED);
    FAILS(STREAM_CAPTURE_UNSUPPORTED, cuCtxSynchronize());
    expect_invalidated();
    begin_capture(CU_STREAM_CAPTURE_MODE_RELAXED);
    FAILS(STREAM_CAPTURE_UNSUPPORTED, cuModuleUnload(module));
    expect_invalidated();
    begin_capture(CU_STREAM_CAPTURE_MODE_RELAXED);
    FAILS(CAPTURED_EVENT, cuEventQuery(record(stream)));
    expect_invalidated();
}

static void *allocate_relaxed_and_then_not(void *unused)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    CUdeviceptr address = 0;
    OK(cuCtxSetCurrent(context));
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    OK(cuMemAlloc(&address, 4));
    OK(cuStreamSynchronize(new_stream(CU_STREAM_NON_BLOCKING)));
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    FAILS(STREAM_CAPTURE_UNSUPPORTED, cuMemAlloc(&address, 4));
    return unused;
}

CASE(binds_other_threads_to_a_global_capture_unless_they_relax)
{
    start_graph();
    begin_capture(CU_STREAM_CAPTURE_MODE_GLOBAL);
    on_another_thread(allocate_relaxed_and_then_not, NULL);
    expect_invalidated();
}

CASE(keeps_the_legacy_stream_out_of_captures)
{
    CUstreamCaptureStatus status = 0;
    start_graph();
    FAILS(STREAM_CAPTURE_UNSUPPORTED, cuStreamBeginCapture(NULL, CU_STREAM_CAPTURE_MODE_RELAXED));
    begin_capture(CU_STREAM_CAPTURE_MODE_RELAXED);
    FAILS(STREAM_CAPTURE_IMPLICIT, cuStreamIsCapturing(NULL, &status));
    OK(append(number, 1, stream));
    FAILS(STREAM_CAPTURE_IMPLICIT, append(number, 1, NULL));
    expect_invalidated();
    stream = new_stream(CU_STREAM_NON_BLOCKING);
    begin_capture(CU_STREAM_CAPTURE_MODE_RELAXED);
    OK(append(number, 1, NULL));
    OK(cuStreamEndCapture(stream, &graph));
}

CASE(refuses_captures_that_reach_outside_or_stay_open)
{
    start_graph();
    CUstream side = new_stream(0);
    CUevent outside = record(side);
    begin_capture(CU_STREAM_CAPTURE_MODE_GLOBAL);
    FAILS(STREAM_CAPTURE_ISOLATION, cuStreamWaitEvent(stream, outside, 0));
    expect_invalidated();
    begin_capture(CU_STREAM_CAPTURE_MODE_GLOBAL);
    OK(cuStreamWaitEvent(side, record(stream), 0));
    OK(append(number, 1, side));
    FAILS(STREAM_CAPTURE_UNJOINED, cuStreamEndCapture(stream, &graph));
    OK(cuStreamSynchronize(side));
}

CASE(captures_allocations)
{
    CUdeviceptr scratch = 0;
    start_graph();
    begin_capture(CU_STREAM_CAPTURE_MODE_GLOBAL);
    OK(cuMemAllocAsync(&scratch, 4, stream));
    OK(cuMemsetD32Async(scratch, 9, 1, stream));
    OK(cuMemcpyDtoHAsync(number, scratch, 4, stream));
    OK(cuMemFreeAsync(scratch, stream));
    OK(cuStreamEndCapture(stream, &graph));
    CUgraphExec executable = instantiate(graph);
    EQUAL(18, result_of(executable) + result_of(executable));
}

CASE(takes_kernel_nodes_in_both_versions)
{
    CUresult (*add_old)(CUgraphNode *, CUgraph, const CUgraphNode *, size_t, const void *) = NULL;
    CUgraphNode nodes[2];
    CUlibrary library = NULL;
    start_graph();
    OK(cuGetProcAddress("cuGraphAddKernelNode", (void **)&add_old, 11000, 0, NULL));
    CUDA_KERNEL_NODE_PARAMS *params = appending(1), read = {0};
    params->ctx = (CUcontext)1; /* lies past the end of the first version */
    OK(add_old(&nodes[0], graph, NULL, 0, params));
    params = appending(2);
    params->func = NULL;
    OK(cuLibraryLoadFromFile(&library, getenv("KERNELS"), NULL, NULL, 0, NULL, NULL, 0));
    OK(cuLibraryGetKernel(&params->kern, library, "append"));
    OK(cuGraphAddKernelNode(&nodes[1], graph, nodes, 1, params));
    OK(cuGraphKernelNodeGetParams(nodes[1], &read));
    EXPECT(read.kern == params->kern && read.ctx == context && *(int *)read.kernelParams[1] == 2);
    EQUAL(12, result_of(instantiate(graph)));
}

CASE(follows_edges_whatever_the_order_of_the_nodes)
{
    CUgraphExec executable = NULL;
    start_graph();
    CUgraphNode last = add_digit(graph, NULL, 3), first = add_digit(graph, NULL, 1),
                middle = add_digit(graph, first, 2);
    OK(cuGraphAddDependencies(graph, &middle, &last, NULL, 1));
    EQUAL(123, result_of(instantiate(graph)));
    OK(cuGraphAddDependencies(graph, &last, &first, NULL, 1));
    FAILS(INVALID_VALUE, cuGraphInstantiate(&executable, graph, 0));
    OK(cuGraphDestroyNode(middle));
    EQUAL(31, result_of(instantiate(graph)));
}

CASE(copies_children_and_clones)
{
    CUgraph child = NULL, clone = NULL;
    CUgraphNode nested = NULL, twin = NULL;
    start_graph();
    OK(cuGraphCreate(&child, 0));
    add_digit(child, add_digit(child, NULL, 2), 3);
    CUgraphNode first = add_digit(graph, NULL, 1);
    OK(cuGraphAddChildGraphNode(&nested, graph, &first, 1, child));
    add_digit(graph, nested, 4);
    OK(cuGraphDestroy(child));
    OK(cuGraphClone(&clone, graph));
    OK(cuGraphNodeFindInClone(&twin, first, clone));
    OK(cuGraphKernelNodeSetParams(twin, appending(9)));
    CUgraphExec executable = instantiate(graph);
    EQUAL(1234, result_of(executable));
    EQUAL(9234, result_of(instantiate(clone)));
    OK(cuGraphCreate(&child, 0));
    CUgraphNode inner = add_digit(child, NULL, 5);
    FAILS(INVALID_VALUE, cuGraphExecChildGraphNodeSetParams(executable, nested, child));
    add_digit(child, inner, 6);
    OK(cuGraphExecChildGraphNodeSetParams(executable, nested, child));
    FAILS(INVALID_VALUE, cuGraphExecKernelNodeSetParams(executable, twin, appending(7)));
    OK(cuGraphDestroy(graph));
    EQUAL(1564, result_of(executable));
}

CASE(applies_an_update_only_to_later_launches)
{
    start_graph();
    CUgraphNode node = add_digit(graph, NULL, 1);
    CUgraphExec executable = instantiate(graph);
    volatile int *flag = block(stream);
    for (int digit = 2; digit <= 5; digit++) {
        OK(cuGraphLaunch(executable, digit == 2 ? stream : new_stream(0)));
        OK(cuGraphExecKernelNodeSetParams(executable, node, appending(digit)));
    }
    OK(cuGraphNodeSetEnabled(executable, node, false));
    OK(cuGraphLaunch(executable, stream));
    OK(cuGraphExecDestroy(executable));
    *flag = 1;
    OK(cuCtxSynchronize());
    EQUAL(1234, *number);
}

CASE(updates_a_whole_graph_only_from_one_of_its_shape)
{
    CUgraph other = NULL;
    CUgraphExecUpdateResultInfo info;
    start_graph();
    add_digit(graph, add_digit(graph, NULL, 1), 2);
    CUgraphExec executable = instantiate(graph);
    OK(cuGraphCreate(&other, 0));
    CUgraphNode first = add_digit(other, NULL, 3), second = add_digit(other, NULL, 4);
    FAILS(GRAPH_EXEC_UPDATE_FAILURE, cuGraphExecUpdate(executable, other, &info));
    EXPECT(info.result == CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED && info.errorNode == second);
    EQUAL(12, result_of(executable));
    OK(cuGraphAddDependencies(other, &first, &second, NULL, 1));
    OK(cuGraphExecUpdate(executable, other, &info));
    EQUAL(34, result_of(executable));
    OK(cuModuleUnload(module));
    FAILS(INVALID_HANDLE, cuGraphLaunch(executable, stream));
}

CASE(records_events_from_a_graph)
{
    CUgraphNode nodes[2];
    start_graph();
    CUevent event = new_event();
    nodes[0] = add_digit(graph, NULL, 1);
    OK(cuGraphAddEventRecordNode(&nodes[1], graph, nodes, 1, event));
    volatile int *flag = block(stream);
    OK(cuGraphLaunch(instantiate(graph), stream));
    FAILS(NOT_READY, cuEventQuery(event));
    *flag = 1;
    OK(cuEventSynchronize(event));
    EQUAL(1, *number);
}
