/* Wrappers for the toolkit's compilers, NVRTC and nvJitLink. Unlike the driver, a process may hold several
 * versions of each, and a call must go back to the one that its caller meant. */
#ifndef NEUTRINO_HOOK_ENTRY_TOOLKIT_H
#define NEUTRINO_HOOK_ENTRY_TOOLKIT_H

#include <stdatomic.h>

enum { TOOLKIT_VERSIONS = 4 };

struct toolkit_function {
    const char *name;
    void *bound;                      /* the wrapper that is exported */
    void *wrappers[TOOLKIT_VERSIONS]; /* those that dlsym hands out, one for each of `real` */
    _Atomic(void *) real[TOOLKIT_VERSIONS];
};

/* What dlsym should answer when it has found `name` at `real`. */
void *toolkit_wrapper_for(const char *name, void *real);

/* The real function for a caller that was bound to ours at link time, or NULL. */
void *toolkit_bound(const struct toolkit_function *function, void *caller);

#define TOOLKIT_SPREAD(...) __VA_ARGS__

#define TOOLKIT_VERSION(name, index, parameters, arguments)                       \
    static int name##_##index parameters                                          \
    {                                                                             \
        return wrap_##name(toolkit_##name.real[index], TOOLKIT_SPREAD arguments); \
    }

/* Defines toolkit_NAME, whose wrappers call `int wrap_NAME(REAL, ...)`. REAL is NULL if it was not found. */
#define TOOLKIT_FUNCTION(name, parameters, arguments)                                                \
    TOOLKIT_VERSION(name, 0, parameters, arguments)                                                  \
    TOOLKIT_VERSION(name, 1, parameters, arguments)                                                  \
    TOOLKIT_VERSION(name, 2, parameters, arguments)                                                  \
    TOOLKIT_VERSION(name, 3, parameters, arguments)                                                  \
    static int name##_bound parameters                                                               \
    {                                                                                                \
        return wrap_##name(toolkit_bound(&toolkit_##name, __builtin_return_address(0)),              \
                           TOOLKIT_SPREAD arguments);                                                \
    }                                                                                                \
    struct toolkit_function toolkit_##name = {#name, name##_bound,                                   \
                                              .wrappers = {name##_0, name##_1, name##_2, name##_3}}; \
    TOOLKIT_EXPORT(name, name)

#define TOOLKIT_EXPORT(name, symbol) \
    __attribute__((visibility("default"), alias(#name "_bound"))) __typeof__(name##_bound)(symbol);

#define TOOLKIT_FUNCTIONS(X) \
    X(nvrtcGetCUBIN)         \
    X(nvJitLinkCreate) X(nvJitLinkAddData) X(nvJitLinkAddFile) X(nvJitLinkGetLinkedCubin) X(nvJitLinkDestroy)

#define X(name) extern struct toolkit_function toolkit_##name;
TOOLKIT_FUNCTIONS(X)
#undef X

#endif
