/* Tells LeakSanitizer where to look: in the programs that we build, which are all under build/. The sanitized
 * libraries are also preloaded into shells, interpreters and compilers, which leave much unfreed. */
#include <limits.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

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
__attribute__((visibility("default"))) int __lsan_is_turned_off(void)
{
    return !is_checked;
}
