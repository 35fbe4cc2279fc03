#include "replay/replayer.h"

#include "base/file.h"
#include "image/fatbin.h"
#include "replay/touches.h"

static void *option_value(size_t value)
{
    return (void *)value; /* NOLINT(performance-no-int-to-ptr) */
}

/* PTX is compiled as the captured kernel's was. */
static bool load(struct program *program, const void *code, const struct capture_launch *launch,
                 struct error *err)
{
    char log[sizeof err->message / 2] = "";
    CUjit_option options[5] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[5] = {log, option_value(sizeof log - 1)};
    unsigned count = 2;
    if (launch->max_registers) {
        options[count] = CU_JIT_MAX_REGISTERS;
        values[count++] = option_value(launch->max_registers);
    }
    if (launch->optimization >= 0) {
        options[count] = CU_JIT_OPTIMIZATION_LEVEL;
        values[count++] = option_value((size_t)launch->optimization);
    }
    if (launch->loads_bypass_l1) {
        options[count] = CU_JIT_CACHE_MODE;
        values[count++] = option_value(CU_JIT_CACHE_OPTION_CG);
    }
    CUresult result = CUDA_CALL(cuModuleLoadDataEx, &program->module, code, count, options, values);
    if (result == CUDA_SUCCESS)
        result = CUDA_CALL(cuModuleGetFunction, &program->function, program->module, program->symbol);
    /* A driver may put off compiling until the function is first asked about. */
    if (result == CUDA_SUCCESS)
        result = CUDA_CALL(cuFuncGetAttribute, &(int){0}, CU_FUNC_ATTRIBUTE_NUM_REGS, program->function);
    for (size_t length = strlen(log); length && log[length - 1] == '\n'; length--)
        log[length - 1] = '\0';
    return result == CUDA_SUCCESS ||
           error_set(err, "%s (%s)%s%s",
                     result == CUDA_ERROR_INVALID_PTX ? "it does not compile" : "the driver cannot load it",
                     cuda_error_name(result), *log ? ":\n" : "", log);
}

/* Errors are ignored: an attribute that is compiled in cannot be set, and need not be. */
static void set_attributes(const struct program *program, const struct capture *capture)
{
    int value = 0;
    CAPTURE_EACH (struct capture_attribute, wanted, capture, TABLE_ATTRIBUTES)
        if (CUDA_CALL(cuFuncGetAttribute, &value, wanted->attribute, program->function) == CUDA_SUCCESS &&
            value != wanted->value && wanted->attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
            CUDA_CALL(cuFuncSetAttribute, program->function, wanted->attribute, wanted->value);
    CUDA_CALL(cuFuncGetAttribute, &value, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, program->function);
    if ((int64_t)program->shared > value)
        CUDA_CALL(cuFuncSetAttribute, program->function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                  (int)program->shared);
    if (capture->launch.cache_config >= 0)
        CUDA_CALL(cuFuncSetCacheConfig, program->function, (CUfunc_cache)capture->launch.cache_config);
}

static struct program as_captured(const struct capture *capture, const char *name)
{
    struct program program = {.name = name, .shared = capture->launch.shared};
    memcpy(program.grid, capture->launch.grid, sizeof program.grid);
    memcpy(program.block, capture->launch.block, sizeof program.block);
    return program;
}

/* Even the captured code's signature is checked: the driver reads as many arguments as code declares. */
static bool load_image(struct program *program, struct text bytes, const char *entry,
                       const struct capture *capture, uint32_t sm, bool runs_ptx, struct error *err)
{
    program->image = image_from_bytes(bytes.at, bytes.length, err);
    if (!program->image)
        return false;
    const struct image_code *code =
        runs_ptx ? image_runnable_for(program->image, sm, err) : image_code_for(program->image, sm, err);
    if (!code)
        return false;
    program->symbol = signature_find_entry(code, capture, entry, err);
    if (!program->symbol)
        return false;
    if (runs_ptx && code->unit_count == 0)
        return error_set(err, "the CPU device runs only PTX: %s", code->why_no_ptx);
    program->is_from_ptx = !code->cubin;
    program->ptx = (struct text){code->ptx, code->ptx ? code->ptx_size : 0};
    return load(program, bytes.at, &capture->launch, err);
}

static bool cubin_fits(const struct capture *capture, uint32_t sm)
{
    struct error ignored;
    struct image *cubin =
        capture->cubin.length ? image_from_bytes(capture->cubin.data, capture->cubin.length, &ignored) : NULL;
    bool fits = cubin && image_fits(cubin, sm);
    if (cubin)
        image_free(cubin);
    return fits;
}

static bool load_captured(struct program *program, const struct capture *capture, const struct device *device,
                          const struct replay_options *options, bool is_probed, struct error *err)
{
    struct text ptx = buffer_text(&capture->tables[TABLE_PTX]);
    bool fits = cubin_fits(capture, device->sm), needs_ptx = options->runs_ptx || is_probed;
    if (!ptx.length && (!fits || options->runs_ptx))
        return error_set(err,
                         "it has no PTX, so it runs only on a GPU that takes sm_%u code; with -lineinfo, a "
                         "program's kernels keep their PTX",
                         capture->launch.target_sm);
    bool takes_cubin = fits && (!ptx.length || capture->launch.ptx_from_cubin || !needs_ptx);
    struct text code = takes_cubin ? buffer_text(&capture->cubin) : ptx;
    struct buffer both = {0};
    struct image_target target = {capture->launch.target_sm, (char)capture->launch.target_suffix};
    /* A device that runs the PTX still learns the kernel's resources from the machine code. */
    if (fits && !takes_cubin && options->runs_ptx &&
        fatbin_write(&both, target, buffer_text(&capture->cubin), ptx))
        code = buffer_text(&both);
    bool ok = load_image(program, code, capture_string(capture, capture->launch.symbol), capture, device->sm,
                         options->runs_ptx, err);
    buffer_free(&both);
    program->ptx = ptx;
    return ok;
}

static bool load_file(struct program *program, const struct capture *capture, const struct device *device,
                      const struct replay_options *options, struct error *err)
{
    struct buffer bytes = {0};
    bool ok =
        file_read(options->variant_file, &bytes, err) &&
        load_image(program, buffer_text(&bytes), options->entry, capture, device->sm, options->runs_ptx, err);
    buffer_free(&bytes);
    return ok;
}

static void take_shape(struct program *variant, const struct replay_options *options)
{
    if (options->grid[0])
        memcpy(variant->grid, options->grid, sizeof variant->grid);
    if (options->block[0])
        memcpy(variant->block, options->block, sizeof variant->block);
    if (options->shared >= 0)
        variant->shared = (uint32_t)options->shared;
}

bool program_load(struct program *program, enum program_role role, const struct capture *capture,
                  const struct device *device, const struct replay_options *options, bool is_probed,
                  struct error *err)
{
    *program = as_captured(capture, options->names[role]);
    if (role == VARIANT)
        take_shape(program, options);
    bool loaded = role == VARIANT && options->variant_file
                      ? load_file(program, capture, device, options, err)
                      : load_captured(program, capture, device, options, is_probed, err);
    if (!loaded)
        return error_prefix(err, "%s", program->name);
    set_attributes(program, capture);
    program->trace = trace_kernel(program->ptx, program->symbol);
    return true;
}

bool program_load_marked(struct program *program, const struct capture *capture, const char *name,
                         struct error *err)
{
    enum { BLOCK_REGISTERS = 65536, MOST_REGISTERS = 255, REGISTER_STEP = 8, THREAD_STEP = 128 };
    struct capture_launch launch = capture->launch;
    struct buffer marked = {0};
    *program = as_captured(capture, name);
    program->ptx = buffer_text(&capture->tables[TABLE_PTX]);
    program->symbol = strdup(capture_string(capture, launch.symbol));
    if (!program->symbol)
        return error_set(err, "out of memory");
    /* The added registers must leave room for the block. */
    uint64_t room = BLOCK_REGISTERS / align_up(larger(volume(launch.block), 1), THREAD_STEP);
    if (!launch.max_registers)
        launch.max_registers = (uint32_t)smaller(room / REGISTER_STEP * REGISTER_STEP, MOST_REGISTERS);
    bool ok = touches_mark(program->ptx, program->symbol, capture_region_count(capture), &marked, err) &&
              load(program, marked.data, &launch, err);
    buffer_free(&marked);
    if (!ok)
        return false;
    set_attributes(program, capture);
    program->trace = trace_kernel(program->ptx, program->symbol);
    return true;
}

/* -1 if the driver does not tell. */
static int attribute_of(const struct program *program, CUfunction_attribute attribute)
{
    int value = 0;
    CUresult result = CUDA_CALL(cuFuncGetAttribute, &value, attribute, program->function);
    return result == CUDA_SUCCESS ? value : -1;
}

struct program_view program_describe(const struct program *program)
{
    int blocks = 0, threads = (int)(program->block[0] * program->block[1] * program->block[2]);
    CUresult result = CUDA_CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor, &blocks, program->function,
                                threads, program->shared);
    return (struct program_view){
        .symbol = program->symbol,
        .trace = program->trace,
        .grid = program->grid,
        .block = program->block,
        .shared = program->shared,
        .is_from_ptx = program->is_from_ptx,
        .registers = attribute_of(program, CU_FUNC_ATTRIBUTE_NUM_REGS),
        .stack_bytes = attribute_of(program, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES),
        .shared_bytes = attribute_of(program, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES),
        .blocks_per_sm = result == CUDA_SUCCESS ? blocks : -1,
    };
}

static CUresult launch_in_clusters(const struct program *program, const struct capture_launch *launch,
                                   void **params, CUstream stream)
{
    const uint32_t *grid = program->grid, *block = program->block;
    CUlaunchAttribute attributes[] = {
        {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
         .value.clusterDim = {launch->cluster[0], launch->cluster[1], launch->cluster[2]}},
        {.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = 1}};
    CUlaunchConfig config = {grid[0],  grid[1],         grid[2], block[0],   block[1],
                             block[2], program->shared, stream,  attributes, launch->cooperative ? 2 : 1};
    return CUDA_CALL(cuLaunchKernelEx, &config, program->function, params, NULL);
}

bool program_launch(const struct program *program, const struct capture *capture, char *arguments,
                    CUstream stream, struct error *err)
{
    const uint32_t *grid = program->grid, *block = program->block;
    size_t count = 0;
    void **params = calloc(CAPTURE_COUNT(capture, TABLE_PARAMS, struct capture_param) + 1, sizeof(void *));
    if (!params)
        return error_set(err, "out of memory");
    CAPTURE_EACH (struct capture_param, param, capture, TABLE_PARAMS)
        params[count++] = arguments + param->offset;
    CUresult result;
    if (capture->launch.cluster[0])
        result = launch_in_clusters(program, &capture->launch, params, stream);
    else if (capture->launch.cooperative)
        result = CUDA_CALL(cuLaunchCooperativeKernel, program->function, grid[0], grid[1], grid[2], block[0],
                           block[1], block[2], program->shared, stream, params);
    else
        result = CUDA_CALL(cuLaunchKernel, program->function, grid[0], grid[1], grid[2], block[0], block[1],
                           block[2], program->shared, stream, params, NULL);
    free(params);
    return result == CUDA_SUCCESS ||
           error_set(
               err,
               "%s cannot be launched with grid %u,%u,%u, block %u,%u,%u and %u bytes of shared memory: %s",
               program->name, grid[0], grid[1], grid[2], block[0], block[1], block[2], program->shared,
               cuda_error_name(result));
}
