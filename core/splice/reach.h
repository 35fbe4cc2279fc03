/* The functions and module variables that a kernel uses, and whether it can be replaced. */
#ifndef NEUTRINO_SPLICE_REACH_H
#define NEUTRINO_SPLICE_REACH_H

#include "base/buffer.h"
#include "ptx/ptx.h"

/* A zeroed reach is empty. */
struct reach {
    struct buffer functions; /* struct ptx_function *, parsed, in order of discovery */
    struct buffer variables; /* const struct ptx_variable * */
    struct buffer launched;  /* the kernels whose addresses it takes; see calls/children.h */
    struct table seen;
    bool calls_runtime;
    bool uses_function_addresses; /* so it may reach more; see calls/targets.h */
    bool refused;
    struct error refusal; /* the first reason, with its cure */
};

/* Adds what `kernel` reaches. With `initializers`, also what the variables' initial values name, and the
 * kernels that it launches. */
bool reach_add(struct reach *reach, struct ptx_module *module, struct ptx_function *kernel, bool initializers,
               struct error *err);
/* Adds one item to `list`, which is one of the reach's two, unless it is there. False when out of memory. */
bool reach_note(struct reach *reach, struct buffer *list, const void *item);
void reach_refuse(struct reach *reach, const char *format, ...) __attribute__((format(printf, 2, 3)));
void reach_free(struct reach *reach);

/* Whether the driver defines the function, or libcudadevrt does. */
bool is_in_driver(struct text name);
bool is_in_device_runtime(struct text name);

bool calls_through_pointer(const struct ptx_statement *statement);

/* Whether the variable's initial value holds the address of something. */
bool initializer_names_symbol(struct ptx_module *module, const struct ptx_variable *variable);

static inline bool reach_has(const struct reach *reach, const void *function_or_variable)
{
    return table_get_id(&reach->seen, (uintptr_t)function_or_variable) != NULL;
}

#endif
