/* Finds functions in the process's libraries, without going through our own dlsym. */
#ifndef NEUTRINO_HOOK_DRIVER_SYMBOLS_H
#define NEUTRINO_HOOK_DRIVER_SYMBOLS_H

typedef void *dlsym_function(void *handle, const char *name);

/* The C library's dlsym. This may be called before any constructor has run. */
dlsym_function *find_real_dlsym(void);
void *real_dlsym(void *handle, const char *name);

/* Each gives NULL if there is no such function, and leaves no error for the program's dlerror. The library is
 * named by its handle, by the path of one that is loaded already, or by an address within it. */
void *symbols_find(void *library, const char *name);
void *symbols_in_loaded(const char *path, const char *name);
void *symbols_beside(void *address, const char *name);

#endif
