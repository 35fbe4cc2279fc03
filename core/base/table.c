#include "base/table.h"

#include "base/hash.h"

#include <stdlib.h>

static const struct text no_key;

/* Ids are often aligned pointers, whose low bits say nothing. */
static size_t home_of(const struct table *table, uint64_t hash)
{
    return (size_t)((hash * 0x9E3779B97F4A7C15u) >> 32) & (table->capacity - 1);
}

/* The key's slot, or the free one where it belongs. The table has slots. */
static struct table_slot *find(const struct table *table, uint64_t hash, struct text key)
{
    for (size_t index = home_of(table, hash);; index = (index + 1) & (table->capacity - 1)) {
        struct table_slot *slot = &table->slots[index];
        if (!slot->value || (slot->hash == hash && text_equal(slot->key, key)))
            return slot;
    }
}

static bool grow(struct table *table)
{
    struct table larger = {.capacity = table->capacity ? 2 * table->capacity : 4, .count = table->count};
    larger.slots = calloc(larger.capacity, sizeof *larger.slots);
    if (!larger.slots)
        return false;
    TABLE_EACH (slot, table)
        *find(&larger, slot->hash, slot->key) = *slot;
    free(table->slots);
    *table = larger;
    return true;
}

static bool put(struct table *table, uint64_t hash, struct text key, void *value)
{
    if (2 * (table->count + 1) > table->capacity && !grow(table))
        return false;
    struct table_slot *slot = find(table, hash, key);
    table->count += !slot->value;
    *slot = (struct table_slot){hash, key, value};
    return true;
}

static void *take(struct table *table, uint64_t hash, struct text key)
{
    struct table_slot *slot = table->count ? find(table, hash, key) : NULL;
    if (!slot || !slot->value)
        return NULL;
    void *value = slot->value;
    size_t mask = table->capacity - 1;
    size_t hole = (size_t)(slot - table->slots);
    /* Pull back the entries that probed past the hole, so that no tombstone is needed. */
    for (size_t next = (hole + 1) & mask; table->slots[next].value; next = (next + 1) & mask) {
        size_t displacement = (next - home_of(table, table->slots[next].hash)) & mask;
        if (displacement >= ((next - hole) & mask)) {
            table->slots[hole] = table->slots[next];
            hole = next;
        }
    }
    table->slots[hole].value = NULL;
    table->count--;
    return value;
}

void *table_get(const struct table *table, struct text key)
{
    return table->count ? find(table, hash_bytes(key.at, key.length), key)->value : NULL;
}

bool table_put(struct table *table, struct text key, void *value)
{
    return put(table, hash_bytes(key.at, key.length), key, value);
}

void *table_remove(struct table *table, struct text key)
{
    return take(table, hash_bytes(key.at, key.length), key);
}

void *table_get_id(const struct table *table, uint64_t id)
{
    return table->count ? find(table, id, no_key)->value : NULL;
}

bool table_put_id(struct table *table, uint64_t id, void *value)
{
    return put(table, id, no_key, value);
}

void *table_remove_id(struct table *table, uint64_t id)
{
    return take(table, id, no_key);
}

struct table_slot *table_next(const struct table *table, struct table_slot *after)
{
    for (size_t index = after ? (size_t)(after - table->slots) + 1 : 0; index < table->capacity; index++)
        if (table->slots[index].value)
            return &table->slots[index];
    return NULL;
}

void table_free(struct table *table)
{
    free(table->slots);
    *table = (struct table){0};
}
