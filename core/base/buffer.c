#include "base/buffer.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* Makes room for `size` more bytes and the terminator. */
static bool reserve(struct buffer *buffer, size_t size)
{
    if (buffer->failed)
        return false;
    if (size < buffer->capacity - buffer->length)
        return true;
    char *data = NULL;
    size_t capacity = buffer->capacity ? 2 * buffer->capacity : 64;
    if (size < SIZE_MAX / 4) {
        if (capacity <= buffer->length + size)
            capacity = buffer->length + size + 1;
        data = realloc(buffer->data, capacity);
    }
    if (!data) {
        buffer->failed = true;
        return false;
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

void *buffer_extend(struct buffer *buffer, size_t size)
{
    if (!reserve(buffer, size))
        return NULL;
    char *added = buffer->data + buffer->length;
    buffer->length += size;
    added[size] = '\0';
    return added;
}

bool buffer_append(struct buffer *buffer, const void *data, size_t size)
{
    void *added = buffer_extend(buffer, size);
    if (added && size)
        memcpy(added, data, size);
    return added != NULL;
}

bool buffer_vprintf(struct buffer *buffer, const char *format, va_list arguments)
{
    size_t wanted = 128;
    while (reserve(buffer, wanted)) {
        size_t room = buffer->capacity - buffer->length;
        va_list copy;
        va_copy(copy, arguments);
        int length = vsnprintf(buffer->data + buffer->length, room, format, copy);
        va_end(copy);
        if (length >= 0 && (size_t)length < room) {
            buffer->length += (size_t)length;
            return true;
        }
        buffer->data[buffer->length] = '\0';
        buffer->failed = length < 0;
        wanted = (size_t)length;
    }
    return false;
}

bool buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    bool ok = buffer_vprintf(buffer, format, arguments);
    va_end(arguments);
    return ok;
}

bool buffer_align(struct buffer *buffer, size_t alignment)
{
    size_t padding = (alignment - buffer->length % alignment) % alignment;
    void *added = buffer_extend(buffer, padding);
    if (added)
        memset(added, 0, padding);
    return added != NULL;
}

void buffer_truncate(struct buffer *buffer, size_t length)
{
    if (length < buffer->length) {
        buffer->length = length;
        buffer->data[length] = '\0';
    }
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}
