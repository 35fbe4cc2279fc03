/* A launch seldom holds the interpreter's lock, and must not take it. But only a thread itself changes its
 * frames, and it is here. So they are read in place, with functions that neither allocate nor count
 * references. */
#include "hook/python/python_frames.h"

#include "base/wide.h"
#include "hook/python/attribution.h"
#include "hook/python/python.h"
#include "hook/record/session.h"

#include <stdlib.h>

enum { LONGEST_PATH = 1024, MOST_LIBRARIES = 64, TYPE_OFFSET = 8, REFERENCE_TAGS = 3 };

static _Atomic(const struct python_layout *) layout;

/* Only added to, and under the interpreter's lock. */
static const wchar_t *libraries[MOST_LIBRARIES];
static size_t library_lengths[MOST_LIBRARIES];
static _Atomic size_t library_count;

static _Atomic uint64_t lent_line;

struct frame_line {
    wchar_t file[LONGEST_PATH];
    int number;
};

void neutrino_read_frames(const struct python_layout *given)
{
    layout = given;
    attribution_is_on = true;
}

static bool is_library(const wchar_t *file, size_t length)
{
    for (size_t i = 0, count = library_count; i < count; i++)
        if (library_lengths[i] <= length && wmemcmp(file, libraries[i], library_lengths[i]) == 0)
            return true;
    return false;
}

void neutrino_add_library(const wchar_t *prefix)
{
    size_t count = library_count, length = wcslen(prefix);
    if (count == MOST_LIBRARIES || is_library(prefix, length))
        return;
    libraries[count] = wcsdup(prefix);
    library_lengths[count] = length;
    if (libraries[count])
        library_count++;
}

static char *pointer_at(const char *object, int32_t offset)
{
    char *pointer;
    memcpy(&pointer, object + offset, sizeof pointer);
    return pointer;
}

/* NULL for the frames that the interpreter makes for itself. */
static char *code_of(const struct python_layout *python, const char *frame)
{
    char *reference = pointer_at(frame, python->frame_code);
    char *code = reference ? reference - ((uintptr_t)reference & REFERENCE_TAGS) : NULL;
    return code && pointer_at(code, TYPE_OFFSET) == python->code_type ? code : NULL;
}

static int instruction_offset(const struct python_layout *python, const char *frame, const char *code)
{
    if (!python->instruction_scale)
        return (int)(pointer_at(frame, python->frame_instruction) - (code + python->code_instructions));
    int index;
    memcpy(&index, frame + python->frame_instruction, sizeof index);
    return index * python->instruction_scale;
}

static bool find_user_line(struct frame_line *line)
{
    const struct python_layout *python = layout;
    const char *state = python ? python->thread_state() : NULL;
    const char *frame = state ? pointer_at(state, python->state_frame) : NULL;
    if (frame && python->holder_frame >= 0)
        frame = pointer_at(frame, python->holder_frame);
    for (; frame; frame = pointer_at(frame, python->frame_caller)) {
        char *code = code_of(python, frame);
        ptrdiff_t length =
            code ? python->copy_string(pointer_at(code, python->code_file), line->file, LONGEST_PATH - 1) : 0;
        if (length <= 0 || is_library(line->file, (size_t)length))
            continue;
        line->file[length] = 0;
        line->number = python->line_at(code, instruction_offset(python, frame, code));
        return line->number > 0;
    }
    return false;
}

int neutrino_user_line(void)
{
    struct frame_line line;
    return find_user_line(&line) ? line.number : 0;
}

struct python_line python_user_line(void)
{
    struct frame_line line;
    if (!find_user_line(&line)) {
        uint64_t lent = lent_line;
        return (struct python_line){(uint32_t)(lent >> 32), (uint32_t)lent};
    }
    struct buffer file = {0};
    wide_to_utf8(&file, line.file);
    struct python_line found = {recorder_text(buffer_text(&file)), (uint32_t)line.number};
    buffer_free(&file);
    return found;
}

/* Loans nest, as when a checkpoint's backward pass runs inside another. */
void neutrino_lend_line(bool lends)
{
    static _Atomic int loans;
    if (!lends) {
        if (--loans == 0)
            lent_line = 0;
        return;
    }
    loans++;
    if (session_is_running && recorder_records) {
        struct python_line line = python_user_line();
        lent_line = (uint64_t)line.file << 32 | line.number;
    }
}
