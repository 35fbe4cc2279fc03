/* Building a program: a kernel, and its own copy of every function that it can call. */
#include "cpu/engine/decode/decoder.h"
#include "cpu/engine/state/machine.h"

#include <stdlib.h>

enum { MIN_DYNAMIC_ALIGNMENT = 16, MIN_REGISTERS = 8, MAX_REGISTERS = 255 };

struct routine *builder_routine(struct builder *builder, uint32_t unit, struct ptx_function *function)
{
    struct program *program = builder->program;
    uint64_t address = module_function_address(builder->module, unit, function);
    struct routine *routine = table_get_id(&program->routines_by_address, address);
    if (routine)
        return routine;
    routine = arena_alloc(&program->arena, sizeof *routine);
    if (!routine || !list_add(&program->routines, routine) ||
        (!function->is_kernel && !table_put_id(&program->routines_by_address, address, routine)))
        return NULL;
    *routine = (struct routine){.address = address, .function = function, .unit = unit};
    return routine;
}

struct search {
    struct builder *builder;
    uint32_t unit;
};

static bool queue_if_function(const struct search *search, const struct ptx_operand *operand,
                              struct error *err)
{
    uint32_t unit = search->unit;
    struct ptx_function *function =
        operand->kind == PTX_OPERAND_FUNCTION
            ? module_link_function(search->builder->module, &unit, operand->function)
            : NULL;
    return !function || function->is_kernel || builder_routine(search->builder, unit, function) ||
           error_set(err, "out of memory");
}

static bool queue_initial_value(void *search, const struct ptx_initial_value *value, struct error *err)
{
    return queue_if_function(search, &value->operand, err);
}

/* A pointer may have been made by any initializer or any function of the module. */
static bool queue_address_taken(struct search *search, struct error *err)
{
    struct ptx_module *ptx = search->builder->module->units[search->unit].ptx;
    for (uint32_t i = 0; i < ptx->variable_count; i++)
        if (ptx->variables[i]->initializer.length &&
            !ptx_read_initializer(ptx, ptx->variables[i], queue_initial_value, search, err))
            return false;
    for (uint32_t i = 0; i < ptx->function_count; i++) {
        const struct ptx_function *function = ptx->functions[i];
        if (!ptx_parse_body(ptx, ptx->functions[i], err))
            return false;
        for (uint32_t at = 0; at < function->statement_count; at++) {
            const struct ptx_statement *statement = &function->statements[at];
            bool computes = statement->kind == PTX_INSTRUCTION && statement->opcode->op != PTX_OP_CALL;
            for (uint32_t n = 0; computes && n < statement->operand_count; n++)
                if (!queue_if_function(search, &statement->operands[n], err))
                    return false;
        }
    }
    return true;
}

static bool decode_routines(struct builder *builder, struct error *err)
{
    struct program *program = builder->program;
    size_t done = 0;
    for (; done < list_count(&program->routines); done++)
        if (!decode_routine(builder, program_routine(program, done), err))
            return false;
    for (uint32_t unit = 0; builder->calls_indirectly && unit < builder->module->unit_count; unit++)
        if (!queue_address_taken(&(struct search){builder, unit}, err))
            return false;
    /* These may never be called, so what is wrong with one is reported only then. */
    for (; done < list_count(&program->routines); done++) {
        struct routine *routine = program_routine(program, done);
        if (!decode_routine(builder, routine, err) &&
            !(routine->unusable = arena_string(&program->arena, text_of(err ? err->message : ""))))
            return false;
    }
    return true;
}

static uint32_t estimate_registers(const struct builder *builder, const struct ptx_tuning *tuning)
{
    uint64_t limit = tuning->maxnreg && tuning->maxnreg < MAX_REGISTERS ? tuning->maxnreg : MAX_REGISTERS;
    uint64_t threads = align_up(larger(volume(tuning->reqntid), volume(tuning->maxntid)), LANES);
    if (threads) {
        uint64_t resident =
            align_up(threads * larger(tuning->minnctapersm, 1), (uint64_t)SCHEDULERS_PER_SM * LANES);
        uint64_t fitting = larger(builder->module->device.registers_per_sm / resident / 8 * 8, MIN_REGISTERS);
        limit = smaller(limit, fitting);
    }
    uint64_t wanted = align_up(larger(builder->most_live_rows, MIN_REGISTERS), 2);
    return (uint32_t)smaller(wanted, limit);
}

static bool finish(struct builder *builder, const struct ptx_function *kernel, struct error *err)
{
    struct program *program = builder->program;
    size_t count = BUFFER_COUNT(builder->constants, uint32_t);
    program->constants = aligned_alloc(ROW_BYTES, count * ROW_BYTES);
    if (!program->constants || program->rows.failed)
        return error_set(err, "out of memory");
    for (size_t i = 0; i < count; i++)
        for (uint32_t lane = 0; lane < LANES; lane++)
            program->constants[i][lane] = BUFFER_ITEMS(builder->constants, uint32_t)[i];
    for (size_t i = 0; i < BUFFER_COUNT(program->steps, struct step); i++) {
        struct step *step = &BUFFER_ITEMS(program->steps, struct step)[i];
        step->rows = BUFFER_ITEMS(program->rows, row_id) + step->first_row;
    }
    for (size_t i = 0; i < list_count(&program->routines); i++) {
        program->largest_frame =
            (uint32_t)larger(program->largest_frame, program_routine(program, i)->frame_rows);
        program->all_frames += program_routine(program, i)->frame_rows;
    }

    struct engine_resources *resources = &program->resources;
    resources->constant_bytes = builder->module->constant_bytes;
    resources->registers = estimate_registers(builder, &kernel->tuning);
    program->dynamic_shared_start = (uint32_t)align_up(
        SHARED_START + resources->shared_bytes, larger(builder->dynamic_alignment, MIN_DYNAMIC_ALIGNMENT));
    if (resources->shared_bytes > builder->module->device.shared_per_block_optin)
        return error_set(err, "line %u: %.*s has %u bytes of static shared memory, more than an SM can give",
                         kernel->line, TEXT_ARGS(kernel->name), resources->shared_bytes);
    return true;
}

struct program *program_build(struct engine_kernel *kernel, struct error *err)
{
    static const uint32_t first_constants[] = {0, UINT32_MAX};
    struct builder builder = {.module = kernel->module, .program = calloc(1, sizeof(struct program))};
    bool built = builder.program &&
                 buffer_append(&builder.constants, first_constants, sizeof first_constants) &&
                 builder_routine(&builder, kernel->unit, kernel->function);
    if (built)
        built = decode_routines(&builder, err) && finish(&builder, kernel->function, err);
    else
        error_set(err, "out of memory");
    buffer_free(&builder.constants);
    table_free(&builder.shared_rows);
    table_free(&builder.shared_offsets);
    arena_free(&builder.scratch);
    if (built)
        return builder.program;
    program_free(builder.program);
    return NULL;
}

void program_free(struct program *program)
{
    if (!program)
        return;
    buffer_free(&program->steps);
    buffer_free(&program->rows);
    buffer_free(&program->routines);
    table_free(&program->routines_by_address);
    for (int bank = 0; bank < BANK_COUNT; bank++)
        buffer_free(&program->inputs[bank]);
    free(program->constants);
    arena_free(&program->arena);
    free(program);
}
