/* The marks of a shadow that lasts across launches: one block in each context, with a bit for each byte of
 * the memory in unwritten.h. An allocation gets its part, cleared, before the first launch that can reach it.
 * No part is cleared or moved while a launch may use it, so streams need no order among them. */
#ifndef NEUTRINO_HOOK_MAPS_LASTING_H
#define NEUTRINO_HOOK_MAPS_LASTING_H

#include "hook/code/launch_state.h"

/* Fills `list` with the struct region_unwritten that the script's probes can reach, and `marks` with the
 * block. It sets `*ticket` even if it fails. */
bool lasting_take(const struct launch *launch, uint32_t script, struct buffer *list, struct region *marks,
                  uint64_t *ticket, struct error *err);

/* The launch with that ticket, unless it is 0, can no longer mark anything. */
void lasting_release(struct context *context, uint64_t ticket);

/* For a launch that was made. If it went without the shadow's probes, what it may have written counts. */
void lasting_note_launch(const struct launch *launch);
bool lasting_is_blind_to(const struct launch *launch);

#endif
