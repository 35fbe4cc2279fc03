/* DWARF line programs as ptxas writes them: versions 2 to 4, with NVIDIA's extension for inlined calls.
 * libdw would cost the hook four more shared libraries, and does not say which function a row is in. */
#ifndef NEUTRINO_IMAGE_LINE_PROGRAM_H
#define NEUTRINO_IMAGE_LINE_PROGRAM_H

#include "base/arena.h"
#include "base/buffer.h"
#include "base/source_line.h"
#include "image/cubin.h"

struct line_row {
    uint32_t section; /* of the machine code */
    uint32_t order;   /* in the program */
    uint64_t address;
    const char *file;                  /* or NULL */
    uint32_t line;                     /* for inlined code, that of the outermost call */
    const struct source_line *inlined; /* its innermost line, or NULL */
};

/* Appends the rows of the section called `name`, if there is one. File names go into `arena`. */
bool line_program_read(const struct cubin *cubin, const char *name, struct arena *arena, struct buffer *rows,
                       struct error *err);

#endif
