/* Opens a library and calls its `main`. */
#include <dlfcn.h>
#include <stddef.h>

int main(int argc, char **argv)
{
    void *library = argc > 1 ? dlopen(argv[1], RTLD_NOW) : NULL;
    int (*run)(void) = library ? dlsym(library, "main") : NULL;
    return run ? run() | dlclose(library) : 2;
}
