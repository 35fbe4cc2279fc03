#include "replay/stored_types.h"

#include <stdlib.h>

/* A register's set has a bit for each float type, this one for any integer, and STORED_UNTYPED. */
enum {
    INTEGER = 1 << ELEMENT_S32,
    NARROW_FLOATS = 1 << ELEMENT_E4M3 | 1 << ELEMENT_E5M2 | 1 << ELEMENT_F16 | 1 << ELEMENT_BF16,
    MOST_PASSES = 16
};

static uint32_t float_set(enum ptx_type type)
{
    static const uint32_t sets[PTX_TYPE_COUNT] = {
        [PTX_F16] = 1 << ELEMENT_F16,     [PTX_F16X2] = 1 << ELEMENT_F16, [PTX_BF16] = 1 << ELEMENT_BF16,
        [PTX_BF16X2] = 1 << ELEMENT_BF16, [PTX_F32] = 1 << ELEMENT_F32,   [PTX_F32X2] = 1 << ELEMENT_F32,
        [PTX_TF32] = 1 << ELEMENT_F32,    [PTX_F64] = 1 << ELEMENT_F64,   [PTX_E4M3X2] = 1 << ELEMENT_E4M3,
        [PTX_E5M2X2] = 1 << ELEMENT_E5M2,
    };
    return sets[type];
}

static uint32_t set_of(const uint32_t *registers, const struct ptx_operand *operand)
{
    if (operand->kind == PTX_OPERAND_REGISTER)
        return registers[operand->index];
    if (operand->kind == PTX_OPERAND_SPECIAL)
        return STORED_UNTYPED;
    if (operand->kind == PTX_OPERAND_INTEGER && operand->value &&
        element_looks_like_integer(ELEMENT_F32, (uint32_t)operand->value))
        return STORED_UNTYPED;
    uint32_t set = 0;
    for (uint32_t i = 0; operand->kind == PTX_OPERAND_VECTOR && i < operand->count; i++)
        set |= set_of(registers, &operand->elements[i]);
    return set;
}

/* Of `count` operands from `first` on. */
static uint32_t set_of_operands(const uint32_t *registers, const struct ptx_statement *instruction,
                                uint32_t first, uint32_t count)
{
    uint32_t set = 0;
    for (uint32_t i = first; i < first + count && i < instruction->operand_count; i++)
        set |= set_of(registers, &instruction->operands[i]);
    return set;
}

static uint32_t set_written(const uint32_t *registers, const struct ptx_statement *instruction)
{
    uint32_t own = float_set(instruction->opcode->types[0]);
    return own ? own
               : set_of_operands(registers, instruction, instruction->opcode->op == PTX_OP_ATOM ? 2 : 1, 2);
}

static bool takes_upper_half(const struct ptx_statement *shift)
{
    return shift->operand_count == 3 && shift->operands[2].kind == PTX_OPERAND_INTEGER &&
           shift->operands[2].value == 16;
}

/* `staged` is what last went into shared memory, through which results are often transposed. */
static uint32_t set_of_result(const uint32_t *registers, const struct ptx_statement *instruction,
                              uint32_t staged)
{
    const struct ptx_opcode *opcode = instruction->opcode;
    uint32_t first = set_of_operands(registers, instruction, 1, 1);
    uint32_t both = set_of_operands(registers, instruction, 1, 2);
    if (float_set(opcode->types[0]))
        return float_set(opcode->types[0]);
    switch (opcode->op) {
    case PTX_OP_MOV:
    case PTX_OP_SHFL:
    case PTX_OP_MOVMATRIX:
        return first;
    case PTX_OP_SELP:
    case PTX_OP_SLCT:
    case PTX_OP_PRMT:
        return both;
    case PTX_OP_LD:
    case PTX_OP_LDMATRIX:
        return opcode->spaces[0] == PTX_SPACE_SHARED || opcode->op == PTX_OP_LDMATRIX ? staged
                                                                                      : STORED_UNTYPED;
    case PTX_OP_LDU:
    case PTX_OP_ATOM:
    case PTX_OP_CALL:
    case PTX_OP_TCGEN05:
        return STORED_UNTYPED;
    /* Halves are packed and unpacked with these. */
    case PTX_OP_CVT:
        return !float_set(opcode->types[1]) && (first & NARROW_FLOATS) ? first : INTEGER;
    case PTX_OP_SHL:
        return first & NARROW_FLOATS ? first : INTEGER;
    /* Before sm_80, a bf16 is the upper half of a float, plus a carry. */
    case PTX_OP_SHR:
        if (first & NARROW_FLOATS)
            return first;
        if ((first & ~STORED_UNTYPED) == 1 << ELEMENT_F32 && takes_upper_half(instruction))
            return 1 << ELEMENT_BF16;
        return INTEGER;
    case PTX_OP_ADD:
        return ptx_types[opcode->types[0]].bits == 16 && both & 1 << ELEMENT_BF16 ? 1 << ELEMENT_BF16
                                                                                  : INTEGER;
    case PTX_OP_AND:
    case PTX_OP_OR:
    case PTX_OP_XOR:
    case PTX_OP_BFI:
        return both & NARROW_FLOATS ? both & NARROW_FLOATS : INTEGER;
    default:
        return INTEGER;
    }
}

static void add_to_registers(uint32_t *registers, const struct ptx_operand *operand, uint32_t set)
{
    if (operand->kind == PTX_OPERAND_REGISTER)
        registers[operand->index] |= set;
    for (uint32_t i = 0; ptx_is_compound(operand) && i < operand->count; i++)
        add_to_registers(registers, &operand->elements[i], set);
}

/* Each pass starts from the last one's results, and not from their union: until an operand's type is known,
 * an instruction may pass for an integer one. */
static void run_pass(const struct ptx_function *function, uint32_t *registers, uint32_t *gathered)
{
    uint32_t staged = 0;
    for (uint32_t i = 0; i < function->statement_count; i++) {
        const struct ptx_statement *statement = &function->statements[i];
        if (statement->kind != PTX_INSTRUCTION)
            continue;
        const struct ptx_opcode *opcode = statement->opcode;
        const struct ptx_operand *destination = ptx_destination(statement);
        if (opcode->op == PTX_OP_STMATRIX ||
            (opcode->op == PTX_OP_ST && opcode->spaces[0] == PTX_SPACE_SHARED))
            staged = set_written(registers, statement);
        if (!destination)
            continue;
        uint32_t set = set_of_result(registers, statement, staged);
        add_to_registers(gathered, destination, set);
        add_to_registers(registers, destination, set);
    }
}

uint32_t *stored_types_infer(const struct ptx_function *function)
{
    size_t count = (size_t)function->register_count + 1, size = count * sizeof(uint32_t);
    uint32_t *registers = calloc(3, size);
    for (int pass = 0; registers && pass < MOST_PASSES; pass++) {
        uint32_t *gathered = registers + count, *previous = registers + 2 * count;
        memset(gathered, 0, size);
        memcpy(previous, registers, size);
        run_pass(function, registers, gathered);
        memcpy(registers, gathered, size);
        if (memcmp(registers, previous, size) == 0)
            break;
    }
    return registers;
}

uint32_t stored_types_of(const uint32_t *registers, const struct ptx_statement *instruction)
{
    enum ptx_type type = instruction->opcode->types[0];
    uint32_t set = set_written(registers, instruction), bytes = ptx_type_bytes(type);
    bool is_integer_atomic = instruction->opcode->op != PTX_OP_ST && ptx_types[type].kind != PTX_KIND_BITS &&
                             ptx_types[type].kind != PTX_KIND_FLOAT;
    if (!is_integer_atomic && !(set & INTEGER))
        return set & ~STORED_UNTYPED ? set : set | 1u << element_type_sized(KIND_BITS, bytes);
    /* nvcc stores every integer as unsigned, and small ones of either sign read well as signed. */
    return (set & ~(uint32_t)INTEGER) |
           1u << element_type_sized(bytes == 1 ? KIND_UNSIGNED : KIND_SIGNED, bytes);
}
