/* Prints functions, with the probes of a plan or as they are. */
#ifndef NEUTRINO_SPLICE_EMIT_H
#define NEUTRINO_SPLICE_EMIT_H

#include "splice/operands.h"

/* With `e->plan`, these print the kernel's own copy of the function, and else the original. */
void emit_prototype(struct emitter *e, const struct ptx_function *function);
void emit_function(struct emitter *e, const struct ptx_function *function);

/* rewrite.c: one instruction of a probed kernel, with its calls and variables redirected. */
void rewrite_instruction(struct emitter *e, const struct ptx_statement *instruction);

#endif
