#include "splice/plan.h"

#include "splice/accesses/tensor_edits.h"

#include "base/list.h"
#include "splice/calls/family.h"
#include "splice/join.h"
#include "splice/loops.h"

/* activemask, which any probe may need, is this old. */
enum { OLDEST_VERSION = 62 };

uint32_t plan_intern(struct plan *plan, struct text text)
{
    if (text.length == 0)
        return 0;
    const uint32_t *known = table_get(&plan->string_offsets, text);
    if (known)
        return *known;
    uint32_t offset = (uint32_t)plan->strings.length;
    struct text key = {arena_string(&plan->arena, text), text.length};
    uint32_t *kept = arena_copy(&plan->arena, &offset, sizeof offset);
    bool ok = key.at && kept && buffer_append(&plan->strings, key.at, key.length + 1) &&
              table_put(&plan->string_offsets, key, kept);
    plan->out_of_memory |= !ok;
    return ok ? offset : 0;
}

void plan_use_region(struct plan *plan, uint32_t region)
{
    if (plan->region_slots[region])
        return;
    buffer_append(&plan->regions, &region, sizeof region);
    plan->region_slots[region] = (uint32_t)BUFFER_COUNT(plan->regions, uint32_t);
}

static void use_imports(struct plan *plan, const struct fragment *fragment)
{
    for (const struct import *import = fragment->imports; import < fragment->imports + fragment->import_count;
         import++) {
        if (import->family == IMPORT_STATE32)
            plan->states32[import->index] = true;
        else if (import->family == IMPORT_STATE64)
            plan->states64[import->index] = true;
        else if (import->family == IMPORT_OUTPUT_TAG)
            plan->gives_tags = true;
        else if (import->family >= IMPORT_BASE && import->family <= IMPORT_SPAN)
            plan_use_region(plan, import->index);
    }
}

void plan_use_fragment(struct plan *plan, const struct fragment *fragment)
{
    use_imports(plan, fragment);
    if (fragment->drain)
        use_imports(plan, fragment->drain);
}

struct routine *plan_routine(const struct plan *plan, const struct ptx_function *function)
{
    return table_get_id(&plan->routines_by_function, (uintptr_t)function);
}

const struct redirect *plan_redirect(const struct plan *plan, const struct ptx_operand *operand)
{
    if (operand->kind != PTX_OPERAND_VARIABLE)
        return NULL;
    return table_get_id(&plan->redirects_by_variable, (uintptr_t)operand->variable);
}

uint32_t plan_param_offset(const struct ptx_function *kernel)
{
    return (kernel->param_bytes + 7u) & ~7u;
}

size_t plan_regions_size(const struct plan *plan)
{
    return BUFFER_COUNT(plan->regions, uint32_t) * sizeof(struct region);
}

bool plan_ends_thread(const struct routine *routine, const struct ptx_statement *statement)
{
    enum ptx_op op = statement->opcode->op;
    return op == PTX_OP_EXIT || (op == PTX_OP_RET && routine->function->is_kernel);
}

static const struct ptx_statement *find_implicit_return(struct plan *plan,
                                                        const struct ptx_function *function)
{
    static const struct ptx_opcode ret = {.text = {"ret", 3}, .op = PTX_OP_RET, .vector = 1};
    struct ptx_statement implicit = {
        .kind = PTX_INSTRUCTION, .text = text_of("ret;"), .opcode = &ret, .line = function->body_line};
    if (!function->body_text.length || function->tuning.noreturn)
        return NULL;
    for (uint32_t i = function->statement_count; i-- > 0;) {
        const struct ptx_statement *last = &function->statements[i];
        implicit.line = last->line;
        implicit.source = last->source;
        if (last->kind == PTX_LABEL && last->targeted)
            break;
        if (last->kind != PTX_INSTRUCTION)
            continue;
        enum ptx_class class = ptx_class_of(last->opcode);
        if (!last->guard && (class == PTX_CLASS_EXIT || class == PTX_CLASS_BRANCH))
            return NULL;
        break;
    }
    const struct ptx_statement *kept = arena_copy(&plan->arena, &implicit, sizeof implicit);
    plan->out_of_memory |= !kept;
    return kept;
}

static bool plan_routines(struct plan *plan, struct error *err)
{
    plan->routine_count = BUFFER_COUNT(plan->reach.functions, struct ptx_function *);
    plan->routines = arena_alloc(&plan->arena, plan->routine_count * sizeof *plan->routines);
    if (!plan->routines)
        return error_set(err, "out of memory");
    for (size_t i = 0; i < plan->routine_count; i++) {
        struct routine *routine = &plan->routines[i];
        routine->function = BUFFER_ITEMS(plan->reach.functions, struct ptx_function *)[i];
        routine->implicit_return = find_implicit_return(plan, routine->function);
        if (!table_put_id(&plan->routines_by_function, (uintptr_t)routine->function, routine) ||
            !loops_find(plan, routine))
            return error_set(err, "out of memory");
        if (!sites_match(plan, routine, err))
            return false;
        sequences_keep_whole(plan, routine);
        fusion_preserve(plan, routine);
        overlap_loads(plan, routine);
        if (!loops_plan_turns(plan, routine, err))
            return false;
    }
    tensor_edits_plan(plan);
    return true;
}

/* Strings and tables that a compiler made up never change, and perhaps cannot be looked up by name. */
static bool may_be_literal(const struct ptx_variable *variable)
{
    static const char *const prefixes[] = {"$",           "_$_",           "__unnamed_",    "__cudart_",
                                           "__const",     "printfFormat_", "printfPrefix_", "assertMessage_",
                                           "assertFile_", "assertFunc_"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (text_starts(variable->name, prefixes[i]))
            return variable->initializer.length > 0;
    return false;
}

static bool reach_pointee(void *context, const struct ptx_initial_value *value, struct error *err)
{
    (void)err;
    struct reach *reach = context;
    const struct ptx_variable *pointee = value->operand.variable;
    return value->operand.kind != PTX_OPERAND_VARIABLE || pointee->space != PTX_SPACE_GLOBAL ||
           pointee->linkage == PTX_EXTERN || reach_note(reach, &reach->variables, pointee);
}

struct copy_check {
    struct plan *plan;
    uint32_t named; /* the redirects from here on are not named by the code */
};

static bool forbid_copy(void *context, const struct ptx_initial_value *value, struct error *err)
{
    (void)err;
    const struct copy_check *check = context;
    const struct redirect *redirect = plan_redirect(check->plan, &value->operand);
    if (redirect && redirect->slot < check->named)
        BUFFER_ITEMS(check->plan->redirects, struct redirect)[redirect->slot].has_copy = false;
    return true;
}

/* A copy has another address, so it cannot stand in for a variable whose address an initial value holds. */
static void forbid_copies_named_by(struct copy_check *check, struct ptx_variable *const *variables,
                                   uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        struct text values = variables[i]->initializer;
        if (values.length && strspn(values.at, "0123456789,{} \t\r\n") < values.length)
            ptx_read_initializer(check->plan->module, variables[i], forbid_copy, check, NULL);
    }
}

static void forbid_copies_of_pointees(struct plan *plan, uint32_t named)
{
    struct copy_check check = {plan, named};
    forbid_copies_named_by(&check, plan->module->variables, plan->module->variable_count);
    EACH_POINTER (const struct ptx_function *, function, plan->reach.functions)
        forbid_copies_named_by(&check, function->variables, function->variable_count);
}

struct use_check {
    const struct ptx_variable *variable;
    unsigned uses;
};

static void count_use(void *context, const struct ptx_operand *operand)
{
    struct use_check *check = context;
    check->uses += operand->kind == PTX_OPERAND_VARIABLE && operand->variable == check->variable;
}

/* Of a variable that is declared inside a function, where all its uses are: whether it keeps its first value,
 * since they are loads that name it. */
static bool is_only_loaded(const struct plan *plan, const struct ptx_variable *variable)
{
    struct use_check check = {variable, 0};
    for (size_t i = 0; i < plan->routine_count && !check.uses; i++) {
        const struct ptx_function *function = plan->routines[i].function;
        for (uint32_t k = 0; k < function->statement_count; k++)
            if (!function->statements[k].opcode || function->statements[k].opcode->op != PTX_OP_LD)
                ptx_walk_operands(&function->statements[k], count_use, &check);
    }
    return !check.uses;
}

static bool never_changes(const struct plan *plan, const struct ptx_variable *variable)
{
    if (variable->space == PTX_SPACE_CONST)
        return !plan->needs_bank;
    return variable->module_scope ? may_be_literal(variable) : is_only_loaded(plan, variable);
}

static void plan_redirects(struct plan *plan)
{
    /* The hook lists what is redirected as allocations, and nt.allocated must know all that the kernel may
     * use. */
    bool lists_all = plan->region_slots[REGION_ALLOCATIONS] != 0, has_copies = false;
    size_t named_variables = BUFFER_COUNT(plan->reach.variables, struct ptx_variable *);
    uint32_t named = 0;
    for (size_t i = 0; i < plan->routine_count && !plan->needs_bank; i++)
        plan->needs_bank = constants_need_bank(plan->routines[i].function);
    EACH_POINTER (const struct ptx_function *, function, plan->targets.children.functions)
        plan->needs_bank |= constants_need_bank(function);
    for (size_t i = 0; i < BUFFER_COUNT(plan->reach.variables, struct ptx_variable *); i++) {
        const struct ptx_variable *variable = BUFFER_ITEMS(plan->reach.variables, struct ptx_variable *)[i];
        if (lists_all && variable->initializer.length)
            ptx_read_initializer(plan->module, variable, reach_pointee, &plan->reach, NULL);
        if (!ptx_is_static(variable))
            continue;
        bool is_steady = never_changes(plan, variable) && variable->linkage != PTX_EXTERN &&
                         !initializer_names_symbol(plan->module, variable);
        struct redirect redirect = {variable, (uint32_t)BUFFER_COUNT(plan->redirects, struct redirect),
                                    is_steady};
        buffer_append(&plan->redirects, &redirect, sizeof redirect);
        named += i < named_variables;
        has_copies |= is_steady;
    }
    struct redirect *redirects = BUFFER_ITEMS(plan->redirects, struct redirect);
    for (size_t i = 0; i < BUFFER_COUNT(plan->redirects, struct redirect); i++)
        plan->out_of_memory |=
            !table_put_id(&plan->redirects_by_variable, (uintptr_t)redirects[i].variable, &redirects[i]);
    if (has_copies)
        forbid_copies_of_pointees(plan, named);
}

static bool has_constants(const struct ptx_module *module)
{
    for (uint32_t i = 0; i < module->variable_count; i++)
        if (module->variables[i]->space == PTX_SPACE_CONST)
            return true;
    return false;
}

/* Constant memory becomes global memory, so code that depends on the difference cannot be kept. */
static bool check_constant_pointers(struct plan *plan, const struct ptx_function *function, struct error *err)
{
    for (uint32_t i = 0; i < function->statement_count; i++) {
        const struct ptx_statement *statement = &function->statements[i];
        if (statement->kind != PTX_INSTRUCTION)
            continue;
        plan->makes_constants_generic |=
            statement->opcode->op == PTX_OP_CVTA && statement->opcode->spaces[0] == PTX_SPACE_CONST;
        if (statement->opcode->op == PTX_OP_ISSPACEP && statement->opcode->spaces[0] == PTX_SPACE_CONST &&
            has_constants(plan->module))
            return error_set(err, "it tests whether a pointer is into constant memory");
        for (uint32_t k = 0; k < statement->operand_count; k++)
            if (plan_redirect(plan, &statement->operands[k]) &&
                statement->operands[k].variable->space != PTX_SPACE_CONST &&
                ptx_types[statement->opcode->types[0]].bits != 64)
                return error_set(err,
                                 "it keeps the address of %.*s in 32 bits; compile without short pointers",
                                 TEXT_ARGS(statement->operands[k].variable->name));
    }
    return true;
}

/* See PTX_INNER_SYMBOL. */
static bool shares_symbol(const struct plan *plan, const struct ptx_variable *variable)
{
    for (uint32_t i = 0; !variable->module_scope && i < plan->module->function_count; i++) {
        const struct ptx_function *function = plan->module->functions[i];
        for (uint32_t k = 0; k < function->variable_count; k++) {
            const struct ptx_variable *other = function->variables[k];
            if (other != variable && ptx_is_static(other) && other->line == variable->line &&
                text_equal(other->name, variable->name))
                return true;
        }
    }
    return false;
}

/* A literal is the same in the probed kernel's own copy. Anything else must be found by its name. */
static bool check_namesakes(const struct plan *plan, struct error *err)
{
    for (size_t i = 0; i < BUFFER_COUNT(plan->redirects, struct redirect); i++) {
        const struct redirect *redirect = &BUFFER_ITEMS(plan->redirects, struct redirect)[i];
        if (shares_symbol(plan, redirect->variable))
            return error_set(err,
                             "it declares two variables named %.*s on one line, so their addresses cannot be "
                             "looked up; rename one of them",
                             TEXT_ARGS(redirect->variable->name));
        struct text name = join_original_name(redirect->variable->name);
        if (name.length < redirect->variable->name.length &&
            !(redirect->has_copy && may_be_literal(redirect->variable)))
            return error_set(err,
                             "its variable %.*s has a namesake in another linked file, so its address cannot "
                             "be looked up; rename one of them",
                             TEXT_ARGS(name));
    }
    return true;
}

/* Each site has its own copy of a probe, so a long probe at many sites could take all of the program's
 * memory. */
static bool check_growth(const struct plan *plan, struct error *err)
{
    enum { BYTES_TO_TEST_A_CONSTANT = 160, BYTES_TO_TRY_A_CALLEE = 256 };
    size_t count = BUFFER_COUNT(plan->firings, struct firing);
    uint64_t constants = 0, added = plan->targets.choices * BYTES_TO_TRY_A_CALLEE;
    for (size_t i = 0; plan->makes_constants_generic && i < BUFFER_COUNT(plan->redirects, struct redirect);
         i++)
        constants += BUFFER_ITEMS(plan->redirects, struct redirect)[i].variable->space == PTX_SPACE_CONST;
    for (size_t i = 0; i < count; i++) {
        const struct firing *firing = &BUFFER_ITEMS(plan->firings, struct firing)[i];
        added += firing->fragment->text.length;
        if (firing->space == PTX_SPACE_GLOBAL && firing->statement->opcode->spaces[0] == PTX_SPACE_GENERIC)
            added += constants * BYTES_TO_TEST_A_CONSTANT;
    }
    return added <= SPLICE_MAX_ADDED_BYTES ||
           error_set(err, "its probes, in %zu places, would add more than %d MiB of PTX; choose fewer sites",
                     count, SPLICE_MAX_ADDED_BYTES >> 20);
}

/* ptxas aligns a parameter within the constant bank, where the first lies at a multiple of only 16. */
static size_t most_param_padding(const struct ptx_function *kernel)
{
    enum { FIRST_ALIGNMENT = 16 };
    uint32_t align = FIRST_ALIGNMENT;
    for (uint32_t i = 0; i < kernel->param_count; i++)
        align = kernel->params[i]->align > align ? kernel->params[i]->align : align;
    return align - FIRST_ALIGNMENT;
}

static bool check_limits(struct plan *plan, struct error *err)
{
    enum { OLD_PARAM_LIMIT = 4096, PARAM_LIMIT = 32764, LARGE_PARAM_VERSION = 81, LARGE_PARAM_SM = 70 };
    size_t needed =
        plan_param_offset(plan->kernel) + most_param_padding(plan->kernel) + plan_regions_size(plan);
    size_t limit = plan->target.sm >= LARGE_PARAM_SM ? PARAM_LIMIT : OLD_PARAM_LIMIT;
    if (plan->regions.length && needed > limit)
        return error_set(
            err, "its parameters take %u bytes, and with the probes' %zu that is past the limit of %zu",
            plan->kernel->param_bytes, needed - plan->kernel->param_bytes, limit);
    if (needed > OLD_PARAM_LIMIT && plan->target.version < LARGE_PARAM_VERSION)
        plan->target.version = LARGE_PARAM_VERSION;
    if (plan->needs_bank && !has_constants(plan->module))
        return error_set(err, "it uses addresses of constants that its PTX does not declare");
    for (size_t i = 0; plan_inserts_code(plan) && i < plan->routine_count; i++)
        if (!check_constant_pointers(plan, plan->routines[i].function, err))
            return false;
    EACH_POINTER (const struct ptx_function *, function, plan->targets.children.functions)
        if (plan_inserts_code(plan) && !check_constant_pointers(plan, function, err))
            return false;
    return check_growth(plan, err);
}

/* The hook fills one parameter for both forms of a kernel, but with idle scripts regions are met in another
 * order. */
static void order_regions(struct plan *plan)
{
    uint32_t count = 0;
    for (uint32_t region = 0; region < REGION_COUNT && !plan->regions.failed; region++) {
        if (plan->region_slots[region]) {
            BUFFER_ITEMS(plan->regions, uint32_t)[count] = region;
            plan->region_slots[region] = ++count;
        }
    }
}

static bool plan_probes(struct plan *plan, struct error *err)
{
    const struct probe_compiler *compiler = &plan->probes->compiler;
    if (!plan_routines(plan, err))
        return false;
    if (plan_inserts_code(plan)) {
        if (!compiler->flush(compiler->context, plan->states32, plan->states64, plan->target, UPKEEP_ENTRY,
                             &plan->start, err) ||
            !compiler->flush(compiler->context, plan->states32, plan->states64, plan->target, UPKEEP_EXIT,
                             &plan->flush, err))
            return false;
        if (plan->start)
            plan_use_fragment(plan, plan->start);
        if (plan->flush)
            plan_use_fragment(plan, plan->flush);
        calls_follow(plan);
        plan_redirects(plan);
    }
    order_regions(plan);
    bool out_of_memory = plan->out_of_memory || plan->firings.failed || plan->regions.failed ||
                         plan->redirects.failed || plan->sites.failed || plan->gaps.failed ||
                         plan->strings.failed;
    return !out_of_memory || error_set(err, "out of memory");
}

static enum splice_status try_plan(struct plan *plan, bool with_family, struct error *err)
{
    uint32_t version = plan->module->version;
    plan->target = (struct code_target){.sm = plan->module->target.sm,
                                        .version = version < OLDEST_VERSION ? OLDEST_VERSION : version,
                                        .history = &plan->history};
    buffer_append(&plan->strings, "", 1);
    if (!targets_reach(&plan->targets, &plan->reach, plan->module, plan->kernel, plan->options, err))
        return SPLICE_FAILED;
    if (plan->reach.refused) {
        *err = plan->reach.refusal;
        return SPLICE_REFUSED;
    }
    if (with_family && !family_adopt(plan, err))
        return SPLICE_FAILED;
    sources_describe_kernel(plan);
    shared_uses_list(plan);
    if (!plan_probes(plan, err))
        return SPLICE_FAILED;
    return check_limits(plan, err) && check_namesakes(plan, err) ? SPLICE_OK : SPLICE_REFUSED;
}

/* Which maps the probes use is known only once they have been compiled. */
enum splice_status plan_kernel(struct plan *plan, struct error *err)
{
    const struct plan blank = *plan;
    enum splice_status status = try_plan(plan, true, err);
    if (!plan->has_family || (status == SPLICE_OK && family_can_share(plan)))
        return status;
    plan_free(plan);
    *plan = blank;
    return try_plan(plan, false, err);
}

void plan_free(struct plan *plan)
{
    struct buffer *buffers[] = {&plan->firings, &plan->regions, &plan->redirects,    &plan->sites,
                                &plan->gaps,    &plan->strings, &plan->kernel_facts, &plan->shared_uses};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buffer_free(buffers[i]);
    table_free(&plan->routines_by_function);
    table_free(&plan->redirects_by_variable);
    table_free(&plan->string_offsets);
    targets_free(&plan->targets);
    reach_free(&plan->reach);
    arena_free(&plan->arena);
}
