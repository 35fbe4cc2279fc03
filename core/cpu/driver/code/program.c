#include "cpu/driver/code/program.h"

#include "base/demangle.h"
#include "base/file.h"
#include "cpu/driver/code/architecture.h"
#include "cpu/driver/code/grid_sync.h"
#include "cpu/driver/code/machine_code.h"
#include "cpu/driver/code/registers.h"
#include "image/origin.h"

#include <stdio.h>

enum { OLD_PARAM_BYTES = 4096, PARAM_BYTES = 32764, LARGE_PARAMS_VERSION = 81, FEWEST_REGISTERS = 16 };

/* In bytes of a kernel's body. Past this, ptxas can take minutes. */
enum { LONGEST_FOR_PTXAS = 512 << 10 };

static void clear_log(void **buffer, void **size)
{
    if (buffer && *buffer && size && (unsigned)(uintptr_t)*size > 0)
        *(char *)*buffer = 0;
    GIVE(size, NULL);
}

/* The other options steer the generation of machine code, of which there is none. */
CUresult jit_options_read(struct jit_options *jit, unsigned count, const CUjit_option *options, void **values)
{
    void **given[CU_JIT_NUM_OPTIONS] = {0};
    REQUIRE(count == 0 || (options && values));
    for (unsigned i = 0; i < count; i++) {
        REQUIRE(options[i] < CU_JIT_NUM_OPTIONS);
        REQUIRE(options[i] != CU_JIT_OPTIMIZATION_LEVEL || (unsigned)(uintptr_t)values[i] <= 4);
        given[options[i]] = &values[i];
    }
    *jit = (struct jit_options){.error_log_used = given[CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]};
    if (given[CU_JIT_MAX_REGISTERS])
        jit->max_registers = (uint32_t)(uintptr_t)*given[CU_JIT_MAX_REGISTERS];
    jit->line_info = given[CU_JIT_GENERATE_LINE_INFO] && (int)(uintptr_t)*given[CU_JIT_GENERATE_LINE_INFO];
    if (given[CU_JIT_ERROR_LOG_BUFFER] && jit->error_log_used) {
        jit->error_log = *given[CU_JIT_ERROR_LOG_BUFFER];
        jit->error_log_size = (unsigned)(uintptr_t)*jit->error_log_used;
    }
    clear_log(given[CU_JIT_ERROR_LOG_BUFFER], given[CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]);
    clear_log(given[CU_JIT_INFO_LOG_BUFFER], given[CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES]);
    GIVE(given[CU_JIT_WALL_TIME], NULL);
    return CUDA_SUCCESS;
}

void jit_report(const struct jit_options *jit, const struct error *err)
{
    bool logged = jit && jit->error_log && jit->error_log_size > 0;
    driver_explain(!logged || settings.explain, "%s", err->message);
    if (!logged)
        return;
    snprintf(jit->error_log, jit->error_log_size, "%s", err->message);
    *jit->error_log_used = (void *)strlen(jit->error_log);
}

static bool locate_line(void *context, uint32_t ptx_line, const char **file, uint32_t *line)
{
    struct program *program = context;
    pthread_mutex_lock(&program->lines_lock);
    if (!program->lines)
        program->lines = image_lines_read(program->code, NULL);
    pthread_mutex_unlock(&program->lines_lock);
    return program->lines && image_lines_find(program->lines, ptx_line, file, line);
}

/* Compilers that run in the program make many modules of one kernel each. */
static void rest_body(void *context)
{
    struct program *program = context;
    if (program->unit_count != 1 || list_count(&program->kernels) != 1)
        return;
    const struct kernel_code *code = BUFFER_ITEMS(program->kernels, struct kernel_code *)[0];
    if (!code->resources.polls_memory) /* or ptxas may be about to read it */
        resting_text_rest(&program->body, code->declaration->body_text);
}

static bool wake_body(void *program)
{
    return resting_text_wake(&((struct program *)program)->body);
}

static bool add_kernel(struct program *program, struct text name, const struct ptx_module *unit,
                       const struct ptx_function *declaration)
{
    if (table_get(&program->kernels_by_name, name))
        return true;
    struct kernel_code *code = arena_alloc(&program->arena, sizeof *code);
    if (!code)
        return false;
    *code = (struct kernel_code){.name = arena_string(&program->arena, name),
                                 .index = list_count(&program->kernels),
                                 .unit = unit,
                                 .declaration = declaration};
    return code->name && list_add(&program->kernels, code) &&
           table_put(&program->kernels_by_name, text_of(code->name), code);
}

static bool add_machine_kernel(void *program, const char *name, bool is_kernel, size_t size)
{
    (void)size;
    return !is_kernel || add_kernel(program, text_of(name), NULL, NULL);
}

static uint32_t first_version_for(struct ptx_target target)
{
    static const uint32_t firsts[][2] = {{120, 87}, {100, 86}, {89, 78}, {87, 74},
                                         {86, 71},  {80, 70},  {75, 63}, {70, 60}};
    uint32_t of_suffix = target.suffix == 'f' ? 88 : target.suffix ? 80 : 0;
    for (size_t i = 0; i < COUNT_OF(firsts); i++)
        if (target.sm >= firsts[i][0])
            return (uint32_t)larger(of_suffix, firsts[i][1]);
    return 0;
}

static CUresult check_version(const struct program *program, const struct ptx_module *unit, struct error *err)
{
    uint32_t version = unit->version, newest = settings.device.ptx_version;
    /* A library from a later toolkit runs on a later driver, and an instruction that is new has its own
     * error. */
    bool is_limited = image_kind_of(program->image) == IMAGE_PTX || getenv("NEUTRINO_CPU_PTX_VERSION");
    if (version > newest && is_limited && !program->code->cubin) {
        error_set(err, "unsupported .version %u.%u; the newest is %u.%u", version / 10, version % 10,
                  newest / 10, newest % 10);
        return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    }
    if (version >= first_version_for(unit->target))
        return CUDA_SUCCESS;
    error_set(err, ".version %u.%u is too old for .target sm_%u", version / 10, version % 10,
              unit->target.sm);
    return CUDA_ERROR_INVALID_PTX;
}

static CUresult parse_unit(struct program *program, const struct image_unit *text, struct error *err)
{
    struct ptx_module *unit = ptx_parse((struct text){text->ptx, text->size}, err);
    if (!unit)
        return CUDA_ERROR_INVALID_PTX;
    program->units[program->unit_count++] =
        (struct engine_unit){unit, locate_line, program, rest_body, wake_body};
    TRY(check_version(program, unit, err));
    for (uint32_t i = 0; i < unit->function_count; i++) {
        const struct ptx_function *function = unit->functions[i];
        if (function->is_kernel && function->body_text.length > 0 &&
            !add_kernel(program, function->name, unit, function))
            return CUDA_ERROR_OUT_OF_MEMORY;
    }
    return CUDA_SUCCESS;
}

static CUresult refuse_target(const struct program *program, struct error *err)
{
    struct error reason = *err;
    if (image_fits(program->image, settings.device.sm))
        return CUDA_ERROR_INVALID_IMAGE;
    uint32_t needed = architecture_of_image(program->image, true);
    if (needed)
        error_set(err, "%s, or use --device cpu:sm_%u", reason.message, needed);
    return image_kind_of(program->image) == IMAGE_PTX ? CUDA_ERROR_INVALID_PTX : CUDA_ERROR_NO_BINARY_FOR_GPU;
}

/* The kernels cannot run, but can be asked about, and the variables work. */
static CUresult parse_machine_code(struct program *program, struct error *err)
{
    struct buffer variables = {0};
    image_each_symbol(program->code, add_machine_kernel, program);
    machine_code_variables(program->code, &variables);
    struct image_unit unit = {
        variables.failed ? NULL : arena_string(&program->arena, buffer_text(&variables)), variables.length};
    buffer_free(&variables);
    return unit.ptx ? parse_unit(program, &unit, err) : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult add_grid_sync(struct program *program, struct error *err)
{
    for (size_t i = 0; i < program->unit_count; i++) {
        const struct ptx_module *unit = program->units[i].ptx;
        if (!ptx_find_function(unit, text_of("cudaCGGetIntrinsicHandle")) &&
            !ptx_find_function(unit, text_of("cudaCGSynchronize")))
            continue;
        struct ptx_module *own = ptx_parse(text_of(grid_sync_ptx), err);
        if (!own)
            return CUDA_ERROR_OUT_OF_MEMORY;
        program->units[program->unit_count++] = (struct engine_unit){.ptx = own};
        break;
    }
    return CUDA_SUCCESS;
}

static CUresult parse(struct program *program, struct error *err)
{
    const struct image_code *code = image_runnable_for(program->image, settings.device.sm, err);
    if (!code)
        return refuse_target(program, err);
    if (!(code = machine_code_with_linked_ptx(code, &program->arena)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (!program->recalled)
        program->recalled = origin_recall(code);
    program->code = code = program->recalled && program->recalled->unit_count ? program->recalled : code;
    program->units = arena_alloc(&program->arena, (code->unit_count + 1) * sizeof *program->units);
    if (!program->units)
        return CUDA_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; i < code->unit_count; i++)
        TRY(parse_unit(program, &code->units[i], err));
    return code->unit_count == 0 ? parse_machine_code(program, err) : add_grid_sync(program, err);
}

static void forget_parse(struct program *program)
{
    while (program->unit_count > 0)
        ptx_free(program->units[--program->unit_count].ptx);
    buffer_free(&program->kernels);
    table_free(&program->kernels_by_name);
    program->code = NULL;
}

CUresult program_parse(struct program *program, const struct jit_options *jit)
{
    struct error err = {"out of memory"};
    CUresult result = program->code ? CUDA_SUCCESS : parse(program, &err);
    if (result) {
        jit_report(jit, &err);
        forget_parse(program);
    }
    return result;
}

void program_release(struct program *program)
{
    if (--program->references > 0)
        return;
    forget_parse(program);
    resting_text_free(&program->body);
    image_lines_free(program->lines);
    free(program->recalled);
    image_free(program->image);
    arena_free(&program->arena);
    free(program);
}

/* Takes over `image`. If it is NULL, `err` says why. */
static CUresult from_image(struct image *image, const struct error *err, const struct jit_options *jit,
                           struct program **result)
{
    if (!image) {
        jit_report(jit, err);
        return CUDA_ERROR_INVALID_IMAGE;
    }
    const char *disabled = getenv("CUDA_DISABLE_PTX_JIT");
    if (image_kind_of(image) == IMAGE_PTX && disabled && strcmp(disabled, "1") == 0) {
        image_free(image);
        return REFUSE(CUDA_ERROR_JIT_COMPILATION_DISABLED, "CUDA_DISABLE_PTX_JIT is set");
    }
    struct program *program = malloc(sizeof *program);
    if (!program) {
        image_free(image);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *program = (struct program){.references = 1,
                                .max_registers = jit->max_registers,
                                .image = image,
                                .lines_lock = PTHREAD_MUTEX_INITIALIZER};
    CUresult status = image_kind_of(image) == IMAGE_PTX ? program_parse(program, jit) : CUDA_SUCCESS;
    if (status)
        program_release(program);
    else
        *result = program;
    return status;
}

CUresult program_from_data(const void *data, bool preserved, const struct jit_options *jit,
                           struct program **program)
{
    REQUIRE(data);
    struct error err;
    return from_image(image_from_driver(data, preserved, &err), &err, jit, program);
}

CUresult program_from_file(const char *path, const struct jit_options *jit, struct program **program)
{
    REQUIRE(path);
    struct error err;
    struct buffer file = {0};
    CUresult result = file_read(path, &file, &err)
                          ? from_image(image_from_bytes(file.data, file.length, &err), &err, jit, program)
                          : REFUSE(CUDA_ERROR_FILE_NOT_FOUND, "%s", err.message);
    buffer_free(&file);
    return result;
}

CUresult program_find_kernel(struct program *program, const char *name, struct kernel_code **code)
{
    REQUIRE(name);
    TRY(program_parse(program, NULL));
    *code = table_get(&program->kernels_by_name, text_of(name));
    return *code ? CUDA_SUCCESS : REFUSE(CUDA_ERROR_NOT_FOUND, "there is no kernel %s", name);
}

CUresult program_lacks_ptx(const struct program *program, const char *name)
{
    char flag[48] = "";
    uint32_t needed = architecture_of_image(program->image, false);
    if (needed && !image_has_ptx_for(program->image, settings.device.sm))
        snprintf(flag, sizeof flag, ", or use --device cpu:sm_%u", needed);
    char readable[400];
    name = demangle(name, readable, sizeof readable) ? readable : name;
    return FAIL(CUDA_ERROR_NO_BINARY_FOR_GPU, "the CPU device needs PTX for %.400s, but %s%s", name,
                program->code->why_no_ptx, flag);
}

static bool check_limits(const struct kernel_code *code, struct error *err)
{
    uint32_t most = code->unit->version >= LARGE_PARAMS_VERSION ? PARAM_BYTES : OLD_PARAM_BYTES;
    if (code->declaration->param_bytes > most)
        return error_set(err, "its parameters take %u bytes, and the limit for its .version is %u",
                         code->declaration->param_bytes, most);
    most =
        code->unit->target.suffix ? settings.device.shared_per_block_optin : settings.device.shared_per_block;
    return code->resources.shared_bytes <= most ||
           error_set(err, "it has %u bytes of static shared memory, and the limit is %u",
                     code->resources.shared_bytes, most);
}

static bool decode(struct program *program, struct kernel_code *code, struct engine_module *loaded,
                   struct error *err)
{
    struct engine_module *module = loaded;
    if (!module)
        module = engine_module_load(&settings.device, program->units, program->unit_count,
                                    (struct engine_owner){0}, err);
    bool ok =
        module && engine_kernel_prepare(engine_module_kernel(module, code->name), &code->resources, err);
    if (module && !loaded)
        engine_module_unload(module);
    return ok && check_limits(code, err);
}

/* At most. */
static size_t length_with_callees(const struct kernel_code *code)
{
    size_t length = code->declaration->body_text.length;
    for (uint32_t i = 0; i < code->unit->function_count; i++)
        length += code->unit->functions[i]->is_kernel ? 0 : code->unit->functions[i]->body_text.length;
    return length;
}

/* Registers decide how many blocks are resident. That changes what a kernel does only if its blocks wait for
 * each other, so no other is worth the time of ptxas. */
static bool ask_ptxas(const struct program *program, struct kernel_code *code)
{
    if (settings.estimates || !code->resources.polls_memory || program->unit_count != 1 ||
        length_with_callees(code) > LONGEST_FOR_PTXAS)
        return false;
    uint32_t registers =
        registers_by_ptxas(code->unit->text, code->name, settings.device.sm, program->max_registers);
    if (registers)
        code->resources.registers = registers;
    return registers != 0;
}

/* Machine code knows better than the engine's estimate. ptxas ignores a limit on registers for a kernel that
 * bounds its blocks. */
static void refine_resources(const struct program *program, struct kernel_code *code)
{
    struct engine_resources *resources = &code->resources;
    const struct ptx_tuning *tuning = code->declaration ? &code->declaration->tuning : NULL;
    struct image_resources machine;
    if (!(tuning && settings.estimates) && image_kernel_resources(program->code, code->name, &machine)) {
        resources->registers = machine.registers;
        resources->local_bytes = machine.stack_bytes;
        if (!tuning) {
            resources->shared_bytes = machine.shared_bytes;
            resources->constant_bytes = machine_code_constant_bytes(program->code);
        }
    } else if (tuning && !ask_ptxas(program, code) && program->max_registers && !tuning->maxntid[0] &&
               !tuning->reqntid[0] && !tuning->maxnreg) {
        uint32_t limit = (uint32_t)larger(program->max_registers, FEWEST_REGISTERS);
        resources->registers = (uint32_t)smaller(resources->registers, limit);
    }
}

/* A linker has found whatever a cubin calls. */
static void explain_undefined(const struct program *program, struct error *err)
{
    if (!program->code->cubin || !strstr(err->message, "is not defined"))
        return;
    struct error said = *err;
    error_set(err, "%s; if it was linked in as machine code, compile its file with PTX or -lineinfo",
              said.message);
}

bool program_measure(struct program *program, struct kernel_code *code, struct engine_module *loaded,
                     struct error *err)
{
    if (code->measured)
        return true;
    char readable[400];
    if (code->declaration && !decode(program, code, loaded, err)) {
        explain_undefined(program, err);
        return error_prefix(err, "kernel %.400s",
                            demangle(code->name, readable, sizeof readable) ? readable : code->name);
    }
    refine_resources(program, code);
    code->measured = true;
    return true;
}
