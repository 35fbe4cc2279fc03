/* What a cubin says about its kernels. */
#include "base/table.h"
#include "image/cubin.h"

/* A record of .nv.info is a format, an attribute, and a value that in one format is a payload's length. */
enum { FORMAT_SIZED = 4, INFO_FRAME_SIZE = 0x11, INFO_STACK_SIZE = 0x12, INFO_REGISTERS = 0x2f };
enum { INFO_PARAM = 0x17, INFO_LARGE_PARAM = 0x45 };

enum { SYMBOL_IS_KERNEL = 0x10, SYMBOL_TYPE_DEVICE_OBJECT = 13, RESERVED_SHARED_BYTES = 1024 };

static bool open_code(struct cubin *cubin, const struct image_code *code)
{
    return code->cubin && cubin_open(cubin, (struct bytes){code->cubin, code->cubin_size}, NULL);
}

static bool is_kernel_symbol(const GElf_Sym *symbol)
{
    return GELF_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_other & SYMBOL_IS_KERNEL;
}

bool image_kernel_text(const struct image_code *code, const char *kernel, const void **text, size_t *size)
{
    struct cubin cubin;
    struct cubin_section section;
    if (!open_code(&cubin, code))
        return false;
    bool found = cubin_find_section(&cubin, ".text.", kernel, &section);
    if (found) {
        *text = section.bytes.at;
        *size = section.bytes.size;
    }
    cubin_close(&cubin);
    return found;
}

/* Moves `*at` past the next record. `payload` is empty unless the record has one. */
static bool next_info(struct bytes info, size_t *at, uint8_t *attribute, struct bytes *payload)
{
    if (!within(info.size, *at, 4))
        return false;
    const uint8_t *record = info.at + *at;
    *attribute = record[1];
    *payload = (struct bytes){record + 4, record[0] == FORMAT_SIZED ? read_u16(record + 2) : 0};
    *at += 4 + payload->size;
    return *at <= info.size;
}

static void read_usage(struct bytes info, const struct table *by_symbol)
{
    uint8_t attribute = 0;
    struct bytes payload;
    for (size_t at = 0; next_info(info, &at, &attribute, &payload);) {
        struct image_kernel *kernel =
            payload.size == 8 ? table_get_id(by_symbol, read_u32(payload.at)) : NULL;
        if (!kernel)
            continue;
        uint32_t value = read_u32(payload.at + 4);
        bool is_stack = attribute == INFO_FRAME_SIZE || attribute == INFO_STACK_SIZE;
        if (attribute == INFO_REGISTERS)
            kernel->resources.registers = value;
        else if (is_stack && value != UINT32_MAX &&
                 value > kernel->resources.stack_bytes) /* all ones: recursive */
            kernel->resources.stack_bytes = value;
    }
}

static struct image_kernel *owner_of(const char *section, const char *prefix, const struct table *by_name)
{
    return text_starts(text_of(section), prefix) ? table_get(by_name, text_of(section + strlen(prefix)))
                                                 : NULL;
}

static bool read_resources(const struct cubin *cubin, struct image_kernel *kernels, size_t count)
{
    struct table by_name = {0}, by_symbol = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = table_put(&by_name, text_of(kernels[i].name), &kernels[i]) &&
             table_put_id(&by_symbol, kernels[i].symbol, &kernels[i]);
    /* From sm_90 on, a shared section also covers what the system reserves in each block. */
    uint32_t reserved = cubin_target(cubin).sm >= 90 ? RESERVED_SHARED_BYTES : 0;
    for (struct cubin_section section = {0}; ok && cubin_next_section(cubin, &section);) {
        uint32_t size = (uint32_t)section.header.sh_size;
        struct image_kernel *kernel = owner_of(section.name, ".text.", &by_name);
        if (kernel)
            kernel->resources.code_bytes = size;
        else if ((kernel = owner_of(section.name, ".nv.shared.", &by_name)))
            kernel->resources.shared_bytes = size >= reserved ? size - reserved : size;
        else if (strcmp(section.name, ".nv.info") == 0)
            read_usage(section.bytes, &by_symbol);
    }
    table_free(&by_name);
    table_free(&by_symbol);
    return ok;
}

/* With `only`, just the kernel of that name. */
static bool list_kernels(const struct image_code *code, const char *only, struct buffer *kernels)
{
    struct cubin cubin;
    struct cubin_section table;
    if (!open_code(&cubin, code))
        return false;
    size_t first = BUFFER_COUNT(*kernels, struct image_kernel);
    bool has_symbols = cubin_find_section(&cubin, ".symtab", "", &table);
    GElf_Sym symbol;
    for (struct image_kernel kernel = {.symbol = 1};
         has_symbols && (kernel.name = cubin_symbol(&cubin, &table, kernel.symbol, &symbol)); kernel.symbol++)
        if (symbol.st_shndx != SHN_UNDEF && is_kernel_symbol(&symbol) &&
            (!only || strcmp(kernel.name, only) == 0))
            buffer_append(kernels, &kernel, sizeof kernel);
    size_t count = BUFFER_COUNT(*kernels, struct image_kernel) - first;
    bool ok =
        !kernels->failed &&
        (count == 0 || read_resources(&cubin, BUFFER_ITEMS(*kernels, struct image_kernel) + first, count));
    cubin_close(&cubin);
    return ok;
}

bool image_list_kernels(const struct image_code *code, struct buffer *kernels)
{
    return list_kernels(code, NULL, kernels);
}

bool image_kernel_resources(const struct image_code *code, const char *kernel,
                            struct image_resources *resources)
{
    struct buffer list = {0};
    bool found = list_kernels(code, kernel, &list) && list.length > 0;
    if (found)
        *resources = BUFFER_ITEMS(list, struct image_kernel)->resources;
    buffer_free(&list);
    return found;
}

/* A parameter's record holds 32 unused bits, its position and its offset in 16 each, and then its size. */
static bool read_params(struct bytes info, struct buffer *params)
{
    enum { PAYLOAD = 12, SIZE_SHIFT = 18, LARGE_SIZE_MASK = 0xffff };
    size_t first = BUFFER_COUNT(*params, struct image_param);
    uint8_t attribute = 0;
    struct bytes payload;
    for (size_t at = 0; next_info(info, &at, &attribute, &payload);) {
        if (payload.size != PAYLOAD || (attribute != INFO_PARAM && attribute != INFO_LARGE_PARAM))
            continue;
        size_t index = first + read_u16(payload.at + 4);
        uint32_t size = read_u32(payload.at + 8);
        while (BUFFER_COUNT(*params, struct image_param) <= index)
            if (!buffer_append(params, &(struct image_param){0}, sizeof(struct image_param)))
                return false;
        BUFFER_ITEMS(*params, struct image_param)
        [index] = (struct image_param){read_u16(payload.at + 6),
                                       attribute == INFO_PARAM ? size >> SIZE_SHIFT : size & LARGE_SIZE_MASK};
    }
    for (size_t i = first; i < BUFFER_COUNT(*params, struct image_param); i++)
        if (BUFFER_ITEMS(*params, struct image_param)[i].size == 0)
            return false;
    return true;
}

bool image_kernel_params(const struct image_code *code, const char *kernel, struct buffer *params)
{
    struct cubin cubin;
    struct cubin_section info;
    if (!open_code(&cubin, code))
        return false;
    bool ok = cubin_find_section(&cubin, ".nv.info.", kernel, &info) && read_params(info.bytes, params);
    cubin_close(&cubin);
    return ok;
}

void image_each_symbol(const struct image_code *code,
                       bool (*visit)(void *context, const char *name, bool is_kernel, size_t size),
                       void *context)
{
    struct cubin cubin;
    struct cubin_section table;
    if (!open_code(&cubin, code))
        return;
    bool going = cubin_find_section(&cubin, ".symtab", "", &table);
    GElf_Sym symbol;
    const char *name = NULL;
    for (size_t i = 1; going && (name = cubin_symbol(&cubin, &table, i, &symbol)); i++) {
        unsigned type = GELF_ST_TYPE(symbol.st_info);
        bool is_kernel = is_kernel_symbol(&symbol);
        bool is_variable = type == STT_OBJECT || type == SYMBOL_TYPE_DEVICE_OBJECT;
        if (symbol.st_shndx != SHN_UNDEF && (is_kernel || is_variable))
            going = visit(context, name, is_kernel, symbol.st_size);
    }
    cubin_close(&cubin);
}
