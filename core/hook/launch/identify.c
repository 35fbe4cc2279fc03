#include "hook/launch/identify.h"

#include <stdlib.h>

bool launch_identify(struct launch *launch, CUcontext context, struct error *err)
{
    const struct launch_call *call = launch->call;
    struct context *ours = context_get(context, err);
    if (!ours)
        return false;
    launch->instance = registry_instance(call->function, ours);
    if (launch->instance)
        launch->kernel =
            instance_kernel(launch->instance, call->function, &call->shape, &launch->frame.blocks_per_sm);
    if (launch->expected && launch->kernel != launch->expected)
        launch->kernel = NULL;
    if (!launch->kernel)
        return error_set(err, "its kernel could not be identified");
    return true;
}

bool launch_recall(struct launch *launch, const struct place *place)
{
    const struct known_function *known = launch_known(launch->call, place);
    if (!known || (launch->expected && launch->expected != known->instance->kernel))
        return false;
    launch->instance = known->instance;
    launch->kernel = known->instance->kernel;
    launch->frame.blocks_per_sm = known->blocks_per_sm;
    return true;
}

void launch_remember(const struct launch *launch, const struct place *place, uint64_t epoch)
{
    const struct launch_call *call = launch->call;
    struct caller *caller = place->caller;
    if (!caller->functions)
        caller->functions = calloc(1 << KNOWN_FUNCTION_BITS, sizeof *caller->functions);
    if (!caller->functions)
        return;
    caller->functions[launch_slot(call, place)] = (struct known_function){epoch,
                                                                          call->function,
                                                                          launch->instance,
                                                                          shape_threads(&call->shape),
                                                                          call->shape.shared,
                                                                          launch->frame.blocks_per_sm};
}
