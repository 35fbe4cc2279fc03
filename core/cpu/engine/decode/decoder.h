/* What turns one instruction into steps.
 *
 * A family's decoder takes the modifiers that it implements, and any left over make the instruction an
 * error. Failure is sticky: after the first, every call here does nothing and returns something harmless,
 * so decoders check only where they would otherwise index with a bad value. */
#ifndef NEUTRINO_CPU_ENGINE_DECODER_H
#define NEUTRINO_CPU_ENGINE_DECODER_H

#include "cpu/engine/state/formats.h"
#include "cpu/engine/state/lanes.h"
#include "cpu/engine/state/module.h"
#include "cpu/engine/state/timing.h"

/* A program under construction. */
struct builder {
    struct engine_module *module;
    struct program *program;
    struct buffer constants;     /* one word for each row */
    struct table shared_rows;    /* of constants and inputs */
    struct table shared_offsets; /* of variables */
    struct arena scratch;        /* for the values of tables */
    uint32_t dynamic_alignment;
    uint32_t most_live_rows;
    bool calls_indirectly;
};

enum row_use { ROW_OF_REGISTER, ROW_OF_PREDICATE, ROW_TEMPORARY };

/* Until they are allocated, the frame rows of a routine are as many as it likes. */
struct decoder {
    struct builder *builder;
    struct routine *routine;
    const struct ptx_module *ptx;
    struct error *err;
    bool failed;

    struct buffer row_uses;  /* an enum row_use, in one byte, for each row */
    uint32_t *register_rows; /* 1 + the index of each register's first row */
    struct table param_rows; /* the first, by variable */
    struct table local_offsets;
    uint32_t local_bytes;
    uint32_t local_alignment;
    uint32_t label_count; /* a PTX label has the number of its statement, and ours come after */
    uint32_t return_label;
    row_id frame_base; /* the local address of the frame */
    row_id carry;
    struct cost *costs;   /* of each statement; NULL without the time model */
    uint32_t stretch_end; /* a statement */

    /* Of the instruction in hand. */
    const struct ptx_statement *statement;
    const struct ptx_opcode *opcode;
    const struct ptx_operand *operands;
    uint64_t taken;      /* a bit for each modifier */
    struct step pattern; /* what all its steps have in common */
    struct step spare;   /* takes writes after a failure */
};

typedef void decode_function(struct decoder *d);

/* `high` is ROW_ZERO for what has at most 32 bits. */
struct value {
    row_id low;
    row_id high;
};

struct rows {
    const row_id *ids;
    size_t count;
};

#define ROWS(...) \
    ((struct rows){(const row_id[]){__VA_ARGS__}, sizeof((row_id[]){__VA_ARGS__}) / sizeof(row_id)})
#define NO_ROWS ((struct rows){NULL, 0})

/* For steps with many operands. A zeroed list is empty. */
struct row_list {
    size_t count;
    row_id ids[MAX_SYNC_OPERANDS];
};

static inline struct rows rows_of(const struct row_list *list)
{
    return (struct rows){list->ids, list->count};
}

/* ---- modifiers.c ---- */

void refuse(struct decoder *d, const char *format, ...) __attribute__((format(printf, 2, 3)));
void lack_memory(struct decoder *d);
void require(struct decoder *d, bool condition, const char *problem);

/* False, having refused the instruction, unless it has from `least` to `most` operands. */
bool expect_operands(struct decoder *d, uint32_t least, uint32_t most);

/* `choices` are separated by spaces. take_choice gives the position of the one present, or -1. */
bool take(struct decoder *d, const char *modifier);
int take_choice(struct decoder *d, const char *choices);
void skip_choices(struct decoder *d, const char *choices);

#define TYPE(name) (UINT64_C(1) << PTX_##name)
#define BIT_TYPES (TYPE(B16) | TYPE(B32) | TYPE(B64))
#define UNSIGNED_TYPES (TYPE(U16) | TYPE(U32) | TYPE(U64))
#define SIGNED_TYPES (TYPE(S16) | TYPE(S32) | TYPE(S64))
#define INTEGER_TYPES (UNSIGNED_TYPES | SIGNED_TYPES)
#define WORD_INTEGER_TYPES (TYPE(U32) | TYPE(S32))
#define LONG_INTEGER_TYPES (WORD_INTEGER_TYPES | TYPE(U64) | TYPE(S64))
#define HALF_TYPES (TYPE(F16) | TYPE(F16X2) | TYPE(BF16) | TYPE(BF16X2))
#define FLOAT_TYPES (TYPE(F32) | TYPE(F64))
#define PLAIN_TYPES (BIT_TYPES | INTEGER_TYPES | FLOAT_TYPES)
#define BYTE_TYPES (TYPE(B8) | TYPE(U8) | TYPE(S8))
#define SPACE(name) (1u << PTX_SPACE_##name)

/* The next type or space, which must be one of `allowed`. No space is the generic one. */
enum ptx_type take_type(struct decoder *d, uint64_t allowed);
enum ptx_space take_space(struct decoder *d, uint32_t allowed);

/* The modifier such as m16n8k16, with 0 for a k that it lacks. */
struct shape {
    uint32_t m, n, k;
};
struct shape take_shape(struct decoder *d);

/* Takes memory semantics and a scope, and tells whether other threads may be watching. */
bool take_ordering(struct decoder *d);

void refuse_untaken_modifiers(struct decoder *d);

/* ---- requirements.c ---- */

void require_target(struct decoder *d, uint32_t sm, uint32_t version, struct text what);
void check_requirements(struct decoder *d);

/* ---- stretches.c ---- */

/* Comes before the steps of the instruction in hand. */
void time_instruction(struct decoder *d);

/* ---- emit.c ---- */

row_id new_rows(struct decoder *d, enum row_use use, uint32_t count);
row_id temporary(struct decoder *d);
struct value temporary_pair(struct decoder *d);
row_id constant(struct decoder *d, uint32_t word);
struct value constant_pair(struct decoder *d, uint64_t value);
row_id input_row(struct decoder *d, struct input input);
void add_row(struct decoder *d, struct row_list *list, row_id row);

/* The step is the caller's to fill in until the next is emitted. It has the instruction's guard. */
struct step *emit(struct decoder *d, enum step_kind kind, step_function *run, struct rows to,
                  struct rows from);
struct step *emit_lanes(struct decoder *d, enum lane_op op, struct rows to, struct rows from);

/* Likewise for an arithmetic `op` on f32 or f64. */
void emit_rounded(struct decoder *d, enum lane_op op, enum rounding rounding, struct rows to,
                  struct rows from);
void emit_move(struct decoder *d, row_id to, row_id from);
void emit_move_pair(struct decoder *d, struct value to, struct value from);
void emit_nothing(struct decoder *d);

/* Emits a pure step into a new temporary. */
row_id compute(struct decoder *d, enum lane_op op, struct rows from);

/* Computes one lane at a time, from up to 4 values. A narrow `to` has ROW_ZERO as its high row. */
#define VALUES(...) \
    (const struct value[]){__VA_ARGS__}, sizeof((struct value[]){__VA_ARGS__}) / sizeof(struct value)
void emit_scalar(struct decoder *d, scalar_function *function, struct mode mode, struct value to,
                 const struct value *from, size_t count);

uint32_t new_label(struct decoder *d);
void emit_label(struct decoder *d, uint32_t label);
struct step *emit_branch(struct decoder *d, uint32_t label);

/* A copy that lives as long as the program, for a step's `detail`. */
const void *keep_detail(struct decoder *d, const void *detail, size_t size);

static inline struct value narrow(row_id row)
{
    return (struct value){row, ROW_ZERO};
}

/* ---- operands.c ---- */

/* The first two take an operand's position. The last two also accept a register wider than the type, as
 * ld, st and cvt do. A destination may be a sink. */
struct value source(struct decoder *d, uint32_t position, enum ptx_type type);
struct value destination(struct decoder *d, uint32_t position, enum ptx_type type);
struct value source_of(struct decoder *d, const struct ptx_operand *operand, enum ptx_type type);
struct value destination_of(struct decoder *d, const struct ptx_operand *operand, enum ptx_type type);
struct value loose_source_of(struct decoder *d, const struct ptx_operand *operand, enum ptx_type type);
struct value loose_destination_of(struct decoder *d, const struct ptx_operand *operand, enum ptx_type type);

/* A 32-bit source. */
row_id word_source(struct decoder *d, uint32_t position);

/* The value of an operand that must be a literal. */
int64_t immediate(struct decoder *d, uint32_t position);

/* Of a register; 0 for anything else. */
uint32_t register_bits(const struct ptx_operand *operand);

/* A vector's elements, or the operand itself as the only one. Likewise the halves of `a|b`. */
uint32_t element_count(const struct ptx_operand *operand);
struct ptx_operand element_of(const struct ptx_operand *operand, uint32_t index);

/* Appends the rows of exactly `count` elements of that type. */
void add_sources(struct decoder *d, struct row_list *list, const struct ptx_operand *vector, uint32_t count,
                 enum ptx_type type);
void add_destinations(struct decoder *d, struct row_list *list, const struct ptx_operand *vector,
                      uint32_t count, enum ptx_type type);

/* Gives the bits above a narrow integer their meaning. */
row_id extend_to_word(struct decoder *d, row_id row, enum ptx_type type);

struct address {
    struct value base;
    int64_t offset;
};

/* [base + offset] in `space`. folded_address adds the offset in. */
struct address address_of(struct decoder *d, const struct ptx_operand *operand, enum ptx_space space);
struct value folded_address(struct decoder *d, uint32_t position, enum ptx_space space);

/* The high word of the generic addresses of a space other than the global one. */
row_id aperture_of(struct decoder *d, enum ptx_space space);

/* A .param variable of a call or of a function is held in rows, one for each word, unless it is in the frame.
 * One of no size is the local address of the caller's copy. A .reg one has rows for each element. */
bool is_kernel_parameter(const struct decoder *d, const struct ptx_variable *variable);
row_id first_row_of(struct decoder *d, const struct ptx_variable *variable);
uint32_t parameter_words(const struct ptx_variable *variable);
row_id parameter_row(struct decoder *d, const struct ptx_variable *variable, uint32_t word);
bool is_in_frame(const struct decoder *d, const struct ptx_variable *parameter);
uint32_t local_offset_of(struct decoder *d, const struct ptx_variable *variable);

/* ---- routine.c and program.c ---- */

/* Between a parameter's rows and that place in the frame. */
void copy_with_frame(struct decoder *d, const struct ptx_variable *parameter, uint32_t offset, bool stores);

bool decode_routine(struct builder *builder, struct routine *routine, struct error *err);

/* The routine of a function with a body, queued for decoding if it is new. NULL if memory ran out. */
struct routine *builder_routine(struct builder *builder, uint32_t unit, struct ptx_function *function);

#endif
