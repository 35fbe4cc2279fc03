/* Brings the Python layer into a Python process, and takes its plainer calls. */
#include "hook/python/python.h"

#include "hook/device/allocations.h"
#include "hook/device/unwritten.h"
#include "hook/record/session.h"
#include "image/origin.h"

#include <limits.h>
#include <stdlib.h>

/* It is there only in a program that is, or links, an interpreter. */
__attribute__((weak, visibility("default"))) void
Py_Initialize(void); /* NOLINT(readability-identifier-naming) */

/* The interpreter imports the sitecustomize.py that it finds first, which takes this entry out again. It is
 * put in here and not by `neutrino`, as a script in between may set PYTHONPATH afresh. */
__attribute__((constructor)) static void add_layer_to_path(void)
{
    char binary[PATH_MAX];
    if (!Py_Initialize || !getenv("NEUTRINO_RUN") || !script_own_binary(binary, sizeof binary))
        return;
    for (int up = 0; up <= HOOK_DEPTH && strrchr(binary, '/'); up++)
        *strrchr(binary, '/') = 0;
    const char *others = getenv("PYTHONPATH");
    struct buffer path = {0};
    buffer_printf(&path, "%s/share/neutrino/python", binary);
    bool is_there = others && !path.failed && text_starts(text_of(others), path.data);
    if (others && *others)
        buffer_printf(&path, ":%s", others);
    if (!is_there && !path.failed)
        setenv("PYTHONPATH", path.data, 1);
    buffer_free(&path);
}

struct early_notice {
    bool leaves_gap;
    char *message;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buffer early_notices;
static bool has_flushed;

static void write_notice(const char *message, bool leaves_gap)
{
    if (leaves_gap)
        recorder_notice(false, "%s", message);
    else
        recorder_remark(message);
}

static void keep_notice(const char *message, bool leaves_gap)
{
    struct early_notice *notice = buffer_extend(&early_notices, sizeof *notice);
    if (notice)
        *notice = (struct early_notice){leaves_gap, strdup(message)};
}

void neutrino_notice(const char *message, bool leaves_gap)
{
    pthread_mutex_lock(&lock);
    if (!has_flushed)
        keep_notice(message, leaves_gap);
    else if (recorder_has_started())
        write_notice(message, leaves_gap);
    pthread_mutex_unlock(&lock);
}

void neutrino_fail_run(const char *message)
{
    if (recorder_has_started())
        recorder_notice(true, "%s", message);
}

void python_flush_notices(void)
{
    pthread_mutex_lock(&lock);
    has_flushed = true;
    for (size_t i = 0; i < BUFFER_COUNT(early_notices, struct early_notice); i++) {
        struct early_notice *notice = &BUFFER_ITEMS(early_notices, struct early_notice)[i];
        if (notice->message)
            write_notice(notice->message, notice->leaves_gap);
        free(notice->message);
    }
    buffer_free(&early_notices);
    pthread_mutex_unlock(&lock);
}

void neutrino_note_host_operator(const char *name)
{
    if (recorder_is_on())
        recorder_append(FRAME_HOST_OPERATOR, NULL, 0, name, strlen(name));
}

void neutrino_remember_ptx(const char *cubin, size_t size, const char *ptx)
{
    struct error err;
    struct image *image = image_from_bytes(cubin, size, &err);
    origin_remember_ptx(image, ptx);
    image_free(image);
}

void neutrino_add_piece(uint64_t base, uint64_t bytes)
{
    allocations_add_piece(base, bytes);
}

void neutrino_note_written(uint64_t base, uint64_t bytes)
{
    unwritten_remove(base, bytes);
}

void neutrino_remove_piece(uint64_t base)
{
    allocations_remove_pieces(base, 1);
}
