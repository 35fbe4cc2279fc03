#include "hook/code/registry.h"

#include "base/list.h"
#include "hook/code/instance.h"
#include "hook/device/context.h"
#include "hook/record/session.h"

#include <pthread.h>
#include <stdlib.h>

/* A handle, and the context that it dies with, if any. */
struct entry {
    void *handle;
    CUcontext context;
    struct code *code;
    struct function *function; /* NULL for a module or library */
    struct entry *next;        /* of the same code */
};

/* The entries of one code, and its functions by name. */
struct family {
    struct entry *entries;
    struct table functions;
};

_Atomic uint64_t registry_epoch = 1;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct table entries;  /* by handle */
static struct table families; /* by code */

static CUcontext current_context(void)
{
    CUcontext context = NULL;
    driver.cuCtxGetCurrent(&context);
    return context;
}

static struct entry *find(const void *handle)
{
    return table_get_id(&entries, (uintptr_t)handle);
}

static struct family *family_of(const struct code *code)
{
    return table_get_id(&families, (uintptr_t)code);
}

static struct entry *add_entry(struct entry fresh)
{
    struct entry *entry = find(fresh.handle);
    if (entry && entry->code == fresh.code && entry->function == fresh.function)
        return entry;
    if (entry)
        registry_epoch++;
    entry = malloc(sizeof *entry);
    if (!entry || !table_put_id(&entries, (uintptr_t)fresh.handle, entry)) {
        free(entry);
        recorder_note_no_memory();
        return NULL;
    }
    struct family *family = family_of(fresh.code);
    *entry = fresh;
    entry->next = family->entries;
    family->entries = entry;
    return entry;
}

static void remove_entry(struct entry **link)
{
    struct entry *entry = *link;
    *link = entry->next;
    registry_epoch++;
    if (find(entry->handle) == entry)
        table_remove_id(&entries, (uintptr_t)entry->handle);
    free(entry);
}

static bool add_family(struct code *code)
{
    struct family *family = calloc(1, sizeof *family);
    if (family && table_put_id(&families, (uintptr_t)code, family))
        return true;
    free(family);
    recorder_note_no_memory();
    return false;
}

static void remove_family(struct code *code)
{
    struct family *family = table_remove_id(&families, (uintptr_t)code);
    while (family->entries)
        remove_entry(&family->entries);
    table_free(&family->functions);
    free(family);
}

static struct function *function_named(struct code *code, const char *symbol)
{
    struct table *functions = &family_of(code)->functions;
    struct function *function = table_get(functions, text_of(symbol));
    if (function)
        return function;
    function = calloc(1, sizeof *function + strlen(symbol) + 1);
    if (!function)
        return NULL;
    memcpy(function->symbol, symbol, strlen(symbol) + 1);
    if (!table_put(functions, text_of(function->symbol), function)) {
        free(function);
        return NULL;
    }
    function->code = code;
    function->cache_config = -1;
    function->next = code->functions;
    code->functions = function;
    return function;
}

static void free_code(struct code *code)
{
    while (code->functions) {
        struct function *function = code->functions;
        code->functions = function->next;
        while (function->instances) {
            struct instance *instance = function->instances;
            function->instances = instance->next;
            instance_free(instance);
        }
        free(function);
    }
    for (size_t i = 0; i < COUNT_OF(code->sources); i++) {
        source_free(code->sources[i].source);
        free(code->sources[i].recalled);
    }
    image_free(code->image);
    free(code->problem);
    free(code);
}

void registry_add_code(void *handle, struct code *code)
{
    code->context = code->library ? NULL : current_context();
    pthread_mutex_lock(&lock);
    bool kept = add_family(code);
    if (kept && !add_entry((struct entry){.handle = handle, .context = code->context, .code = code})) {
        remove_family(code);
        kept = false;
    }
    pthread_mutex_unlock(&lock);
    if (!kept)
        free_code(code);
}

void registry_add_library_module(CUmodule module, CUlibrary library)
{
    CUcontext context = current_context();
    pthread_mutex_lock(&lock);
    const struct entry *owner = find(library);
    if (owner)
        add_entry((struct entry){.handle = module, .context = context, .code = owner->code});
    pthread_mutex_unlock(&lock);
}

void registry_add_function(void *handle, void *owner, const char *symbol, bool is_kernel)
{
    pthread_mutex_lock(&lock);
    const struct entry *from = find(owner);
    struct function *function = from ? function_named(from->code, symbol) : NULL;
    if (function) {
        if (is_kernel)
            function->kernel = handle;
        add_entry((struct entry){
            .handle = handle, .context = from->context, .code = from->code, .function = function});
    } else if (from) {
        recorder_note_no_memory();
    }
    pthread_mutex_unlock(&lock);
}

void registry_add_kernel_function(CUfunction function, CUkernel kernel)
{
    CUcontext context = current_context();
    pthread_mutex_lock(&lock);
    const struct entry *from = find(kernel);
    if (from && (void *)function != (void *)kernel)
        add_entry((struct entry){
            .handle = function, .context = context, .code = from->code, .function = from->function});
    pthread_mutex_unlock(&lock);
}

struct function *registry_function(void *handle)
{
    pthread_mutex_lock(&lock);
    const struct entry *entry = find(handle);
    struct function *function = entry ? entry->function : NULL;
    pthread_mutex_unlock(&lock);
    return function;
}

CUcontext registry_context_of(void *handle)
{
    pthread_mutex_lock(&lock);
    const struct entry *entry = find(handle);
    CUcontext context = entry ? entry->context : NULL;
    pthread_mutex_unlock(&lock);
    return context;
}

/* The driver turns kernels into functions by itself, as when it makes a graph's node. */
static void find_kernel_behind(CUfunction handle, const char *symbol)
{
    struct buffer namesakes = {0};
    pthread_mutex_lock(&lock);
    TABLE_EACH (slot, &families) {
        const struct family *family = slot->value;
        const struct function *function = table_get(&family->functions, text_of(symbol));
        if (function && function->kernel)
            buffer_append(&namesakes, &function->kernel, sizeof(CUkernel));
    }
    pthread_mutex_unlock(&lock);
    CUfunction function = NULL;
    for (size_t i = 0; i < BUFFER_COUNT(namesakes, CUkernel) && function != handle; i++) {
        CUkernel kernel = BUFFER_ITEMS(namesakes, CUkernel)[i];
        if (driver.cuKernelGetFunction(&function, kernel) == CUDA_SUCCESS)
            registry_add_kernel_function(function, kernel);
    }
    buffer_free(&namesakes);
}

/* A function that came by a route that we do not wrap, such as cuModuleEnumerateFunctions. */
static struct function *adopt(CUfunction handle)
{
    const char *symbol = NULL;
    CUmodule module = NULL;
    if (!driver.cuFuncGetName || driver.cuFuncGetName(&symbol, handle) != CUDA_SUCCESS || !symbol)
        symbol = NULL;
    if (symbol && driver.cuFuncGetModule(&module, handle) == CUDA_SUCCESS)
        registry_add_function(handle, module, symbol, false);
    if (symbol && !registry_function(handle))
        find_kernel_behind(handle, symbol);
    struct function *function = registry_function(handle);
    struct code *unknown = function ? NULL : calloc(1, sizeof *unknown);
    if (!unknown)
        return function;
    /* It stands under its module if that is known, so that unloading forgets it. */
    void *owner = module ? (void *)module : (void *)unknown;
    unknown->problem = strdup("its module was loaded by a route that Neutrino does not see, as CUDA 11's "
                              "runtime does; build with CUDA 12 or later");
    registry_add_code(owner, unknown);
    registry_add_function(handle, owner, symbol ? symbol : "(unknown kernel)", false);
    return registry_function(handle);
}

static struct instance *instance_in(struct function *function, struct context *context)
{
    struct instance *instance = function->instances;
    while (instance && instance->context != context)
        instance = instance->next;
    if (instance)
        return instance;
    instance = instance_new(function, context);
    if (instance) {
        instance->next = function->instances;
        function->instances = instance;
    }
    return instance;
}

struct instance *registry_instance(CUfunction handle, struct context *context)
{
    struct function *function = registry_function(handle);
    if (!function)
        function = adopt(handle);
    if (!function)
        return NULL;
    pthread_mutex_lock(&lock);
    struct instance *instance = instance_in(function, context);
    pthread_mutex_unlock(&lock);
    return instance;
}

struct code *registry_unload_replacements(void *handle)
{
    struct buffer modules = {0};
    pthread_mutex_lock(&lock);
    const struct entry *entry = find(handle);
    /* A library's module cannot be unloaded by itself. */
    struct code *code = entry && !entry->function && (!entry->code->library || entry->code->library == handle)
                            ? entry->code
                            : NULL;
    registry_epoch++;
    for (struct function *function = code ? code->functions : NULL; function; function = function->next)
        for (struct instance *instance = function->instances; instance; instance = instance->next)
            instance_give_up_modules(instance, &modules);
    pthread_mutex_unlock(&lock);
    for (size_t i = 0; i < BUFFER_COUNT(modules, struct loaded_module); i++) {
        struct loaded_module loaded = BUFFER_ITEMS(modules, struct loaded_module)[i];
        struct context_scope scope;
        if (context_enter(loaded.context, &scope)) {
            driver.cuModuleUnload(loaded.module);
            context_leave(&scope);
        }
    }
    buffer_free(&modules);
    return code;
}

void registry_remove_code(struct code *code)
{
    pthread_mutex_lock(&lock);
    bool is_held = code && family_of(code);
    if (is_held)
        remove_family(code);
    pthread_mutex_unlock(&lock);
    if (is_held)
        free_code(code);
}

static void forget_context_in(struct code *code, struct family *family, CUcontext context)
{
    for (struct entry **link = &family->entries; *link;) {
        if ((*link)->context == context)
            remove_entry(link);
        else
            link = &(*link)->next;
    }
    for (struct function *function = code->functions; function; function = function->next) {
        for (struct instance **link = &function->instances; *link;) {
            struct instance *instance = *link;
            if (instance->context->handle == context) {
                *link = instance->next;
                instance_free(instance);
            } else {
                link = &instance->next;
            }
        }
    }
}

void registry_remove_context(CUcontext context)
{
    struct buffer modules = {0};
    pthread_mutex_lock(&lock);
    registry_epoch++;
    TABLE_EACH (slot, &families) {
        struct family *family = slot->value;
        struct code *code = family->entries ? family->entries->code : NULL;
        if (!code)
            continue;
        forget_context_in(code, family, context);
        if (code->context == context)
            list_add(&modules, code);
    }
    EACH_POINTER (struct code *, code, modules)
        remove_family(code);
    pthread_mutex_unlock(&lock);
    EACH_POINTER (struct code *, code, modules)
        free_code(code);
    buffer_free(&modules);
}
