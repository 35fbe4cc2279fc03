#include "base/arena.h"

#include "base/sanitizers.h"

#include <stdint.h>
#include <stdlib.h>

enum { FIRST_CHUNK = 128, LARGEST_CHUNK = 1 << 20 };

struct arena_chunk {
    struct arena_chunk *older;
    uint64_t data[];
};

static void *take(struct arena *arena, size_t size)
{
    if (size > SIZE_MAX / 2)
        return NULL;
    if (!ADDRESS_SANITIZED)
        size = (size + 7) & ~(size_t)7;
    if (size > arena->left || !arena->next) {
        if (arena->chunk_size < LARGEST_CHUNK)
            arena->chunk_size = arena->chunk_size ? 2 * arena->chunk_size : FIRST_CHUNK;
        /* ASan sees an overrun only where each allocation is a block of its own. */
        bool alone = ADDRESS_SANITIZED || size > arena->chunk_size / 2;
        struct arena_chunk *chunk = malloc(sizeof *chunk + (alone ? size : arena->chunk_size));
        if (!chunk)
            return NULL;
        chunk->older = arena->chunks;
        arena->chunks = chunk;
        if (alone)
            return chunk->data;
        arena->next = (char *)chunk->data;
        arena->left = arena->chunk_size;
    }
    void *memory = arena->next;
    arena->next += size;
    arena->left -= size;
    return memory;
}

void *arena_alloc(struct arena *arena, size_t size)
{
    void *memory = take(arena, size);
    return memory ? memset(memory, 0, size) : NULL;
}

void *arena_copy(struct arena *arena, const void *data, size_t size)
{
    void *memory = take(arena, size);
    return memory && size ? memcpy(memory, data, size) : memory;
}

char *arena_string(struct arena *arena, struct text text)
{
    char *string = arena_alloc(arena, text.length + 1);
    return string && text.length ? memcpy(string, text.at, text.length) : string;
}

void arena_free(struct arena *arena)
{
    while (arena->chunks) {
        struct arena_chunk *older = arena->chunks->older;
        free(arena->chunks);
        arena->chunks = older;
    }
    *arena = (struct arena){0};
}
