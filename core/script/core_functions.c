/* The C that Lua may call, and the Lua that the splicer calls. */
#include "base/demangle.h"
#include "base/hash.h"
#include "script/script.h"
#include "splice/splice.h"
#include "store/journal.h"

#include <dirent.h>
#include <stdlib.h>
#include <sys/stat.h>

static struct probe_set *probes_new(void)
{
    return calloc(1, sizeof(struct probe_set));
}

static void probes_delete(struct probe_set *set)
{
    if (set)
        probes_free(set);
    free(set);
}

static void probes_set_stride(struct probe_set *set, uint32_t region, uint32_t stride)
{
    if (region < REGION_COUNT)
        set->strides[region] = stride;
}

/* -1 for anything but an ordinary file. */
static int64_t ordinary_file_size(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return -1;
    return status.st_size;
}

/* `listing` is from opendir. NULL after the last name; a name is valid until the next call. */
static const char *next_name_in_folder(void *listing)
{
    const struct dirent *entry = readdir(listing);
    return entry ? entry->d_name : NULL;
}

const struct core_functions core_functions = {
    .probes_new = probes_new,
    .probes_delete = probes_delete,
    .probes_add = probes_add,
    .probes_set_stride = probes_set_stride,
    .fragment_verify = fragment_verify,
    .fragment_verify_assembly = fragment_verify_assembly,
    .spliced_is_valid = spliced_is_valid,
    .journal_open = journal_open,
    .journal_next = journal_next,
    .journal_read = journal_read,
    .journal_reader_close = journal_reader_close,
    .journal_checksum = journal_checksum,
    .hash_bytes = hash_bytes,
    .demangle = demangle,
    .ordinary_file_size = ordinary_file_size,
    .next_name_in_folder = next_name_in_folder,
};

static bool compile_site(void *script, uint32_t probe, const struct site *site, const char *strings,
                         struct code_target target, const struct fragment **fragment, struct error *err)
{
    struct script_compilation compilation = {.sm = target.sm,
                                             .version = target.version,
                                             .probe = probe,
                                             .site = site,
                                             .strings = strings,
                                             .kernel_facts = target.kernel_facts,
                                             .shared_uses = target.shared_uses,
                                             .history = target.history,
                                             .offers_narrow = target.offers_narrow,
                                             .offers_tallies = target.offers_tallies};
    bool ok = script_call(script, "compile", &compilation, err);
    *fragment = compilation.fragment;
    return ok;
}

static bool compile_flush(void *script, const bool *states32, const bool *states64, struct code_target target,
                          enum upkeep upkeep, const struct fragment **fragment, struct error *err)
{
    struct script_compilation compilation = {.sm = target.sm,
                                             .version = target.version,
                                             .states32 = states32,
                                             .states64 = states64,
                                             .upkeep = upkeep};
    bool ok = script_call(script, "flush", &compilation, err);
    *fragment = compilation.fragment;
    return ok;
}

static bool suits_any_grid(const struct map_info *map)
{
    return map->kind == MAP_COUNTER || map->kind == MAP_HASH ||
           (map->kind == MAP_SHADOW && map->per != PER_BLOCK && map->per != PER_RUN);
}

struct script *script_start(int depth, struct script_settings *settings, struct error *err)
{
    struct script *script = script_open(depth, "neutrino.hook", "", err);
    if (script && script_call(script, "start", settings, err)) {
        settings->probes->compiler = (struct probe_compiler){script, compile_site, compile_flush};
        for (uint32_t i = 0; i < settings->map_count; i++)
            settings->probes->suits_any_grid[i] = suits_any_grid(&settings->maps[i]);
        return script;
    }
    script_close(script);
    return NULL;
}
