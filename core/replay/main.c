/* Hands the replayer's functions to lua/neutrino/capture/replayer_main.lua, which reads the arguments. */
#include "replay/replayer.h"

#include "replay/prune.h"
#include "script/script.h"

#include <stdio.h>
#include <unistd.h>

EMBED_HEADER(format_header, "capture/format.h");
EMBED_HEADER(interface_header, "replay/interface.h");

enum { OWN_FAILURE = 2, REPLAYER_DEPTH = 2 };

static const struct capture_view *capture_open(int side, const char *folder, struct error *err)
{
    static struct capture captures[SIDES];
    static struct outcome outcomes[SIDES];
    static struct capture_view views[SIDES];
    struct capture *capture = &captures[side];
    struct capture_view *view = &views[side];
    if (!capture_load(capture, folder, err))
        return NULL;
    outcomes[side] = captured_outcome(capture);
    view->capture = capture;
    view->outcome = &outcomes[side];
    view->launch = &capture->launch;
    view->ptx_was_edited = capture->ptx_was_edited;
    for (size_t i = 0; i < TABLE_COUNT; i++) {
        view->tables[i].data = capture->tables[i].data;
        view->tables[i].length = capture->tables[i].length;
    }
    CAPTURE_EACH (uint32_t, after, capture, TABLE_AFTER)
        view->changed_memory |= *after != UNCHANGED;
    return view;
}

static struct script *open_script(struct error *err)
{
    struct buffer declarations = {0};
    struct script *script = NULL;
    if (buffer_printf(&declarations, "%s%s", format_header, interface_header))
        script = script_open(REPLAYER_DEPTH, "neutrino.capture.replayer_main", declarations.data, err);
    else
        error_set(err, "out of memory");
    buffer_free(&declarations);
    return script;
}

int main(int argc, char **argv)
{
    struct replayer replayer = {
        .argument_count = argc - 1,
        .arguments = argv + 1,
        .capture_open = capture_open,
        .trace_capture = trace_capture,
        .trace_free = trace_free,
        .element_types = element_types,
        .element_float = element_float,
        .comparison_open = comparison_open,
        .comparison_run = comparison_run,
        .comparison_free = comparison_free,
        .prune_keep_given = prune_keep_given,
        .prune_may_follow = prune_may_follow,
        .prune_write = prune_write,
        .replay_start = replay_start,
        .replay_trial = replay_trial,
        .replay_count_stray_bytes = replay_count_stray_bytes,
        .replay_outcomes_equal = replay_outcomes_equal,
        .replay_free_outcome = replay_free_outcome,
        .replay_once = replay_once,
        .replay_find_touched = replay_find_touched,
    };
    struct error err;
    /* Kernels may print, and stdout is for the report. */
    dup2(STDERR_FILENO, STDOUT_FILENO);
    struct script *script = open_script(&err);
    bool ok = script && script_call(script, "main", &replayer, &err);
    if (!ok)
        warn_user("%s", err.message);
    int status = ok ? 0 : OWN_FAILURE;
    if (replayer.exits_at_once) {
        fflush(NULL);
        _exit(status);
    }
    script_close(script);
    return status;
}
