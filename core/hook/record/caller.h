/* The program's threads, and their calls to the driver. */
#ifndef NEUTRINO_HOOK_RECORD_CALLER_H
#define NEUTRINO_HOOK_RECORD_CALLER_H

#include "hook/driver/driver.h"
#include "hook/driver/thread.h"
#include "hook/record/recorder.h"
#include "hook/record/session.h"

enum { KNOWN_STREAM_BITS = 4 };

/* A stream that the thread has looked up before, so that it need take no lock to do so again. It is valid
 * while `epoch` equals streams_epoch. */
struct known_stream {
    uint64_t epoch;
    CUstream handle;
    CUcontext current;
    struct stream *stream;
};

struct caller {
    uint32_t id;     /* the system's */
    uint64_t serial; /* never reused */
    struct known_stream streams[1 << KNOWN_STREAM_BITS];
    struct known_function *functions; /* likewise, or NULL; launch/identify.c makes it, and we free it */
};

static inline size_t caller_slot(uintptr_t key, int bits)
{
    return key * UINT64_C(0x9E3779B97F4A7C15) >> (64 - bits);
}

extern THREAD_LOCAL struct caller *caller_of_thread;
struct caller *caller_new(void);

/* The calling thread. NULL when out of memory. */
static inline struct caller *caller_get(void)
{
    return caller_of_thread ? caller_of_thread : caller_new();
}

/* A name that the program has given, through NVTX, wins over the system's name for the thread. */
void caller_name_thread(uint32_t id, struct text name, bool is_given);

/* Journals the names that came before the session began. */
void caller_flush_names(void);

/* In a wrapper: its name, for host_call_begin. */
#define CALL_NAME                                          \
    __extension__({                                        \
        static struct constant_text name_ = {__func__, 0}; \
        &name_;                                            \
    })

uint32_t caller_call_name(struct constant_text *name);
extern _Atomic uint64_t caller_calls;

static inline struct host_call host_call_begin(const struct caller *caller, struct constant_text *name)
{
    int64_t now = session_now_ns();
    uint32_t text = name->number;
    return (struct host_call){++caller_calls, now, now, text ? text : caller_call_name(name), caller->id};
}

/* Under --no-timing the clock is read only once. */
static inline void host_call_end(struct host_call *call)
{
    if (session.times)
        call->end_ns = session_now_ns();
}

#endif
