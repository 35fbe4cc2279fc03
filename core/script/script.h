/* A Lua state. This folder is the one place that speaks the Lua C API. */
#ifndef NEUTRINO_SCRIPT_SCRIPT_H
#define NEUTRINO_SCRIPT_SCRIPT_H

#include "script/bridge.h"

struct script;

/* Defines `name` as the text of a header, for the FFI. The file that uses this also includes the header, so
 * that it is rebuilt when the header changes. */
#define EMBED_HEADER(name, path)                                                            \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"" path "\"\n.byte 0\n.popsection"); \
    extern const char name[] __attribute__((visibility("hidden")))

/* Loads the Lua module `entry` from PREFIX/share/neutrino, where the binary is `depth` folders below PREFIX.
 * `declarations` is more C for the FFI. The caller closes the result. NULL sets `err`. */
struct script *script_open(int depth, const char *entry, const char *declarations, struct error *err);

/* Calls the module's `function` with a pointer. No Lua error escapes. The caller keeps calls from
 * overlapping. */
bool script_call(struct script *script, const char *function, void *argument, struct error *err);
void script_close(struct script *script);

/* Loads a run's scripts, and connects `settings->probes` to their compiler. */
struct script *script_start(int depth, struct script_settings *settings, struct error *err);

/* The file that this code was loaded from. */
bool script_own_binary(char *path, size_t size);

extern const struct core_functions core_functions;

#endif
