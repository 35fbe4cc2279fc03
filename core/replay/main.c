/* replayer describe|validate|replay|once SCRATCH NAME=VALUE...
 *
 * lua/neutrino/capture/replayer.lua is its only caller, and has checked the values. */
#include "replay/replayer.h"

#include "base/file.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

enum { OWN_FAILURE = 2, MOST_TYPES = 256 };

static void read_triple(const char *text, uint32_t values[3])
{
    for (int i = 0; i < 3; i++) {
        char *end = NULL;
        values[i] = (uint32_t)strtoul(text, &end, 10);
        text = end + (*end == ',');
    }
}

/* TYPE, or TYPE=ARRAY. */
static bool add_type(struct compare_options *comparing, const char *value, struct error *err)
{
    static struct type_choice types[MOST_TYPES];
    struct text name = {value, strcspn(value, "=")};
    struct type_choice choice = {text_of(text_end(name) + (value[name.length] == '=')),
                                 element_type_named(name)};
#define X(id, name, bytes, kind, fraction) " " name
    if (choice.type == ELEMENT_UNKNOWN)
        return error_set(err, "--type must be one of" ELEMENT_TYPES(X) "; got '%.*s'", TEXT_ARGS(name));
#undef X
    if (comparing->type_count == MOST_TYPES)
        return error_set(err, "--type can be given %d times at most", MOST_TYPES);
    types[comparing->type_count++] = choice;
    comparing->types = types;
    return true;
}

static bool read_option(struct options *options, const char *word, struct error *err)
{
    struct text name = {word, strcspn(word, "=")};
    const char *value = text_end(name) + (word[name.length] == '=');
    struct tolerance *tolerance = &options->comparing.tolerance;
    const struct {
        const char *name;
        const char **text;
        double *number;
        uint32_t *triple;
        bool *flag;
    } plain[] = {
        {"capture", .text = &options->folders[REFERENCE]},
        {"other", .text = &options->folders[OTHER]},
        {"driver", .text = &options->driver},
        {"variant", .text = &options->variant},
        {"variant_name", .text = &options->variant_name, .flag = &options->has_variant},
        {"entry", .text = &options->entry},
        {"grid", .triple = options->grid},
        {"block", .triple = options->block},
        {"max_wait", .number = &options->max_wait},
        {"atol", .number = &tolerance->absolute},
        {"rtol", .number = &tolerance->relative},
        {"equal_nan", .flag = &tolerance->equal_nan},
        {"relocate", .flag = &options->relocates},
        {"no_poison", .flag = &options->skips_poison},
        {"runs_ptx", .flag = &options->runs_ptx},
    };
    for (size_t i = 0; i < COUNT_OF(plain); i++) {
        if (!text_is(name, plain[i].name))
            continue;
        if (plain[i].text)
            *plain[i].text = value;
        if (plain[i].number)
            *plain[i].number = strtod(value, NULL);
        if (plain[i].triple)
            read_triple(value, plain[i].triple);
        if (plain[i].flag)
            *plain[i].flag = true;
        return true;
    }
    if (text_is(name, "shared"))
        options->shared = strtoll(value, NULL, 10);
    else if (text_is(name, "repeats"))
        options->repeats = (uint32_t)strtoul(value, NULL, 10);
    else if (text_is(name, "ulps"))
        tolerance->ulps = strtoull(value, NULL, 10);
    else
        return text_is(name, "type") ? add_type(&options->comparing, value, err)
                                     : error_set(err, "the replayer has no option %s", word);
    return true;
}

static bool validate(struct capture captures[SIDES], const struct options *options, struct buffer *json,
                     struct error *err)
{
    struct outcome outcomes[SIDES];
    struct trace *traces[SIDES];
    if (!options->folders[OTHER] || !capture_load(&captures[OTHER], options->folders[OTHER], err))
        return false;
    findings_capture(json, "other", &captures[OTHER]);
    for (int side = 0; side < SIDES; side++) {
        struct capture *capture = &captures[side];
        outcomes[side] = captured_outcome(capture);
        traces[side] = trace_kernel(buffer_text(&capture->tables[TABLE_PTX]),
                                    capture_string(capture, capture->launch.symbol));
    }
    bool ok = findings_compare(json, "comparison", outcomes, (const struct trace *const *)traces,
                               &options->comparing, err);
    for (int side = 0; side < SIDES; side++)
        trace_free(traces[side]);
    return ok;
}

static bool run(const char *action, const char *scratch, char **words, struct buffer *json, struct error *err)
{
    static struct capture captures[SIDES];
    struct options options = {.folders = {""}, .driver = "libcuda.so.1", .shared = -1, .repeats = 1};
    for (; *words; words++)
        if (!read_option(&options, *words, err))
            return false;
    if (!capture_load(&captures[REFERENCE], options.folders[REFERENCE], err))
        return false;
    findings_capture(json, "capture", &captures[REFERENCE]);
    if (strcmp(action, "validate") == 0)
        return validate(captures, &options, json, err);
    if (strcmp(action, "replay") == 0)
        return replay_and_compare(captures, &options, scratch, json, err);
    return strcmp(action, "once") != 0 || replay_once(captures, &options, scratch, err);
}

int main(int argc, char **argv)
{
    static struct buffer json;
    struct error err = {"out of memory"};
    char path[PATH_MAX];
    if (argc < 3) {
        warn_user("this is a part of 'neutrino replay', and is not run by hand");
        return OWN_FAILURE;
    }
    /* Kernels may print, and stdout is for the report. */
    dup2(STDERR_FILENO, STDOUT_FILENO);
    json_open(&json, NULL, '{');
    bool ok = run(argv[1], argv[2], argv + 3, &json, &err) && !json.failed;
    if (strcmp(argv[1], "once") == 0) {
        if (!ok)
            warn_user("%s", err.message);
        return ok ? 0 : OWN_FAILURE;
    }
    if (!ok) {
        buffer_free(&json);
        json_open(&json, NULL, '{');
        json_string(&json, "error", err.message);
    }
    json_close(&json, '}');
    snprintf(path, sizeof path, "%s/findings.json", argv[2]);
    ok = !json.failed && file_replace(path, json.data, json.length - 1, &err);
    if (!ok)
        warn_user("%s", err.message);
    /* The driver's own exit could wait for a kernel that never ends. */
    fflush(NULL);
    _exit(ok ? 0 : OWN_FAILURE);
}
