#ifndef NEUTRINO_HOOK_ENTRY_NVTX_H
#define NEUTRINO_HOOK_ENTRY_NVTX_H

#include "base/buffer.h"

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

/* The text of a message of any type, which is valid until `scratch` is freed. */
struct text nvtx_message(int type, nvtxMessageValue_t message, struct buffer *scratch);

#endif
