/* This process's two journal files. Everything here is safe to call from any thread. */
#ifndef NEUTRINO_HOOK_RECORD_RECORDER_H
#define NEUTRINO_HOOK_RECORD_RECORDER_H

#include "base/text.h"
#include "store/journal.h"

/* Whether this process belongs to a run and can record. The first call, made once CUDA works, opens the
 * files. */
bool recorder_is_on(void);

/* Likewise, but never opens them. */
extern _Atomic bool recorder_records;

extern _Atomic bool recorder_is_open;

/* This stays true when the disk fills up: no new work is taken then, but what the hook has in flight must
 * still end before its module, its context or the process does. */
static inline bool recorder_has_started(void)
{
    return recorder_is_open;
}

/* What is in flight is still recorded. */
void recorder_take_no_more(void);

/* After this the hook only forwards. */
void recorder_stop(void);

/* Stops, marks the journal as complete, and gives back the room that was set aside. A signal handler may call
 * it. */
void recorder_finish(void);

/* The files' path, less their extension. */
const char *recorder_path(void);

/* The run's folder. */
const char *recorder_run(void);

/* The values of --set, if the run's setup leaves some out; else NULL. */
const char *recorder_secret_settings(void);

/* Appends a frame to the file that holds its type. Returns how many frames of the type there are now. */
uint64_t recorder_append(enum frame_type type, const void *head, size_t head_size, const void *tail,
                         size_t tail_size);

/* A launch's frame in two steps, as in journal.h, under a raised thread_hook_depth. Unless the first gives
 * NULL, it holds the file's lock until the second. */
struct frame_launch *recorder_reserve_launch(uint32_t argument_bytes);
uint64_t recorder_commit_launch(uint32_t argument_bytes);

/* The number of a text, which is written the first time that it is seen. Equal texts need not have one
 * number. */
uint32_t recorder_text(struct text text);

/* A text whose number is looked up only once. */
struct constant_text {
    const char *text;
    _Atomic uint32_t number;
};

static inline uint32_t recorder_constant(struct constant_text *constant)
{
    uint32_t number = constant->number;
    if (!number) {
        number = recorder_text(text_of(constant->text));
        constant->number = number;
    }
    return number;
}

/* Leaves a message that tells of no gap in the run. */
void recorder_remark(const char *message);

/* Leaves a message for the report, which shows equal ones once. */
void recorder_notice(bool fails_run, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* For what could not be remembered, and leaves no other trace. */
void recorder_note_no_memory(void);

#endif
