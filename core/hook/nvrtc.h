/* NVRTC's cubins hold no PTX, but NVRTC has it. It is kept on disk under the cubin's hash, because programs
 * cache their cubins and load them in later runs. */
#ifndef NEUTRINO_HOOK_NVRTC_H
#define NEUTRINO_HOOK_NVRTC_H

#include "image/image.h"

/* What dlsym should answer when it has found nvrtcGetCUBIN at `real`. */
void *nvrtc_wrapper_for(void *real);

/* A copy of `code` with the PTX that its cubin was compiled from, or NULL if that is not known. It borrows
 * from `code`, and the caller frees it. */
struct image_code *nvrtc_recall(const struct image_code *code);

#endif
