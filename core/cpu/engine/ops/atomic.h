/* The operations of atom, red and the asynchronous reductions. */
#ifndef NEUTRINO_CPU_ENGINE_ATOMIC_H
#define NEUTRINO_CPU_ENGINE_ATOMIC_H

#include "cpu/engine/program.h"

#define REDUCTIONS "add min max and or xor inc dec"

enum atomic_op {
    ATOMIC_ADD,
    ATOMIC_MIN,
    ATOMIC_MAX,
    ATOMIC_AND,
    ATOMIC_OR,
    ATOMIC_XOR,
    ATOMIC_INC,
    ATOMIC_DEC,
    ATOMIC_EXCH,
    ATOMIC_CAS,
};

/* What memory holds after `mode.op` on `mode.type`. Only CAS reads `c`. */
uint64_t atomic_combine(struct mode mode, uint64_t old, uint64_t b, uint64_t c);

/* Does that to one element, atomically for all host threads, and returns what it held. */
uint64_t atomic_update(void *host, struct mode mode, uint64_t b, uint64_t c);

#endif
