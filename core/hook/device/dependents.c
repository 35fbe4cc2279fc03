#include "hook/device/dependents.h"

_Atomic bool dependents_were_spared;

void dependents_report(bool by_probes)
{
    static _Atomic bool is_reported[2];
    if (atomic_exchange(&is_reported[by_probes], true))
        return;
    recorder_remark(by_probes
                        ? "in a stream, a probed kernel does not overlap its neighbours by programmatic "
                          "dependent launch; leave it out with --exclude to keep the overlap"
                        : "a programmatic dependent launch was not foreseen, and so did not overlap the "
                          "kernel before it; those that follow that kernel later do");
}
