/* Decides whether a launch is probed, or captured. */
#ifndef NEUTRINO_HOOK_LAUNCH_CHOOSE_H
#define NEUTRINO_HOOK_LAUNCH_CHOOSE_H

#include "hook/code/launch_state.h"
#include "hook/launch/obstacle.h"

/* Counts the launch and describes it in its frame. Then asks the options and the scripts' `launch` callbacks,
 * and sets the frame's `chosen` and the launch's `captured`. */
void launch_choose(struct launch *launch, enum obstacle obstacle);

/* Takes it out of the counts again, for a launch that the driver has refused. */
void launch_uncount(const struct launch *launch);

#endif
