/* mark_touches FILE KERNEL: prints the PTX with which a capture learns what its kernel touches. */
#include "base/file.h"
#include "replay/touches.h"

#include <stdio.h>

int main(int argc, char **argv)
{
    enum { REGIONS = 5 };
    struct buffer ptx = {0}, marked = {0};
    struct error err = {"expected a file and a kernel"};
    bool ok = argc == 3 && file_read(argv[1], &ptx, &err) &&
              touches_mark(buffer_text(&ptx), argv[2], REGIONS, &marked, &err);
    fputs(ok ? marked.data : err.message, ok ? stdout : stderr);
    buffer_free(&ptx);
    buffer_free(&marked);
    return !ok;
}
