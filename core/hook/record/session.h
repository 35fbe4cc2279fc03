/* The run's scripts inside the program, from its first use of the device to its exit. */
#ifndef NEUTRINO_HOOK_RECORD_SESSION_H
#define NEUTRINO_HOOK_RECORD_SESSION_H

#include "base/hash.h"
#include "hook/driver/thread.h"
#include "hook/record/recorder.h"
#include "script/script.h"

/* lib/neutrino/libneutrino.so is this far below its prefix. */
enum { HOOK_DEPTH = 2 };

/* Constant once session_is_on has returned true. */
extern struct script_settings session;

extern _Atomic bool session_is_running;

/* Starts every part of the hook, once. It is the only call that goes up to entry/, so it goes through a
 * pointer. That is a constant, as another library's constructor may use CUDA before ours has run. */
extern bool (*const session_start)(void);

/* For session_start: fills `session`. */
bool session_load_scripts(struct error *err);

/* The first call loads the scripts. */
static inline bool session_is_on(void)
{
    return session_is_running ? recorder_records : session_start();
}

/* Whether the process has begun to exit, and has saved its last result. */
extern _Atomic bool session_has_exited;

/* One lock covers Lua, and the parsing and splicing that calls into it. No driver call is made under it. */
void session_lock(void);
void session_unlock(void);

/* Calls a function of lua/neutrino/hook.lua, with the lock held. A failure fails the run. */
bool session_call(const char *function, void *argument);

/* Of everything but a kernel's own code that decides what it is spliced into. */
struct hash128 session_fingerprint(void);

/* By the host's clock, since the run began. */
static inline int64_t session_now_ns(void)
{
    return thread_real_time_ns() - (int64_t)session.started_ns;
}

#endif
