/* The names of C++ symbols. Link with libiberty. */
#ifndef NEUTRINO_BASE_DEMANGLE_H
#define NEUTRINO_BASE_DEMANGLE_H

#include <stdbool.h>
#include <stddef.h>

/* Without parameters or a return type. False if `symbol` is not mangled, or its name does not fit. */
bool demangle(const char *symbol, char *name, size_t size);

#endif
