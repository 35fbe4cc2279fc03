#include "hook/entry/toolkit.h"

#include "base/text.h"
#include "hook/driver/symbols.h"

#include <dlfcn.h>

/* nvJitLink's header turns NAME into __NAME_13_0, by its own release. All of those do the same. */
static bool is_spelling_of(const char *symbol, const char *name)
{
    if (strncmp(symbol, "__", 2) != 0)
        return strcmp(symbol, name) == 0;
    return text_starts(text_of(symbol + 2), name) && symbol[2 + strlen(name)] == '_';
}

static void *wrapper_for(struct toolkit_function *function, void *real)
{
    for (size_t i = 0; real && real != function->bound && i < TOOLKIT_VERSIONS; i++) {
        void *held = NULL;
        if (atomic_compare_exchange_strong(&function->real[i], &held, real) || held == real)
            return function->wrappers[i];
    }
    return real;
}

void *toolkit_wrapper_for(const char *name, void *real)
{
#define X(function) &toolkit_##function,
    static struct toolkit_function *const functions[] = {TOOLKIT_FUNCTIONS(X)};
#undef X
    for (size_t i = 0; i < COUNT_OF(functions); i++)
        if (is_spelling_of(name, functions[i]->name))
            return wrapper_for(functions[i], real);
    return real;
}

/* A library that was opened privately has its compiler where RTLD_NEXT does not look. */
void *toolkit_bound(const struct toolkit_function *function, void *caller)
{
    static const char *const libraries[] = {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2",
                                            "libnvJitLink.so.13", "libnvJitLink.so.12"};
    void *real = symbols_beside(caller, function->name);
    if (!real || real == function->bound)
        real = symbols_find(RTLD_NEXT, function->name);
    for (size_t i = 0; !real && i < COUNT_OF(libraries); i++)
        real = symbols_in_loaded(libraries[i], function->name);
    return real;
}
