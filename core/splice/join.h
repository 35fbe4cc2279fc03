/* Links separately compiled units of PTX into the text of one module, so that a kernel can be spliced
 * together with what it calls in other units. */
#ifndef NEUTRINO_SPLICE_JOIN_H
#define NEUTRINO_SPLICE_JOIN_H

#include "base/buffer.h"
#include "ptx/ptx.h"

/* Where units use one name for different things, each gets this and a number after it. */
#define JOIN_MARK "$nt_unit"

/* What brings back a unit that was linked without its PTX. */
#define JOIN_CURE "compile that file with -lineinfo, or with PTX for the same target, as -arch=sm_90 gives"

bool join_units(struct ptx_module *const *units, size_t count, struct buffer *text, struct error *err);

/* The name that something had in its own unit. */
static inline struct text join_original_name(struct text name)
{
    const char *mark = memmem(name.at, name.length, JOIN_MARK, sizeof JOIN_MARK - 1);
    return mark ? text_between(name.at, mark) : name;
}

#endif
