#include "base/buffer.h"
#include "base/numbers.h"
#include "store/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LEAST_READ_AHEAD = 1 << 10, MOST_READ_AHEAD = 64 << 10 };

struct journal_reader {
    int descriptor;
    uint64_t file_size; /* when last asked */
    uint64_t next;
    uint64_t whole_end; /* the frames before it are known to be whole */
    size_t read_ahead;
    struct buffer window;
    uint64_t window_offset;
};

struct journal_reader *journal_open(const char *path, struct error *err)
{
    struct journal_reader *reader = calloc(1, sizeof *reader);
    struct stat status;
    /* Opening a named pipe would wait for a writer. */
    if (reader)
        reader->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool opened = reader && reader->descriptor >= 0;
    if (opened && fstat(reader->descriptor, &status) == 0 && S_ISREG(status.st_mode))
        return reader;
    error_set(err, "cannot read %s: %s", path, opened ? "it is not a regular file" : strerror(errno));
    if (opened)
        close(reader->descriptor);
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

static bool fill_window(struct journal_reader *reader, uint64_t offset, size_t size)
{
    buffer_truncate(&reader->window, 0);
    reader->window_offset = offset;
    void *room = buffer_extend(&reader->window, size);
    if (room && journal_read(reader, offset, room, size))
        return true;
    buffer_free(&reader->window);
    return false;
}

/* A writer stores a frame's header last, so the rest is to be trusted only if it is read after that. */
static bool find_whole_frames(struct journal_reader *reader)
{
    struct frame_header header;
    uint64_t start = reader->whole_end;
    if (!reaches(reader, start + sizeof header) ||
        !fill_window(reader, start,
                     smaller(reader->file_size - start, LEAST_READ_AHEAD + reader->read_ahead)))
        return false;
    while (reader->whole_end - start + sizeof header <= reader->window.length) {
        memcpy(&header, reader->window.data + (reader->whole_end - start), sizeof header);
        uint64_t end = reader->whole_end + sizeof header + frame_padded(header.size);
        if (header.type == 0 || header.head_size > header.size || !reaches(reader, end))
            break;
        reader->whole_end = end;
    }
    buffer_truncate(&reader->window, 0);
    reader->read_ahead = smaller(2 * (reader->whole_end - start), MOST_READ_AHEAD);
    return reader->whole_end > start;
}

static const char *view(struct journal_reader *reader, uint64_t offset, size_t size)
{
    if (offset < reader->window_offset || offset + size > reader->window_offset + reader->window.length ||
        !reader->window.data) {
        size_t ahead = smaller(reader->whole_end - offset, LEAST_READ_AHEAD + MOST_READ_AHEAD);
        if (!fill_window(reader, offset, larger(size, ahead)))
            return NULL;
    }
    return reader->window.data + (offset - reader->window_offset);
}

bool journal_next(struct journal_reader *reader, struct frame *frame)
{
    struct frame_header header;
    if (reader->next >= reader->whole_end && !find_whole_frames(reader))
        return false;
    const char *bytes = view(reader, reader->next, sizeof header);
    if (!bytes)
        return false;
    memcpy(&header, bytes, sizeof header);
    uint64_t offset = reader->next + sizeof header, end = offset + frame_padded(header.size);
    /* Whoever made the file may have lied about a struct's size, so at least all that we know of it is read.
     */
    bool is_bulk = header.type == FRAME_RECORDS && header.size > sizeof(struct frame_records);
    if (end > reader->whole_end)
        return false;
    bytes = view(reader, offset, is_bulk ? sizeof(struct frame_records) : header.size);
    if (!bytes)
        return false;
    *frame = (struct frame){header.type, header.size, header.head_size, bytes, offset};
    reader->next = end;
    return true;
}

void journal_reader_close(struct journal_reader *reader)
{
    close(reader->descriptor);
    buffer_free(&reader->window);
    free(reader);
}
