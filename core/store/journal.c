#include "store/journal.h"

#include "base/buffer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

enum { READ_AHEAD = 64 << 10 };

static uint64_t padded(uint64_t size)
{
    return (size + 7) & ~UINT64_C(7);
}

bool journal_create(struct journal *journal, const char *path, struct error *err)
{
    *journal =
        (struct journal){.descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0666)};
    int cause = errno;
    journal->failed = journal->descriptor < 0;
    if (journal->failed)
        error_set(err, "cannot create %s: %s", path, strerror(cause));
    errno = cause;
    return !journal->failed;
}

static bool write_parts(int descriptor, struct iovec *parts, int count)
{
    while (count > 0) {
        ssize_t written = writev(descriptor, parts, count);
        if (written < 0 && errno == EINTR)
            continue;
        if (written < 0)
            return false;
        for (; count > 0 && (size_t)written >= parts->iov_len; parts++, count--)
            written -= (ssize_t)parts->iov_len;
        if (count > 0)
            *parts = (struct iovec){(char *)parts->iov_base + written, parts->iov_len - (size_t)written};
    }
    return true;
}

bool journal_append(struct journal *journal, enum frame_type type, const void *head, size_t head_size,
                    const void *tail, size_t tail_size)
{
    static const char zeros[8];
    size_t size = head_size + tail_size;
    struct frame_header header = {(uint16_t)type, (uint16_t)head_size, (uint32_t)size};
    struct iovec parts[] = {{&header, sizeof header},
                            {(void *)head, head_size},
                            {(void *)tail, tail_size},
                            {(void *)zeros, padded(size) - size}};
    errno = EFBIG;
    journal->failed =
        journal->failed || size > UINT32_MAX || !write_parts(journal->descriptor, parts, COUNT_OF(parts));
    return !journal->failed;
}

void journal_close(struct journal *journal)
{
    if (journal->descriptor >= 0)
        close(journal->descriptor);
    *journal = (struct journal){.descriptor = -1, .failed = true};
}

struct journal_reader {
    int descriptor;
    uint64_t file_size; /* when last asked */
    uint64_t next;
    struct buffer window;
    uint64_t window_offset;
};

struct journal_reader *journal_open(const char *path, struct error *err)
{
    struct journal_reader *reader = calloc(1, sizeof *reader);
    if (reader && (reader->descriptor = open(path, O_RDONLY | O_CLOEXEC)) >= 0)
        return reader;
    error_set(err, "cannot read %s: %s", path, strerror(errno));
    free(reader);
    return NULL;
}

bool journal_read(struct journal_reader *reader, uint64_t offset, void *into, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(reader->descriptor, (char *)into + done, size - done, (off_t)(offset + done));
        if (got == 0 || (got < 0 && errno != EINTR))
            return false;
        done += got > 0 ? (size_t)got : 0;
    }
    return true;
}

static bool reaches(struct journal_reader *reader, uint64_t end)
{
    struct stat status;
    if (end > reader->file_size && fstat(reader->descriptor, &status) == 0)
        reader->file_size = (uint64_t)status.st_size;
    return end <= reader->file_size;
}

static const char *view(struct journal_reader *reader, uint64_t offset, size_t size)
{
    if (offset < reader->window_offset || offset + size > reader->window_offset + reader->window.length ||
        !reader->window.data) {
        if (!reaches(reader, offset + size))
            return NULL;
        uint64_t available = reader->file_size - offset;
        size_t wanted = size > READ_AHEAD ? size : available > READ_AHEAD ? READ_AHEAD : (size_t)available;
        buffer_truncate(&reader->window, 0);
        reader->window_offset = offset;
        void *room = buffer_extend(&reader->window, wanted);
        if (!room || !journal_read(reader, offset, room, wanted)) {
            buffer_free(&reader->window);
            return NULL;
        }
    }
    return reader->window.data + (offset - reader->window_offset);
}

bool journal_next(struct journal_reader *reader, struct frame *frame)
{
    struct frame_header header;
    const char *bytes = view(reader, reader->next, sizeof header);
    if (!bytes)
        return false;
    memcpy(&header, bytes, sizeof header);
    if (header.type == 0 || header.head_size > header.size)
        return false;
    uint64_t offset = reader->next + sizeof header;
    bool is_bulk = header.type == FRAME_RECORDS && header.size > header.head_size;
    if (!reaches(reader, offset + padded(header.size)) ||
        !(bytes = view(reader, offset, is_bulk ? header.head_size : header.size)))
        return false;
    *frame = (struct frame){header.type, header.size, header.head_size, bytes, offset};
    reader->next = offset + padded(header.size);
    return true;
}

void journal_reader_close(struct journal_reader *reader)
{
    close(reader->descriptor);
    buffer_free(&reader->window);
    free(reader);
}
