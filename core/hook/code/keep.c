/* raw/code/HASH.code holds a module, and each process's NAME.modules has a line "KERNEL-ID HASH" for each of
 * its kernels. A module's name follows from its content and it appears whole, so processes need no lock. */
#include "hook/code/keep.h"

#include "base/file.h"
#include "hook/record/recorder.h"
#include "image/packed.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* Before compression. They bound how long one launch waits, and all that a process spends. */
enum { MOST_PER_MODULE = 128 << 20, MOST_PER_PROCESS = 1 << 30 };

static size_t size_of(const struct image_code *code)
{
    size_t size = code->cubin_size;
    for (size_t i = 0; i < code->unit_count; i++)
        size += code->units[i].size;
    return size;
}

static uint64_t name_of(struct source *source)
{
    const struct image_code *code = source->code;
    uint64_t parts[] = {source_hash(source).low, code->cubin ? hash_bytes(code->cubin, code->cubin_size) : 0};
    return hash_bytes(parts, sizeof parts);
}

static void save(const struct image_code *code, uint64_t name)
{
    static size_t spent;
    char path[PATH_MAX];
    int folder_length = snprintf(path, sizeof path, "%s/raw/code", recorder_run());
    snprintf(path + folder_length, sizeof path - (size_t)folder_length, "/%016" PRIx64 ".code", name);
    if (access(path, F_OK) == 0 || size_of(code) > MOST_PER_PROCESS - spent)
        return;
    spent += size_of(code);
    struct buffer file = {0};
    path[folder_length] = 0;
    mkdir(path, 0777);
    path[folder_length] = '/';
    struct stat journal;
    char journal_path[PATH_MAX];
    snprintf(journal_path, sizeof journal_path, "%s.launches", recorder_path());
    /* Whoever may read the journal may read this. */
    if (image_code_pack(code, &file) && file_replace(path, file.data, file.length, NULL) &&
        stat(journal_path, &journal) == 0)
        chmod(path, journal.st_mode & 0777);
    buffer_free(&file);
}

static void list(uint64_t kernel_id, uint64_t name)
{
    char path[PATH_MAX], line[64];
    snprintf(path, sizeof path, "%s.modules", recorder_path());
    int length = snprintf(line, sizeof line, "%016" PRIx64 " %016" PRIx64 "\n", kernel_id, name);
    int descriptor = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return;
    file_write_all(descriptor, line, (size_t)length);
    close(descriptor);
}

void keep_code(struct source *source, uint64_t kernel_id)
{
    if (!source || size_of(source->code) > MOST_PER_MODULE)
        return;
    int saved_errno = errno;
    uint64_t name = name_of(source);
    save(source->code, name);
    list(kernel_id, name);
    errno = saved_errno;
}
