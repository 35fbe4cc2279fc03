/* Saves what has finished when a signal or --stop-after ends the process. */
#ifndef NEUTRINO_HOOK_ENTRY_SIGNALS_H
#define NEUTRINO_HOOK_ENTRY_SIGNALS_H

#include "base/error.h"

/* Handles only those signals that the program has left at their default. */
bool signals_start(struct error *err);

/* For a process that is about to send itself a signal. */
void signals_before_sending(int number);

#endif
