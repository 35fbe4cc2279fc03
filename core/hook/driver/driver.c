#include "hook/driver/driver.h"
#include "hook/driver/symbols.h"

#include <dlfcn.h>
#include <stdatomic.h>

struct driver driver;
_Atomic bool driver_is_found;

/* No lock: this runs inside dlsym, perhaps under the loader's own. Threads that race store the same values.
 */
bool driver_search(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (library) {
#define X(name) \
    __atomic_store_n(&driver.name, (__typeof__(name) *)real_dlsym(library, #name), __ATOMIC_RELAXED);
        WRAPPED_FUNCTIONS(X)
        NEEDED_FUNCTIONS(X)
        OPTIONAL_FUNCTIONS(X)
#undef X
        atomic_store_explicit(&driver_is_found, true, memory_order_release);
    }
    /* Our failed lookups are not the program's to hear of. */
    dlerror();
    return library != NULL;
}

const char *driver_missing(void)
{
    const char *missing = NULL;
#define X(name) missing = driver.name ? missing : #name;
    NEEDED_FUNCTIONS(X)
#undef X
    return missing;
}

const char *driver_error_name(CUresult result)
{
    const char *name = NULL;
    driver.cuGetErrorName(result, &name);
    return name ? name : "an unknown error";
}

bool driver_check(CUresult result, const char *what, struct error *err)
{
    if (result == CUDA_SUCCESS)
        return true;
    return error_set(err, "%s failed with %s", what, driver_error_name(result));
}
