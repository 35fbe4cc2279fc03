/* Takes memory out of a new capture. The hook saves all that a pointer may lead to, since it cannot know
 * before the launch what the kernel will touch. */
#ifndef NEUTRINO_REPLAY_PRUNE_H
#define NEUTRINO_REPLAY_PRUNE_H

#include "capture/manifest.h"

/* `kept` has an item for each region. This sets those that the launch was given or changed, the variables,
 * and the arrays of tensor maps in any that is kept. Returns whether some region is still not kept. */
bool prune_keep_given(struct capture *capture, bool *kept);

/* False only if its PTX shows that the kernel uses no address that it loads from a kept region. */
bool prune_may_follow(struct capture *capture, const bool *kept);

/* Replaces the manifest and the chunks in `folder`. A region that is not kept becomes blank if a kept one
 * points to it, and otherwise goes. */
bool prune_write(struct capture *capture, const bool *kept, const char *folder, struct error *err);

#endif
