/* Another tool's preloaded library, with a function that shares its name with one of Lua's. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

void *luaL_newstate(void)
{
    abort();
}

char *getenv(const char *name)
{
    char *(*next)(const char *) = dlsym(RTLD_NEXT, "getenv");
    if (name[0] == 'K')
        printf("asked for %s\n", name);
    return next(name);
}
