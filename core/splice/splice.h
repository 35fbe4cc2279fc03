/* Puts probes into a kernel's PTX.
 *
 * The passes: reach (what the kernel calls and names, and whether it can be replaced), sites (where each
 * probe fires, and its compiled code there), sequences and fusion (what moves, so that the kernel's own
 * machine code stays the same), emit (the text). */
#ifndef NEUTRINO_SPLICE_SPLICE_H
#define NEUTRINO_SPLICE_SPLICE_H

#include "base/buffer.h"
#include "ptx/ptx.h"
#include "splice/probes/probes.h"
#include "splice/spliced.h"

struct splice_options {
    uint32_t max_registers; /* 0 for the kernel's own limit */
    /* A bit for each script whose probes insert nothing. The sites and the regions stay as they would be. */
    uint32_t idle_scripts;
    /* These leave a kernel that launches kernels alone, as their maps could keep every probe out of those. */
    uint32_t costly_scripts;
    bool no_fused_multiply_add; /* the original was assembled with -fmad false */
    /* Source lines for PTX that has lost its .loc directives. May be NULL. */
    bool (*find_line)(void *context, uint32_t ptx_line, const char **file, uint32_t *line);
    const struct source_line *(*find_inlined)(void *context, uint32_t ptx_line); /* NULL if that is */
    /* The name of something that was linked in without its PTX, or NULL. May be NULL. */
    const char *(*find_unseen)(void *context);
    void *find_line_context;
};

enum splice_status {
    SPLICE_OK,
    SPLICE_REFUSED, /* the kernel cannot be replaced safely; the error says why, and what cures it */
    SPLICE_FAILED,  /* a probe did not compile, or the PTX is corrupt */
};

/* Sets `*result` to a module that holds the one kernel. The caller frees it with free(). */
enum splice_status splice_kernel(struct ptx_module *module, struct ptx_function *kernel,
                                 struct probe_set *probes, const struct splice_options *options,
                                 struct spliced **result, struct error *err);

/* Appends one module with all of `kernels` to `text`. A refused kernel is printed as it is.
 * `report` hears of each kernel, with the reason if it was refused and else its sites and gaps. */
bool splice_module(struct ptx_module *module, struct ptx_function **kernels, size_t count,
                   struct probe_set *probes, const struct splice_options *options, struct buffer *text,
                   void (*report)(void *context, const struct ptx_function *, const struct spliced *,
                                  const char *refusal),
                   void *context, struct error *err);

/* Of the arrays that come before the PTX. Scripts rely on what sites say, so damage to them must be noticed.
 */
uint32_t spliced_checksum(const struct spliced *spliced);

/* Whether `size` bytes from a file are a struct spliced whose offsets all stay inside it, and whose checksum
 * holds. */
bool spliced_is_valid(const struct spliced *spliced, size_t size);

#define SPLICED_ITEMS(spliced, array, type) \
    ((const type *)(const void *)((const char *)(spliced) + (spliced)->array.offset))

#define SPLICED_FUNCTION_TABLE "$nt_functions"

/* See calls/children.h. The first ends the name of a child's copy, the second is a line of PTX that must be
 * linked with the device runtime, and the third is the opcode of the gap that a launch leaves. */
#define SPLICED_CHILD "$nt_child"
#define SPLICED_NEEDS_RUNTIME "// Link with libcudadevrt.\n"
#define SPLICED_CHILD_LAUNCH "cudaLaunchDevice"

/* A function that only a kernel whose children are probed has; see calls/family.h. */
#define SPLICED_GET_BUFFER "$nt_get_buffer"

/* How many of its variables come before the anchors. */
static inline uint32_t spliced_first_anchor(const struct spliced *spliced)
{
    uint32_t index = spliced->variables.count;
    while (index > 0 && SPLICED_ITEMS(spliced, variables, struct spliced_variable)[index - 1].anchor)
        index--;
    return index;
}

static inline const char *spliced_string(const struct spliced *spliced, uint32_t offset)
{
    return SPLICED_ITEMS(spliced, strings, char) + offset;
}

struct kernel_identity {
    uint64_t hash; /* of the code that the kernel reaches, less debug information, comments and layout */
    uint32_t instructions;
    uint64_t local_bytes; /* that it and the functions that it calls declare */
    bool has_children;    /* it launches kernels */
};

bool splice_identify(struct ptx_module *module, struct ptx_function *kernel, struct kernel_identity *identity,
                     struct error *err);

#endif
