/* Copies a launch's arguments, for the journal and for the probed function. */
#ifndef NEUTRINO_HOOK_LAUNCH_ARGUMENTS_H
#define NEUTRINO_HOOK_LAUNCH_ARGUMENTS_H

#include "hook/code/launch_state.h"

static inline size_t launch_room(const struct kernel *kernel)
{
    return (kernel->param_count + 1) * sizeof(void *) + kernel->param_bytes;
}

/* `room` has launch_room bytes, and is aligned for pointers. If the call's arguments do not match its
 * parameters, `arguments` stays NULL, and the call is left for the driver to refuse. */
void launch_copy_arguments(struct launch *launch, void *room);

static inline size_t launch_argument_bytes(const struct launch *launch)
{
    return launch->arguments ? launch->kernel->param_bytes : 0;
}

/* Nearly all are 4 or 8 bytes, and a call to copy those would cost more than the copy. */
static inline void launch_copy_argument(char *to, const void *from, uint32_t size)
{
    if (size == sizeof(uint64_t))
        memcpy(to, from, sizeof(uint64_t));
    else if (size == sizeof(uint32_t))
        memcpy(to, from, sizeof(uint32_t));
    else
        memcpy(to, from, size);
}

#endif
