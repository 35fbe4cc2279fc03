/* Finds the user's line in the calling thread's Python stack. */
#ifndef NEUTRINO_HOOK_PYTHON_PYTHON_FRAMES_H
#define NEUTRINO_HOOK_PYTHON_PYTHON_FRAMES_H

#include <stdint.h>

/* Both are 0 if there is none. */
struct python_line {
    uint32_t file; /* a text */
    uint32_t number;
};

/* The innermost that is not in a framework. */
struct python_line python_user_line(void);

#endif
