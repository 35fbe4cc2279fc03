/* What the passes of the splicer share: everything decided about one kernel before its text is written. */
#ifndef NEUTRINO_SPLICE_PLAN_H
#define NEUTRINO_SPLICE_PLAN_H

#include "splice/calls/targets.h"

enum site_kind { AT_ENTRY, AT_BASIC_BLOCK, AT_INSTRUCTION, AT_EXIT };

/* One probe's code at one site. */
struct firing {
    const struct fragment *fragment;
    const struct ptx_statement *statement; /* NULL at the kernel's entry */
    enum site_kind kind;
    uint32_t site;
    bool after;
    int access;                             /* which of the instruction's accesses, or -1 */
    enum ptx_space space;                   /* that the access was matched in */
    const struct ptx_variable *variable;    /* that a shared access belongs to, or NULL */
    const struct ptx_operand *narrow_place; /* see accesses/narrow_atomics.h; or NULL */
    const struct ptx_statement *moved_from; /* the instruction that makes the access, if not `statement` */
    uint32_t first_tally;
};

/* Of one statement; see fusion.c. */
struct sunk_multiplies {
    const struct ptx_statement *arrive[2]; /* just before it */
    bool has_left;
};

struct routine {
    const struct ptx_function *function;
    const struct ptx_statement *implicit_return; /* where control can run off the end, else NULL */
    size_t first_firing;                         /* firings are in the order of their statements */
    size_t end_firing;
    struct sunk_multiplies *sunk; /* by statement, or NULL */
    const bool *carriers;         /* see tags.h; NULL until a site asks */
    const uint32_t *order;        /* in which the statements are written, or NULL; see overlap.c */
    struct loop_place *places;    /* by statement; see loops.h */
    const struct fragment *turn;  /* at the start of a device function */
    uint32_t tally_count;
    bool needs_frame; /* it, or something that it calls, runs probes; a kernel makes the frame */
};

/* A .global or .const variable that the probed kernel reaches at the original's address. */
struct redirect {
    const struct ptx_variable *variable;
    uint32_t slot;
    bool has_copy;
};

struct plan {
    struct ptx_module *module;
    struct ptx_function *kernel;
    struct probe_set *probes;
    const struct splice_options *options;
    struct code_target target;
    char suffix[24]; /* of the names that this kernel adds to the module */
    struct arena arena;
    struct reach reach;
    struct targets targets;

    struct routine *routines; /* as in reach.functions, so the kernel is first */
    size_t routine_count;
    struct table routines_by_function;
    struct buffer firings;
    const struct fragment *start; /* what maps need where threads start, and where they end */
    const struct fragment *flush;

    bool states32[SPLICE_MAX_STATES];
    bool states64[SPLICE_MAX_STATES];
    uint32_t region_slots[REGION_COUNT]; /* position in the appended parameter, from 1 */
    struct buffer regions;               /* uint32_t */
    struct buffer redirects;
    struct table redirects_by_variable;

    struct buffer kernel_facts;
    struct buffer shared_uses;
    struct history_size history;
    struct buffer sites;
    struct buffer gaps;
    struct buffer strings;
    struct table string_offsets;
    bool has_family; /* its children are among the routines; see calls/family.h */
    bool makes_constants_generic;
    bool needs_bank; /* see constants.c; its address is in the table's slot after the redirects */
    bool may_round_differently;
    bool probes_recursion;
    bool gives_tags;
    bool out_of_memory;
};

/* plan.c */
enum splice_status plan_kernel(struct plan *plan, struct error *err);
void plan_free(struct plan *plan);
uint32_t plan_intern(struct plan *plan, struct text text);
void plan_use_region(struct plan *plan, uint32_t region);
void plan_use_fragment(struct plan *plan, const struct fragment *fragment);
struct routine *plan_routine(const struct plan *plan, const struct ptx_function *function);
const struct redirect *plan_redirect(const struct plan *plan, const struct ptx_operand *operand);
uint32_t plan_param_offset(const struct ptx_function *kernel);
size_t plan_regions_size(const struct plan *plan);
bool plan_ends_thread(const struct routine *routine, const struct ptx_statement *statement);

static inline bool plan_inserts_code(const struct plan *plan)
{
    return plan->firings.length > 0;
}

/* calls/calls.c: sets each routine's needs_frame, and probes_recursion. */
void calls_follow(struct plan *plan);
bool calls_passes_frame(const struct plan *plan, const struct ptx_statement *instruction);

/* constants.c: whether the function's constant addresses must be the very ones that the original has. */
bool constants_need_bank(const struct ptx_function *function);

/* The constant address that an instruction reads from or makes generic, or NULL. */
const struct ptx_operand *constants_address_operand(const struct ptx_statement *instruction);

/* sources.c: a statement's outermost line, whose file is "" if that is not known. */
struct source_line sources_line_of(const struct plan *plan, const struct ptx_statement *statement);

/* Gives the site the lines that were inlined at its statement, if any were. */
void sources_note_inlined(struct plan *plan, const struct ptx_statement *statement, const char *file,
                          struct site *site);

/* Sets the target's `kernel_facts`. */
void sources_describe_kernel(struct plan *plan);

/* shared_uses.c: sets the target's `shared_uses`. */
void shared_uses_list(struct plan *plan);

/* sites/match.c */
bool sites_match(struct plan *plan, struct routine *routine, struct error *err);

/* pointers.c: by register, as the `pointer` of struct site. The caller frees the result. */
uint16_t *pointers_trace(const struct ptx_function *kernel);

/* sequences.c */
void sequences_keep_whole(struct plan *plan, const struct routine *routine);

/* overlap.c */
void overlap_loads(struct plan *plan, struct routine *routine);

/* fusion.c */
void fusion_preserve(struct plan *plan, struct routine *routine);

#endif
