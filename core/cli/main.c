#include "cli/cli.h"

#include "base/cache.h"
#include "script/script.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

EMBED_HEADER(cli_header, "cli/cli.h");

enum { OWN_FAILURE = 2 };

/* Unlike SIG_IGN, a handler does not pass to the program. */
static void do_nothing(int signal_number)
{
    (void)signal_number;
}

/* At exit, since --help leaves through Lua's os.exit. A flush does not tell of an earlier write that failed.
 */
static void check_stdout(void)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return;
    warn_user("cannot write to stdout");
    _exit(OWN_FAILURE);
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--self-test") == 0)
        return self_test() ? 0 : OWN_FAILURE;
    atexit(check_stdout);
    /* A write past `ulimit -f` then fails as one to a full disk does. */
    if (signal(SIGXFSZ, do_nothing) == SIG_IGN)
        signal(SIGXFSZ, SIG_IGN);
    struct cli cli = {
        .argument_count = argc - 1,
        .arguments = argv + 1,
        .status = OWN_FAILURE,
        .process_run = process_run,
        .gpu_find = gpu_find,
        .splicer_open = splicer_open,
        .splicer_identify = splicer_identify,
        .splicer_run = splicer_run,
        .splicer_close = splicer_close,
        .inspect_file = inspect_file,
        .inspect_kernel = inspect_kernel,
        .inspect_listing = inspect_listing,
        .inspect_chosen_ptx = inspect_chosen_ptx,
        .cache_is_usable = cache_is_usable,
        .cache_prune = cache_prune,
    };
    struct error err;
    struct script *script = script_open(CLI_DEPTH, "neutrino.cli", cli_header, &err);
    if (!script || !script_call(script, "main", &cli, &err))
        warn_user("%s", err.message);
    script_close(script);
    return cli.status;
}
