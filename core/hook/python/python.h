/* What the hook exports to the Python layer, which calls it through ctypes in
 * core/python/neutrino_layer/hook.py. The hook never calls back: a thread that took the interpreter's lock
 * inside a driver call could deadlock. */
#ifndef NEUTRINO_HOOK_PYTHON_PYTHON_H
#define NEUTRINO_HOOK_PYTHON_PYTHON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <wchar.h>

/* Each string may be NULL. They are as in struct frame_launch. */
struct launch_description {
    const char *label;
    const char *source;
    const char *tensors;
    uint32_t tensor_count;
};

/* How to walk one version of CPython's stack. Offsets are in bytes. */
struct python_layout {
    void *(*thread_state)(void);
    int (*line_at)(void *code, int offset);
    ptrdiff_t (*copy_string)(void *string, wchar_t *into, ptrdiff_t size);
    void *code_type;
    int32_t state_frame;  /* in a thread's state: its innermost frame, or what holds that */
    int32_t holder_frame; /* in that holder, or -1 if there is none */
    int32_t frame_caller;
    int32_t frame_code;
    int32_t frame_instruction;
    int32_t instruction_scale; /* the bytes in a unit of that, if it is an index; 0 if it is a pointer */
    int32_t code_instructions; /* in a code object: what such a pointer starts from */
    int32_t code_file;
};

/* Functions of the PyTorch that the process has loaded. Without the first two or the last, it goes without
 * operators or tensors. */
struct pytorch_functions {
    void *add_global_callback;
    void *record_function_name;
    void *cuda_allocator; /* the object */
};

#pragma GCC visibility push(default)

/* python.c. A message for the report, which has it only if the process goes on to use the device. */
void neutrino_notice(const char *message, bool leaves_gap);
void neutrino_fail_run(const char *message);
void neutrino_note_host_operator(const char *name);
void neutrino_remember_ptx(const char *cubin, size_t size, const char *ptx);
void neutrino_add_piece(uint64_t base, uint64_t bytes);
void neutrino_remove_piece(uint64_t base);
void neutrino_note_written(uint64_t base, uint64_t bytes);

/* attribution.c. The first holds for this thread until it is called with NULL. It borrows both arguments, and
 * the second is a uint64_t for each tensor. */
void neutrino_describe_launch(const struct launch_description *words, const char *addresses);
void neutrino_count_trials(int change);

/* python_frames.c. Borrows `layout` until it is called with NULL. */
void neutrino_read_frames(const struct python_layout *layout);

/* Frames of files that start so are not the user's. */
void neutrino_add_library(const wchar_t *prefix);

/* The user's line in this thread, or 0. */
int neutrino_user_line(void);

/* While it is lent, this thread's line stands for threads that have none, such as autograd's. */
void neutrino_lend_line(bool lends);

/* pytorch.c */
bool neutrino_follow_pytorch(const struct pytorch_functions *functions);

#pragma GCC visibility pop

/* Journals the notices that came before the session began. */
void python_flush_notices(void);

#endif
