/* A module under inspection, shared by the file that finds modules and the one that reads their kernels. */
#ifndef NEUTRINO_CLI_INSPECTOR_H
#define NEUTRINO_CLI_INSPECTOR_H

#include "base/list.h"
#include "cli/cli.h"
#include "splice/source.h"

struct open_module {
    struct inspected_module shown; /* first, as Lua hands back a pointer to it */
    struct source *source;
    bool was_linked; /* so a kernel that only its PTX has was left out of the program */
    struct arena arena;
    struct buffer kernels; /* struct inspected_kernel */
    struct kernel_details details;
    struct buffer params; /* struct inspected_param */
    struct buffer text;
    struct error refusal;
};

#endif
