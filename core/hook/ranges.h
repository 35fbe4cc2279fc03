/* NVTX ranges. NVTX loads this library as its tool, and hands it each range that the program marks. */
#ifndef NEUTRINO_HOOK_RANGES_H
#define NEUTRINO_HOOK_RANGES_H

#include <stdbool.h>
#include <stdint.h>

/* The text of the innermost range that the calling thread has pushed; else of the newest that any thread has
 * started and not ended; else 0. */
uint32_t ranges_innermost(void);

/* Whether any of those, innermost or not, has this name. */
bool ranges_include(const char *name);

#endif
