/* The functions that a kernel's pointers may lead to.
 *
 * A function's address means something only in its own module: ptxas makes it an index into a table that each
 * kernel has, or the place of code that reads that module's constants. So the probed kernel never calls one,
 * and never makes one of its own for the program to see. It holds the original's addresses, and turns one
 * into its own copy's just as it calls. The driver does not tell a function's address, so that is read from a
 * variable whose initial value holds it. */
#ifndef NEUTRINO_SPLICE_CALLS_TARGETS_H
#define NEUTRINO_SPLICE_CALLS_TARGETS_H

#include "splice/reach.h"
#include "splice/splice.h"

/* A place in a variable that starts out holding a function's address. */
struct anchor {
    const struct ptx_variable *variable;
    uint32_t offset;
    const struct anchor *next;
};

enum target_kind {
    TARGET_ANCHORED,
    TARGET_CONFINED, /* its address never outlives a launch, so any number can stand for it */
    TARGET_LOOSE,    /* its address is unknown, so a call can lead to it only by ruling out all others */
};

struct target {
    struct ptx_function *function;
    const struct anchor *anchors;
    struct buffer takers; /* const struct ptx_function *, whose code takes its address */
    enum target_kind kind;
    bool is_in_memory; /* by an initial value, which may be no anchor */
    bool is_called;    /* by this kernel, which then has a copy of it */
    bool has_slot;     /* in the kernel's table of addresses */
    uint32_t slot;
};

/* Zeroed, it is empty. */
struct targets {
    struct arena arena;
    struct table by_function;
    struct buffer all;     /* struct target *, for each function of the module whose address is taken */
    struct buffer slots;   /* struct target * */
    struct reach children; /* see children.h */
    size_t choices;        /* among targets, summed over the kernel's calls */
};

/* As reach_add without initializers, and adds what the kernel's pointers may lead to. Refuses the kernel if
 * it needs an address that cannot be known. */
bool targets_reach(struct targets *targets, struct reach *reach, struct ptx_module *module,
                   struct ptx_function *kernel, const struct splice_options *options, struct error *err);
void targets_free(struct targets *targets);

static inline struct target *targets_find(const struct targets *targets, const struct ptx_function *function)
{
    return table_get_id(&targets->by_function, (uintptr_t)function);
}

/* Whether the target takes and returns what the call does. */
bool target_suits(const struct target *target, const struct ptx_statement *call);

/* Whether the program cannot change the variable. */
bool anchor_is_vtable(const struct anchor *anchor);

/* A call's .callprototype, or NULL if it has none. */
const struct ptx_statement *call_prototype(const struct ptx_function *caller,
                                           const struct ptx_statement *call);

/* confined.c: whether its address is only chosen, compared, passed as an argument and called, or is known to
 * be stored only for the launch's own use. */
bool target_is_confined(const struct target *target);

#endif
