#include "base/thread.h"

#include <signal.h>

int thread_spawn(pthread_t *thread, size_t stack_bytes, void *(*run)(void *), void *argument)
{
    sigset_t blocked, usual;
    pthread_attr_t attributes;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_attr_init(&attributes);
    pthread_sigmask(SIG_SETMASK, &blocked, &usual);
    int failure = stack_bytes ? pthread_attr_setstacksize(&attributes, stack_bytes) : 0;
    if (!failure)
        failure = pthread_create(thread, &attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    pthread_attr_destroy(&attributes);
    return failure;
}
