/* Tells LeakSanitizer where to look: in the programs that we build, which are all under build/. The sanitized
 * libraries are also preloaded into shells, interpreters and compilers, which leave much unfreed. */
#include <limits.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

/* Such a child has lost the other threads, and what only they pointed to. */
static bool forked;

static void mark_forked(void)
{
    forked = true;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, mark_forked);
}

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
__attribute__((visibility("default"))) int __lsan_is_turned_off(void)
{
    char program[PATH_MAX] = "";
    return forked || (readlink("/proc/self/exe", program, sizeof program - 1) > 0 && !strstr(program, "/build/"));
}
