/* The program's executable graphs. */
#ifndef NEUTRINO_HOOK_ENTRY_WRAP_GRAPHS_H
#define NEUTRINO_HOOK_ENTRY_WRAP_GRAPHS_H

#include "hook/driver/driver.h"

/* Forgets the executables that were instantiated in a context. Unless it `still_exists`, what
 * we made for them may have gone with it, and is not touched. */
void graphs_forget_context(CUcontext context, bool still_exists);

#endif
