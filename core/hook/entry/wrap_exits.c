/* The ways out of a process that run no exit handler. Python's multiprocessing ends its children with _exit.
 */
#include "hook/driver/symbols.h"
#include "hook/entry/lifetime.h"
#include "hook/entry/signals.h"
#include "hook/record/session.h"

#include <alloca.h>
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define NEXT_FUNCTIONS(X) X(_exit) X(execv) X(execve) X(execvp) X(execvpe) X(fexecve) X(kill) X(raise)

static struct {
#define X(name) __typeof__(name) *(name);
    NEXT_FUNCTIONS(X)
#undef X
} next;

/* At load, since these are called in signal handlers and after vfork, where nothing may be looked up. */
__attribute__((constructor)) static void find_next(void)
{
#define X(name) next.name = (__typeof__(name) *)real_dlsym(RTLD_NEXT, #name);
    NEXT_FUNCTIONS(X)
#undef X
}

/* Another library's constructor may run before ours. */
#define NEXT(name) (next.name ? next.name : (find_next(), next.name))

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-inconsistent-*) */

EXPORTED void _exit(int status)
{
    lifetime_finish_hastily();
    NEXT(_exit)(status);
    __builtin_unreachable();
}

EXPORTED void _Exit(int status)
{
    _exit(status);
}

/* After Ctrl-C, Python takes its handler away and ends by the signal itself. */
EXPORTED int kill(pid_t pid, int sig)
{
    if (pid == getpid())
        signals_before_sending(sig);
    return NEXT(kill)(pid, sig);
}

EXPORTED int raise(int sig)
{
    signals_before_sending(sig);
    return NEXT(raise)(sig);
}

static bool is_program(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

/* A file that may only be executed is taken to be one. */
static bool has_known_format(const char *path)
{
    char start[SELFMAG] = "";
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return true;
    bool is_known = read(file, start, sizeof start) == sizeof start &&
                    (memcmp(start, ELFMAG, SELFMAG) == 0 || memcmp(start, "#!", 2) == 0);
    close(file);
    return is_known;
}

/* It allocates nothing, as its caller may be a child of vfork. */
static bool is_on_path(const char *name)
{
    const char *folder = getenv("PATH");
    size_t name_bytes = strlen(name) + 1;
    for (folder = folder ? folder : "/bin:/usr/bin";; folder++) {
        char path[PATH_MAX];
        size_t length = strcspn(folder, ":");
        if (length + 1 + name_bytes <= sizeof path) {
            memcpy(path, folder, length);
            path[length] = '/';
            memcpy(path + length + 1, name, name_bytes);
            if (is_program(length ? path : name))
                return true;
        }
        folder += length;
        if (!*folder)
            return false;
    }
}

/* The calls that search give a file of no known format to the shell. */
static void before_exec(const char *path, bool searches)
{
    if (session_is_running && (searches && !strchr(path, '/') ? is_on_path(path) : is_program(path)))
        lifetime_before_exec(searches || has_known_format(path));
}

EXPORTED int execv(const char *path, char *const argv[])
{
    before_exec(path, false);
    return NEXT(execv)(path, argv);
}

EXPORTED int execve(const char *path, char *const argv[], char *const envp[])
{
    before_exec(path, false);
    return NEXT(execve)(path, argv, envp);
}

EXPORTED int execvp(const char *file, char *const argv[])
{
    before_exec(file, true);
    return NEXT(execvp)(file, argv);
}

EXPORTED int execvpe(const char *file, char *const argv[], char *const envp[])
{
    before_exec(file, true);
    return NEXT(execvpe)(file, argv, envp);
}

EXPORTED int fexecve(int descriptor, char *const argv[], char *const envp[])
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    before_exec(path, false);
    return NEXT(fexecve)(descriptor, argv, envp);
}

enum listed_exec { BY_PATH, BY_SEARCH, WITH_ENVIRONMENT };

static int exec_list(enum listed_exec kind, const char *path, const char *first, va_list rest)
{
    va_list counted;
    size_t count = 1;
    va_copy(counted, rest);
    for (const char *word = first; word; word = va_arg(counted, const char *))
        count++;
    va_end(counted);
    char **argv = alloca(count * sizeof *argv);
    argv[0] = (char *)first;
    for (size_t i = 1; i < count; i++)
        argv[i] = va_arg(rest, char *);
    if (kind == WITH_ENVIRONMENT)
        return execve(path, argv, va_arg(rest, char **));
    return kind == BY_SEARCH ? execvp(path, argv) : execv(path, argv);
}

#define LISTED_EXEC(name, kind)                               \
    EXPORTED int name(const char *path, const char *arg, ...) \
    {                                                         \
        va_list rest;                                         \
        va_start(rest, arg);                                  \
        int result = exec_list(kind, path, arg, rest);        \
        va_end(rest);                                         \
        return result;                                        \
    }

LISTED_EXEC(execl, BY_PATH)
LISTED_EXEC(execlp, BY_SEARCH)
LISTED_EXEC(execle, WITH_ENVIRONMENT)

/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-inconsistent-*) */
