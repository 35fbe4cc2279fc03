/* A cubin's sections, symbols and notes, read through libelf. */
#ifndef NEUTRINO_IMAGE_CUBIN_H
#define NEUTRINO_IMAGE_CUBIN_H

#include "base/arena.h"
#include "image/bytes.h"
#include "image/image.h"

#include <gelf.h>

/* A linked cubin has one such section for each unit, with a number after the name. */
#define CUBIN_PTX_SECTION ".nv_debug_ptx_txt"

struct cubin {
    Elf *elf;
    struct bytes bytes;
    size_t names; /* the section that holds the sections' names */
};

struct cubin_section {
    Elf_Scn *handle;
    const char *name;
    GElf_Shdr header;
    struct bytes bytes; /* empty for NOBITS */
};

/* Relocatable cubins give uninitialised memory section types of their own, which take no room either. */
static inline bool cubin_section_has_bytes(const GElf_Shdr *header)
{
    enum {
        GLOBAL = SHT_LOPROC + 7,
        LOCAL = SHT_LOPROC + 9,
        SHARED = SHT_LOPROC + 10,
        RESERVED = SHT_LOPROC + 21
    };
    uint32_t type = header->sh_type;
    return type != SHT_NOBITS && type != GLOBAL && type != LOCAL && type != SHARED && type != RESERVED;
}

/* The size that a cubin claims, or SIZE_MAX if its section table is not in memory. */
size_t cubin_size(const uint8_t *data);

/* Borrows `bytes`, and checks that every section lies within them. On success, call cubin_close. */
bool cubin_open(struct cubin *cubin, struct bytes bytes, struct error *err);
void cubin_close(struct cubin *cubin);

/* Moves to the next section; a zeroed `section` is before the first. */
bool cubin_next_section(const struct cubin *cubin, struct cubin_section *section);

/* The section whose name is `prefix` followed by `rest`. */
bool cubin_find_section(const struct cubin *cubin, const char *prefix, const char *rest,
                        struct cubin_section *section);

/* The name of symbol `index` of the symbol table `table`, or NULL past its end. */
const char *cubin_symbol(const struct cubin *cubin, const struct cubin_section *table, size_t index,
                         GElf_Sym *symbol);

struct image_target cubin_target(const struct cubin *cubin);

/* The virtual architecture that it was compiled from, which can be older than its target. */
uint32_t cubin_source_sm(const struct cubin *cubin);

/* The options of the ptxas that made it, or empty. */
struct text cubin_options(const struct cubin *cubin);

/* kernels.c: an index, so that a look-up costs little among thousands. NULL when out of memory. */
const struct cubin_kernels *cubin_index_kernels(const struct cubin *cubin, struct arena *arena);

#endif
