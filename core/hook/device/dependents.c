#include "hook/device/dependents.h"

_Atomic bool dependents_went_without_events;

void dependents_report_probed(void)
{
    static _Atomic bool is_reported;
    if (!atomic_exchange(&is_reported, true))
        recorder_remark("in a stream, a probed kernel does not overlap its neighbours by programmatic "
                        "dependent launch; leave it out with --exclude to keep the overlap");
}

void dependents_report_unforeseen(void)
{
    static _Atomic bool is_reported;
    if (!atomic_exchange(&is_reported, true))
        recorder_remark("a programmatic dependent launch was not foreseen, and so did not overlap the "
                        "kernel before it; those that follow that kernel later do");
}
