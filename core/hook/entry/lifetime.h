/* Starts the session at the program's first use of the device, and finishes it by whichever way the process
 * ends. */
#ifndef NEUTRINO_HOOK_ENTRY_LIFETIME_H
#define NEUTRINO_HOOK_ENTRY_LIFETIME_H

#include <stdbool.h>

/* Saves what is in flight, and runs the scripts' `finish` callbacks. After it, calls are only forwarded. */
void lifetime_finish(void);

/* Likewise for a process that is being stopped: it waits for nothing that is still running. */
void lifetime_finish_now(void);

/* Likewise for a caller that may be a signal handler: it runs no Lua, and its wait is short. */
void lifetime_finish_hastily(void);

/* Saves what is in flight, but stops nothing, since an exec may fail. If it is all but sure to succeed, this
 * also runs the `finish` callbacks. */
void lifetime_before_exec(bool is_sure);

#endif
