/* What the sanitizers need to be told. Every sanitized library brings this into its process. */
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

/* Leaks are looked for in the programs that we build, which are all under build/. The libraries are also
 * preloaded into shells, interpreters and compilers, which leave much unfreed. */
static bool is_checked = true;

static void stop_checking(void)
{
    is_checked = false;
}

__attribute__((constructor)) static void decide(void)
{
    char program[PATH_MAX] = "";
    if (readlink("/proc/self/exe", program, sizeof program - 1) > 0 && !strstr(program, "/build/"))
        stop_checking();
    /* A forked child has lost the other threads, and what only they pointed to. */
    pthread_atfork(NULL, NULL, stop_checking);
}

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
EXPORTED int __lsan_is_turned_off(void)
{
    return !is_checked;
}

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>

/* ThreadSanitizer knows the other ways to wait for a semaphore, but not this one. */
EXPORTED int sem_clockwait(sem_t *semaphore, clockid_t clock, const struct timespec *deadline)
{
    int result = ((__typeof__(sem_clockwait) *)dlsym(RTLD_NEXT, "sem_clockwait"))(semaphore, clock, deadline);
    if (result == 0)
        __tsan_acquire(semaphore);
    return result;
}
#endif
