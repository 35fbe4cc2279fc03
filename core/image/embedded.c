/* Fatbins inside host executables, libraries, objects and archives. */
#include "image/cubin.h"
#include "image/fatbin.h"

#include <ar.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

struct walk {
    bool (*visit)(void *context, const void *fatbin, size_t size);
    void *context;
    int descriptor;
    bool stopped;
};

/* The linker joins the objects' fatbins, with zeros between them for alignment. */
static bool walk_section(struct walk *walk, struct bytes section, size_t position, struct error *err)
{
    for (size_t at = 0; at < section.size && !walk->stopped;) {
        if (section.at[at] == 0) {
            at++;
            continue;
        }
        if (!lies_within(section.size, at, 16) || read_u32(section.at + at) != FATBIN_MAGIC)
            return error_set(err, "byte %zu: expected a fatbin", position + at);
        uint64_t size = fatbin_size(section.at + at);
        if (size < 16 || !lies_within(section.size, at, size))
            return error_set(err, "byte %zu: a fatbin runs past the end of its section", position + at);
        walk->stopped = !walk->visit(walk->context, section.at + at, size);
        at += size;
    }
    return true;
}

static bool walk_object(struct walk *walk, Elf *elf, struct error *err)
{
    size_t names = 0, count = 0;
    GElf_Ehdr file;
    if (!gelf_getehdr(elf, &file) || elf_getshdrstrndx(elf, &names) != 0 || elf_getshdrnum(elf, &count) != 0)
        return error_set(err, "byte 0: %s", elf_errmsg(-1));
    if (count == 0 && file.e_shoff != 0)
        return error_set(err, "byte %zu: the file ends before its section table", (size_t)file.e_shoff);
    for (Elf_Scn *section = elf_nextscn(elf, NULL); section; section = elf_nextscn(elf, section)) {
        GElf_Shdr header;
        const char *name = gelf_getshdr(section, &header) ? elf_strptr(elf, names, header.sh_name) : NULL;
        if (!name || (strcmp(name, ".nv_fatbin") != 0 && strcmp(name, "__nv_relfatbin") != 0))
            continue;
        Elf_Data *data = elf_rawdata(section, NULL);
        if (!data)
            return error_set(err, "byte %zu: section %s lies outside the file", (size_t)header.sh_offset,
                             name);
        if (data->d_buf &&
            !walk_section(walk, (struct bytes){data->d_buf, data->d_size}, header.sh_offset, err))
            return false;
    }
    return true;
}

static bool walk_archive(struct walk *walk, Elf *archive, struct error *err)
{
    bool ok = true;
    for (Elf_Cmd command = ELF_C_READ_MMAP; ok && !walk->stopped && command != ELF_C_NULL;) {
        Elf *member = elf_begin(walk->descriptor, command, archive);
        if (!member)
            break;
        ok = elf_kind(member) != ELF_K_ELF || walk_object(walk, member, err);
        command = elf_next(member);
        elf_end(member);
    }
    return ok;
}

bool image_is_host_file(const char *path)
{
    Elf64_Ehdr header;
    struct stat status;
    /* Reading would use up a pipe. */
    int descriptor =
        stat(path, &status) == 0 && S_ISREG(status.st_mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (descriptor < 0)
        return false;
    bool whole = read(descriptor, &header, sizeof header) == (ssize_t)sizeof header;
    close(descriptor);
    return whole && (memcmp(header.e_ident, ARMAG, SARMAG) == 0 ||
                     (memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 && header.e_machine != EM_CUDA));
}

bool image_each_embedded(const char *path, bool (*visit)(void *context, const void *fatbin, size_t size),
                         void *context, struct error *err)
{
    struct walk walk = {.visit = visit, .context = context, .descriptor = open(path, O_RDONLY | O_CLOEXEC)};
    if (walk.descriptor < 0)
        return error_set(err, "cannot read %s: %s", path, strerror(errno));
    elf_version(EV_CURRENT);
    Elf *elf = elf_begin(walk.descriptor, ELF_C_READ_MMAP, NULL);
    bool ok = false;
    if (elf_kind(elf) == ELF_K_ELF)
        ok = walk_object(&walk, elf, err);
    else if (elf_kind(elf) == ELF_K_AR)
        ok = walk_archive(&walk, elf, err);
    else
        error_set(err, "not an executable, library or object");
    elf_end(elf);
    close(walk.descriptor);
    return ok || error_prefix(err, "%s", path);
}
