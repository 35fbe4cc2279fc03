/* Lists of pointers, kept in buffers. */
#ifndef NEUTRINO_BASE_LIST_H
#define NEUTRINO_BASE_LIST_H

#include "base/buffer.h"

/* Visits a list, whose length may not change meanwhile. */
#define EACH_POINTER(type, name, list)                                         \
    for (__typeof__(type) name, *name##_at = (void *)(list).data,              \
                                *name##_end = name##_at + list_count(&(list)); \
         name##_at != name##_end && (name = *name##_at, true); name##_at++)

bool list_add(struct buffer *list, const void *item);
bool list_has(const struct buffer *list, const void *item);
/* Keeps the order of the rest. False if the item is not there. */
bool list_remove(struct buffer *list, const void *item);

static inline size_t list_count(const struct buffer *list)
{
    return BUFFER_COUNT(*list, void *);
}

#endif
