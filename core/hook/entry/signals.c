/* A signal's handler can do little, so it wakes a thread that saves the results and then lets the signal take
 * its course. */
#include "hook/entry/signals.h"

#include "base/text.h"
#include "hook/entry/lifetime.h"
#include "hook/record/session.h"
#include "hook/record/stop.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

static const int ending_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};

static _Atomic int pending_signal;
static pid_t owner;

/* Every other thread may have the signal blocked, as the one in its handler has. */
static void die_of(int number)
{
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    (void)signal(number, SIG_DFL);
    pthread_sigmask(SIG_UNBLOCK, &only, NULL);
    pthread_kill(pthread_self(), number);
}

static void *finish_on_request(void *unused)
{
    for (;;) {
        stop_await_request();
        lifetime_finish_now();
        if (pending_signal)
            die_of(pending_signal);
    }
    return unused;
}

static void on_signal(int number);

static bool is_handled_by(int number, void (*handler)(int))
{
    struct sigaction current;
    return sigaction(number, NULL, &current) == 0 && !(current.sa_flags & SA_SIGINFO) &&
           current.sa_handler == handler;
}

/* The thread stays here, as the program must not go on. But inside the hook it may hold what the saving
 * needs. One Ctrl-C often arrives twice, so a second signal ends the process only once the first has had its
 * time. */
static void on_signal(int number)
{
    static _Atomic int64_t deadline_ns;
    /* A later handler of the program's may call the one that it replaced. */
    if (!is_handled_by(number, on_signal))
        return;
    int saved_errno = errno;
    if (getpid() != owner)
        die_of(number);
    int64_t unset = 0;
    if (atomic_compare_exchange_strong(&deadline_ns, &unset,
                                       thread_clock_ns() + (int64_t)session.max_wait_ns)) {
        pending_signal = number;
        stop_request();
    }
    while (thread_hook_depth == 0 && thread_clock_ns() < deadline_ns)
        nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
    if (thread_clock_ns() >= deadline_ns)
        die_of(number);
    errno = saved_errno;
}

bool signals_start(struct error *err)
{
    pthread_t thread;
    owner = getpid();
    stop_prepare();
    if (!thread_start(&thread, "neutrino-stop", finish_on_request, NULL, err))
        return false;
    pthread_detach(thread);
    for (size_t i = 0; i < COUNT_OF(ending_signals); i++)
        if (is_handled_by(ending_signals[i], SIG_DFL))
            sigaction(ending_signals[i], &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART},
                      NULL);
    return true;
}

/* The caller may be a handler itself, so it takes the same way as the signal would have with ours in place.
 */
void signals_before_sending(int number)
{
    if (!session_is_running || getpid() != owner)
        return;
    for (size_t i = 0; i < COUNT_OF(ending_signals); i++)
        if (number == ending_signals[i] && is_handled_by(number, SIG_DFL))
            sigaction(number, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART}, NULL);
}
