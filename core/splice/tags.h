/* Tags follow values through registers. A probe gives one to what a load has read, each result inherits the
 * largest tag among the operands that decide it, and other probes read them where values are put to use. */
#ifndef NEUTRINO_SPLICE_TAGS_H
#define NEUTRINO_SPLICE_TAGS_H

#include "splice/operands.h"

/* By register: whether a loaded value can reach it. It lives in the plan's arena. NULL when out of memory. */
const bool *tags_trace(struct plan *plan, const struct ptx_function *function);

/* SITE_TAGGED_INPUTS and SITE_STEERED. */
uint16_t tags_flags(const bool *carriers, const struct ptx_statement *instruction);

/* At a function's start, and before each of its instructions. They do nothing unless a probe gives tags. */
void tags_declare(struct emitter *e);
void tags_pass_on(struct emitter *e, const struct ptx_statement *instruction);

/* Declares the tags that a fragment imports, and afterwards takes those that it gave. */
void tags_open(struct emitter *e, const struct firing *firing);
void tags_close(struct emitter *e, const struct firing *firing);

#endif
