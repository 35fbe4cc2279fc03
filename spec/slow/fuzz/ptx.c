/* PTX text, with a NUL between units: parses it, joins the units, and splices real probes into each kernel.
 */
#include "base/file.h"
#include "fuzz.h"
#include "script/script.h"
#include "splice/source.h"

enum { MOST_UNITS = 4, MOST_KERNELS = 4 };

/* Between them, their scripts fire at every kind of site and use every kind of map. */
static const char *const setups[] = {"everything.json", "bundled.json"};
static struct script_settings settings[COUNT_OF(setups)];

/* Pointers that only Lua holds would pass for leaks. */
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void) /* NOLINT: LSan's name */
{
    return "leak:libluajit";
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    static struct buffer texts[COUNT_OF(setups)];
    for (size_t i = 0; i < COUNT_OF(setups); i++) {
        struct error err;
        fuzz_require(file_read(setups[i], &texts[i], &err), "the seeds are made", &err);
        settings[i].setup = texts[i].data;
        fuzz_require(script_start(1, &settings[i], &err), "the scripts load", &err);
    }
    return 0;
}

static bool accept_value(void *context, const struct ptx_initial_value *value, struct error *err)
{
    (void)err;
    const struct ptx_variable *variable = context;
    fuzz_require(value->index < variable->bytes / ptx_type_bytes(variable->type),
                 "an initial value lies inside its variable", NULL);
    return true;
}

static void read_everything(struct ptx_module *module)
{
    struct error err = {0};
    for (uint32_t i = 0; i < module->function_count; i++)
        if (!ptx_parse_body(module, module->functions[i], &err))
            fuzz_check_refusal(&err);
    for (uint32_t i = 0; i < module->variable_count; i++)
        if (!ptx_read_initializer(module, module->variables[i], accept_value, module->variables[i], &err))
            fuzz_check_refusal(&err);
}

static void splice_one(struct ptx_module *module, struct ptx_function *kernel, struct probe_set *probes,
                       const struct splice_options *options)
{
    struct error err = {0};
    struct kernel_identity identity;
    struct spliced *spliced = NULL;
    if (splice_identify(module, kernel, &identity, &err) &&
        splice_kernel(module, kernel, probes, options, &spliced, &err) == SPLICE_OK)
        fuzz_require(spliced_is_valid(spliced, spliced->size), "a spliced kernel is valid", NULL);
    else
        fuzz_check_refusal(&err);
    free(spliced);
}

static void ignore_kernel(void *context, const struct ptx_function *kernel, const struct spliced *spliced,
                          const char *refusal)
{
    (void)context, (void)kernel, (void)spliced, (void)refusal;
}

/* As the hook does, or as `neutrino splice` does. */
static void splice_kernels(struct source *source, struct ptx_module *module, struct probe_set *probes,
                           bool together)
{
    struct splice_options options = source_splice_options(source);
    struct ptx_function *kernels[MOST_KERNELS];
    size_t count = 0;
    for (uint32_t i = 0; i < module->function_count && count < MOST_KERNELS; i++)
        if (module->functions[i]->is_kernel && module->functions[i]->body_text.length)
            kernels[count++] = module->functions[i];
    for (size_t i = 0; !together && i < count; i++)
        splice_one(module, kernels[i], probes, &options);
    struct error err = {0};
    struct buffer text = {0};
    if (together &&
        !splice_module(module, kernels, count, probes, &options, &text, ignore_kernel, NULL, &err))
        fuzz_check_refusal(&err);
    buffer_free(&text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct image_unit units[MOST_UNITS];
    struct image_code code = {.why_no_ptx = "no PTX", .ptxas_options = "", .units = units};
    for (size_t at = 0; at < size && code.unit_count < MOST_UNITS;) {
        char *ptx = strndup((const char *)data + at, size - at);
        units[code.unit_count++] = (struct image_unit){ptx, strlen(ptx)};
        at += strlen(ptx) + 1;
    }
    struct error err = {0};
    struct source *source = source_open(&code);
    struct ptx_module *module = source_whole(source, &err);
    if (module) {
        /* The length chooses the way, so that each input is plain PTX. */
        splice_kernels(source, module, settings[size % 2].probes, size % 8 < 2);
        read_everything(module);
    } else {
        fuzz_check_refusal(&err);
    }
    source_free(source);
    for (size_t i = 0; i < code.unit_count; i++)
        free((char *)units[i].ptx);
    return 0;
}
