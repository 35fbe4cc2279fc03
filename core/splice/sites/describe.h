/* What probes and reports are told of a place in a function. */
#ifndef NEUTRINO_SPLICE_SITES_DESCRIBE_H
#define NEUTRINO_SPLICE_SITES_DESCRIBE_H

#include "splice/accesses/narrow_atomics.h"
#include "splice/accesses/shared_variables.h"
#include "splice/plan.h"
#include "splice/twins.h"

/* One of the sites that a statement may have. */
struct place {
    enum site_kind kind;
    int access;
    enum ptx_space space;
};

/* The statement in hand, which match.c moves through a function. */
struct cursor {
    struct plan *plan;
    struct routine *routine;

    /* Of the whole function, and worked out when a site first needs them. */
    struct cost *costs;
    uint16_t *pointers;
    struct register_use *register_uses;
    struct shared_variables variables;

    struct twins twins;
    uint32_t block_instructions;
    uint32_t block_flops; /* of those with no guard */
    bool block_has_tensor;

    const struct ptx_statement *statement;
    const char *file;
    uint32_t line;
    uint32_t position; /* in the basic block */
    struct ptx_access accesses[PTX_MAX_ACCESSES];
    unsigned access_count;
};

void cursor_free(struct cursor *at);

/* That a shared access belongs to, or NULL. */
const struct ptx_variable *cursor_variable(struct cursor *at, struct place place);

/* As narrow_atomics_place. */
const struct ptx_operand *cursor_narrow_place(struct cursor *at, struct place place);

struct site describe_site(struct cursor *at, struct place place, uint32_t id);

/* Adds the instruction to the text of its basic block. */
void describe_in_body(struct cursor *at, struct buffer *body);

/* Adds to the plan's gaps. `scripts` has a bit for each that asked, or is 0 if it concerns them all. */
void describe_gap(struct cursor *at, struct text name, const char *reason, uint32_t scripts);

/* 0 for a texture, whose format, and so the size of a fetch, is not in the code. */
uint32_t surface_bytes(const struct ptx_opcode *opcode);

static inline enum ptx_space plain_space(enum ptx_space space)
{
    return space == PTX_SPACE_SHARED_CLUSTER ? PTX_SPACE_SHARED : space;
}

static inline bool is_predicated(const struct ptx_statement *statement)
{
    return statement->guard && ptx_class_of(statement->opcode) != PTX_CLASS_BRANCH;
}

#endif
