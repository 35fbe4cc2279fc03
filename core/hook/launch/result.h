/* Saves a launch that has ended, on the drain's thread. */
#ifndef NEUTRINO_HOOK_LAUNCH_RESULT_H
#define NEUTRINO_HOOK_LAUNCH_RESULT_H

#include "hook/drain/drain.h"

/* Journals its time and its maps, and calls the scripts' `result` callbacks. */
job_finisher launch_save_result;

#endif
