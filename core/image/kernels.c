/* What a cubin says about its kernels. */
#include "image/cubin.h"

/* A record of .nv.info is a format, an attribute, and a value that in one format is a payload's length. */
enum { FORMAT_SIZED = 4, INFO_FRAME_SIZE = 0x11, INFO_STACK_SIZE = 0x12, INFO_REGISTERS = 0x2f };

enum { SYMBOL_IS_KERNEL = 0x10, SYMBOL_TYPE_DEVICE_OBJECT = 13, RESERVED_SHARED_BYTES = 1024 };

static bool open_code(struct cubin *cubin, const struct image_code *code)
{
    return code->cubin && cubin_open(cubin, (struct bytes){code->cubin, code->cubin_size}, NULL);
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

static void read_info(struct bytes info, uint32_t symbol, struct image_resources *resources)
{
    for (size_t at = 0; within(info.size, at, 4);) {
        const uint8_t *record = info.at + at;
        size_t length = record[0] == FORMAT_SIZED ? read_u16(record + 2) : 0;
        at += 4 + length;
        if (at > info.size || length != 8 || read_u32(record + 4) != symbol)
            continue;
        uint32_t value = read_u32(record + 8);
        bool is_stack = record[1] == INFO_FRAME_SIZE || record[1] == INFO_STACK_SIZE;
        if (record[1] == INFO_REGISTERS)
            resources->registers = value;
        else if (is_stack && value != UINT32_MAX && value > resources->stack_bytes) /* all ones: recursive */
            resources->stack_bytes = value;
    }
}

/* From sm_90 on, the section also covers what the system reserves in each block. */
static uint32_t static_shared_bytes(const struct cubin *cubin, const char *kernel)
{
    struct cubin_section section;
    if (!cubin_find_section(cubin, ".nv.shared.", kernel, &section))
        return 0;
    uint32_t bytes = (uint32_t)section.header.sh_size;
    bool reserves = cubin_target(cubin).sm >= 90 && bytes >= RESERVED_SHARED_BYTES;
    return reserves ? bytes - RESERVED_SHARED_BYTES : bytes;
}

bool image_kernel_resources(const struct image_code *code, const char *kernel,
                            struct image_resources *resources)
{
    struct cubin cubin;
    struct cubin_section text, info;
    if (!open_code(&cubin, code))
        return false;
    bool found = cubin_find_section(&cubin, ".text.", kernel, &text);
    if (found) {
        *resources = (struct image_resources){.code_bytes = (uint32_t)text.bytes.size,
                                              .shared_bytes = static_shared_bytes(&cubin, kernel)};
        /* The low 24 bits of a text section's sh_info are its function's symbol. */
        if (cubin_find_section(&cubin, ".nv.info", "", &info))
            read_info(info.bytes, text.header.sh_info & 0xffffff, resources);
    }
    cubin_close(&cubin);
    return found;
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
        bool is_kernel = type == STT_FUNC && symbol.st_other & SYMBOL_IS_KERNEL;
        bool is_variable = type == STT_OBJECT || type == SYMBOL_TYPE_DEVICE_OBJECT;
        if (symbol.st_shndx != SHN_UNDEF && (is_kernel || is_variable))
            going = visit(context, name, is_kernel, symbol.st_size);
    }
    cubin_close(&cubin);
}
