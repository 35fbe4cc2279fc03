/* Threads of ours in someone else's process. */
#ifndef NEUTRINO_BASE_THREAD_H
#define NEUTRINO_BASE_THREAD_H

#include <pthread.h>

/* Like pthread_create. The thread takes none of the program's signals, apart from its own faults. A
 * `stack_bytes` of 0 is the usual size. */
int thread_spawn(pthread_t *thread, size_t stack_bytes, void *(*run)(void *), void *argument);

#endif
