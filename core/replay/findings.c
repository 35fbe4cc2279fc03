#include "replay/replayer.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { NAMES_LISTED = 12 };

static void json_key(struct buffer *json, const char *key)
{
    if (key)
        buffer_printf(json, "\"%s\":", key);
}

void json_open(struct buffer *json, const char *key, char bracket)
{
    json_key(json, key);
    buffer_append(json, &bracket, 1);
}

void json_close(struct buffer *json, char bracket)
{
    if (json->length && json->data[json->length - 1] == ',')
        buffer_truncate(json, json->length - 1);
    buffer_printf(json, "%c,", bracket);
}

void json_string(struct buffer *json, const char *key, const char *value)
{
    json_open(json, key, '"');
    for (const unsigned char *at = (const unsigned char *)value; *at; at++)
        buffer_printf(json, *at < ' ' || *at == '"' || *at == '\\' ? "\\u%04x" : "%c", *at);
    buffer_add_string(json, "\",");
}

void json_number(struct buffer *json, const char *key, double value)
{
    json_key(json, key);
    if (isfinite(value))
        buffer_printf(json, "%.17g,", value);
    else
        buffer_add_string(json, "null,");
}

void json_boolean(struct buffer *json, const char *key, bool value)
{
    json_key(json, key);
    buffer_add_string(json, value ? "true," : "false,");
}

void json_triple(struct buffer *json, const char *key, const uint32_t values[3])
{
    json_key(json, key);
    buffer_printf(json, "[%u,%u,%u],", values[0], values[1], values[2]);
}

static void describe_memory(struct buffer *json, const struct capture *capture)
{
    static const char *const kinds[] = {"device_allocations", "managed_allocations", "pinned_allocations",
                                        "variables"};
    double counts[COUNT_OF(kinds)] = {0}, bytes = 0, stored = 0, changed = 0;
    size_t maps = CAPTURE_COUNT(capture, TABLE_TENSOR_MAPS, struct capture_tensor_map);
    CAPTURE_EACH (struct capture_region, region, capture, TABLE_REGIONS) {
        counts[region->kind]++;
        bytes += (double)region->size;
    }
    CAPTURE_EACH (struct capture_chunk, chunk, capture, TABLE_CHUNKS)
        stored += chunk->stored;
    CAPTURE_EACH (uint32_t, after, capture, TABLE_AFTER)
        changed += *after != UNCHANGED;
    json_open(json, "memory", '{');
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        json_number(json, kinds[i], counts[i]);
    json_number(json, "tensor_maps", (double)maps);
    json_number(json, "bytes", bytes);
    json_number(json, "stored_bytes", stored);
    json_boolean(json, "changed", changed > 0);
    json_close(json, '}');
}

void findings_capture(struct buffer *json, const char *key, const struct capture *capture)
{
    const struct capture_launch *launch = &capture->launch;
    char text[32];
    json_open(json, key, '{');
    json_number(json, "format", CAPTURE_FORMAT);
    json_open(json, "kernel", '{');
    snprintf(text, sizeof text, "%012" PRIx64, launch->id >> 16);
    json_string(json, "id", text);
    json_string(json, "symbol", capture_string(capture, launch->symbol));
    json_close(json, '}');
    json_number(json, "nth", (double)launch->nth);
    json_triple(json, "grid", launch->grid);
    json_triple(json, "block", launch->block);
    if (launch->cluster[0])
        json_triple(json, "cluster", launch->cluster);
    json_number(json, "shared", launch->shared);
    json_boolean(json, "cooperative", launch->cooperative);
    json_boolean(json, "in_graph", launch->in_graph);
    json_open(json, "device", '{');
    json_string(json, "name", capture_string(capture, launch->device_name));
    snprintf(text, sizeof text, "sm_%u", launch->device_sm);
    json_string(json, "arch", text);
    json_close(json, '}');
    snprintf(text, sizeof text, "sm_%u%s", launch->target_sm,
             launch->target_suffix == 'a'   ? "a"
             : launch->target_suffix == 'f' ? "f"
                                            : "");
    json_string(json, "target", text);
    json_boolean(json, "has_ptx", capture->tables[TABLE_PTX].length > 0);
    json_boolean(json, "ptx_edited", capture->ptx_was_edited);
    if (launch->source_path)
        json_string(json, "source_path", capture_string(capture, launch->source_path));
    if (launch->fault)
        json_string(json, "fault", capture_string(capture, launch->fault));
    describe_memory(json, capture);
    json_open(json, "warnings", '[');
    CAPTURE_EACH (uint32_t, note, capture, TABLE_NOTES)
        json_string(json, NULL, capture_string(capture, *note));
    json_close(json, ']');
    json_close(json, '}');
}

static void name_array(struct buffer *json, const struct comparison *comparison, const struct array *array)
{
    const struct capture *capture = comparison->pairing.captures[REFERENCE];
    json_string(json, "name", array->name);
    if (!array->tensor)
        return;
    json_open(json, "tensor", '{');
    json_string(json, "name", capture_string(capture, array->tensor->name));
    json_string(json, "dtype", capture_string(capture, array->tensor->dtype));
    json_string(json, "shape", capture_string(capture, array->tensor->shape));
    json_close(json, '}');
}

static void describe_array(struct buffer *json, const struct comparison *comparison,
                           const struct array_result *result)
{
    json_open(json, NULL, '{');
    name_array(json, comparison, result->array);
    json_string(json, "type", element_types[result->type].name);
    json_number(json, "compared", (double)result->compared);
    json_number(json, "mismatches", (double)result->mismatches);
    json_number(json, "within_tolerance", (double)result->inexact);
    json_number(json, "zero_signs", (double)result->zero_signs);
    json_number(json, "like_integers", (double)result->like_integers);
    json_number(json, "left_differing", (double)result->left_differing);
    json_number(json, "both_nan", (double)result->both_nan);
    json_number(json, "only_reference_wrote", (double)result->changed_only[REFERENCE]);
    json_number(json, "only_new_wrote", (double)result->changed_only[OTHER]);
    if (result->largest.absolute > 0) {
        json_open(json, "largest_error", '{');
        json_number(json, "index", (double)result->largest_index);
        json_number(json, "absolute", result->largest.absolute);
        json_number(json, "relative", result->largest.relative);
        if (element_types[result->type].kind == KIND_FLOAT && isfinite(result->largest.absolute))
            json_number(json, "ulps", (double)result->largest.ulps);
        json_close(json, '}');
    }
    if (result->mismatches) {
        json_open(json, "first_mismatch", '{');
        json_number(json, "index", (double)result->first_index);
        json_string(json, "reference", result->first_values[REFERENCE]);
        json_string(json, "new", result->first_values[OTHER]);
        json_close(json, '}');
    }
    json_close(json, '}');
}

static void describe_inputs(struct buffer *json, const struct comparison *comparison)
{
    const struct array_result *results = BUFFER_ITEMS(comparison->results, struct array_result);
    json_open(json, "differing_inputs", '[');
    for (size_t i = 0; i < BUFFER_COUNT(comparison->arguments, uint32_t); i++)
        buffer_printf(json, "{\"name\":\"arg %u\"},", BUFFER_ITEMS(comparison->arguments, uint32_t)[i] + 1);
    for (size_t i = 0; i < BUFFER_COUNT(comparison->results, struct array_result); i++) {
        if (!results[i].inputs_differing)
            continue;
        json_open(json, NULL, '{');
        name_array(json, comparison, results[i].array);
        json_string(json, "type", element_types[results[i].type].name);
        json_number(json, "elements", (double)results[i].inputs_differing);
        json_number(json, "first_index", (double)results[i].first_input_index);
        json_close(json, '}');
    }
    json_close(json, ']');
}

bool findings_check_names(const struct pairing *pairing, const struct compare_options *options,
                          struct error *err)
{
    const struct array *arrays = BUFFER_ITEMS(pairing->arrays, struct array);
    size_t count = BUFFER_COUNT(pairing->arrays, struct array);
    for (size_t i = 0; i < options->type_count; i++) {
        struct text wanted = options->types[i].array;
        bool found = wanted.length == 0;
        for (size_t j = 0; j < count; j++)
            found |= array_is_called(pairing, &arrays[j], wanted);
        if (found)
            continue;
        struct buffer names = {0};
        size_t listed = 0;
        for (int wants_variables = 0; wants_variables <= 1; wants_variables++)
            for (size_t j = 0; j < count && listed < NAMES_LISTED; j++)
                if (arrays[j].is_variable == wants_variables)
                    buffer_printf(&names, "%s'%s'", listed++ ? ", " : "", arrays[j].name);
        error_set(err, "--type: no array is called '%.*s'; there are %s%s", TEXT_ARGS(wanted),
                  count ? buffer_text(&names).at : "none", count > NAMES_LISTED ? " and more" : "");
        buffer_free(&names);
        return false;
    }
    return true;
}

bool findings_compare(struct buffer *json, const char *key, const struct outcome outcomes[SIDES],
                      const struct trace *const traces[SIDES], const struct compare_options *options,
                      struct error *err)
{
    struct comparison comparison = {0};
    bool ok = compare_outcomes(&comparison, outcomes, traces, options, err) &&
              findings_check_names(&comparison.pairing, options, err);
    if (ok) {
        json_open(json, key, '{');
        json_open(json, "arrays", '[');
        for (size_t i = 0; i < BUFFER_COUNT(comparison.results, struct array_result); i++)
            if (BUFFER_ITEMS(comparison.results, struct array_result)[i].compared)
                describe_array(json, &comparison, &BUFFER_ITEMS(comparison.results, struct array_result)[i]);
        json_close(json, ']');
        describe_inputs(json, &comparison);
        json_open(json, "unpaired_bytes", '{');
        json_number(json, "reference", (double)comparison.unpaired[REFERENCE]);
        json_number(json, "new", (double)comparison.unpaired[OTHER]);
        json_close(json, '}');
        json_boolean(json, "signatures_differ", comparison.signatures_differ);
        json_close(json, '}');
    }
    comparison_free(&comparison);
    return ok;
}
