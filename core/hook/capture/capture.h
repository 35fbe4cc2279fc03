/* `neutrino capture`, inside the program: saves one launch, with the memory before and after it. */
#ifndef NEUTRINO_HOOK_CAPTURE_CAPTURE_H
#define NEUTRINO_HOOK_CAPTURE_CAPTURE_H

#include "hook/code/launch_state.h"

/* Constant from the time that the library is loaded. */
extern bool capture_is_wanted;

/* For every identified launch, while that is set, with no lock of the session's held. True if this is the one
 * to save: it must then be made by capture_launch or capture_graph_launch. Launches of other threads wait
 * here until that has returned. */
bool capture_claim(const struct launch *launch, bool chosen);

/* Makes the program's call, once, and returns its result. */
CUresult capture_launch(const struct launch *launch);

#endif
