/* Finds the kernel that a launch runs. */
#ifndef NEUTRINO_HOOK_LAUNCH_IDENTIFY_H
#define NEUTRINO_HOOK_LAUNCH_IDENTIFY_H

#include "hook/code/launch_state.h"
#include "hook/device/streams.h"

enum { KNOWN_FUNCTION_BITS = 8 };

/* A function that a thread has launched before, so that it need take no lock to find it again. It is valid
 * while `epoch` equals registry_epoch. */
struct known_function {
    uint64_t epoch;
    CUfunction handle;
    struct instance *instance;
    uint32_t threads;
    uint32_t shared;
    uint32_t blocks_per_sm;
};

static inline size_t launch_slot(const struct launch_call *call, const struct place *place)
{
    uintptr_t key = (uintptr_t)call->function + (uintptr_t)place->context + shape_threads(&call->shape);
    return caller_slot(key, KNOWN_FUNCTION_BITS);
}

/* NULL unless this thread has launched the function in this context before, with blocks of this size. */
static inline const struct known_function *launch_known(const struct launch_call *call,
                                                        const struct place *place)
{
    if (!place->caller->functions)
        return NULL;
    const struct known_function *known = &place->caller->functions[launch_slot(call, place)];
    bool holds = known->epoch == registry_epoch && known->handle == call->function &&
                 known->instance->context == place->ours->context &&
                 known->threads == shape_threads(&call->shape) && known->shared == call->shape.shared;
    return holds ? known : NULL;
}

/* Sets the launch's instance and kernel, if launch_known has them. */
bool launch_recall(struct launch *launch, const struct place *place);

/* Likewise for any function. `context` must be current. */
bool launch_identify(struct launch *launch, CUcontext context, struct error *err);

/* For launch_recall. `epoch` is the registry's from before the kernel was identified. */
void launch_remember(const struct launch *launch, const struct place *place, uint64_t epoch);

#endif
