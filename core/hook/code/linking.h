/* Follows a link, by the driver's linker or by nvJitLink, so that its output can be traced back to PTX. */
#ifndef NEUTRINO_HOOK_CODE_LINKING_H
#define NEUTRINO_HOOK_CODE_LINKING_H

#include "image/origin.h"

#include <limits.h>

struct link_input {
    int type; /* as the linker numbers them */
    struct buffer bytes;
};

struct linking {
    struct buffer options; /* strings, one after another */
    struct buffer inputs;  /* struct link_input */
    bool has_lto;          /* the linker compiles LTO-IR, and disregards any PTX beside it */
    /* Under LTO, a second link may give one of these before the link is complete. */
    struct buffer optimised; /* the PTX of all the inputs but those that stand apart */
    struct buffer with_ptx;  /* the cubin, with its PTX inside */
};

/* Starts to follow `handle`. This and linking_find give NULL for a link that is not followed, which the rest
 * take. Like the linker's own state, one link is for one thread at a time. */
struct linking *linking_start(void *handle);
struct linking *linking_find(void *handle);
void linking_end(void *handle);

void linking_add_option(struct linking *linking, const char *option);

/* Inputs are copied, and not read until the link is complete. `name` may be NULL. */
void linking_add_data(struct linking *linking, int type, const void *data, size_t size, const char *name);
void linking_add_file(struct linking *linking, int type, const char *path);

/* Whether it is PTX that names no variable or function of another input, so that LTO without it cannot drop
 * or duplicate one. */
bool linking_stands_apart(const struct link_input *input);

/* Remembers the PTX of the inputs as the origin of `cubin`. */
void linking_complete(const struct linking *linking, const void *cubin);

/* libcudadevrt.a: the one that the program has linked with, or else that of the toolkit which has ptxas. */
bool linking_find_device_runtime(char path[PATH_MAX]);

#endif
