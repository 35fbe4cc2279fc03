/* Ending a launch with a message that says where and why. */
#include "base/demangle.h"
#include "cpu/engine/state/machine.h"

#include <ctype.h>

enum { QUOTED_BYTES = 100, NAME_BYTES = 300 };

void thread_index(const struct warp *warp, uint32_t lane, uint32_t index[3])
{
    const uint32_t *shape = warp->worker->launch->request->block;
    uint32_t thread = warp->index * LANES + lane;
    index[0] = thread % shape[0];
    index[1] = thread / shape[0] % shape[1];
    index[2] = thread / shape[0] / shape[1];
}

/* "FILE:LINE, PTX line N" or what is known of it. */
static void describe_step(const struct launch *launch, const struct step *step, struct buffer *description)
{
    const struct ptx_statement *statement = step->statement;
    if (!statement) {
        buffer_add_string(description, "the start or end of a function");
        return;
    }
    const struct engine_unit *unit = &launch->request->kernel->module->units[step->unit];
    uint32_t line = statement->source.line;
    const char *file = line ? ptx_file_name(unit->ptx, statement->source.file) : NULL;
    if (file || (unit->locate && unit->locate(unit->context, statement->line, &file, &line)))
        buffer_printf(description, "%s:%u, ", file, line);
    buffer_printf(description, "PTX line %u", statement->line);
}

static void quote_on_one_line(struct text text, struct buffer *message)
{
    for (size_t i = 0; i < text.length && i < QUOTED_BYTES; i++) {
        if (!isspace((unsigned char)text.at[i]))
            buffer_append(message, &text.at[i], 1);
        else if (i && !isspace((unsigned char)text.at[i - 1]))
            buffer_add_string(message, " ");
    }
}

void launch_fail(struct launch *launch, enum engine_fault kind, const char *message)
{
    char readable[NAME_BYTES];
    const char *symbol = launch->request->kernel->name;
    const char *name = demangle(symbol, readable, sizeof readable) ? readable : symbol;
    pthread_mutex_lock(&launch->lock);
    if (launch->outcome->fault == ENGINE_OK) {
        launch->outcome->fault = kind;
        error_set(&launch->outcome->error, "kernel %.*s: %s", NAME_BYTES, name, message);
    }
    pthread_mutex_unlock(&launch->lock);
    launch->stopping = true;
}

void fault(struct warp *warp, uint32_t lane, enum engine_fault kind, const char *format, ...)
{
    struct launch *launch = warp->worker->launch;
    struct buffer message = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&message, format, arguments);
    va_end(arguments);

    uint32_t thread[3];
    const uint32_t *block = warp->block->id;
    thread_index(warp, lane, thread);
    buffer_printf(&message, "; in thread (%u,%u,%u) of block (%u,%u,%u), at ", thread[0], thread[1],
                  thread[2], block[0], block[1], block[2]);
    describe_step(launch, warp->step, &message);
    if (warp->step->statement) {
        buffer_add_string(&message, ": ");
        quote_on_one_line(warp->step->statement->text, &message);
    }
    launch_fail(launch, kind, buffer_text(&message).at);
    buffer_free(&message);
    longjmp(warp->worker->escape, 1);
}

void fault_out_of_memory(struct worker *worker)
{
    launch_fail(worker->launch, ENGINE_OUT_OF_MEMORY, "the host is out of memory");
    longjmp(worker->escape, 1);
}
