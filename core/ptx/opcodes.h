/* The one table of instructions, by the part of the opcode before the first dot. */
#ifndef NEUTRINO_PTX_OPCODES_H
#define NEUTRINO_PTX_OPCODES_H

#include "base/text.h"

enum ptx_class {
    PTX_CLASS_OTHER,
    PTX_CLASS_ARITHMETIC, /* integer or float, by its type */
    PTX_CLASS_LOGIC,
    PTX_CLASS_COMPARE,
    PTX_CLASS_MOVE,
    PTX_CLASS_CONVERT,
    PTX_CLASS_MEMORY,
    PTX_CLASS_TEXTURE,
    PTX_CLASS_TENSOR,
    PTX_CLASS_WARP,
    PTX_CLASS_BARRIER,
    PTX_CLASS_FENCE,
    PTX_CLASS_BRANCH,
    PTX_CLASS_CALL,
    PTX_CLASS_EXIT,
    PTX_CLASS_UNKNOWN,
};

enum ptx_effect {
    PTX_WRITES = 1, /* writes its first operand, unless that is an address */
    PTX_ONLY = 2,   /* and has no other effect */
    PTX_CARRY = 4,  /* reads the carry flag */
    PTX_PURE = PTX_WRITES | PTX_ONLY,
};

/* enumerator, name, class, effects, floating-point operations per element */
#define PTX_OPCODES(X)                                                    \
    X(UNKNOWN, "", UNKNOWN, 0, 0)                                         \
    X(ABS, "abs", ARITHMETIC, PTX_PURE, 0)                                \
    X(ACTIVEMASK, "activemask", WARP, PTX_WRITES, 0)                      \
    X(ADD, "add", ARITHMETIC, PTX_PURE, 1)                                \
    X(ADDC, "addc", ARITHMETIC, PTX_PURE | PTX_CARRY, 0)                  \
    X(ALLOCA, "alloca", OTHER, PTX_WRITES, 0)                             \
    X(AND, "and", LOGIC, PTX_PURE, 0)                                     \
    X(APPLYPRIORITY, "applypriority", MEMORY, 0, 0)                       \
    X(ATOM, "atom", MEMORY, PTX_WRITES, 0)                                \
    X(BAR, "bar", BARRIER, PTX_WRITES, 0)                                 \
    X(BARRIER, "barrier", BARRIER, PTX_WRITES, 0)                         \
    X(BFE, "bfe", LOGIC, PTX_PURE, 0)                                     \
    X(BFI, "bfi", LOGIC, PTX_PURE, 0)                                     \
    X(BFIND, "bfind", LOGIC, PTX_PURE, 0)                                 \
    X(BMSK, "bmsk", LOGIC, PTX_PURE, 0)                                   \
    X(BRA, "bra", BRANCH, 0, 0)                                           \
    X(BREV, "brev", LOGIC, PTX_PURE, 0)                                   \
    X(BRKPT, "brkpt", OTHER, 0, 0)                                        \
    X(BRX, "brx", BRANCH, 0, 0)                                           \
    X(CALL, "call", CALL, 0, 0)                                           \
    X(CLUSTERLAUNCHCONTROL, "clusterlaunchcontrol", OTHER, PTX_WRITES, 0) \
    X(CLZ, "clz", LOGIC, PTX_PURE, 0)                                     \
    X(CNOT, "cnot", LOGIC, PTX_PURE, 0)                                   \
    X(COPYSIGN, "copysign", ARITHMETIC, PTX_PURE, 0)                      \
    X(COS, "cos", ARITHMETIC, PTX_PURE, 0)                                \
    X(CP, "cp", MEMORY, 0, 0)                                             \
    X(CREATEPOLICY, "createpolicy", MOVE, PTX_PURE, 0)                    \
    X(CVT, "cvt", CONVERT, PTX_PURE, 0)                                   \
    X(CVTA, "cvta", CONVERT, PTX_PURE, 0)                                 \
    X(DISCARD, "discard", MEMORY, 0, 0)                                   \
    X(DIV, "div", ARITHMETIC, PTX_PURE, 0)                                \
    X(DP2A, "dp2a", ARITHMETIC, PTX_PURE, 0)                              \
    X(DP4A, "dp4a", ARITHMETIC, PTX_PURE, 0)                              \
    X(ELECT, "elect", WARP, PTX_WRITES, 0)                                \
    X(EX2, "ex2", ARITHMETIC, PTX_PURE, 0)                                \
    X(EXIT, "exit", EXIT, 0, 0)                                           \
    X(FENCE, "fence", FENCE, 0, 0)                                        \
    X(FMA, "fma", ARITHMETIC, PTX_PURE, 2)                                \
    X(FNS, "fns", LOGIC, PTX_PURE, 0)                                     \
    X(GETCTARANK, "getctarank", MOVE, PTX_PURE, 0)                        \
    X(GRIDDEPCONTROL, "griddepcontrol", FENCE, 0, 0)                      \
    X(ISSPACEP, "isspacep", COMPARE, PTX_PURE, 0)                         \
    X(ISTYPEP, "istypep", COMPARE, PTX_PURE, 0)                           \
    X(LD, "ld", MEMORY, PTX_WRITES, 0)                                    \
    X(LDMATRIX, "ldmatrix", MEMORY, PTX_WRITES, 0)                        \
    X(LDU, "ldu", MEMORY, PTX_WRITES, 0)                                  \
    X(LG2, "lg2", ARITHMETIC, PTX_PURE, 0)                                \
    X(LOP3, "lop3", LOGIC, PTX_PURE, 0)                                   \
    X(MAD, "mad", ARITHMETIC, PTX_PURE, 2)                                \
    X(MAD24, "mad24", ARITHMETIC, PTX_PURE, 0)                            \
    X(MADC, "madc", ARITHMETIC, PTX_PURE | PTX_CARRY, 0)                  \
    X(MAPA, "mapa", MOVE, PTX_PURE, 0)                                    \
    X(MATCH, "match", WARP, PTX_WRITES, 0)                                \
    X(MAX, "max", ARITHMETIC, PTX_PURE, 0)                                \
    X(MBARRIER, "mbarrier", BARRIER, PTX_WRITES, 0)                       \
    X(MEMBAR, "membar", FENCE, 0, 0)                                      \
    X(MIN, "min", ARITHMETIC, PTX_PURE, 0)                                \
    X(MMA, "mma", TENSOR, PTX_WRITES, 0)                                  \
    X(MOV, "mov", MOVE, PTX_PURE, 0)                                      \
    X(MOVMATRIX, "movmatrix", WARP, PTX_WRITES, 0)                        \
    X(MUL, "mul", ARITHMETIC, PTX_PURE, 1)                                \
    X(MUL24, "mul24", ARITHMETIC, PTX_PURE, 0)                            \
    X(MULTIMEM, "multimem", MEMORY, PTX_WRITES, 0)                        \
    X(NANOSLEEP, "nanosleep", OTHER, 0, 0)                                \
    X(NEG, "neg", ARITHMETIC, PTX_PURE, 0)                                \
    X(NOT, "not", LOGIC, PTX_PURE, 0)                                     \
    X(OR, "or", LOGIC, PTX_PURE, 0)                                       \
    X(PMEVENT, "pmevent", OTHER, 0, 0)                                    \
    X(POPC, "popc", LOGIC, PTX_PURE, 0)                                   \
    X(PREFETCH, "prefetch", MEMORY, 0, 0)                                 \
    X(PREFETCHU, "prefetchu", MEMORY, 0, 0)                               \
    X(PRMT, "prmt", LOGIC, PTX_PURE, 0)                                   \
    X(RCP, "rcp", ARITHMETIC, PTX_PURE, 0)                                \
    X(RED, "red", MEMORY, 0, 0)                                           \
    X(REDUX, "redux", WARP, PTX_WRITES, 0)                                \
    X(REM, "rem", ARITHMETIC, PTX_PURE, 0)                                \
    X(RET, "ret", EXIT, 0, 0)                                             \
    X(RSQRT, "rsqrt", ARITHMETIC, PTX_PURE, 0)                            \
    X(SAD, "sad", ARITHMETIC, PTX_PURE, 0)                                \
    X(SELP, "selp", MOVE, PTX_PURE, 0)                                    \
    X(SET, "set", COMPARE, PTX_PURE, 0)                                   \
    X(SETMAXNREG, "setmaxnreg", OTHER, 0, 0)                              \
    X(SETP, "setp", COMPARE, PTX_PURE, 0)                                 \
    X(SHF, "shf", LOGIC, PTX_PURE, 0)                                     \
    X(SHFL, "shfl", WARP, PTX_WRITES, 0)                                  \
    X(SHL, "shl", LOGIC, PTX_PURE, 0)                                     \
    X(SHR, "shr", LOGIC, PTX_PURE, 0)                                     \
    X(SIN, "sin", ARITHMETIC, PTX_PURE, 0)                                \
    X(SLCT, "slct", MOVE, PTX_PURE, 0)                                    \
    X(SQRT, "sqrt", ARITHMETIC, PTX_PURE, 0)                              \
    X(ST, "st", MEMORY, 0, 0)                                             \
    X(STACKRESTORE, "stackrestore", OTHER, 0, 0)                          \
    X(STACKSAVE, "stacksave", OTHER, PTX_WRITES, 0)                       \
    X(STMATRIX, "stmatrix", MEMORY, 0, 0)                                 \
    X(SUB, "sub", ARITHMETIC, PTX_PURE, 1)                                \
    X(SUBC, "subc", ARITHMETIC, PTX_PURE | PTX_CARRY, 0)                  \
    X(SULD, "suld", TEXTURE, PTX_WRITES, 0)                               \
    X(SUQ, "suq", TEXTURE, PTX_WRITES, 0)                                 \
    X(SURED, "sured", TEXTURE, 0, 0)                                      \
    X(SUST, "sust", TEXTURE, 0, 0)                                        \
    X(SZEXT, "szext", LOGIC, PTX_PURE, 0)                                 \
    X(TANH, "tanh", ARITHMETIC, PTX_PURE, 0)                              \
    X(TCGEN05, "tcgen05", TENSOR, PTX_WRITES, 0)                          \
    X(TENSORMAP, "tensormap", MEMORY, 0, 0)                               \
    X(TESTP, "testp", COMPARE, PTX_PURE, 0)                               \
    X(TEX, "tex", TEXTURE, PTX_WRITES, 0)                                 \
    X(TLD4, "tld4", TEXTURE, PTX_WRITES, 0)                               \
    X(TRAP, "trap", EXIT, 0, 0)                                           \
    X(TXQ, "txq", TEXTURE, PTX_WRITES, 0)                                 \
    X(VABSDIFF, "vabsdiff", ARITHMETIC, PTX_PURE, 0)                      \
    X(VABSDIFF2, "vabsdiff2", ARITHMETIC, PTX_PURE, 0)                    \
    X(VABSDIFF4, "vabsdiff4", ARITHMETIC, PTX_PURE, 0)                    \
    X(VADD, "vadd", ARITHMETIC, PTX_PURE, 0)                              \
    X(VADD2, "vadd2", ARITHMETIC, PTX_PURE, 0)                            \
    X(VADD4, "vadd4", ARITHMETIC, PTX_PURE, 0)                            \
    X(VAVRG2, "vavrg2", ARITHMETIC, PTX_PURE, 0)                          \
    X(VAVRG4, "vavrg4", ARITHMETIC, PTX_PURE, 0)                          \
    X(VMAD, "vmad", ARITHMETIC, PTX_PURE, 0)                              \
    X(VMAX, "vmax", ARITHMETIC, PTX_PURE, 0)                              \
    X(VMAX2, "vmax2", ARITHMETIC, PTX_PURE, 0)                            \
    X(VMAX4, "vmax4", ARITHMETIC, PTX_PURE, 0)                            \
    X(VMIN, "vmin", ARITHMETIC, PTX_PURE, 0)                              \
    X(VMIN2, "vmin2", ARITHMETIC, PTX_PURE, 0)                            \
    X(VMIN4, "vmin4", ARITHMETIC, PTX_PURE, 0)                            \
    X(VOTE, "vote", WARP, PTX_WRITES, 0)                                  \
    X(VSET, "vset", COMPARE, PTX_PURE, 0)                                 \
    X(VSET2, "vset2", COMPARE, PTX_PURE, 0)                               \
    X(VSET4, "vset4", COMPARE, PTX_PURE, 0)                               \
    X(VSHL, "vshl", LOGIC, PTX_PURE, 0)                                   \
    X(VSHR, "vshr", LOGIC, PTX_PURE, 0)                                   \
    X(VSUB, "vsub", ARITHMETIC, PTX_PURE, 0)                              \
    X(VSUB2, "vsub2", ARITHMETIC, PTX_PURE, 0)                            \
    X(VSUB4, "vsub4", ARITHMETIC, PTX_PURE, 0)                            \
    X(WGMMA, "wgmma", TENSOR, PTX_WRITES, 0)                              \
    X(WMMA, "wmma", TENSOR, PTX_WRITES, 0)                                \
    X(XOR, "xor", LOGIC, PTX_PURE, 0)

enum ptx_op {
#define X(id, name, class, effects, flops) PTX_OP_##id,
    PTX_OPCODES(X)
#undef X
        PTX_OP_COUNT
};

struct ptx_op_info {
    const char *name;
    enum ptx_class class;
    unsigned effects;
    unsigned flops;
};

extern const struct ptx_op_info ptx_ops[PTX_OP_COUNT];

enum ptx_op ptx_op_named(struct text name);

#endif
