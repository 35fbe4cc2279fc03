/* The hook's own threads, and their waits. */
#ifndef NEUTRINO_HOOK_THREAD_H
#define NEUTRINO_HOOK_THREAD_H

#include "base/error.h"

#include <pthread.h>
#include <stdint.h>
#include <time.h>

/* The thread takes none of the program's signals, and has a stack that is enough for the driver's compiler.
 */
bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument,
                  struct error *err);

/* The library is preloaded, so its few thread-local words can be reached with no call. */
#define THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

/* Above 0 while the thread is doing work of the hook's. */
extern THREAD_LOCAL int thread_hook_depth;

/* Since 1970. Processes on different hosts have no other clock in common. */
static inline int64_t thread_real_time_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* Both are by CLOCK_MONOTONIC. */
int64_t thread_clock_ns(void);
struct timespec thread_deadline(uint64_t ns_from_now);

#endif
