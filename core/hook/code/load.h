/* Loads PTX of ours, on a thread of its own. The driver's compiler needs more stack than the program's thread
 * may have, and a load can wait for a running kernel that is itself waiting for the launch in our hands. */
#ifndef NEUTRINO_HOOK_CODE_LOAD_H
#define NEUTRINO_HOOK_CODE_LOAD_H

#include "hook/device/context.h"
#include "splice/source.h"

struct load;

/* Copies the texts. The caller releases the result. NULL sets `err`. */
struct load *load_start(const struct context *context, const char *ptx, const char *symbol,
                        struct assembler_options assembler, struct error *err);

/* True once it has ended. False, with the reason in `err`, if it and the program's launches have both made no
 * progress for the time that --max-wait allows. */
bool load_wait(struct load *load, struct error *err);

/* After it has ended. The module is the caller's to unload, even if this fails. */
bool load_result(const struct load *load, CUmodule *module, CUfunction *function, struct error *err);

/* It need not have ended. Takes NULL. */
void load_release(struct load *load);

#endif
