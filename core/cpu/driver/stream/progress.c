#include "cpu/driver/stream/progress.h"

#include "base/demangle.h"
#include "base/file.h"

#include <stdatomic.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define ERASE "\r\033[K"

enum { QUIET_CALLS = 20, WIDEST = 100, USUAL_WIDTH = 80, NAME_BYTES = 4096 };

/* 0 unless standard error is a terminal that the process may draw on, which a background job may not. */
static int terminal_width(void)
{
    struct winsize size;
    pid_t foreground = tcgetpgrp(STDERR_FILENO);
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0 || (foreground > 0 && foreground != getpgrp()))
        return 0;
    return size.ws_col == 0 ? USUAL_WIDTH : size.ws_col < WIDEST ? size.ws_col : WIDEST;
}

void progress_show(struct progress_line *line, uint64_t blocks_done, uint64_t blocks)
{
    static _Atomic uint64_t calls;
    int width = ++calls >= QUIET_CALLS ? terminal_width() : 0;
    if (width == 0)
        return;
    char readable[NAME_BYTES];
    const char *name = demangle(line->symbol, readable, sizeof readable) ? readable : line->symbol;
    /* A line that wrapped could not be erased, so it stops short of the last column. */
    char text[sizeof ERASE + WIDEST];
    size_t room = sizeof ERASE + (size_t)width - 1;
    size_t length = (size_t)snprintf(text, room, ERASE "neutrino: launch %lu, %lu of %lu blocks: %s",
                                     line->launch, blocks_done, blocks, name);
    line->shown |= file_write_all(STDERR_FILENO, text, length < room ? length : room - 1);
}

void progress_erase(struct progress_line *line)
{
    if (line->shown)
        file_write_all(STDERR_FILENO, ERASE, sizeof ERASE - 1);
    line->shown = false;
}
