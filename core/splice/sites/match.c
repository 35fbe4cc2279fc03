/* Finds where each probe fires in one function, and has it compiled for each of those sites. */
#include "splice/calls/children.h"
#include "splice/loops.h"
#include "splice/sites/describe.h"

/* An instruction is one site for each of its accesses in each space, one at most for each other kind. */
enum { MOST_SITES_PER_STATEMENT = 16 };

struct matcher {
    struct cursor at;
    struct error *err;
    bool starts_block;
    uint32_t block_site; /* 0 unless a probe asks for blocks */
    struct buffer body;
    struct place places[MOST_SITES_PER_STATEMENT]; /* of the last sites in the plan */
    unsigned place_count;
    uint32_t blind_scripts; /* those that asked for an access which cannot be resolved */
};

/* The site at `place` on the current statement, which probes that match it share. */
static struct site *site_at(struct matcher *m, struct place place)
{
    struct buffer *sites = &m->at.plan->sites;
    size_t count = BUFFER_COUNT(*sites, struct site);
    for (unsigned i = 0; i < m->place_count; i++)
        if (m->places[i].kind == place.kind && m->places[i].access == place.access &&
            m->places[i].space == place.space)
            return &BUFFER_ITEMS(*sites, struct site)[count - m->place_count + i];
    if (count == SPLICE_MAX_SITES) {
        error_set(m->err, "probes match more than %d sites in one kernel", SPLICE_MAX_SITES);
        return NULL;
    }
    struct site site = describe_site(&m->at, place, (uint32_t)count + 1);
    if (!buffer_append(sites, &site, sizeof site) || m->at.plan->out_of_memory) {
        error_set(m->err, "out of memory");
        return NULL;
    }
    m->places[m->place_count++] = place;
    return &BUFFER_ITEMS(*sites, struct site)[count];
}

static bool fire_at(struct matcher *m, uint32_t probe_index, struct place place, struct site *site,
                    bool after)
{
    struct plan *plan = m->at.plan;
    const struct probe *probe = &BUFFER_ITEMS(plan->probes->probes, struct probe)[probe_index];
    const struct probe_compiler *compiler = &plan->probes->compiler;
    if (plan->reach.launched.length && plan->options->costly_scripts >> probe->script & 1)
        return true;
    site->scripts |= UINT32_C(1) << probe->script;
    struct firing firing = {
        .statement = place.kind == AT_ENTRY ? NULL : m->at.statement,
        .kind = place.kind,
        .site = site->id,
        .after = after,
        .access = place.access,
        .space = place.space,
        .variable = cursor_variable(&m->at, place),
        .narrow_place = cursor_narrow_place(&m->at, place),
    };
    bool is_tensor_copy = place.access >= 0 && m->at.accesses[place.access].shape == PTX_ACCESS_TENSOR;
    struct code_target target = plan->target;
    bool has_rows =
        is_tensor_copy || (place.access >= 0 && m->at.accesses[place.access].shape == PTX_ACCESS_MATRIX);
    target.offers_narrow = !has_rows && m->at.routine->function->is_kernel &&
                           BUFFER_COUNT(plan->firings, struct firing) < MOST_NARROW_FIRINGS;
    target.offers_tallies = !has_rows && loops_offer_tallies(m->at.routine, &firing);
    if (!compiler->compile(compiler->context, probe_index, site, plan->strings.data, target, &firing.fragment,
                           m->err))
        return false;
    if (!firing.fragment)
        return true;
    plan_use_fragment(plan, firing.fragment);
    if (is_tensor_copy) {
        plan_use_region(plan, REGION_TENSOR_MAPS);
        plan_use_region(plan, REGION_UNKNOWN_TENSORS);
    }
    if (plan->options->idle_scripts >> probe->script & 1)
        return true;
    loops_take_tallies(m->at.routine, &firing);
    return buffer_append(&plan->firings, &firing, sizeof firing) || error_set(m->err, "out of memory");
}

static bool fire(struct matcher *m, uint32_t probe_index, struct place place)
{
    struct site *site = site_at(m, place);
    return site && fire_at(m, probe_index, place, site,
                           BUFFER_ITEMS(m->at.plan->probes->probes, struct probe)[probe_index].after);
}

static void list_gap(struct matcher *m, const char *reason, uint32_t scripts)
{
    describe_gap(&m->at, m->at.statement->opcode->text, reason, scripts);
}

static bool selects(const struct probe *probe, enum selector_kind kind)
{
    for (uint32_t i = 0; i < probe->selector_count; i++)
        if (probe->selectors[i].kind == kind)
            return true;
    return false;
}

static uint32_t scripts_selecting(const struct matcher *m, enum selector_kind kind)
{
    const struct buffer *probes = &m->at.plan->probes->probes;
    uint32_t scripts = 0;
    for (uint32_t i = 0; i < BUFFER_COUNT(*probes, struct probe); i++)
        if (selects(&BUFFER_ITEMS(*probes, struct probe)[i], kind))
            scripts |= UINT32_C(1) << BUFFER_ITEMS(*probes, struct probe)[i].script;
    return scripts;
}

static void list_unseen_call(struct matcher *m)
{
    const char *reason = NULL;
    bool is_barrier = false;
    const char *name = children_unseen_call(m->at.statement, m->at.plan->has_family, &reason, &is_barrier);
    uint32_t scripts =
        is_barrier ? scripts_selecting(m, SELECT_BARRIER) | scripts_selecting(m, SELECT_BLOCK_BARRIER) : 0;
    if (name && (scripts || !is_barrier))
        describe_gap(&m->at, text_of(name), reason, scripts);
}

static bool selects_access(const struct probe *probe, const struct ptx_access *access, enum ptx_space space)
{
    bool shared_only = access->shape == PTX_ACCESS_LANE_ROWS;
    if (access->space == PTX_SPACE_GENERIC ? shared_only && space != PTX_SPACE_SHARED
                                           : plain_space(access->space) != space)
        return false;
    for (const struct selector *selector = probe->selectors;
         selector < probe->selectors + probe->selector_count; selector++)
        if (selector->kind == SELECT_MEMORY && selector->space == space && selector->access == access->kind)
            return true;
    return false;
}

static enum selector_kind barrier_kind(const struct ptx_opcode *opcode)
{
    if (opcode->op == PTX_OP_MBARRIER)
        return SELECT_MBARRIER;
    if (ptx_has_modifier(opcode, "cluster"))
        return SELECT_CLUSTER_BARRIER;
    return ptx_has_modifier(opcode, "warp") ? SELECT_WARP_BARRIER : SELECT_BLOCK_BARRIER;
}

static bool selects_instruction(const struct matcher *m, const struct selector *selector)
{
    const struct ptx_opcode *opcode = m->at.statement->opcode;
    switch (selector->kind) {
    case SELECT_BRANCH:
        return ptx_class_of(opcode) == PTX_CLASS_BRANCH;
    case SELECT_CONDITIONAL_BRANCH:
        return opcode->op == PTX_OP_BRX || (opcode->op == PTX_OP_BRA && m->at.statement->guard);
    case SELECT_BARRIER:
        return ptx_class_of(opcode) == PTX_CLASS_BARRIER;
    case SELECT_BLOCK_BARRIER:
    case SELECT_WARP_BARRIER:
    case SELECT_CLUSTER_BARRIER:
    case SELECT_MBARRIER:
        return ptx_class_of(opcode) == PTX_CLASS_BARRIER && barrier_kind(opcode) == selector->kind;
    case SELECT_CALL:
        return opcode->op == PTX_OP_CALL;
    case SELECT_TENSOR:
        return ptx_class_of(opcode) == PTX_CLASS_TENSOR;
    case SELECT_TEXTURE:
        return ptx_class_of(opcode) == PTX_CLASS_TEXTURE && m->at.access_count > 0;
    case SELECT_FLOAT:
        return ptx_computes_float(opcode);
    case SELECT_PREDICATED:
        return is_predicated(m->at.statement);
    case SELECT_ANY:
        return true;
    case SELECT_LINE:
        return selector_matches_line(selector, m->at.file, m->at.line);
    case SELECT_OPCODE:
        return selector_matches_opcode(selector, opcode);
    default:
        return false;
    }
}

static bool match_accesses(struct matcher *m, uint32_t index, const struct probe *probe, bool *matched)
{
    static const enum ptx_space spaces[] = {PTX_SPACE_GLOBAL, PTX_SPACE_SHARED, PTX_SPACE_LOCAL};
    for (unsigned access = 0; access < m->at.access_count; access++) {
        for (size_t i = 0; i < COUNT_OF(spaces); i++) {
            if (!selects_access(probe, &m->at.accesses[access], spaces[i]))
                continue;
            if (m->at.accesses[access].shape == PTX_ACCESS_UNRESOLVED) {
                m->blind_scripts |= UINT32_C(1) << probe->script;
                continue;
            }
            *matched = true;
            if (!fire(m, index, (struct place){AT_INSTRUCTION, (int)access, spaces[i]}))
                return false;
        }
    }
    return true;
}

/* Chosen by something other than its access, an instruction fires once, in every lane that runs it. */
static struct place whole_instruction(const struct matcher *m)
{
    if (m->at.access_count && m->at.accesses[0].shape == PTX_ACCESS_PLAIN)
        return (struct place){AT_INSTRUCTION, 0, plain_space(m->at.accesses[0].space)};
    return (struct place){.kind = AT_INSTRUCTION, .access = -1};
}

static bool match_probe(struct matcher *m, uint32_t index, const struct probe *probe)
{
    bool matched = false;
    if (!match_accesses(m, index, probe, &matched))
        return false;
    if (plan_ends_thread(m->at.routine, m->at.statement) && selects(probe, SELECT_EXIT))
        return fire(m, index, (struct place){.kind = AT_EXIT, .access = -1});
    enum ptx_class class = ptx_class_of(m->at.statement->opcode);
    if (matched || (probe->after && (class == PTX_CLASS_BRANCH || class == PTX_CLASS_EXIT)))
        return true;
    for (uint32_t i = 0; i < probe->selector_count; i++)
        if (selects_instruction(m, &probe->selectors[i]))
            return fire(m, index, whole_instruction(m));
    return true;
}

static void move_to(struct matcher *m, const struct ptx_statement *statement)
{
    struct source_line outermost = sources_line_of(m->at.plan, statement);
    m->at.statement = statement;
    m->place_count = 0;
    m->blind_scripts = 0;
    m->at.file = outermost.file;
    m->at.line = outermost.line;
}

/* Fires the probes that select `selector`, at a place that is not an instruction. */
static bool match_point(struct matcher *m, enum selector_kind selector, enum site_kind kind)
{
    const struct buffer *probes = &m->at.plan->probes->probes;
    for (uint32_t i = 0; i < BUFFER_COUNT(*probes, struct probe); i++)
        if (selects(&BUFFER_ITEMS(*probes, struct probe)[i], selector) &&
            !fire(m, i, (struct place){.kind = kind, .access = -1}))
            return false;
    return true;
}

static const struct place BASIC_BLOCK = {.kind = AT_BASIC_BLOCK, .access = -1};

/* A block is one site, whichever of its ends a probe fires at. */
static bool open_block(struct matcher *m)
{
    const struct buffer *probes = &m->at.plan->probes->probes;
    m->block_site = 0;
    buffer_truncate(&m->body, 0);
    for (uint32_t i = 0; i < BUFFER_COUNT(*probes, struct probe) && !m->block_site; i++) {
        const struct probe *probe = &BUFFER_ITEMS(*probes, struct probe)[i];
        if (!selects(probe, SELECT_BASIC_BLOCK) && !selects(probe, SELECT_BLOCK_END))
            continue;
        const struct site *site = site_at(m, BASIC_BLOCK);
        if (!site)
            return false;
        m->block_site = site->id;
    }
    return match_point(m, SELECT_BASIC_BLOCK, AT_BASIC_BLOCK);
}

static bool ends_block(const struct ptx_statement *statement)
{
    if (statement->kind != PTX_INSTRUCTION)
        return statement->kind == PTX_LABEL && statement->targeted;
    enum ptx_class class = ptx_ops[statement->opcode->op].class;
    return class == PTX_CLASS_BRANCH || class == PTX_CLASS_EXIT;
}

/* A block ends just before the branch or exit that closes it, or else after its last instruction. */
static bool close_block(struct matcher *m)
{
    const struct buffer *probes = &m->at.plan->probes->probes;
    struct site *site = &BUFFER_ITEMS(m->at.plan->sites, struct site)[m->block_site - 1];
    m->at.plan->out_of_memory |= m->body.failed;
    site->body = plan_intern(m->at.plan, buffer_text(&m->body));
    for (uint32_t i = 0; i < BUFFER_COUNT(*probes, struct probe); i++)
        if (selects(&BUFFER_ITEMS(*probes, struct probe)[i], SELECT_BLOCK_END) &&
            !fire_at(m, i, BASIC_BLOCK, site, !ends_block(m->at.statement)))
            return false;
    return true;
}

static bool match_instruction(struct matcher *m, const struct ptx_statement *statement)
{
    const struct buffer *probes = &m->at.plan->probes->probes;
    move_to(m, statement);
    m->at.access_count = ptx_accesses(statement, m->at.accesses);
    if (statement->opcode->op == PTX_OP_UNKNOWN)
        list_gap(m, "the opcode is not known, so it is kept as it is", 0);
    if (m->starts_block && !open_block(m))
        return false;
    for (uint32_t i = 0; i < BUFFER_COUNT(*probes, struct probe); i++)
        if (!match_probe(m, i, &BUFFER_ITEMS(*probes, struct probe)[i]))
            return false;
    /* A script that asks for surfaces by name is told their bytes, and expects no address. */
    if (surface_bytes(statement->opcode))
        m->blind_scripts &= ~scripts_selecting(m, SELECT_TEXTURE);
    list_unseen_call(m);
    if (m->blind_scripts)
        list_gap(m, m->at.accesses[m->at.accesses[0].shape != PTX_ACCESS_UNRESOLVED].why, m->blind_scripts);
    if (!m->block_site)
        return true;
    describe_in_body(&m->at, &m->body);
    return m->at.position < m->at.block_instructions || close_block(m);
}

/* Statement `index`, where the one past the end is the implicit return. */
static const struct ptx_statement *statement_at(const struct routine *routine, uint32_t index)
{
    const struct ptx_function *function = routine->function;
    if (index < function->statement_count)
        return &function->statements[index];
    return index == function->statement_count ? routine->implicit_return : NULL;
}

static void measure_block(struct matcher *m, uint32_t first)
{
    m->at.block_instructions = m->at.block_flops = 0;
    m->at.block_has_tensor = false;
    for (const struct ptx_statement *statement; (statement = statement_at(m->at.routine, first++));) {
        m->at.block_instructions += statement->kind == PTX_INSTRUCTION;
        if (statement->kind == PTX_INSTRUCTION && !statement->guard)
            m->at.block_flops += ptx_flops(statement->opcode);
        m->at.block_has_tensor |=
            statement->kind == PTX_INSTRUCTION && ptx_class_of(statement->opcode) == PTX_CLASS_TENSOR;
        if (ends_block(statement))
            break;
    }
}

static bool match_body(struct matcher *m)
{
    bool entered = !m->at.routine->function->is_kernel;
    m->starts_block = true;
    const struct ptx_statement *statement;
    for (uint32_t i = 0; (statement = statement_at(m->at.routine, i)); i++) {
        if (statement->kind != PTX_INSTRUCTION) {
            m->starts_block |= ends_block(statement);
            continue;
        }
        if (m->starts_block) {
            measure_block(m, i);
            m->at.twins.count = 0;
        }
        m->at.position = m->starts_block ? 1 : m->at.position + 1;
        if (!entered) {
            move_to(m, statement);
            if (!match_point(m, SELECT_ENTRY, AT_ENTRY))
                return false;
            entered = true;
        }
        if (!match_instruction(m, statement))
            return false;
        twins_pass(&m->at.twins, statement);
        m->starts_block = ends_block(statement);
    }
    return true;
}

bool sites_match(struct plan *plan, struct routine *routine, struct error *err)
{
    struct matcher m = {.at = {.plan = plan, .routine = routine}, .err = err};
    routine->first_firing = BUFFER_COUNT(plan->firings, struct firing);
    bool ok = match_body(&m);
    routine->end_firing = BUFFER_COUNT(plan->firings, struct firing);
    cursor_free(&m.at);
    buffer_free(&m.body);
    return ok;
}
