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

/* Above 0 while the thread is doing work of the hook's. */
extern _Thread_local int thread_hook_depth;

/* Both are by CLOCK_MONOTONIC. */
int64_t thread_clock_ns(void);
struct timespec thread_deadline(uint64_t ns_from_now);

#endif
