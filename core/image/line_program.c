#include "image/line_program.h"

#include "base/table.h"

#include <stdio.h>

enum {
    OP_EXTENDED,
    OP_COPY,
    OP_ADVANCE_PC,
    OP_ADVANCE_LINE,
    OP_SET_FILE,
    OP_CONST_ADD_PC = 8,
    OP_FIXED_ADVANCE_PC
};
enum { EXTENDED_END_SEQUENCE = 1, EXTENDED_SET_ADDRESS = 2, EXTENDED_INLINED_CALL = 0x90 };
enum { PATH_BYTES_FOR_A_BYTE = 128 };

/* Reading past the end gives zeros and sets `failed`. */
struct cursor {
    const uint8_t *at;
    const uint8_t *end;
    bool failed;
};

struct program {
    const struct cubin *cubin;
    struct cubin_section section;
    struct table relocations; /* the record that applies, by offset in the section */
    struct cubin_section symbols;
    bool has_addends;
    struct arena *arena;
    struct buffer *rows;
    uint64_t path_bytes; /* so far. Each file repeats its folder, so these could outgrow the section without
                            end. */

    /* The unit being read. */
    struct buffer folders, files; /* const char * */
    uint8_t instruction_size, line_range, opcode_base;
    int8_t line_base;
    const uint8_t *operand_counts;

    /* The sequence being read. */
    size_t first_row;
    struct line_row row;
    uint64_t file, caller;
};

static const uint8_t *take(struct cursor *in, uint64_t size)
{
    const uint8_t *start = in->at;
    in->failed |= size > (uint64_t)(in->end - in->at);
    in->at = in->failed ? in->end : in->at + size;
    return in->failed ? NULL : start;
}

static uint64_t take_fixed(struct cursor *in, size_t width)
{
    const uint8_t *at = take(in, width);
    return at ? read_unsigned(at, width) : 0;
}

static struct cursor take_part(struct cursor *in, uint64_t size)
{
    const uint8_t *start = take(in, size);
    return (struct cursor){start ? start : in->at, in->at, in->failed};
}

static uint64_t take_leb128(struct cursor *in, bool is_signed)
{
    uint64_t value = 0, byte = 0x80;
    unsigned shift = 0;
    for (; byte & 0x80 && shift < 64; shift += 7) {
        byte = take_fixed(in, 1);
        value |= (byte & 0x7f) << shift;
    }
    return is_signed && byte & 0x40 && shift < 64 ? value | UINT64_MAX << shift : value;
}

static const char *take_string(struct cursor *in)
{
    const uint8_t *start = take(in, strnlen((const char *)in->at, (size_t)(in->end - in->at)) + 1);
    return start ? (const char *)start : "";
}

/* DWARF counts both folders and files from 1. */
static const char *nth_string(const struct buffer *list, uint64_t number)
{
    return number - 1 < BUFFER_COUNT(*list, const char *) ? BUFFER_ITEMS(*list, const char *)[number - 1]
                                                          : NULL;
}

static bool starts_octal(const char *text)
{
    return strspn(text, "01234567") >= 3;
}

/* nvcc writes the bytes of a letter such as an accented one as \ooo, and ptxas keeps those as they are. */
static void unescape(char *path)
{
    char *out = path;
    for (const char *in = path; *in; in++) {
        bool escapes = in[0] == '\\' && starts_octal(in + 1);
        *out++ = (char)(escapes ? (in[1] - '0') * 64 + (in[2] - '0') * 8 + (in[3] - '0') : *in);
        in += escapes ? 3 : 0;
    }
    *out = 0;
}

/* ptxas takes a path's last backslash for the end of its folder, though it may begin a letter's last byte. */
static const char *separator(const char *folder, const char *name)
{
    const char *escape = strrchr(folder, '\\');
    if (escape && strlen(escape) == 4 && starts_octal(escape + 1) && starts_octal(name))
        return "\\";
    return *folder ? "/" : "";
}

static bool add_file(struct program *program, const char *folder, const char *name)
{
    if (!folder || name[0] == '/')
        folder = "";
    size_t size = strlen(folder) + strlen(name) + 2;
    program->path_bytes += size;
    if (program->path_bytes > PATH_BYTES_FOR_A_BYTE * program->section.bytes.size)
        return false;
    char *path = arena_alloc(program->arena, size);
    if (path) {
        snprintf(path, size, "%s%s%s", folder, separator(folder, name), name);
        unescape(path);
    }
    buffer_append(&program->files, (const void *)&path, sizeof path);
    return true;
}

static bool read_header(struct program *program, struct cursor *unit)
{
    uint64_t version = take_fixed(unit, 2);
    struct cursor in = take_part(unit, take_fixed(unit, 4));
    program->instruction_size = (uint8_t)take_fixed(&in, 1);
    take(&in, version >= 4 ? 2 : 1);
    program->line_base = (int8_t)take_fixed(&in, 1);
    program->line_range = (uint8_t)take_fixed(&in, 1);
    program->opcode_base = (uint8_t)take_fixed(&in, 1);
    program->operand_counts = take(&in, program->opcode_base - (uint64_t)1);
    buffer_truncate(&program->folders, 0);
    buffer_truncate(&program->files, 0);
    for (const char *folder = take_string(&in); *folder; folder = take_string(&in))
        buffer_append(&program->folders, (const void *)&folder, sizeof folder);
    for (const char *name = take_string(&in); *name; name = take_string(&in)) {
        if (!add_file(program, nth_string(&program->folders, take_leb128(&in, false)), name))
            return false;
        take_leb128(&in, false); /* its time */
        take_leb128(&in, false); /* its size */
    }
    return !in.failed && version >= 2 && version <= 4 && program->line_range != 0;
}

static void start_sequence(struct program *program)
{
    program->first_row = BUFFER_COUNT(*program->rows, struct line_row);
    program->row = (struct line_row){.line = 1};
    program->file = 1;
    program->caller = 0;
}

/* `caller` numbers an earlier row of the sequence from 1, and that row already holds its own outermost. */
static void add_row(struct program *program)
{
    struct line_row row = program->row;
    size_t count = BUFFER_COUNT(*program->rows, struct line_row);
    row.order = (uint32_t)count;
    row.file = nth_string(&program->files, program->file);
    if (program->caller - 1 < count - program->first_row) {
        const struct line_row *rows = BUFFER_ITEMS(*program->rows, struct line_row) + program->first_row;
        const struct line_row *call = &rows[program->caller - 1];
        struct source_line *lines = arena_alloc(program->arena, 2 * sizeof *lines);
        if (lines) {
            lines[0] = (struct source_line){row.file, row.line, call->inlined ? call->inlined : &lines[1]};
            lines[1] = (struct source_line){call->file, call->line, NULL};
        }
        row.file = call->file;
        row.line = call->line;
        row.inlined = lines;
    }
    buffer_append(program->rows, &row, sizeof row);
}

/* Every function starts at address 0 of its own section, so only the relocation says which is meant. */
static void set_address(struct program *program, struct cursor *in)
{
    const uint8_t *relocation =
        table_get_id(&program->relocations, (uint64_t)(in->at - program->section.bytes.at));
    program->row.address = take_fixed(in, in->end - in->at >= 8 ? 8 : 4);
    GElf_Sym symbol;
    if (!relocation ||
        !cubin_symbol(program->cubin, &program->symbols, GELF_R_SYM(read_u64(relocation + 8)), &symbol))
        return;
    program->row.section = symbol.st_shndx;
    program->row.address += symbol.st_value + (program->has_addends ? read_u64(relocation + 16) : 0);
}

static void run_extended(struct program *program, struct cursor in)
{
    uint64_t opcode = take_fixed(&in, 1);
    if (opcode == EXTENDED_END_SEQUENCE)
        start_sequence(program);
    else if (opcode == EXTENDED_SET_ADDRESS)
        set_address(program, &in);
    else if (opcode == EXTENDED_INLINED_CALL)
        program->caller = take_leb128(&in, false);
}

static void advance(struct program *program, uint64_t instructions)
{
    program->row.address += instructions * program->instruction_size;
}

static void run_opcode(struct program *program, struct cursor *in)
{
    unsigned opcode = (unsigned)take_fixed(in, 1);
    if (opcode >= program->opcode_base) {
        unsigned special = opcode - program->opcode_base;
        advance(program, special / program->line_range);
        program->row.line += (uint32_t)(program->line_base + (int)(special % program->line_range));
        opcode = OP_COPY;
    }
    switch (opcode) {
    case OP_EXTENDED:
        run_extended(program, take_part(in, take_leb128(in, false)));
        break;
    case OP_COPY:
        add_row(program);
        break;
    case OP_ADVANCE_PC:
        advance(program, take_leb128(in, false));
        break;
    case OP_ADVANCE_LINE:
        program->row.line += (uint32_t)take_leb128(in, true);
        break;
    case OP_SET_FILE:
        program->file = take_leb128(in, false);
        break;
    case OP_CONST_ADD_PC:
        advance(program, (255u - program->opcode_base) / program->line_range);
        break;
    case OP_FIXED_ADVANCE_PC:
        program->row.address += take_fixed(in, 2);
        break;
    default:
        for (unsigned i = 0; i < program->operand_counts[opcode - 1]; i++)
            take_leb128(in, false);
    }
}

static bool index_relocations(struct program *program, const char *name)
{
    struct cubin_section list;
    program->has_addends = cubin_find_section(program->cubin, ".rela", name, &list) && list.bytes.size > 0;
    if (!program->has_addends && !cubin_find_section(program->cubin, ".rel", name, &list))
        return true;
    size_t size = program->has_addends ? sizeof(Elf64_Rela) : sizeof(Elf64_Rel);
    for (size_t at = 0; lies_within(list.bytes.size, at, size); at += size)
        if (!table_put_id(&program->relocations, read_u64(list.bytes.at + at), (void *)(list.bytes.at + at)))
            return false;
    return true;
}

static bool read_units(struct program *program, struct error *err)
{
    struct bytes bytes = program->section.bytes;
    for (struct cursor in = {bytes.at, bytes.at + bytes.size, false}; in.at < in.end;) {
        ptrdiff_t position = in.at - program->cubin->bytes.at;
        struct cursor unit = take_part(&in, take_fixed(&in, 4));
        if (!read_header(program, &unit))
            unit.failed = true;
        start_sequence(program);
        while (!unit.failed && unit.at < unit.end)
            run_opcode(program, &unit);
        if (unit.failed)
            return error_set(err, "corrupt cubin at byte %td: a bad line table in %s", position,
                             program->section.name);
    }
    return true;
}

bool line_program_read(const struct cubin *cubin, const char *name, struct arena *arena, struct buffer *rows,
                       struct error *err)
{
    struct program program = {.cubin = cubin, .arena = arena, .rows = rows};
    if (!cubin_find_section(cubin, name, "", &program.section) ||
        !cubin_find_section(cubin, ".symtab", "", &program.symbols))
        return true;
    bool ok = index_relocations(&program, name) ? read_units(&program, err) : error_set(err, "out of memory");
    if (rows->failed || program.files.failed || program.folders.failed)
        ok = error_set(err, "out of memory");
    table_free(&program.relocations);
    buffer_free(&program.folders);
    buffer_free(&program.files);
    return ok;
}
