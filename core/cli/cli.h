/* The `neutrino` executable is Lua, in lua/neutrino/cli. This is what C gives it.
 * Lua reads this header through the FFI, so it holds plain declarations only. */
#ifndef NEUTRINO_CLI_CLI_H
#define NEUTRINO_CLI_CLI_H

#include "base/error.h"
#include "splice/spliced.h"

#include <stddef.h>

/* A file of device code, opened with a run's scripts. */
struct splicer;

struct splicer_kernel {
    const char *symbol;
    uint32_t module; /* an executable or a library may hold many */
    bool chosen;     /* set by the caller */
    /* After splicer_run: */
    const char *refusal;
    const struct spliced *spliced;
};

struct splicer_report {
    struct splicer_kernel *kernels;
    uint32_t kernel_count;
    uint32_t module_count;
    size_t ptx_bytes;
};

/* Runs a command to its end, passing signals on. `*status` is its exit status, or 128 plus its signal. */
bool process_run(const char *const *argv, int *status, struct error *err);

/* Asks NVIDIA's driver, in a child process. False sets `err` to why there is none. */
bool gpu_find(char *name, size_t size, struct error *err);

/* For `neutrino --self-test`, which `neutrino doctor` runs. Each thread of its kernel stores 4 bytes. */
enum { SELF_TEST_THREADS = 100 };
bool self_test(void);

/* `setup` is as in struct script_settings, and `sm` chooses among the file's targets, or is 0. */
struct splicer *splicer_open(const char *setup, const char *path, uint32_t sm, struct splicer_report *report,
                             struct error *err);

bool splicer_identify(struct splicer *splicer, uint32_t kernel, uint64_t *id, struct error *err);

/* The PTX of the chosen kernels of one module, valid until the next call. NULL sets `err`. */
const char *splicer_run(struct splicer *splicer, uint32_t module, struct error *err);
void splicer_close(struct splicer *splicer);

/* For "main". */
struct cli {
    int argument_count;
    char **arguments;
    int status; /* out */
    bool (*process_run)(const char *const *argv, int *status, struct error *err);
    bool (*gpu_find)(char *name, size_t size, struct error *err);
    struct splicer *(*splicer_open)(const char *setup, const char *path, uint32_t sm,
                                    struct splicer_report *report, struct error *err);
    bool (*splicer_identify)(struct splicer *splicer, uint32_t kernel, uint64_t *id, struct error *err);
    const char *(*splicer_run)(struct splicer *splicer, uint32_t module, struct error *err);
    void (*splicer_close)(struct splicer *splicer);
    void (*cache_prune)(void);
};

/* build/bin/neutrino is this far below its prefix. */
enum { CLI_DEPTH = 1 };

#endif
