/* Append-only files of frames. They need no locks on disk, and whatever was appended survives a crash. */
#ifndef NEUTRINO_STORE_JOURNAL_H
#define NEUTRINO_STORE_JOURNAL_H

#include "base/error.h"
#include "store/frames.h"

#include <stddef.h>
#include <string.h>

/* The caller keeps threads from appending at once. */
struct journal {
    int descriptor;
    bool failed;         /* after a failed write nothing more is appended, so the file ends there */
    bool may_map;        /* else each frame is a system call */
    bool has_spare_room; /* the file may go on past its frames, with zeros */
    uint64_t length;     /* of its frames */

    /* A shared mapping of the file's end, whose pages outlive the process as written ones do. */
    char *window;
    uint64_t window_start;
    uint64_t window_end;
};

static inline uint64_t frame_padded(uint64_t size)
{
    return (size + 7) & ~UINT64_C(7);
}

/* Of what follows a FRAME_RECORDS or a FRAME_RETURNED, whose `owner` is its map or its script. Never 0. */
uint32_t journal_checksum(uint64_t launch, uint32_t owner, const void *bytes, size_t size);

/* Fails if the file exists, with errno EEXIST. */
bool journal_create(struct journal *journal, const char *path, struct error *err);

/* Appends one frame: its struct, and what follows that. Either may be empty. False leaves the cause in errno,
 * and true leaves errno alone. */
bool journal_append(struct journal *journal, enum frame_type type, const void *head, size_t head_size,
                    const void *tail, size_t tail_size);

/* The same in two steps, for a caller that writes the frame in place. The first gives zeroed room for `size`
 * bytes, or NULL if journal_append is needed. */
static inline void *journal_reserve(const struct journal *journal, size_t size)
{
    uint64_t start = journal->length + sizeof(struct frame_header);
    return start + size <= journal->window_end ? journal->window + (start - journal->window_start) : NULL;
}

/* The header goes last and at once, so that neither a reader nor a crash can find half a frame. */
static inline void journal_commit(struct journal *journal, struct frame_header header)
{
    uint64_t word, *at = (uint64_t *)(void *)(journal->window + (journal->length - journal->window_start));
    memcpy(&word, &header, sizeof word);
    __atomic_store_n(at, word, __ATOMIC_RELEASE);
    journal->length += sizeof header + frame_padded(header.size);
}

/* Sets `write_error` in the FRAME_PROCESS that begins the journal, which takes no more room on the disk.
 * Another thread may be appending. */
void journal_note_write_error(const struct journal *journal, int cause);

/* Gives back the room that was set aside beyond the last frame. More may still be appended. */
void journal_trim(struct journal *journal);

/* Leaves the file as it is, so a forked child may call it. */
void journal_close(struct journal *journal);

struct journal_reader;

/* The caller closes the result. NULL sets `err`. */
struct journal_reader *journal_open(const char *path, struct error *err);

/* False when no whole frame is left. The file may still be growing, so a later call may find one. */
bool journal_next(struct journal_reader *reader, struct frame *frame);
bool journal_read(struct journal_reader *reader, uint64_t offset, void *into, size_t size);
void journal_reader_close(struct journal_reader *reader);

#endif
