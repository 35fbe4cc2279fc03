/* The driver's linker. */
#include "hook/code/linking.h"
#include "hook/driver/driver.h"

#include <stdio.h>

/* Options are noted as ptxas spells them. Those of one input are taken for the whole link. */
static void note_options(struct linking *linking, unsigned count, const CUjit_option *names, void **values)
{
    for (unsigned i = 0; linking && i < count; i++) {
        char option[32] = "";
        unsigned value = (unsigned)(uintptr_t)values[i];
        if (names[i] == CU_JIT_MAX_REGISTERS && value)
            snprintf(option, sizeof option, "-maxrregcount=%u", value);
        else if (names[i] == CU_JIT_OPTIMIZATION_LEVEL)
            snprintf(option, sizeof option, "-O%u", value);
        else if (names[i] == CU_JIT_CACHE_MODE && value == CU_JIT_CACHE_OPTION_CG)
            snprintf(option, sizeof option, "-dlcm=cg");
        linking->has_lto |= names[i] == CU_JIT_LTO && value;
        if (*option)
            linking_add_option(linking, option);
    }
}

#define WRAP_CREATE(function)                                                              \
    CUresult function(unsigned int numOptions, CUjit_option *options, void **optionValues, \
                      CUlinkState *stateOut)                                               \
    {                                                                                      \
        CUresult result = FORWARD(function, numOptions, options, optionValues, stateOut);  \
        if (result == CUDA_SUCCESS)                                                        \
            note_options(linking_start(*stateOut), numOptions, options, optionValues);     \
        return result;                                                                     \
    }

#define WRAP_ADD_DATA(function)                                                                          \
    CUresult function(CUlinkState state, CUjitInputType type, void *data, size_t size, const char *name, \
                      unsigned int numOptions, CUjit_option *options, void **optionValues)               \
    {                                                                                                    \
        CUresult result =                                                                                \
            FORWARD(function, state, type, data, size, name, numOptions, options, optionValues);         \
        struct linking *linking = result == CUDA_SUCCESS ? linking_find(state) : NULL;                   \
        linking_add_data(linking, (int)type, data, size, name);                                          \
        note_options(linking, numOptions, options, optionValues);                                        \
        return result;                                                                                   \
    }

#define WRAP_ADD_FILE(function)                                                                          \
    CUresult function(CUlinkState state, CUjitInputType type, const char *path, unsigned int numOptions, \
                      CUjit_option *options, void **optionValues)                                        \
    {                                                                                                    \
        CUresult result = FORWARD(function, state, type, path, numOptions, options, optionValues);       \
        struct linking *linking = result == CUDA_SUCCESS ? linking_find(state) : NULL;                   \
        linking_add_file(linking, (int)type, path);                                                      \
        note_options(linking, numOptions, options, optionValues);                                        \
        return result;                                                                                   \
    }

WRAP_CREATE(cuLinkCreate)
WRAP_CREATE(cuLinkCreate_v2)
WRAP_ADD_DATA(cuLinkAddData)
WRAP_ADD_DATA(cuLinkAddData_v2)
WRAP_ADD_FILE(cuLinkAddFile)
WRAP_ADD_FILE(cuLinkAddFile_v2)

CUresult cuLinkComplete(CUlinkState state, void **cubinOut, size_t *sizeOut)
{
    CUresult result = FORWARD(cuLinkComplete, state, cubinOut, sizeOut);
    if (result == CUDA_SUCCESS && cubinOut)
        linking_complete(linking_find(state), *cubinOut);
    return result;
}

CUresult cuLinkDestroy(CUlinkState state)
{
    linking_end(state);
    return FORWARD(cuLinkDestroy, state);
}
