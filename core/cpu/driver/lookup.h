/* The tables that core/cpu/exports.lua generates from the toolkit's headers. */
#ifndef NEUTRINO_CPU_DRIVER_LOOKUP_H
#define NEUTRINO_CPU_DRIVER_LOOKUP_H

#include "cpu/driver/driver.h"

struct entry_point {
    const char *name; /* without suffixes */
    int version;      /* the first that has it */
    bool per_thread;
    void (*address)(void);
};

/* In rising order of version under each name, and ending with a NULL name. */
extern const struct entry_point entry_points[];

/* NULL for an unknown code. */
const char *driver_error_name(int code);

/* The body of every entry point that is not implemented. */
int driver_lacks(const char *function);

#endif
