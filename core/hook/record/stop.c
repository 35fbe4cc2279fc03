/* Tickets are bytes appended to two files of the run, which its processes share. */
#include "hook/record/stop.h"

#include "hook/record/session.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <semaphore.h>
#include <stdio.h>
#include <unistd.h>

static sem_t requests;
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
        stop_request();
}

void stop_prepare(void)
{
    sem_init(&requests, 0, 0);
}

void stop_request(void)
{
    sem_post(&requests);
}

void stop_await_request(void)
{
    while (sem_wait(&requests) != 0)
        continue;
}
