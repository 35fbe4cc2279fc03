/* The probes of a run: where each fires, and the verified code that the compiler gave for it. */
#ifndef NEUTRINO_SPLICE_PROBES_PROBES_H
#define NEUTRINO_SPLICE_PROBES_PROBES_H

#include "base/buffer.h"
#include "ptx/effects.h"
#include "splice/spliced.h"

enum selector_kind {
    SELECT_ENTRY,
    SELECT_EXIT,
    SELECT_BASIC_BLOCK,
    SELECT_BLOCK_END,
    SELECT_BRANCH,
    SELECT_CONDITIONAL_BRANCH,
    SELECT_BARRIER,
    SELECT_BLOCK_BARRIER,
    SELECT_WARP_BARRIER,
    SELECT_CLUSTER_BARRIER,
    SELECT_MBARRIER,
    SELECT_CALL,
    SELECT_TENSOR,
    SELECT_TEXTURE,
    SELECT_FLOAT,
    SELECT_PREDICATED,
    SELECT_ANY,
    SELECT_MEMORY,
    SELECT_LINE,
    SELECT_OPCODE,
};

struct selector {
    enum selector_kind kind;
    enum ptx_space space;
    enum ptx_access_kind access;
    struct text text; /* the file, or the opcode pattern */
    uint32_t line;
};

struct probe {
    const struct selector *selectors;
    uint32_t selector_count;
    uint32_t script;
    bool after;
};

/* A register that the splicer provides to a fragment. Its name is import_names[family], then its index. */
enum import_family {
    IMPORT_FIRE, /* whether the probe fires in this lane */
    IMPORT_TAKEN,
    IMPORT_SITE,
    IMPORT_BYTES,
    IMPORT_BOX_ROWS, /* with this, a fragment runs once for a tensor-map copy */
    IMPORT_ADDRESS,
    IMPORT_VARIABLE, /* the address of the shared variable that the access belongs to */
    IMPORT_MBARRIER,
    IMPORT_NARROW, /* which byte of its word a narrow atomic is for */
    IMPORT_INPUT32,
    IMPORT_INPUT64,
    IMPORT_OUTPUT32,
    IMPORT_OUTPUT64,
    IMPORT_STEERING, /* see tags.h */
    IMPORT_INPUT_TAG,
    IMPORT_BASE, /* the fields of a struct region */
    IMPORT_LIMIT,
    IMPORT_SPAN,
    IMPORT_STATE32, /* a fragment may write only those from here on; these two live as long as the thread */
    IMPORT_STATE64,
    IMPORT_OUTPUT_TAG,
    IMPORT_TALLY, /* the firing's own; see loops.c */
    IMPORT_FAMILY_COUNT,
};

struct import_info {
    const char *name;
    const char *type;
    uint32_t count; /* 0 for a single register with no index */
};

extern const struct import_info import_infos[IMPORT_FAMILY_COUNT];

struct import {
    uint16_t family;
    uint16_t index;
};

/* A probe's body as PTX. It runs in all active lanes, and has effects only where %nt_fire holds. */
struct fragment {
    struct text text;
    const struct import *imports;
    uint32_t import_count;
    bool splits;                  /* ends a basic block; see statement_splits */
    uint32_t tallies;             /* how many it has */
    const struct fragment *drain; /* adds them to its maps and clears them; or NULL */
};

/* Whether ptxas ends a basic block here. To it, a guard on anything but a pure computation is a branch. */
static inline bool statement_splits(const struct ptx_statement *statement)
{
    if (statement->kind != PTX_INSTRUCTION)
        return statement->targeted;
    const struct ptx_op_info *info = &ptx_ops[statement->opcode->op];
    return info->class == PTX_CLASS_BRANCH || info->class == PTX_CLASS_CALL ||
           info->class == PTX_CLASS_EXIT || (statement->guard && !(info->effects & PTX_ONLY));
}

struct code_target {
    uint32_t sm;
    uint32_t version;
    const char *kernel_facts;     /* see sources.c */
    const char *shared_uses;      /* see shared_uses.c */
    struct history_size *history; /* the compiler sets it, if the kernel's probes keep one */
    bool offers_narrow;           /* only if the fragment runs at most once between two ends of loops */
    bool offers_tallies;
};

/* Both set `*fragment` to NULL when there is nothing to insert. */
struct probe_compiler {
    void *context;
    bool (*compile)(void *context, uint32_t probe, const struct site *site, const char *strings,
                    struct code_target target, const struct fragment **fragment, struct error *err);
    /* The code that maps need apart from the sites. The arrays say which state registers are in use. */
    bool (*flush)(void *context, const bool *states32, const bool *states64, struct code_target target,
                  enum upkeep upkeep, const struct fragment **fragment, struct error *err);
};

/* A zeroed set is empty. It owns its selectors and fragments. */
struct probe_set {
    struct arena arena;
    struct buffer probes;                 /* struct probe */
    uint32_t strides[REGION_COUNT];       /* bytes a slot, in the regions that probes may write */
    bool suits_any_grid[SPLICE_MAX_MAPS]; /* neither its layout nor its records depend on the launch's */
    struct probe_compiler compiler;
};

/* `sites` is the first argument of nt.probe. */
bool probes_add(struct probe_set *set, const char *sites, bool after, uint32_t script, struct error *err);
void probes_free(struct probe_set *set);

bool selector_matches_opcode(const struct selector *selector, const struct ptx_opcode *opcode);
bool selector_matches_line(const struct selector *selector, const char *file, uint32_t line);

/* Verifies `text` and keeps it in the set. NULL sets `err`. */
const struct fragment *fragment_verify(struct probe_set *set, const char *text, const struct fragment *drain,
                                       struct error *err);

/* What is plainly wrong with an instruction's operands, or NULL. */
const char *operands_mistake(const struct ptx_statement *instruction);

/* Verifies hand-written PTX, whose operands `declarations` declares. Sets `*pure` if it only computes, and
 * so may also run in lanes where the probe does not fire. */
bool fragment_verify_assembly(const char *declarations, const char *text, bool *pure, struct error *err);

#endif
