/* Tickets are bytes appended to two files of the run, which its processes share. A signal's handler can do
 * little, so it wakes a thread that saves the results and then lets the signal take its course. */
#include "hook/record/stop.h"

#include "base/text.h"
#include "hook/record/session.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static const int ending_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};

static sem_t wake;
static _Atomic int pending_signal;
static pid_t owner;
static atomic_bool is_out_of_tickets;

/* How many bytes the file has with this one, or 0 if it cannot be written. */
static uint64_t count_in(const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/raw/%s", recorder_run(), name);
    int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    off_t count = file >= 0 && write(file, ".", 1) == 1 ? lseek(file, 0, SEEK_CUR) : 0;
    if (count <= 0)
        recorder_notice(true, "--stop-after cannot count in %s: %s", path, strerror(errno));
    if (file >= 0)
        close(file);
    return count > 0 ? (uint64_t)count : 0;
}

bool stop_take_ticket(void)
{
    uint64_t ticket = is_out_of_tickets ? UINT64_MAX : count_in("tickets.taken");
    if (ticket >= session.stop_after)
        is_out_of_tickets = true;
    return ticket <= session.stop_after;
}

void stop_ticket_launched(void)
{
    if (is_out_of_tickets)
        recorder_take_no_more();
}

void stop_ticket_done(void)
{
    if (count_in("tickets.done") == session.stop_after)
        sem_post(&wake);
}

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

static void *close_when_woken(void *unused)
{
    for (;;) {
        if (sem_wait(&wake) != 0)
            continue;
        session_finish_now();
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
        sem_post(&wake);
    }
    while (thread_hook_depth == 0 && thread_clock_ns() < deadline_ns)
        nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
    if (thread_clock_ns() >= deadline_ns)
        die_of(number);
    errno = saved_errno;
}

bool stop_start(struct error *err)
{
    pthread_t thread;
    owner = getpid();
    sem_init(&wake, 0, 0);
    if (!thread_start(&thread, "neutrino-stop", close_when_woken, NULL, err))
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
void stop_before_signal(int number)
{
    if (!session_is_running || getpid() != owner)
        return;
    for (size_t i = 0; i < COUNT_OF(ending_signals); i++)
        if (number == ending_signals[i] && is_handled_by(number, SIG_DFL))
            sigaction(number, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART}, NULL);
}
