#include "hook/launch/choose.h"

#include "hook/capture/capture.h"
#include "hook/launch/arguments.h"
#include "hook/record/ranges.h"
#include "hook/record/session.h"

static void attribute(struct launch *launch)
{
    struct frame_launch *frame = &launch->frame;
    frame->is_trial = attribution_is_trial();
    launch->is_uncounted = frame->is_trial && !session.probes_trials;
    if (!launch->attribution) {
        launch->own_attribution = attribution_of_thread();
        launch->attribution = launch->own_attribution;
    }
    const struct attribution *attribution = launch->attribution;
    if (!attribution)
        return;
    frame->file = attribution->file;
    frame->line = attribution->line;
    frame->operator_name = attribution->operator_name;
    frame->label = attribution->label;
    frame->source = attribution->source;
    frame->tensors = attribution->tensors;
    if (attribution->tensor_count && (session.wants_launch || (session.probe_count && !launch->is_uncounted)))
        frame->tensor_places = recorder_text((struct text){
            (const char *)attribution->places, attribution->tensor_count * sizeof *attribution->places});
}

static void describe(struct launch *launch)
{
    launch->shape = kernel_shape(launch->kernel, &launch->call->shape);
    const struct launch_shape *shape = &launch->shape;
    struct frame_launch *frame = &launch->frame;
    frame->kernel = launch->kernel->number;
    frame->shared = shape->shared;
    frame->cooperative = shape->cooperative;
    frame->programmatic = launch->call->issue_in_order != NULL;
    memcpy(frame->cluster, shape->cluster, sizeof frame->cluster);
    memcpy(frame->grid, shape->grid, sizeof frame->grid);
    memcpy(frame->block, shape->block, sizeof frame->block);
    frame->range = ranges_innermost();
    if (attribution_is_on)
        attribute(launch);
}

/* Returns the number that --launch selects it by, or 0 if it is a trial or is outside the --range. */
static uint64_t count(struct launch *launch)
{
    struct kernel *kernel = launch->kernel;
    if (launch->is_uncounted) {
        launch->frame.nth = ++kernel->trials;
        return 0;
    }
    launch->frame.nth = ++kernel->launches;
    if (!session.range)
        return launch->frame.nth;
    launch->is_in_range = ranges_include(session.range);
    return launch->is_in_range ? ++kernel->launches_in_range : 0;
}

void launch_uncount(const struct launch *launch)
{
    if (launch->is_uncounted)
        launch->kernel->trials--;
    else
        launch->kernel->launches--;
    if (launch->is_in_range)
        launch->kernel->launches_in_range--;
}

/* Lua applies -k and --exclude, and then the `launch` callbacks, which may also give a label. */
static bool ask_lua(struct launch *launch, bool is_selected)
{
    struct script_launch question = {&launch->frame, launch->arguments, launch_argument_bytes(launch),
                                     .chosen = is_selected};
    session_lock();
    session_call("launch", &question);
    if (question.label)
        launch->frame.label = recorder_text((struct text){question.label, question.label_size});
    session_unlock();
    launch->frame.is_light = question.is_light && session.costly_scripts;
    return question.chosen;
}

/* For scripts that have no `launch` callback. The answer is then the same for all of a kernel's launches that
 * have no label, so it is kept. */
static bool has_chosen_name(struct launch *launch)
{
    if (!session.chooses_kernels)
        return true;
    if (launch->frame.label)
        return ask_lua(launch, true);
    if (launch->kernel->chosen < 0)
        launch->kernel->chosen = ask_lua(launch, true);
    return launch->kernel->chosen != 0;
}

void launch_choose(struct launch *launch, enum obstacle obstacle)
{
    describe(launch);
    uint64_t position = count(launch);
    bool is_selected = position >= session.first_launch && position <= session.last_launch;
    bool chosen =
        session.wants_launch ? ask_lua(launch, is_selected) : has_chosen_name(launch) && is_selected;
    launch->frame.is_light |= launch->kernel->has_children && session.costly_scripts;
    launch->frame.chosen = chosen && session.probe_count > 0;
    if (capture_is_wanted && obstacle != OBSTACLE_OTHER_CONTEXT)
        launch->captured = capture_claim(launch, chosen);
}
