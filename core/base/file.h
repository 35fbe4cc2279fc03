#ifndef NEUTRINO_BASE_FILE_H
#define NEUTRINO_BASE_FILE_H

#include "base/buffer.h"
#include "base/error.h"

#include <stdint.h>
#include <sys/types.h>

/* Appends the whole file to `contents`. */
bool file_read(const char *path, struct buffer *contents, struct error *err);

/* Whether `ulimit -f` lets a file be this long; else errno is EFBIG. A write past it would raise SIGXFSZ,
 * which ends the process. */
bool file_may_reach(uint64_t size);

/* Appends, through short writes and signals. False leaves the cause in errno. */
bool file_write_all(int descriptor, const void *data, size_t size);

/* Readers see the old file or the new one, never a part. */
bool file_replace(const char *path, const void *data, size_t size, struct error *err);

/* Like `mkdir -p`. */
bool file_make_folders(const char *path, mode_t mode, struct error *err);

#endif
