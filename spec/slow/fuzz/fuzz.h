/* What the fuzzers share. Each runs in a folder of its own, which seeds.lua has filled. */
#ifndef NEUTRINO_SPEC_FUZZ_H
#define NEUTRINO_SPEC_FUZZ_H

#include "base/error.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Makes a finding of a broken promise that no sanitizer would see. */
static inline void fuzz_require(bool holds, const char *promise, const struct error *err)
{
    if (holds)
        return;
    fprintf(stderr, "broken promise: %s: %s\n", promise, err ? err->message : "");
    abort();
}

/* Reads both ends, so that ASan sees a range that leaves its block. */
static inline void fuzz_touch(const void *data, size_t size)
{
    const volatile char *bytes = data;
    if (size > 0)
        (void)(bytes[0] + bytes[size - 1]);
}

static inline void fuzz_touch_string(const char *string)
{
    fuzz_touch(string, strlen(string) + 1);
}

/* A refusal comes with a reason, and an input this small is no reason to run out of memory. */
static inline void fuzz_check_refusal(const struct error *err)
{
    fuzz_require(err->message[0], "a refusal has a reason", err);
    /* Quoted words are the input's, and libFuzzer copies into inputs whatever is searched for. */
    if (strchr(err->message, '"'))
        return;
    fuzz_require(!strstr(err->message, "out of memory"), "a small input needs little memory", err);
    fuzz_require(!strstr(err->message, "attempt to ") && !strstr(err->message, "bad argument"),
                 "a refusal is not a slip in our Lua", err);
}

#endif
