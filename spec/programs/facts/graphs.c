/* The hook swaps a node's function and arguments before a graph's launch, and puts them back after it. */
#include "facts.h"

/* Like a probed `add`, it is in another module and has one more parameter. */
#define ADD_BOTH                                                                                 \
    KERNEL("add", ", .param .u32 amount, .param .u32 more",                                      \
           "ld.param.u32 %r, [amount]; red.global.add.u32 [%out], %r; ld.param.u32 %r, [more]; " \
           "red.global.add.u32 [%out], %r;")

#define CALL(function, ...) \
    (&(CUDA_KERNEL_NODE_PARAMS){function, 1, 1, 1, 1, 1, 1, .kernelParams = (void *[]){__VA_ARGS__}})

static CUgraph new_graph(void)
{
    CUgraph graph = NULL;
    OK(cuGraphCreate(&graph, 0));
    return graph;
}

static CUgraphNode add_node(CUgraph graph, CUfunction add, int amount)
{
    CUgraphNode node = NULL;
    OK(cuGraphAddKernelNode(&node, graph, NULL, 0, CALL(add, &out, &amount)));
    return node;
}

static CUgraphExec instantiate(CUgraph graph)
{
    CUgraphExec executable = NULL;
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    return executable;
}

static CUgraphNode only_node(CUgraph graph)
{
    CUgraphNode node = NULL;
    OK(cuGraphGetNodes(graph, &node, &(size_t){1}));
    return node;
}

CASE(a_node_can_take_a_function_with_more_parameters_for_just_the_next_launch)
{
    start();
    CUfunction add = function_of(HEADER ADD, "add"), both = function_of(HEADER ADD_BOTH, "add");
    CUgraph graph = new_graph();
    CUgraphNode node = add_node(graph, add, 1);
    CUgraphExec executable = instantiate(graph);
    CUstream stream = new_stream();
    for (int i = 1; i <= 100; i++) {
        OK(cuGraphExecKernelNodeSetParams(executable, node, CALL(both, &out, &(int){1}, &i)));
        OK(cuGraphLaunch(executable, stream));
        OK(cuGraphExecKernelNodeSetParams(executable, node, CALL(add, &out, &(int){1})));
    }
    OK(cuGraphLaunch(executable, stream));
    EQUAL(101 + 100 * 101 / 2, word_at(out));
}

CASE(so_can_a_node_of_a_child_graph_through_a_clone)
{
    CUgraphNode holder = NULL;
    CUgraph embedded = NULL, clone = NULL;
    start();
    CUfunction add = function_of(HEADER ADD, "add"), both = function_of(HEADER ADD_BOTH, "add");
    CUgraph parent = new_graph(), child = new_graph();
    add_node(child, add, 1);
    OK(cuGraphAddChildGraphNode(&holder, parent, NULL, 0, child));
    CUgraphExec executable = instantiate(parent);
    OK(cuGraphChildGraphNodeGetGraph(holder, &embedded));
    OK(cuGraphClone(&clone, embedded));
    OK(cuGraphKernelNodeSetParams(only_node(clone), CALL(both, &out, &(int){1}, &(int){10})));
    OK(cuGraphExecChildGraphNodeSetParams(executable, holder, clone));
    OK(cuGraphLaunch(executable, NULL));
    OK(cuGraphKernelNodeSetParams(only_node(clone), CALL(add, &out, &(int){1})));
    OK(cuGraphExecChildGraphNodeSetParams(executable, holder, clone));
    OK(cuGraphLaunch(executable, NULL));
    EQUAL(12, word_at(out));
}

CASE(graphs_that_are_built_alike_list_their_nodes_in_the_order_in_which_an_update_pairs_them)
{
    enum { NODES = 8 };
    CUgraphNode nodes[NODES];
    start();
    CUfunction add = function_of(HEADER ADD, "add");
    CUgraph graphs[] = {new_graph(), new_graph()};
    for (int i = 0; i < 2 * NODES; i++)
        add_node(graphs[i / NODES], add, 1 << i);
    CUgraphExec executable = instantiate(graphs[0]);
    OK(cuGraphExecUpdate(executable, graphs[1], &(CUgraphExecUpdateResultInfo){0}));
    CUDA_KERNEL_NODE_PARAMS third = {0};
    OK(cuGraphGetNodes(graphs[1], nodes, &(size_t){NODES}));
    OK(cuGraphKernelNodeGetParams(nodes[2], &third));
    OK(cuGraphGetNodes(graphs[0], nodes, &(size_t){NODES}));
    OK(cuGraphExecKernelNodeSetParams(executable, nodes[2], CALL(add, &out, &(int){0})));
    OK(cuGraphLaunch(executable, NULL));
    EQUAL(0xff00 - *(int *)third.kernelParams[1], word_at(out));
}

CASE(a_captured_launch_of_a_kernel_gives_back_its_handle_and_arguments)
{
    CUlibrary library = NULL;
    CUgraph graph = NULL;
    CUfunction function = NULL;
    CUDA_KERNEL_NODE_PARAMS params = {0};
    start();
    CUkernel kernel = kernel_of(HEADER ADD, "add", &library);
    CUstream stream = new_stream();
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(LAUNCH(kernel, 1, stream, &out, &(int){7}));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphKernelNodeGetParams(only_node(graph), &params));
    OK(cuKernelGetFunction(&function, kernel));
    EXPECT(params.func ? params.func == function || params.func == (CUfunction)kernel
                       : params.kern == kernel);
    EXPECT(params.kernelParams && *(int *)params.kernelParams[1] == 7);
    puts(params.func == function ? "as a CUfunction" : "as a CUkernel");
}

CASE(a_node_stays_cooperative_when_its_function_is_changed)
{
    CUkernelNodeAttrValue value = {.cooperative = 1};
    start();
    CUgraph graph = new_graph();
    CUgraphNode node = add_node(graph, function_of(HEADER ADD, "add"), 1);
    OK(cuGraphKernelNodeSetAttribute(node, CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &value));
    OK(cuGraphKernelNodeSetParams(node,
                                  CALL(function_of(HEADER ADD_BOTH, "add"), &out, &(int){1}, &(int){1})));
    value.cooperative = 0;
    OK(cuGraphKernelNodeGetAttribute(node, CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &value));
    EXPECT(value.cooperative);
}

static CUevent new_event(void)
{
    CUevent event = NULL;
    OK(cuEventCreate(&event, CU_EVENT_DEFAULT));
    return event;
}

/* A spinning kernel, then `add` between two nodes that record one event. Three launches wait behind the spin,
 * each with events of its own. */
static void expect_own_events(bool nested)
{
    enum { LAUNCHES = 3 };
    CUevent events[LAUNCHES][2];
    CUgraphNode marks[2], holder = NULL;
    CUdeviceptr address = 0;
    start();
    CUgraph graph = new_graph(), parent = new_graph();
    CUevent placeholder = new_event();
    CUgraphNode node = add_node(graph, function_of(HEADER ADD, "add"), 1);
    OK(cuGraphAddEventRecordNode(&marks[0], graph, NULL, 0, placeholder));
    OK(cuGraphAddEventRecordNode(&marks[1], graph, &node, 1, placeholder));
    OK(cuGraphAddDependencies(graph, &marks[0], &node, NULL, 1));
    OK(cuGraphAddChildGraphNode(&holder, parent, NULL, 0, graph));
    CUgraphExec executable = instantiate(nested ? parent : graph);
    CUstream stream = new_stream();
    volatile uint32_t *flag = mapped_word(&address);
    OK(LAUNCH(function_of(HEADER SPIN, "spin"), 1, stream, &address));
    for (int i = 0; i < LAUNCHES; i++) {
        for (int side = 0; side < 2; side++) {
            events[i][side] = new_event();
            OK(nested ? cuGraphEventRecordNodeSetEvent(marks[side], events[i][side])
                      : cuGraphExecEventRecordNodeSetEvent(executable, marks[side], events[i][side]));
        }
        if (nested)
            OK(cuGraphExecChildGraphNodeSetParams(executable, holder, graph));
        OK(cuGraphLaunch(executable, stream));
        EQUAL(CUDA_ERROR_NOT_READY, cuEventQuery(events[i][1]));
    }
    *flag = 1;
    EQUAL(LAUNCHES, word_at(out));
    for (int i = 0; i < LAUNCHES; i++) {
        float during = -1, since = -1;
        OK(cuEventElapsedTime(&during, events[i][0], events[i][1]));
        OK(cuEventElapsedTime(&since, events[i ? i - 1 : 0][i > 0], events[i][0]));
        EXPECT(during > 0 && since >= 0);
    }
}

CASE(event_nodes_can_time_each_launch_with_its_own_events_and_no_wait)
{
    expect_own_events(false);
}

CASE(so_can_those_of_a_child_graph)
{
    expect_own_events(true);
}
