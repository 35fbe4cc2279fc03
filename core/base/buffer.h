/* Growable bytes, for text and for arrays. A zeroed buffer is empty.
 * Running out of memory sets `failed` and turns later writes into no-ops, so callers check once. */
#ifndef NEUTRINO_BASE_BUFFER_H
#define NEUTRINO_BASE_BUFFER_H

#include "base/text.h"

#include <stdarg.h>

struct buffer {
    char *data; /* NUL-terminated once anything has been written */
    size_t length;
    size_t capacity;
    bool failed;
};

#define BUFFER_ITEMS(buffer, type) ((type *)(void *)(buffer).data)
#define BUFFER_COUNT(buffer, type) ((buffer).length / sizeof(type))

/* Adds `size` uninitialised bytes and returns them, or NULL. Later writes may move them. */
void *buffer_extend(struct buffer *buffer, size_t size);
bool buffer_append(struct buffer *buffer, const void *data, size_t size);
bool buffer_printf(struct buffer *buffer, const char *format, ...) __attribute__((format(printf, 2, 3)));
bool buffer_vprintf(struct buffer *buffer, const char *format, va_list arguments);

/* Pads with zeros up to a multiple of `alignment`. */
bool buffer_align(struct buffer *buffer, size_t alignment);
void buffer_truncate(struct buffer *buffer, size_t length);
void buffer_free(struct buffer *buffer);

static inline bool buffer_add_text(struct buffer *buffer, struct text text)
{
    return buffer_append(buffer, text.at, text.length);
}

static inline bool buffer_add_string(struct buffer *buffer, const char *string)
{
    return buffer_append(buffer, string, strlen(string));
}

static inline struct text buffer_text(const struct buffer *buffer)
{
    return (struct text){buffer->data ? buffer->data : "", buffer->length};
}

#endif
