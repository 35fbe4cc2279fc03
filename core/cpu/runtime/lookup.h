/* The tables that core/cpu/exports.lua generates from the toolkit's headers. */
#ifndef NEUTRINO_CPU_RUNTIME_LOOKUP_H
#define NEUTRINO_CPU_RUNTIME_LOOKUP_H

#include "cpu/runtime/runtime.h"

struct entry_point {
    const char *name;
    void (*current)(void); /* NULL if only CUDA 12 has it */
    void (*version_12)(void);
};

/* Sorted by name. */
extern const struct entry_point entry_points[];
extern const size_t entry_point_count;

/* A symbol can have two versions only where it is defined, so CUDA 12's is a jump to the function. */
#ifdef __x86_64__
#define JUMP "jmp"
#else
#define JUMP "b"
#endif
#define EXPORT_AS_12(name, function)                                                                  \
    __asm__(".pushsection .text\n.globl jump_" #name "\n.type jump_" #name ", %function\njump_" #name \
            ": " JUMP " " #function "\n.symver jump_" #name ", " #name "@libcudart.so.12\n.popsection")

/* NULL for an unknown code. */
const char *runtime_error_name(int code);

/* The body of every entry point that is not implemented. */
int runtime_lacks(const char *function);

#endif
