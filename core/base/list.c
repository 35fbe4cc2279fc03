#include "base/list.h"

bool list_add(struct buffer *list, const void *item)
{
    return buffer_append(list, (const void *)&item, sizeof item);
}

static size_t list_index(const struct buffer *list, const void *item)
{
    size_t index = 0;
    while (index < list_count(list) && BUFFER_ITEMS(*list, void *)[index] != item)
        index++;
    return index;
}

bool list_has(const struct buffer *list, const void *item)
{
    return list_index(list, item) < list_count(list);
}

bool list_remove(struct buffer *list, const void *item)
{
    size_t at = list_index(list, item) * sizeof item;
    if (at == list->length)
        return false;
    memmove(list->data + at, list->data + at + sizeof item, list->length - at - sizeof item);
    buffer_truncate(list, list->length - sizeof item);
    return true;
}
