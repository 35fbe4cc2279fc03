/* Brings device memory to the drain's thread, by copies on its own stream. */
#ifndef NEUTRINO_HOOK_DRAIN_FETCH_H
#define NEUTRINO_HOOK_DRAIN_FETCH_H

#include "hook/drain/job.h"

/* Waiting for a copy costs more than making one, so the memory that many jobs want is fetched at once. The
 * jobs are of one context, which is current. Returns how many of them that serves, which is at least one. */
size_t fetch_ahead(struct job *const *jobs, size_t count);

/* Before the `finish` of each of those, by its place among them. */
void fetch_turn_to(size_t index);

/* For a job's `finish`: at most CONTEXT_STAGING_BYTES, which are valid until the next call. NULL sets `err`.
 */
const char *fetch_bytes(struct context *context, CUdeviceptr address, uint64_t bytes, struct error *err);

#endif
