#ifndef NEUTRINO_HOOK_NVRTC_H
#define NEUTRINO_HOOK_NVRTC_H

#include "hook/toolkit.h"

#define nvrtc_wrapper_for(real) toolkit_wrapper_for("nvrtcGetCUBIN", real)

#endif
