/* A hash table of borrowed, non-NULL pointers. A zeroed table is empty.
 * One table is keyed either by borrowed text or by 64-bit ids, such as handles. */
#ifndef NEUTRINO_BASE_TABLE_H
#define NEUTRINO_BASE_TABLE_H

#include "base/text.h"

#include <stdint.h>

struct table_slot {
    uint64_t hash; /* or the id */
    struct text key;
    void *value; /* NULL in a free slot */
};

struct table {
    struct table_slot *slots;
    size_t capacity;
    size_t count;
};

/* Visits the used slots. The body may not add or remove entries. */
#define TABLE_EACH(slot, table) \
    for (struct table_slot *slot = table_next(table, NULL); slot; slot = table_next(table, slot))

/* A put replaces an earlier value, and is false only when out of memory. A remove returns the value. */
void *table_get(const struct table *table, struct text key);
bool table_put(struct table *table, struct text key, void *value);
void *table_remove(struct table *table, struct text key);

void *table_get_id(const struct table *table, uint64_t id);
bool table_put_id(struct table *table, uint64_t id, void *value);
void *table_remove_id(struct table *table, uint64_t id);

struct table_slot *table_next(const struct table *table, struct table_slot *after);
void table_free(struct table *table);

#endif
