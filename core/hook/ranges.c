#include "hook/ranges.h"

#include "base/buffer.h"
#include "base/table.h"
#include "hook/recorder.h"

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdlib.h>

struct range {
    struct range *outer;
    uint64_t key; /* a pushed range's domain, or a started one's id */
    char name[];
};

static _Thread_local struct range *pushed;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(struct range *) started;
static uint64_t last_id;
static struct table strings; /* the handles of domains and of registered strings are their texts */

static void append_utf8(struct buffer *text, const wchar_t *wide)
{
    static const unsigned char leads[] = {0, 0xC0, 0xE0, 0xF0};
    for (; wide && *wide; wide++) {
        uint32_t point = (uint32_t)*wide & 0x1FFFFF;
        int rest = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
        buffer_append(text, &(unsigned char){(unsigned char)(leads[rest] | point >> 6 * rest)}, 1);
        while (rest-- > 0)
            buffer_append(text, &(unsigned char){(unsigned char)(0x80 | (point >> 6 * rest & 0x3F))}, 1);
    }
}

/* Valid until `scratch` is freed. */
static struct text name_in(const nvtxEventAttributes_t *event, struct buffer *scratch)
{
    int type = event ? event->messageType : NVTX_MESSAGE_UNKNOWN;
    if (type == NVTX_MESSAGE_TYPE_ASCII && event->message.ascii)
        return text_of(event->message.ascii);
    if (type == NVTX_MESSAGE_TYPE_REGISTERED && event->message.registered)
        return text_of((const char *)event->message.registered);
    if (type == NVTX_MESSAGE_TYPE_UNICODE)
        append_utf8(scratch, event->message.unicode);
    return buffer_text(scratch);
}

#define NARROW(string) \
    (&(nvtxEventAttributes_t){.messageType = NVTX_MESSAGE_TYPE_ASCII, .message.ascii = (string)})
#define WIDE(string) \
    (&(nvtxEventAttributes_t){.messageType = NVTX_MESSAGE_TYPE_UNICODE, .message.unicode = (string)})

static struct range *new_range(const nvtxEventAttributes_t *event)
{
    struct buffer scratch = {0};
    struct text name = name_in(event, &scratch);
    struct range *range = calloc(1, sizeof *range + name.length + 1);
    if (range)
        memcpy(range->name, name.at, name.length);
    buffer_free(&scratch);
    return range;
}

/* Returns the list without the first range that has the key. */
static struct range *without(struct range *list, uint64_t key)
{
    struct range **link = &list;
    while (*link && (*link)->key != key)
        link = &(*link)->outer;
    struct range *found = *link;
    if (found)
        *link = found->outer;
    free(found);
    return list;
}

static int depth_in(nvtxDomainHandle_t domain)
{
    int depth = 0;
    for (const struct range *range = pushed; range; range = range->outer)
        depth += range->key == (uintptr_t)domain;
    return depth;
}

static int push_in(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *event)
{
    struct range *range = new_range(event);
    if (!range)
        return -1;
    range->key = (uintptr_t)domain;
    range->outer = pushed;
    pushed = range;
    return depth_in(domain) - 1;
}

static int pop_in(nvtxDomainHandle_t domain)
{
    int level = depth_in(domain) - 1;
    pushed = without(pushed, (uintptr_t)domain);
    return level;
}

static nvtxRangeId_t start(const nvtxEventAttributes_t *event)
{
    struct range *range = new_range(event);
    if (!range)
        return 0;
    pthread_mutex_lock(&lock);
    uint64_t id = range->key = ++last_id;
    range->outer = started;
    started = range;
    pthread_mutex_unlock(&lock);
    return id;
}

static void end(nvtxRangeId_t id)
{
    pthread_mutex_lock(&lock);
    started = without(started, id);
    pthread_mutex_unlock(&lock);
}

static void *handle_for(const nvtxEventAttributes_t *event)
{
    struct buffer scratch = {0};
    struct text name = name_in(event, &scratch);
    pthread_mutex_lock(&lock);
    char *kept = table_get(&strings, name);
    if (!kept && (kept = strndup(name.at, name.length)))
        table_put(&strings, text_of(kept), kept);
    pthread_mutex_unlock(&lock);
    buffer_free(&scratch);
    return kept;
}

/* clang-format off */
static int push(const nvtxEventAttributes_t *event) { return push_in(NULL, event); }
static int push_narrow(const char *name) { return push(NARROW(name)); }
static int push_wide(const wchar_t *name) { return push(WIDE(name)); }
static int pop(void) { return pop_in(NULL); }
static nvtxRangeId_t start_narrow(const char *name) { return start(NARROW(name)); }
static nvtxRangeId_t start_wide(const wchar_t *name) { return start(WIDE(name)); }
static nvtxRangeId_t start_in(void *domain, const nvtxEventAttributes_t *event) { (void)domain; return start(event); }
static void end_in(void *domain, nvtxRangeId_t id) { (void)domain; end(id); }
static void *domain_narrow(const char *name) { return handle_for(NARROW(name)); }
static void *domain_wide(const wchar_t *name) { return handle_for(WIDE(name)); }
static void *string_narrow(void *domain, const char *text) { (void)domain; return domain_narrow(text); }
static void *string_wide(void *domain, const wchar_t *text) { (void)domain; return domain_wide(text); }
/* clang-format on */

#define HANDLER(module, name, function)                                                       \
    {                                                                                         \
        NVTX_CB_MODULE_##module, NVTX_CBID_##module##_##name, (NvtxFunctionPointer)(function) \
    }

/* Each library that uses NVTX has tables of its own, and calls this once. */
__attribute__((visibility("default"))) int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table)
{
    static const struct {
        NvtxCallbackModule module;
        unsigned slot;
        NvtxFunctionPointer function;
    } handlers[] = {
        HANDLER(CORE, RangePushEx, push),
        HANDLER(CORE, RangePushA, push_narrow),
        HANDLER(CORE, RangePushW, push_wide),
        HANDLER(CORE, RangePop, pop),
        HANDLER(CORE, RangeStartEx, start),
        HANDLER(CORE, RangeStartA, start_narrow),
        HANDLER(CORE, RangeStartW, start_wide),
        HANDLER(CORE, RangeEnd, end),
        HANDLER(CORE2, DomainRangePushEx, push_in),
        HANDLER(CORE2, DomainRangePop, pop_in),
        HANDLER(CORE2, DomainRangeStartEx, start_in),
        HANDLER(CORE2, DomainRangeEnd, end_in),
        HANDLER(CORE2, DomainCreateA, domain_narrow),
        HANDLER(CORE2, DomainCreateW, domain_wide),
        HANDLER(CORE2, DomainRegisterStringA, string_narrow),
        HANDLER(CORE2, DomainRegisterStringW, string_wide),
    };
    const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
    for (size_t i = 0; callbacks && i < COUNT_OF(handlers); i++) {
        NvtxFunctionTable table = NULL;
        unsigned size = 0;
        if (callbacks->GetModuleFunctionTable(handlers[i].module, &table, &size) && handlers[i].slot < size &&
            table[handlers[i].slot])
            *table[handlers[i].slot] = handlers[i].function;
    }
    return callbacks != NULL;
}

static uint32_t text_for(const struct range *range)
{
    return range ? recorder_text(text_of(range->name)) : 0;
}

uint32_t ranges_innermost(void)
{
    if (pushed || !started)
        return text_for(pushed);
    pthread_mutex_lock(&lock);
    uint32_t text = text_for(started);
    pthread_mutex_unlock(&lock);
    return text;
}

static bool has_name(const struct range *range, const char *name)
{
    while (range && strcmp(range->name, name) != 0)
        range = range->outer;
    return range != NULL;
}

bool ranges_include(const char *name)
{
    pthread_mutex_lock(&lock);
    bool found = has_name(pushed, name) || has_name(started, name);
    pthread_mutex_unlock(&lock);
    return found;
}
