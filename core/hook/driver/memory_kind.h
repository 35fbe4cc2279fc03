/* What kind of memory an address is in. The driver is asked, so it need not have been allocated in our sight.
 */
#ifndef NEUTRINO_HOOK_DRIVER_MEMORY_KIND_H
#define NEUTRINO_HOOK_DRIVER_MEMORY_KIND_H

#include "store/frames.h"

struct memory_home {
    enum memory_kind kind;
    int32_t device; /* or -1 for the host's memory */
};

struct memory_home memory_home_of(uint64_t address);

#endif
