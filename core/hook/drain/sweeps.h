/* How a thread of the program has the drain look at its jobs, and waits until it has saved those that have
 * ended. That thread holds no lock meanwhile, so a signal may take it anywhere. */
#ifndef NEUTRINO_HOOK_DRAIN_SWEEPS_H
#define NEUTRINO_HOOK_DRAIN_SWEEPS_H

#include <stdbool.h>
#include <stdint.h>

/* Wakes the drain. Returns the request's number. */
uint32_t sweeps_ask(void);

/* Waits for a whole sweep that began after the request. The drain may be stuck behind work that waits for our
 * caller, so this gives up on one that stands still, and from then on at once until it moves. */
void sweeps_await(uint32_t request);

/* Counts the program's copies that are not known to have ended. */
void sweeps_count_copies(int change);

/* The rest is the drain's. A sweep answers the requests that were made when it began. */
uint32_t sweeps_asked(void);
void sweeps_answer(uint32_t asked);

/* The drain has moved on, to wait for a copy of its own or to something else. */
void sweeps_step(bool awaits_copy);

/* Sleeps until there is a request after `asked`, or for at most `ns` unless that is 0. */
void sweeps_rest(uint32_t asked, uint64_t ns);

/* No more will come. */
void sweeps_end(void);

#endif
