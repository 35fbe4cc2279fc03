/* A row of a tile of 16-bit elements, as a vector that any host has. */
#ifndef NEUTRINO_CPU_ENGINE_HALVES_H
#define NEUTRINO_CPU_ENGINE_HALVES_H

#include <stddef.h>
#include <stdint.h>

typedef uint16_t eight_halves __attribute__((vector_size(16), aligned(1), may_alias));

#define EACH_OF_EIGHT(i) _Pragma("GCC unroll 8") for (size_t i = 0; i < 8; i++)

/* Interleaving the two halves of the list three times over moves each bit of the row number to the column. */
static inline __attribute__((always_inline)) void transpose_halves(eight_halves rows[8])
{
#pragma GCC unroll 3
    for (int round = 0; round < 3; round++) {
        eight_halves mixed[8];
        EACH_OF_EIGHT (i) {
            eight_halves a = rows[i / 2], b = rows[i / 2 + 4];
            mixed[i] = i % 2 ? __builtin_shufflevector(a, b, 4, 12, 5, 13, 6, 14, 7, 15)
                             : __builtin_shufflevector(a, b, 0, 8, 1, 9, 2, 10, 3, 11);
        }
        EACH_OF_EIGHT (i)
            rows[i] = mixed[i];
    }
}

#endif
