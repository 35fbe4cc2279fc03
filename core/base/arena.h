/* Many small allocations with one owner, freed together. A zeroed arena is empty. */
#ifndef NEUTRINO_BASE_ARENA_H
#define NEUTRINO_BASE_ARENA_H

#include "base/text.h"

struct arena {
    struct arena_chunk *chunks;
    char *next;
    size_t left;
    size_t chunk_size;
};

/* Each returns memory aligned to 8 bytes, or NULL when there is none. arena_alloc zeroes it. */
void *arena_alloc(struct arena *arena, size_t size);
void *arena_copy(struct arena *arena, const void *data, size_t size);
char *arena_string(struct arena *arena, struct text text);

void arena_free(struct arena *arena);

#endif
