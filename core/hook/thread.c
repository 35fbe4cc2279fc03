#include "hook/thread.h"

#include <errno.h>
#include <linux/futex.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { STACK_BYTES = 64 << 20, NS_PER_SECOND = 1000000000 };

THREAD_LOCAL int thread_hook_depth;

bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument,
                  struct error *err)
{
    sigset_t all, usual;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual);
    int failure = pthread_create(thread, &attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    pthread_attr_destroy(&attributes);
    if (failure)
        return error_set(err, "cannot start a thread: %s", strerror(failure));
    pthread_setname_np(*thread, name);
    return true;
}

void quick_lock_wait(struct quick_lock *lock)
{
    int saved_errno = errno;
    while (atomic_exchange(&lock->state, LOCK_CONTENDED) != LOCK_FREE)
        syscall(SYS_futex, &lock->state, FUTEX_WAIT_PRIVATE, LOCK_CONTENDED, NULL);
    errno = saved_errno;
}

void quick_lock_wake(struct quick_lock *lock)
{
    syscall(SYS_futex, &lock->state, FUTEX_WAKE_PRIVATE, 1);
}

int64_t thread_clock_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

struct timespec thread_deadline(uint64_t ns_from_now)
{
    int64_t ns = thread_clock_ns() + (int64_t)ns_from_now;
    return (struct timespec){ns / NS_PER_SECOND, ns % NS_PER_SECOND};
}
