#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static bool fail(struct error *err, const char *action, const char *path)
{
    return error_set(err, "cannot %s %s: %s", action, path, strerror(errno));
}

bool file_read(const char *path, struct buffer *contents, struct error *err)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return fail(err, "read", path);
    struct stat status;
    size_t step = fstat(descriptor, &status) == 0 && status.st_size > 0 ? (size_t)status.st_size : 4096;
    ssize_t got;
    do {
        size_t length = contents->length;
        char *room = buffer_extend(contents, step);
        errno = ENOMEM;
        got = room ? read(descriptor, room, step) : -1;
        buffer_truncate(contents, length + (got > 0 ? (size_t)got : 0));
        step = 4096;
    } while (got > 0 || (got < 0 && errno == EINTR));
    bool ok = got == 0 || fail(err, "read", path);
    close(descriptor);
    return ok;
}

bool file_may_reach(uint64_t size)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || size <= limit.rlim_cur)
        return true;
    errno = EFBIG;
    return false;
}

bool file_write_all(int descriptor, const void *data, size_t size)
{
    struct stat status;
    if (fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) &&
        !file_may_reach((uint64_t)status.st_size + size))
        return false;
    for (const char *next = data; size > 0;) {
        ssize_t written = write(descriptor, next, size);
        if (written < 0 && errno == EINTR)
            continue;
        if (written <= 0)
            return false;
        next += written;
        size -= (size_t)written;
    }
    return true;
}

bool file_replace(const char *path, const void *data, size_t size, struct error *err)
{
    char temporary[PATH_MAX];
    snprintf(temporary, sizeof temporary, "%s.XXXXXX", path);
    int descriptor = mkostemp(temporary, O_CLOEXEC);
    if (descriptor < 0)
        return fail(err, "write", path);
    bool ok = file_write_all(descriptor, data, size);
    ok = close(descriptor) == 0 && ok && rename(temporary, path) == 0;
    if (!ok) {
        fail(err, "write", path);
        unlink(temporary);
    }
    return ok;
}

bool file_make_folders(const char *path, mode_t mode, struct error *err)
{
    char partial[PATH_MAX];
    size_t length = strlen(path);
    errno = length ? ENAMETOOLONG : ENOENT;
    if (length == 0 || length >= sizeof partial)
        return fail(err, "create", path);
    for (size_t end = 1; end <= length; end++) {
        if (end < length && path[end] != '/')
            continue;
        memcpy(partial, path, end);
        partial[end] = '\0';
        if (mkdir(partial, mode) != 0 && errno != EEXIST)
            return fail(err, "create", path);
    }
    struct stat status;
    errno = ENOTDIR;
    return (stat(path, &status) == 0 && S_ISDIR(status.st_mode)) || fail(err, "create", path);
}
