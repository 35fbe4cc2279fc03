/* The wording of the common errors, which the driver and the runtime number alike. */
#ifndef NEUTRINO_CPU_ERROR_TEXT_H
#define NEUTRINO_CPU_ERROR_TEXT_H

#include "base/text.h"

static inline const char *error_text(int code, const char *fallback)
{
    static const struct {
        int code;
        const char *text;
    } texts[] = {
        {0, "no error"},
        {1, "invalid argument"},
        {2, "out of memory"},
        {3, "initialization error"},
        {4, "driver shutting down"},
        {9, "invalid configuration argument"},
        {12, "invalid pitch argument"},
        {13, "invalid device symbol"},
        {21, "invalid copy direction for memcpy"},
        {98, "invalid device function"},
        {100, "no CUDA-capable device is detected"},
        {101, "invalid device ordinal"},
        {200, "device kernel image is invalid"},
        {201, "invalid device context"},
        {209, "no kernel image is available for execution on the device"},
        {218, "a PTX JIT compilation failed"},
        {222, "the provided PTX was compiled with an unsupported toolchain"},
        {301, "file not found"},
        {400, "invalid resource handle"},
        {500, "named symbol not found"},
        {600, "device not ready"},
        {700, "an illegal memory access was encountered"},
        {701, "too many resources requested for launch"},
        {702, "the launch timed out and was terminated"},
        {709, "context is destroyed"},
        {710, "device-side assert triggered"},
        {715, "an illegal instruction was encountered"},
        {716, "misaligned address"},
        {717, "operation not supported on global/shared address space"},
        {718, "invalid program counter"},
        {719, "unspecified launch failure"},
        {720, "too many blocks in cooperative launch"},
        {800, "operation not permitted"},
        {801, "operation not supported"},
        {900, "operation not permitted when stream is capturing"},
        {901, "operation failed due to a previous error during capture"},
        {999, "unknown error"},
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        if (texts[i].code == code)
            return texts[i].text;
    return fallback;
}

#endif
