/* Makes room on the device for the larger frames of a probed recursive kernel. */
#ifndef NEUTRINO_HOOK_CODE_STACK_H
#define NEUTRINO_HOOK_CODE_STACK_H

#include "hook/device/context.h"

/* Before each probed launch of such a kernel. */
bool stack_make_room(struct context *context, struct error *err);

#endif
