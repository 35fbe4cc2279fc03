/* A line of a user's source, and the calls that it was inlined into. */
#ifndef NEUTRINO_BASE_SOURCE_LINE_H
#define NEUTRINO_BASE_SOURCE_LINE_H

#include <stdint.h>

struct source_line {
    const char *file; /* NULL if it is not known */
    uint32_t line;
    const struct source_line *caller; /* NULL for the outermost */
};

#endif
