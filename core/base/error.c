#define NEUTRINO_BASE_ERROR_C
#include "base/error.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

bool error_vset(struct error *err, const char *format, va_list arguments)
{
    if (!err)
        return false;
    /* The arguments may point into the message that is being replaced. */
    struct error fresh;
    vsnprintf(fresh.message, sizeof fresh.message, format, arguments);
    *err = fresh;
    return false;
}

bool error_set(struct error *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    error_vset(err, format, arguments);
    va_end(arguments);
    return false;
}

bool error_prefix(struct error *err, const char *format, ...)
{
    if (!err)
        return false;
    struct error context;
    va_list arguments;
    va_start(arguments, format);
    error_vset(&context, format, arguments);
    va_end(arguments);
    return error_set(err, "%s: %s", context.message, err->message);
}

void warn_user(const char *format, ...)
{
    int saved_errno = errno;
    char line[4096] = "neutrino: ";
    size_t length = strlen(line);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + length, sizeof line - length - 1, format, arguments);
    va_end(arguments);
    length = strlen(line);
    line[length++] = '\n';
    while (write(STDERR_FILENO, line, length) < 0 && errno == EINTR)
        continue;
    errno = saved_errno;
}
