/* The names of C++ symbols. Link with libiberty. */
#ifndef NEUTRINO_BASE_DEMANGLE_H
#define NEUTRINO_BASE_DEMANGLE_H

#include "base/buffer.h"

/* Without parameters or a return type. False if `symbol` is not mangled, or its name does not fit. */
bool demangle(const char *symbol, char *name, size_t size);

/* False, and nothing is added, if `symbol` is not mangled or is too long (docs/internals/limits.md). */
bool demangle_append(const char *symbol, bool with_params, struct buffer *text);

#endif
