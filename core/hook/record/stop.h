/* Ending a run early, by --stop-after or by a signal, without losing what has finished. */
#ifndef NEUTRINO_HOOK_RECORD_STOP_H
#define NEUTRINO_HOOK_RECORD_STOP_H

#include <stdbool.h>

void stop_prepare(void);

/* Wakes the thread that finishes the session, which waits in the second. A signal handler may call it. */
void stop_request(void);
void stop_await_request(void);

/* --stop-after N gives the whole run N tickets, and a launch needs one to be probed. False if none is left.
 */
bool stop_take_ticket(void);

/* A ticket's launch is in the journal, or has been refused. After the last, the hook takes no more work. */
void stop_ticket_launched(void);

/* Its results are saved, or it will have none. `neutrino` ends the program once that is so of them all. */
void stop_ticket_done(void);

#endif
