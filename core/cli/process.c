#include "cli/cli.h"

#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static const int passed_on[] = {SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2};

/* execvp, unlike posix_spawnp, also runs a script that has no #! line. Its failure comes back through a pipe.
 */
static pid_t start(const char *const *argv, const sigset_t *mask, struct error *err)
{
    int failure[2], cause = 0;
    pid_t child = pipe2(failure, O_CLOEXEC) == 0 ? fork() : -1;
    if (child == 0) {
        sigprocmask(SIG_SETMASK, mask, NULL);
        execvp(argv[0], (char *const *)argv);
        cause = errno;
        _exit(write(failure[1], &cause, sizeof cause) < 0 ? 126 : 127);
    }
    if (child < 0) {
        cause = errno;
    } else {
        close(failure[1]);
        if (read(failure[0], &cause, sizeof cause) > 0)
            waitpid(child, NULL, 0);
        close(failure[0]);
    }
    if (cause)
        error_set(err, "cannot run %s: %s", argv[0], strerror(cause));
    return cause ? -1 : child;
}

static int wait_for(pid_t child, const sigset_t *awaited)
{
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        siginfo_t signal;
        /* What a terminal sends has reached the child already, since it is in our group. */
        if (sigwaitinfo(awaited, &signal) > 0 && signal.si_signo != SIGCHLD && signal.si_code != SI_KERNEL)
            kill(child, signal.si_signo);
    }
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

bool process_run(const char *const *argv, int *status, struct error *err)
{
    sigset_t awaited, usual;
    sigemptyset(&awaited);
    for (size_t i = 0; i < COUNT_OF(passed_on); i++)
        sigaddset(&awaited, passed_on[i]);
    sigaddset(&awaited, SIGCHLD);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &awaited, &usual);
    fflush(NULL);
    pid_t child = start(argv, &usual, err);
    if (child > 0)
        *status = wait_for(child, &awaited);
    /* A signal that came with the child's end was meant for the child, and must not cost the report. */
    while (sigtimedwait(&awaited, NULL, &(struct timespec){0}) > 0)
        continue;
    sigprocmask(SIG_SETMASK, &usual, NULL);
    return child > 0;
}
