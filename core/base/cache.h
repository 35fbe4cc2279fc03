/* A cache on disk, private to its user. Every failure is a miss, and an entry that is damaged is one too.
 * It lives in $NEUTRINO_CACHE, else $XDG_CACHE_HOME/neutrino, else ~/.cache/neutrino. NEUTRINO_CACHE=off
 * disables it. */
#ifndef NEUTRINO_BASE_CACHE_H
#define NEUTRINO_BASE_CACHE_H

#include "base/buffer.h"
#include "base/hash.h"

/* `value` is empty, and stays so on a miss. */
bool cache_get(struct hash128 key, struct buffer *value);
void cache_put(struct hash128 key, const void *value, size_t size);

bool cache_is_usable(void);

/* Removes entries that nothing has used for a month. It looks at most once a day. */
void cache_prune(void);

#endif
