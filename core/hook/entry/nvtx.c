/* NVTX loads this library as its tool, and hands it each range that the program marks. */
#include "hook/entry/nvtx.h"

#include "base/table.h"
#include "base/wide.h"
#include "hook/record/caller.h"
#include "hook/record/ranges.h"

#include <stdlib.h>

struct text nvtx_message(int type, nvtxMessageValue_t message, struct buffer *scratch)
{
    if (type == NVTX_MESSAGE_TYPE_ASCII && message.ascii)
        return text_of(message.ascii);
    if (type == NVTX_MESSAGE_TYPE_REGISTERED && message.registered)
        return text_of((const char *)message.registered);
    if (type == NVTX_MESSAGE_TYPE_UNICODE)
        wide_to_utf8(scratch, message.unicode);
    return buffer_text(scratch);
}

static struct text name_in(const nvtxEventAttributes_t *event, struct buffer *scratch)
{
    return event ? nvtx_message(event->messageType, event->message, scratch) : text_of("");
}

#define NARROW(string) \
    (&(nvtxEventAttributes_t){.messageType = NVTX_MESSAGE_TYPE_ASCII, .message.ascii = (string)})
#define WIDE(string) \
    (&(nvtxEventAttributes_t){.messageType = NVTX_MESSAGE_TYPE_UNICODE, .message.unicode = (string)})

/* The handles of domains and of registered strings are their texts. */
static struct range *new_range(const void *domain, const nvtxEventAttributes_t *event)
{
    struct buffer scratch = {0};
    struct range *range = range_new(name_in(event, &scratch), domain, event ? event->category : 0,
                                    event && event->colorType == NVTX_COLOR_ARGB ? event->color : 0);
    buffer_free(&scratch);
    return range;
}

static void *handle_for(const nvtxEventAttributes_t *event)
{
    struct buffer scratch = {0};
    const char *kept = ranges_keep_text(name_in(event, &scratch));
    buffer_free(&scratch);
    return (void *)kept;
}

static void name_thread(uint32_t id, const nvtxEventAttributes_t *event)
{
    struct buffer scratch = {0};
    if (caller_get())
        caller_name_thread(id, name_in(event, &scratch), true);
    buffer_free(&scratch);
}

/* clang-format off */
static int push_in(void *domain, const nvtxEventAttributes_t *event) { return ranges_push(new_range(domain, event)); }
static int push(const nvtxEventAttributes_t *event) { return push_in(NULL, event); }
static int push_narrow(const char *name) { return push(NARROW(name)); }
static int push_wide(const wchar_t *name) { return push(WIDE(name)); }
static int pop(void) { return ranges_pop(NULL); }
static nvtxRangeId_t start_in(void *domain, const nvtxEventAttributes_t *event) { return ranges_start(new_range(domain, event)); }
static nvtxRangeId_t start(const nvtxEventAttributes_t *event) { return start_in(NULL, event); }
static nvtxRangeId_t start_narrow(const char *name) { return start(NARROW(name)); }
static nvtxRangeId_t start_wide(const wchar_t *name) { return start(WIDE(name)); }
static void end_in(void *domain, nvtxRangeId_t id) { (void)domain; ranges_end(id); }
static void mark_in(void *domain, const nvtxEventAttributes_t *event) { ranges_mark(new_range(domain, event)); }
static void mark(const nvtxEventAttributes_t *event) { mark_in(NULL, event); }
static void mark_narrow(const char *name) { mark(NARROW(name)); }
static void mark_wide(const wchar_t *name) { mark(WIDE(name)); }
static void thread_narrow(uint32_t id, const char *name) { name_thread(id, NARROW(name)); }
static void thread_wide(uint32_t id, const wchar_t *name) { name_thread(id, WIDE(name)); }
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
        HANDLER(CORE, RangeEnd, ranges_end),
        HANDLER(CORE, MarkEx, mark),
        HANDLER(CORE, MarkA, mark_narrow),
        HANDLER(CORE, MarkW, mark_wide),
        HANDLER(CORE, NameOsThreadA, thread_narrow),
        HANDLER(CORE, NameOsThreadW, thread_wide),
        HANDLER(CORE2, DomainMarkEx, mark_in),
        HANDLER(CORE2, DomainRangePushEx, push_in),
        HANDLER(CORE2, DomainRangePop, ranges_pop),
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
