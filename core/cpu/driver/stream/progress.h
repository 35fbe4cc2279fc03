/* The line that a terminal shows while a long kernel runs. */
#ifndef NEUTRINO_CPU_DRIVER_STREAM_PROGRESS_H
#define NEUTRINO_CPU_DRIVER_STREAM_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

struct progress_line {
    const char *symbol;
    uint64_t launch;
    bool shown;
};

/* To be called about ten times a second. It shows nothing until the process's kernels have taken two seconds.
 */
void progress_show(struct progress_line *line, uint64_t blocks_done, uint64_t blocks);
void progress_erase(struct progress_line *line);

#endif
