/* What a program hands to the driver (PTX text, a fatbin or its wrapper, a cubin), and the PTX inside. */
#ifndef NEUTRINO_IMAGE_IMAGE_H
#define NEUTRINO_IMAGE_IMAGE_H

#include "base/buffer.h"
#include "base/error.h"
#include "base/source_line.h"

#include <stddef.h>
#include <stdint.h>

enum image_kind { IMAGE_PTX, IMAGE_FATBIN, IMAGE_CUBIN };

struct image_target {
    uint32_t sm;
    char suffix; /* 'a', 'f' or 0 */
};

/* Of the code that one device would run, once unpacked. */
enum { IMAGE_MAX_BYTES = 1 << 30 };

struct image;

/* For a pointer passed to the driver, which comes with no size. Follows a fatbin wrapper. The bytes are
 * copied unless `preserved` promises that they outlive the image. Nothing is decompressed yet. */
struct image *image_from_driver(const void *data, bool preserved, struct error *err);

/* For untrusted bytes, such as a file's. Copies them, and never reads past `size`. */
struct image *image_from_bytes(const void *data, size_t size, struct error *err);

/* Likewise, but the bytes must outlive the image. */
struct image *image_borrowing(const void *data, size_t size, struct error *err);

void image_free(struct image *image);
enum image_kind image_kind_of(const struct image *image);

/* What the driver can load to get another module like the first. It belongs to the image. */
const void *image_as_loaded(const struct image *image);

/* The PTX of one translation unit. */
struct image_unit {
    const char *ptx; /* NUL-terminated */
    size_t size;
};

/* The code of an image that one device would run. Everything belongs to the image. */
struct image_code {
    struct image_target target;
    const char *ptx; /* NUL-terminated, and for that same target; or NULL */
    size_t ptx_size;
    const char *why_no_ptx; /* then one sentence: the reason, and the compiler flag that cures it */
    const void *cubin;      /* or NULL, if the driver would compile the PTX */
    size_t cubin_size;
    const struct cubin_kernels *kernels; /* goes with `cubin` */
    const char *ptxas_options;           /* as recorded by the compiler, or "" */
    bool ptx_from_cubin;                 /* so it has no .loc directives; see image_lines_read */
    /* Code linked from several units has no `ptx`, but may have the PTX of each, which needs linking again.
     * Where there is `ptx`, it is the only unit. */
    const struct image_unit *units;
    size_t unit_count;
};

/* Chooses as the driver does for a device of compute capability `sm` (90 for 9.0), or with 0 the newest
 * target that has PTX. NULL sets `err`: the image is corrupt, or has nothing for that device.
 * The result is kept, so asking again is cheap. Not thread-safe within an image. */
const struct image_code *image_code_for(struct image *image, uint32_t sm, struct error *err);

/* For a device that executes only PTX. Like image_code_for, but where the chosen machine code has no PTX of
 * its own, gives the newest other PTX that the device can compile, if there is any. */
const struct image_code *image_runnable_for(struct image *image, uint32_t sm, struct error *err);

/* Whether the image has any code for that device. It tells image_code_for's two failures apart. */
bool image_fits(const struct image *image, uint32_t sm);

/* Whether it has PTX that such a device can compile, other than within a cubin. */
bool image_has_ptx_for(const struct image *image, uint32_t sm);

/* Whether a link with LTO takes the machine code of `code` as it is, and then holds no PTX of it. */
bool image_links_without_ptx(const struct image *image, const struct image_code *code);

/* Appends what the image holds, such as "sm_80, sm_90, compute_90". */
void image_list_targets(const struct image *image, struct buffer *list);

/* Calls `visit` on each kernel and variable that `code->cubin` defines, until it returns false. */
void image_each_symbol(const struct image_code *code,
                       bool (*visit)(void *context, const char *name, bool is_kernel, size_t size),
                       void *context);

/* Likewise on each function, and on each variable that is not private to its file. */
void image_each_definition(const struct image_code *code, bool (*visit)(void *context, const char *name),
                           void *context);

/* A kernel's machine code in `code->cubin`, which identifies it when there is no PTX. */
bool image_kernel_text(const struct image_code *code, const char *kernel, const void **text, size_t *size);

struct image_resources {
    uint32_t registers;
    uint32_t stack_bytes;  /* per thread: local arrays and spills */
    uint32_t shared_bytes; /* static */
    uint32_t code_bytes;
};

bool image_kernel_resources(const struct image_code *code, const char *kernel,
                            struct image_resources *resources);

struct image_kernel {
    const char *name; /* within the cubin */
    uint32_t symbol;  /* its index, by which nvdisasm knows it */
    struct image_resources resources;
};

/* Appends a struct image_kernel for each kernel of `code->cubin`. */
bool image_list_kernels(const struct image_code *code, struct buffer *kernels);

struct image_param {
    uint32_t offset;
    uint32_t size;
};

/* Appends a struct image_param for each parameter of a kernel of `code->cubin`, in order. False if it has no
 * such kernel, or its records are damaged. */
bool image_kernel_params(const struct image_code *code, const char *kernel, struct buffer *params);

/* Source lines of PTX that came out of a cubin, and so lost its .loc directives. */
struct image_lines;

/* Joins the cubin's line tables. A cubin that has none gives an empty result. The caller frees it. */
struct image_lines *image_lines_read(const struct image_code *code, struct error *err);

/* The outermost source position of line `ptx_line` (from 1) of `code->ptx`. `file` belongs to `lines`. */
bool image_lines_find(const struct image_lines *lines, uint32_t ptx_line, const char **file, uint32_t *line);

/* The innermost line of what was inlined there, or NULL. It belongs to `lines`. */
const struct source_line *image_lines_inlined(const struct image_lines *lines, uint32_t ptx_line);
void image_lines_free(struct image_lines *lines);

/* Whether the file is a host executable, library, object or archive, by its first bytes. */
bool image_is_host_file(const char *path);

/* Calls `visit` on each fatbin in a host executable, library or object, until it returns false. */
bool image_each_embedded(const char *path, bool (*visit)(void *context, const void *fatbin, size_t size),
                         void *context, struct error *err);

#endif
