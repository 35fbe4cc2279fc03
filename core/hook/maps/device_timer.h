/* Puts a device's %globaltimer on the run's clock. */
#ifndef NEUTRINO_HOOK_MAPS_DEVICE_TIMER_H
#define NEUTRINO_HOOK_MAPS_DEVICE_TIMER_H

#include "hook/device/context.h"

/* What %globaltimer was when the run began, by the host's clock. */
bool device_timer_at_start(struct context *context, uint64_t *timer, struct error *err);

#endif
