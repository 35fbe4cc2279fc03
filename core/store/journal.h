/* Append-only files of frames. They need no locks on disk, and whatever was appended survives a crash. */
#ifndef NEUTRINO_STORE_JOURNAL_H
#define NEUTRINO_STORE_JOURNAL_H

#include "base/error.h"
#include "store/frames.h"

#include <stddef.h>

/* The caller keeps threads from appending at once. */
struct journal {
    int descriptor;
    bool failed; /* after a failed write nothing more is appended, so the file ends there */
};

/* Fails if the file exists, with errno EEXIST. */
bool journal_create(struct journal *journal, const char *path, struct error *err);

/* Appends one frame made of two parts, either of which may be empty. False leaves the cause in errno. */
bool journal_append(struct journal *journal, enum frame_type type, const void *head, size_t head_size,
                    const void *tail, size_t tail_size);
void journal_close(struct journal *journal);

struct journal_reader;

/* The caller closes the result. NULL sets `err`. */
struct journal_reader *journal_open(const char *path, struct error *err);

/* False when no whole frame is left. The file may still be growing, so a later call may find one. */
bool journal_next(struct journal_reader *reader, struct frame *frame);
bool journal_read(struct journal_reader *reader, uint64_t offset, void *into, size_t size);
void journal_reader_close(struct journal_reader *reader);

#endif
