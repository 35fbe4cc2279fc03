/* A loaded module, as the decoder and the launcher see it. */
#ifndef NEUTRINO_CPU_ENGINE_STATE_MODULE_H
#define NEUTRINO_CPU_ENGINE_STATE_MODULE_H

#include "cpu/engine/program.h"

struct engine_kernel {
    struct engine_module *module;
    struct ptx_function *function;
    const char *name;
    uint32_t unit;
    _Atomic(struct program *) program; /* once prepared */
};

struct engine_module {
    struct engine_device device;
    struct engine_owner owner;
    uint32_t serial;
    struct engine_unit *units;
    uint32_t unit_count;
    struct table kernels_by_name;
    struct table addresses; /* of variables, by their declaration */
    uint32_t *siblings;     /* how many modules have these managed variables; the last frees them and this */
    struct arena arena;
    uint32_t constant_bytes;
    uint32_t bank; /* the low word of its lowest constant's address, from which the constant space counts */
};

/* These two follow a declaration in `*unit` to its definition, and update `*unit`. NULL if there is none. */
struct ptx_function *module_link_function(const struct engine_module *module, uint32_t *unit,
                                          struct ptx_function *function);
const struct ptx_variable *module_link_variable(const struct engine_module *module, uint32_t *unit,
                                                const struct ptx_variable *variable);

/* Of a definition. No other module has a function there. */
uint64_t module_function_address(const struct engine_module *module, uint32_t unit,
                                 const struct ptx_function *function);

/* The generic address of a .global or .const variable, which is created if need be. The caller holds the
 * lock on parsing. 0 sets `err`. */
uint64_t module_variable_address(struct engine_module *module, uint32_t unit,
                                 const struct ptx_variable *variable, struct error *err);

/* The caller holds the lock on parsing, and frees the result. NULL sets `err`. */
struct program *program_build(struct engine_kernel *kernel, struct error *err);
void program_free(struct program *program);

#endif
