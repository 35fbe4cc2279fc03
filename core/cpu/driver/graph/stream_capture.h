/* Stream capture, and what it forbids. Breaking a rule also invalidates the capture, as on a GPU. */
#ifndef NEUTRINO_CPU_DRIVER_GRAPH_STREAM_CAPTURE_H
#define NEUTRINO_CPU_DRIVER_GRAPH_STREAM_CAPTURE_H

#include "cpu/driver/graph/graph.h"

/* For a stream that is capturing. The first takes over `content`. */
CUresult stream_capture_node(CUstream stream, struct node_content content);
CUresult stream_capture_record(CUstream stream, CUevent event);

/* For a stream that is capturing, or an event that was captured. */
CUresult stream_capture_wait(CUstream stream, CUevent event);

/* Using the legacy stream while a blocking stream of its context captures. */
CUresult stream_capture_forbid_legacy(CUstream stream);

/* That, and anything that cannot be captured, on a stream that is capturing. */
CUresult stream_capture_forbid_stream(CUstream stream);

/* Asking about an event whose last record was captured. */
CUresult stream_capture_forbid_event(CUevent event);

/* Waiting for a context while any of its streams captures. */
CUresult stream_capture_forbid_context_wait(CUcontext context);

/* Allocating, freeing or waiting, as far as the capture modes of this thread and the others forbid it. */
CUresult stream_capture_forbid_unsafe(void);

/* For a stream or a context that is being destroyed. */
void stream_capture_leave(CUstream stream);
void stream_capture_abandon(CUcontext context);

#endif
