#include "cpu/driver/graph/stream_capture.h"

#include "cpu/driver/stream/launch.h"

struct capture {
    uint64_t id;
    uint64_t thread;
    CUstreamCaptureMode mode;
    CUgraph graph;
    bool owns_graph;
    bool invalidated;
    CUstream origin;
    struct buffer streams; /* all that have joined it, the origin included */
};

static struct buffer captures;

static CUresult invalidate(struct capture *capture, CUresult code, const char *reason)
{
    capture->invalidated = true;
    return REFUSE(code, "%s", reason);
}

static CUresult check_valid(const struct capture *capture)
{
    if (capture->invalidated)
        return REFUSE(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error invalidated the capture");
    return CUDA_SUCCESS;
}

static struct capture *capture_of(CUevent event)
{
    EACH_POINTER (struct capture *, capture, captures)
        if (capture->id == event->capture_id)
            return capture;
    return NULL;
}

/* A capture in one of the context's streams, leaving out those with any of the flags `except`. */
static struct capture *capture_in(CUcontext context, unsigned except)
{
    if (list_count(&captures) > 0)
        EACH_POINTER (CUstream, stream, context->streams)
            if (stream->capture && !(stream->flags & except))
                return stream->capture;
    return NULL;
}

static struct capture *capture_behind_legacy(CUstream stream)
{
    return stream == stream->context->legacy ? capture_in(stream->context, CU_STREAM_NON_BLOCKING) : NULL;
}

CUresult stream_capture_forbid_legacy(CUstream stream)
{
    struct capture *capture = capture_behind_legacy(stream);
    if (!capture)
        return CUDA_SUCCESS;
    return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                      "the legacy stream would wait for a blocking stream that is capturing");
}

CUresult stream_capture_forbid_stream(CUstream stream)
{
    if (!stream->capture)
        return stream_capture_forbid_legacy(stream);
    return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "this call cannot be captured");
}

CUresult stream_capture_forbid_event(CUevent event)
{
    if (!event->capture_id)
        return CUDA_SUCCESS;
    struct capture *capture = capture_of(event);
    if (capture)
        capture->invalidated = true;
    return REFUSE(CUDA_ERROR_CAPTURED_EVENT, "the event was last recorded in a capturing stream");
}

CUresult stream_capture_forbid_context_wait(CUcontext context)
{
    struct capture *capture = capture_in(context, 0);
    if (!capture)
        return CUDA_SUCCESS;
    return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a stream of the context is capturing");
}

CUresult stream_capture_forbid_unsafe(void)
{
    CUresult result = CUDA_SUCCESS;
    if (caller.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return result;
    EACH_POINTER (struct capture *, capture, captures) {
        bool own = capture->thread == caller.id && capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
        bool global = capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && caller.capture_mode == capture->mode;
        if (own || global)
            result =
                invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                           "this call is forbidden during a capture, unless the thread's mode is relaxed");
    }
    return result;
}

static CUresult extend_frontier(struct buffer *frontier, const CUgraphNode *nodes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!list_has(frontier, nodes[i]) && !list_add(frontier, nodes[i]))
            return CUDA_ERROR_OUT_OF_MEMORY;
    return CUDA_SUCCESS;
}

static CUresult merge_frontier(struct buffer *frontier, const struct buffer *more)
{
    return extend_frontier(frontier, BUFFER_ITEMS(*more, CUgraphNode), list_count(more));
}

CUresult stream_capture_node(CUstream stream, struct node_content content)
{
    CUresult result = check_valid(stream->capture);
    if (result) {
        content_release(&content);
        return result;
    }
    CUgraphNode node = NULL;
    TRY(graph_add(stream->capture->graph, BUFFER_ITEMS(stream->frontier, CUgraphNode),
                  list_count(&stream->frontier), content, &node));
    const CUgraphEdgeData programmatic = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                          .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    if (content.type == CU_GRAPH_NODE_TYPE_KERNEL &&
        ((struct kernel_work *)content.work)->shape.options.programmatic)
        EACH_POINTER (CUgraphNode, before, stream->frontier)
            if (before->content.type == CU_GRAPH_NODE_TYPE_KERNEL)
                TRY(graph_set_edge(before, node, &programmatic));
    buffer_truncate(&stream->frontier, 0);
    return extend_frontier(&stream->frontier, &node, 1);
}

CUresult stream_capture_record(CUstream stream, CUevent event)
{
    TRY(check_valid(stream->capture));
    event_set(event, NULL);
    event->capture_id = stream->capture->id;
    return merge_frontier(&event->frontier, &stream->frontier);
}

static CUresult join(struct capture *capture, CUstream stream)
{
    if (!list_add(&capture->streams, stream))
        return CUDA_ERROR_OUT_OF_MEMORY;
    stream->capture = capture;
    return CUDA_SUCCESS;
}

CUresult stream_capture_wait(CUstream stream, CUevent event)
{
    if (!event->capture_id && !event->task)
        return CUDA_SUCCESS;
    if (!event->capture_id)
        return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                          "a capturing stream cannot wait for work outside its capture");
    struct capture *capture = capture_of(event);
    if (!capture)
        return REFUSE(CUDA_ERROR_INVALID_VALUE, "the event was last recorded in a capture that has ended");
    TRY(check_valid(capture));
    if (stream == stream->context->legacy)
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                          "the legacy stream cannot join a capture");
    if (stream->capture && stream->capture != capture) {
        stream->capture->invalidated = true;
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_MERGE, "two captures cannot be merged");
    }
    if (!stream->capture)
        TRY(join(capture, stream));
    return merge_frontier(&stream->frontier, &event->frontier);
}

/* Returns the graph if `keep`. */
static CUgraph end(struct capture *capture, bool keep)
{
    CUgraph graph = capture->graph;
    EACH_POINTER (CUstream, stream, capture->streams) {
        stream->capture = NULL;
        buffer_free(&stream->frontier);
    }
    graph->capturing = false;
    if (!keep && capture->owns_graph)
        graph_free(graph);
    list_remove(&captures, capture);
    buffer_free(&capture->streams);
    free(capture);
    return keep ? graph : NULL;
}

void stream_capture_leave(CUstream stream)
{
    if (stream->capture && stream->capture->origin == stream)
        end(stream->capture, false);
    else if (stream->capture)
        list_remove(&stream->capture->streams, stream);
    stream->capture = NULL;
}

void stream_capture_abandon(CUcontext context)
{
    EACH_POINTER (CUstream, stream, context->streams)
        stream_capture_leave(stream);
}

static CUresult check_can_begin(CUstream stream, CUstreamCaptureMode mode)
{
    REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    if (stream == stream->context->legacy)
        return REFUSE(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the legacy stream cannot be captured");
    if (stream->capture)
        return REFUSE(CUDA_ERROR_ILLEGAL_STATE, "the stream is already capturing");
    return CUDA_SUCCESS;
}

/* Captures into `graph`, or if it is NULL into a new one. */
static CUresult begin(CUstream stream, CUgraph graph, CUstreamCaptureMode mode)
{
    struct capture *capture = malloc(sizeof *capture);
    if (!capture)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *capture = (struct capture){.id = driver_new_id(),
                                .thread = caller.id,
                                .mode = mode,
                                .graph = graph ? graph : graph_new(),
                                .owns_graph = !graph,
                                .origin = stream};
    if (!capture->graph) {
        free(capture);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    capture->graph->capturing = true;
    if (list_add(&captures, capture) && join(capture, stream) == CUDA_SUCCESS)
        return CUDA_SUCCESS;
    end(capture, false);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode)
{
    ENTER_STREAM(stream);
    TRY(check_can_begin(stream, mode));
    return begin(stream, NULL, mode);
}

CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode *after,
                                     const CUgraphEdgeData *edges, size_t count, CUstreamCaptureMode mode)
{
    (void)edges;
    ENTER_STREAM(stream);
    TRY(check_can_begin(stream, mode));
    TRY(graph_check_nodes(graph, after, count));
    REQUIRE(!graph->capturing);
    TRY(begin(stream, graph, mode));
    return extend_frontier(&stream->frontier, after, count);
}

/* Whether the origin's last work follows that of every other stream. */
static bool is_joined(const struct capture *capture)
{
    graph_mark_ancestors(capture->graph, &capture->origin->frontier);
    EACH_POINTER (CUstream, stream, capture->streams)
        EACH_POINTER (CUgraphNode, node, stream->frontier)
            if (!node->mark)
                return false;
    return true;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    ENTER_STREAM(stream);
    struct capture *capture = stream->capture;
    GIVE(graph, NULL);
    if (!capture)
        return REFUSE(CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
    if (capture->origin != stream)
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
                          "the capture began in another stream");
    if (capture->thread != caller.id && capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED)
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
                          "the capture began in another thread");
    CUresult result = check_valid(capture);
    if (!result && !is_joined(capture))
        result = REFUSE(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "a stream has captured work that was not joined");
    CUgraph captured = end(capture, !result && graph);
    GIVE(graph, captured);
    return result;
}

CUresult cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **nodes, const CUgraphEdgeData **edges,
                                   size_t *count)
{
    ENTER_STREAM(stream);
    REQUIRE(status);
    if (capture_behind_legacy(stream))
        return REFUSE(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "a blocking stream is capturing");
    struct capture *capture = stream->capture;
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (!capture)
        return CUDA_SUCCESS;
    *status = capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    GIVE(id, capture->id);
    GIVE(graph, capture->graph);
    GIVE(nodes, BUFFER_ITEMS(stream->frontier, CUgraphNode));
    GIVE(edges, NULL);
    GIVE(count, list_count(&stream->frontier));
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    return cuStreamGetCaptureInfo_v3(stream, status, NULL, NULL, NULL, NULL, NULL);
}

CUresult cuStreamUpdateCaptureDependencies_v2(CUstream stream, CUgraphNode *nodes,
                                              const CUgraphEdgeData *edges, size_t count, unsigned flags)
{
    (void)edges;
    ENTER_STREAM(stream);
    REQUIRE(flags <= CU_STREAM_SET_CAPTURE_DEPENDENCIES);
    if (!stream->capture)
        return REFUSE(CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
    TRY(graph_check_nodes(stream->capture->graph, nodes, count));
    /* `nodes` may be the frontier itself, as cuStreamGetCaptureInfo gave it. */
    struct buffer old = stream->frontier;
    stream->frontier = (struct buffer){0};
    CUresult result =
        flags == CU_STREAM_ADD_CAPTURE_DEPENDENCIES ? merge_frontier(&stream->frontier, &old) : 0;
    if (!result)
        result = extend_frontier(&stream->frontier, nodes, count);
    buffer_free(&old);
    return result;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    ENTER();
    REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    TRY(context_current_fault());
    CUstreamCaptureMode previous = caller.capture_mode;
    caller.capture_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}
