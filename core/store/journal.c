#include "store/journal.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/numbers.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

/* A frame that is larger than the smallest window is written by a system call. */
enum { SMALLEST_WINDOW = 64 << 10, LARGEST_WINDOW = 1 << 20 };

/* A store to a mapping that finds the disk full raises SIGBUS. On these, space that was set aside is certain;
 * it is not where blocks are copied on write, nor over a network, where other hosts would not see the pages.
 */
static bool is_safe_to_map(int descriptor)
{
    struct statfs system;
    return fstatfs(descriptor, &system) == 0 &&
           (system.f_type == EXT4_SUPER_MAGIC || system.f_type == XFS_SUPER_MAGIC ||
            system.f_type == TMPFS_MAGIC);
}

uint32_t journal_checksum(uint64_t launch, uint32_t owner, const void *bytes, size_t size)
{
    uint64_t parts[] = {launch, owner, size ? hash_bytes(bytes, size) : 0};
    return (uint32_t)hash_bytes(parts, sizeof parts) | 1;
}

bool journal_create(struct journal *journal, const char *path, struct error *err)
{
    *journal = (struct journal){.descriptor = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666)};
    int cause = errno;
    journal->failed = journal->descriptor < 0;
    if (journal->failed)
        error_set(err, "cannot create %s: %s", path, strerror(cause));
    else
        journal->may_map = is_safe_to_map(journal->descriptor);
    errno = cause;
    return !journal->failed;
}

static void unmap(struct journal *journal)
{
    if (journal->window)
        munmap(journal->window, journal->window_end - journal->window_start);
    journal->window = NULL;
    journal->window_end = 0;
}

/* Windows grow with the file, so that a short run needs little room. */
static bool move_window(struct journal *journal)
{
    uint64_t start = journal->length / SMALLEST_WINDOW * SMALLEST_WINDOW;
    uint64_t size = SMALLEST_WINDOW + smaller(larger(start, SMALLEST_WINDOW), LARGEST_WINDOW);
    unmap(journal);
    void *window =
        file_may_reach(start + size) && fallocate(journal->descriptor, 0, (off_t)start, (off_t)size) == 0
            ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, journal->descriptor, (off_t)start)
            : MAP_FAILED;
    if (window == MAP_FAILED)
        return journal->may_map = false;
    journal->window = window;
    journal->window_start = start;
    journal->window_end = start + size;
    return true;
}

/* The window is zeros until it is written, so padding is there already. */
static inline void store(struct journal *journal, struct frame_header header, const void *head,
                         const void *tail)
{
    char *room = journal_reserve(journal, header.size);
    if (header.head_size)
        memcpy(room, head, header.head_size);
    if (header.size > header.head_size)
        memcpy(room + header.head_size, tail, header.size - header.head_size);
    journal_commit(journal, header);
}

static bool write_parts(int descriptor, uint64_t offset, struct iovec *parts, int count)
{
    while (count > 0) {
        ssize_t written = pwritev(descriptor, parts, count, (off_t)offset);
        if (written < 0 && errno == EINTR)
            continue;
        if (written < 0)
            return false;
        offset += (uint64_t)written;
        for (; count > 0 && (size_t)written >= parts->iov_len; parts++, count--)
            written -= (ssize_t)parts->iov_len;
        if (count > 0)
            *parts = (struct iovec){(char *)parts->iov_base + written, parts->iov_len - (size_t)written};
    }
    return true;
}

/* In a file that has been longer than its frames, the length does not tell that a frame was cut short, so the
 * header goes last here too. */
static bool write_frame(struct journal *journal, struct frame_header header, const void *head,
                        const void *tail)
{
    static const char zeros[8];
    struct iovec parts[] = {{&header, sizeof header},
                            {(void *)head, header.head_size},
                            {(void *)tail, header.size - header.head_size},
                            {(void *)zeros, frame_padded(header.size) - header.size}};
    uint64_t offset = journal->length;
    if (!file_may_reach(offset + sizeof header + frame_padded(header.size)))
        return false;
    bool ok = journal->has_spare_room
                  ? write_parts(journal->descriptor, offset + sizeof header, parts + 1, 3) &&
                        write_parts(journal->descriptor, offset, parts, 1)
                  : write_parts(journal->descriptor, offset, parts, COUNT_OF(parts));
    journal->length += ok ? sizeof header + frame_padded(header.size) : 0;
    return ok;
}

__attribute__((noinline)) static bool append_past_window(struct journal *journal, struct frame_header header,
                                                         const void *head, const void *tail, size_t size)
{
    int saved_errno = errno;
    errno = EFBIG;
    journal->failed |= size > UINT32_MAX;
    bool maps = !journal->failed && journal->may_map && size <= SMALLEST_WINDOW - sizeof header;
    journal->has_spare_room |= maps;
    if (maps && move_window(journal))
        store(journal, header, head, tail);
    else if (journal->failed || !write_frame(journal, header, head, tail))
        journal->failed = true;
    saved_errno = journal->failed ? errno : saved_errno;
    if (journal->failed)
        unmap(journal);
    errno = saved_errno;
    return !journal->failed;
}

bool journal_append(struct journal *journal, enum frame_type type, const void *head, size_t head_size,
                    const void *tail, size_t tail_size)
{
    size_t size = head_size + tail_size;
    struct frame_header header = {(uint16_t)type, (uint16_t)head_size, (uint32_t)size};
    if (size > SMALLEST_WINDOW || !journal_reserve(journal, size))
        return append_past_window(journal, header, head, tail, size);
    store(journal, header, head, tail);
    return true;
}

void journal_note_write_error(const struct journal *journal, int cause)
{
    const off_t offset = sizeof(struct frame_header) + offsetof(struct frame_process, write_error);
    uint32_t word = (uint32_t)cause;
    while (file_may_reach(offset + sizeof word) &&
           pwrite(journal->descriptor, &word, sizeof word, offset) < 0 && errno == EINTR)
        continue;
}

void journal_trim(struct journal *journal)
{
    unmap(journal);
    journal->may_map = false;
    if (journal->has_spare_room && ftruncate(journal->descriptor, (off_t)journal->length) == 0)
        journal->has_spare_room = false;
}

void journal_close(struct journal *journal)
{
    unmap(journal);
    if (journal->descriptor >= 0)
        close(journal->descriptor);
    *journal = (struct journal){.descriptor = -1, .failed = true};
}
