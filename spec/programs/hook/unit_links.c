/* Links unit_kernels.cu and unit_device.cu while it runs, checks what the kernels compute, and prints
 * "VALUE CALLS THREADS" as unit_main.cu does.
 *
 * INPUTS lists files, with a colon after each; those that end in .cu go through NVRTC first. With IN_MEMORY
 * set they are passed as data. OPTION is one more for nvJitLink. The cubin is saved as CUBIN, if that is set.
 */
#include "hook.h"

#include <nvJitLink.h>
#include <nvrtc.h>

enum { LARGEST = 1 << 20 };

struct input {
    char *path; /* NULL to pass the bytes */
    const char *ending;
    char bytes[LARGEST];
    size_t size;
};

static char architecture[32];

static void begin(void)
{
    int major = 0, minor = 0;
    start();
    OK(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
    OK(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0));
    sprintf(architecture, "-arch=sm_%d%d", major, minor);
}

static void compile(struct input *input)
{
    nvrtcProgram program = NULL;
    const char *option = getenv("OPTION");
    bool for_lto = option && strcmp(option, "-lto") == 0;
    const char *options[] = {architecture, "-rdc=true", "-dlto"};
    OK(nvrtcCreateProgram(&program, input->bytes, strrchr(input->path, '/') + 1, 0, NULL, NULL));
    OK(nvrtcCompileProgram(program, 2 + for_lto, options));
    OK((for_lto ? nvrtcGetLTOIRSize : nvrtcGetCUBINSize)(program, &input->size));
    OK((for_lto ? nvrtcGetLTOIR : nvrtcGetCUBIN)(program, input->bytes));
    OK(nvrtcDestroyProgram(&program));
    input->path = NULL;
}

static struct input *next_input(void)
{
    static char *rest;
    static struct input input;
    rest = rest ? rest : getenv("INPUTS");
    if (!rest || !*rest)
        return NULL;
    memset(&input, 0, sizeof input);
    input.path = strsep(&rest, ":");
    input.ending = strrchr(input.path, '.');
    FILE *file = fopen(input.path, "rb");
    EXPECT(file && (input.size = fread(input.bytes, 1, LARGEST, file)) < LARGEST && fclose(file) == 0);
    if (strcmp(input.ending, ".cu") == 0)
        compile(&input);
    else if (getenv("IN_MEMORY"))
        input.path = NULL;
    return &input;
}

static CUdeviceptr variable(const char *name)
{
    CUdeviceptr address = 0;
    OK(cuModuleGetGlobal(&address, NULL, module, name));
    return address;
}

static void run(const void *cubin, size_t size)
{
    const char *path = getenv("CUBIN");
    FILE *file = size && path ? fopen(path, "wb") : NULL;
    EXPECT(!file || (fwrite(cubin, size, 1, file) == 1 && fclose(file) == 0));
    int host[33], threads = 0;
    CUdeviceptr last = data + 32 * sizeof(int);
    OK(cuModuleLoadData(&module, cubin));
    OK(cuMemcpyHtoD(variable("weights") + 3 * sizeof(int), &(int){5}, sizeof(int)));
    OK(cuLaunchKernel(kernel("calling"), 1, 1, 1, 32, 1, 1, 0, NULL, (void *[]){&data}, NULL));
    OK(cuLaunchKernel(kernel("alone"), 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&last}, NULL));
    OK(cuMemcpyDtoH(host, data, sizeof host));
    OK(cuMemcpyDtoH(&threads, variable("total"), sizeof threads));
    for (int i = 0; i < 32; i++)
        EQUAL(2 * (i * (i % 4 == 3 ? 5 : i % 4 + 1) + 100) + 7, host[i]);
    printf("%d %d %d\n", host[31], host[32], threads);
}

static CUjitInputType type_of(const struct input *input)
{
    static const char *const endings[] = {[CU_JIT_INPUT_PTX] = ".ptx",
                                          [CU_JIT_INPUT_FATBINARY] = ".fatbin",
                                          [CU_JIT_INPUT_OBJECT] = ".o",
                                          [CU_JIT_INPUT_LIBRARY] = ".a"};
    for (CUjitInputType type = CU_JIT_INPUT_PTX; type <= CU_JIT_INPUT_LIBRARY; type++)
        if (strcmp(input->ending, endings[type]) == 0)
            return type;
    return CU_JIT_INPUT_CUBIN;
}

CASE(cuLink)
{
    CUlinkState link = NULL;
    void *cubin = NULL;
    size_t size = 0;
    begin();
    OK(cuLinkCreate(0, NULL, NULL, &link));
    for (struct input *input; (input = next_input());)
        OK(input->path
               ? cuLinkAddFile(link, type_of(input), input->path, 0, NULL, NULL)
               : cuLinkAddData(link, type_of(input), input->bytes,
                               input->size + (type_of(input) == CU_JIT_INPUT_PTX), NULL, 0, NULL, NULL));
    OK(cuLinkComplete(link, &cubin, &size));
    run(cubin, size);
    OK(cuLinkDestroy(link));
}

CASE(nvJitLink)
{
    static char cubin[LARGEST];
    nvJitLinkHandle link = NULL;
    size_t size = 0;
    begin();
    const char *options[] = {architecture, getenv("OPTION")};
    OK(nvJitLinkCreate(&link, options[1] ? 2 : 1, options));
    for (struct input *input; (input = next_input());) {
        nvJitLinkInputType type =
            strcmp(input->ending, ".a") == 0 ? NVJITLINK_INPUT_LIBRARY : NVJITLINK_INPUT_ANY;
        OK(input->path ? nvJitLinkAddFile(link, type, input->path)
                       : nvJitLinkAddData(link, type, input->bytes, input->size, "input"));
    }
    OK(nvJitLinkComplete(link));
    OK(nvJitLinkGetLinkedCubinSize(link, &size));
    OK(nvJitLinkGetLinkedCubin(link, cubin));
    OK(nvJitLinkDestroy(&link));
    run(cubin, size);
}

CASE(saved)
{
    start();
    run(read_file(getenv("CUBIN")), 0);
}
