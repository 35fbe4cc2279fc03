#include "base/demangle.h"

#include "base/buffer.h"

#include <libiberty/demangle.h>
#include <string.h>

static void collect(const char *piece, size_t size, void *name)
{
    buffer_append(name, piece, size);
}

bool demangle(const char *symbol, char *name, size_t size)
{
    struct buffer text = {0};
    bool ok = cplus_demangle_v3_callback(symbol, DMGL_ANSI, collect, &text) && text.data && !text.failed &&
              text.length < size;
    if (ok)
        memcpy(name, text.data, text.length + 1);
    buffer_free(&text);
    return ok;
}
