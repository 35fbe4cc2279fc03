#include "image/cubin.h"

/* From this ABI version on, the target moved within e_flags and the rest went into notes. */
enum { ABI_WITH_NOTES = 8, OLD_FLAG_TARGET_A = 0x800, FLAG_TARGET_A = 0x8 };

/* Both of NVIDIA's notes have a 12-byte header and the 12-byte owner "NVIDIA Corp". */
enum { NOTE_BODY = 24, TOOL_NOTE_FIELDS = 24, TOOL_NOTE_OPTIONS = 20 };

size_t cubin_size(const uint8_t *data)
{
    Elf64_Ehdr header;
    memcpy(&header, data, sizeof header);
    if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_CUDA)
        return sizeof header; /* enough for cubin_open to refuse it */
    size_t end = larger(header.e_phoff + (size_t)header.e_phnum * header.e_phentsize, sizeof header);
    size_t count = header.e_shnum;
    if (!is_mapped(data, header.e_shoff, sizeof(Elf64_Shdr)))
        return SIZE_MAX;
    if (count == 0 && header.e_shoff) /* too many for the header's 16 bits */
        count = read_u64(data + header.e_shoff + offsetof(Elf64_Shdr, sh_size));
    if (count > UINT32_MAX || !is_mapped(data, header.e_shoff, count * sizeof(Elf64_Shdr)))
        return SIZE_MAX;
    for (size_t i = 1; i < count; i++) {
        Elf64_Shdr section;
        memcpy(&section, data + header.e_shoff + i * sizeof section, sizeof section);
        if (cubin_section_has_bytes(&section))
            end = larger(end, section.sh_offset + section.sh_size);
    }
    return larger(end, header.e_shoff + count * sizeof(Elf64_Shdr));
}

static bool check_header(struct bytes bytes, Elf64_Ehdr *header, struct error *err)
{
    if (bytes.size < sizeof *header)
        return error_set(err, "truncated cubin at byte %zu: its header needs 64 bytes", bytes.size);
    memcpy(header, bytes.at, sizeof *header);
    if (memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 || header->e_ident[EI_CLASS] != ELFCLASS64 ||
        header->e_ident[EI_DATA] != ELFDATA2LSB)
        return error_set(err, "corrupt cubin at byte 0: not a 64-bit little-endian ELF file");
    if (header->e_machine != EM_CUDA)
        return error_set(err, "not a cubin: byte 18 says that this ELF file is for machine %u, not a GPU",
                         header->e_machine);
    if (!lies_within(bytes.size, header->e_shoff, larger(header->e_shnum, 1) * sizeof(Elf64_Shdr)))
        return error_set(err, "truncated cubin at byte %zu: its section table is at byte %zu", bytes.size,
                         (size_t)header->e_shoff);
    return true;
}

static bool check_sections(const struct cubin *cubin, size_t table, struct error *err)
{
    for (Elf_Scn *handle = elf_nextscn(cubin->elf, NULL); handle; handle = elf_nextscn(cubin->elf, handle)) {
        size_t index = elf_ndxscn(handle), position = table + index * sizeof(Elf64_Shdr);
        GElf_Shdr header;
        if (!gelf_getshdr(handle, &header) || !elf_strptr(cubin->elf, cubin->names, header.sh_name))
            return error_set(err, "corrupt cubin at byte %zu: section %zu has no name", position, index);
        if (cubin_section_has_bytes(&header) &&
            !lies_within(cubin->bytes.size, header.sh_offset, header.sh_size))
            return error_set(err, "corrupt cubin at byte %zu: section %zu lies outside its %zu bytes",
                             position, index, cubin->bytes.size);
    }
    return true;
}

/* Sections and names may share bytes, but if they did so without limit, reading them all would take for ever.
 */
static bool check_sharing(const struct cubin *cubin, size_t table, struct error *err)
{
    enum { MOST_USES_OF_A_BYTE = 16 };
    uint64_t used = 0, allowed = (uint64_t)MOST_USES_OF_A_BYTE * cubin->bytes.size;
    for (struct cubin_section section = {0}; used <= allowed && cubin_next_section(cubin, &section);) {
        used += section.bytes.size + strlen(section.name);
        bool has_symbols = strcmp(section.name, ".symtab") == 0;
        GElf_Sym symbol;
        for (size_t i = 0; has_symbols && used <= allowed; i++) {
            const char *name = cubin_symbol(cubin, &section, i, &symbol);
            if (!name)
                break;
            used += strlen(name);
        }
    }
    return used <= allowed ||
           error_set(err, "corrupt cubin at byte %zu: its sections or their names overlap many times over",
                     table);
}

bool cubin_open(struct cubin *cubin, struct bytes bytes, struct error *err)
{
    Elf64_Ehdr header = {0};
    if (!check_header(bytes, &header, err))
        return false;
    elf_version(EV_CURRENT);
    /* libelf only reads the bytes, as they are in the host's order. */
    *cubin = (struct cubin){.elf = elf_memory((char *)bytes.at, bytes.size), .bytes = bytes};
    if (!cubin->elf || elf_getshdrstrndx(cubin->elf, &cubin->names) != 0)
        error_set(err, "corrupt cubin at byte 0: %s", elf_errmsg(-1));
    else if (check_sections(cubin, header.e_shoff, err) && check_sharing(cubin, header.e_shoff, err))
        return true;
    cubin_close(cubin);
    return false;
}

void cubin_close(struct cubin *cubin)
{
    elf_end(cubin->elf);
    cubin->elf = NULL;
}

bool cubin_next_section(const struct cubin *cubin, struct cubin_section *section)
{
    section->handle = elf_nextscn(cubin->elf, section->handle);
    if (!section->handle || !gelf_getshdr(section->handle, &section->header))
        return false;
    section->name = elf_strptr(cubin->elf, cubin->names, section->header.sh_name);
    section->bytes = (struct bytes){cubin->bytes.at, 0};
    if (cubin_section_has_bytes(&section->header))
        section->bytes = (struct bytes){cubin->bytes.at + section->header.sh_offset, section->header.sh_size};
    return true;
}

bool cubin_find_section(const struct cubin *cubin, const char *prefix, const char *rest,
                        struct cubin_section *section)
{
    size_t length = strlen(prefix);
    *section = (struct cubin_section){0};
    while (cubin_next_section(cubin, section))
        if (strncmp(section->name, prefix, length) == 0 && strcmp(section->name + length, rest) == 0)
            return true;
    return false;
}

const char *cubin_symbol(const struct cubin *cubin, const struct cubin_section *table, size_t index,
                         GElf_Sym *symbol)
{
    if (index >= table->bytes.size / sizeof *symbol)
        return NULL;
    memcpy(symbol, table->bytes.at + index * sizeof *symbol, sizeof *symbol);
    const char *name = elf_strptr(cubin->elf, table->header.sh_link, symbol->st_name);
    return name ? name : "";
}

static bool has_notes(const struct cubin *cubin)
{
    return cubin->bytes.at[EI_ABIVERSION] >= ABI_WITH_NOTES;
}

static uint32_t header_flags(const struct cubin *cubin)
{
    return read_u32(cubin->bytes.at + offsetof(Elf64_Ehdr, e_flags));
}

/* Nothing else in a cubin tells an `f` target from a plain one. */
static char suffix_in_options(struct text options)
{
    static const char flag[] = "-arch sm_";
    const char *at = memmem(options.at, options.length, flag, sizeof flag - 1), *end = text_end(options);
    if (!at)
        return 0;
    for (at += sizeof flag - 1; at < end && *at >= '0' && *at <= '9';)
        at++;
    if (at < end && (*at == 'a' || *at == 'f'))
        return *at;
    return 0;
}

struct image_target cubin_target(const struct cubin *cubin)
{
    uint32_t flags = header_flags(cubin);
    struct image_target target = {.sm = (has_notes(cubin) ? flags >> 8 : flags) & 0xff};
    target.suffix = suffix_in_options(cubin_options(cubin));
    if (flags & (has_notes(cubin) ? FLAG_TARGET_A : OLD_FLAG_TARGET_A))
        target.suffix = 'a';
    return target;
}

uint32_t cubin_source_sm(const struct cubin *cubin)
{
    uint32_t sm = 0;
    struct cubin_section note;
    if (!has_notes(cubin))
        sm = header_flags(cubin) >> 16 & 0xff;
    else if (cubin_find_section(cubin, ".note.nv.cuinfo", "", &note) && note.bytes.size >= NOTE_BODY + 4)
        sm = read_u16(note.bytes.at + NOTE_BODY + 2);
    return sm ? sm : cubin_target(cubin).sm;
}

static struct text tool_string(struct bytes body, size_t field)
{
    uint64_t offset = (uint64_t)TOOL_NOTE_FIELDS + read_u32(body.at + field);
    if (offset >= body.size)
        return text_of("");
    const char *string = (const char *)body.at + offset;
    return (struct text){string, strnlen(string, body.size - offset)};
}

/* A linked cubin has a note for the linker as well as for each ptxas. */
struct text cubin_options(const struct cubin *cubin)
{
    enum { TOOL_NOTE_NAME = 8 };
    struct cubin_section notes;
    if (!cubin_find_section(cubin, ".note.nv.tkinfo", "", &notes))
        return text_of("");
    for (size_t at = 0; lies_within(notes.bytes.size, at, NOTE_BODY);) {
        struct bytes body = {notes.bytes.at + at + NOTE_BODY, read_u32(notes.bytes.at + at + 4)};
        if (body.size < TOOL_NOTE_FIELDS || !lies_within(notes.bytes.size, at + NOTE_BODY, body.size))
            break;
        if (text_is(tool_string(body, TOOL_NOTE_NAME), "ptxas"))
            return tool_string(body, TOOL_NOTE_OPTIONS);
        at += NOTE_BODY + (body.size + 3) / 4 * 4;
    }
    return text_of("");
}
