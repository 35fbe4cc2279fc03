/* The PTX that a cubin was made from. NVRTC and the linkers leave none in their cubins, so it is noted when
 * they make one. It is kept on disk under the cubin's hash, because programs cache their cubins and load them
 * in later runs. The CPU device finds it there too. */
#ifndef NEUTRINO_IMAGE_ORIGIN_H
#define NEUTRINO_IMAGE_ORIGIN_H

#include "base/buffer.h"
#include "image/image.h"

/* A zeroed origin is empty. */
struct origin {
    struct buffer options; /* for ptxas, where the cubin may not record them */
    struct buffer why;     /* there is no PTX, and the cure */
    struct buffer units;   /* each ends with a NUL */
};

void origin_add_unit(struct origin *origin, struct text ptx);

/* Keeps it for `code`'s cubin, and frees it. */
void origin_remember(struct origin *origin, const struct image_code *code);

/* Likewise for an image that is a cubin, made from this PTX alone. Any other, or NULL, is passed over. */
void origin_remember_ptx(struct image *image, const char *ptx);

/* A copy of `code` with what is remembered of its cubin, or NULL if that adds nothing. It borrows from
 * `code`, and the caller frees it. */
struct image_code *origin_recall(const struct image_code *code);

#endif
