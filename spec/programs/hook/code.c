/* Code that is made while the program runs. Each case adds 1 to COUNT elements. */
#include "hook.h"

static void run_image(const void *image)
{
    OK(cuModuleLoadData(&module, image));
    add(1, NULL);
    expect_all(1);
}

CASE(linked_by_the_driver)
{
    start();
    CUlinkState link = NULL;
    void *cubin = NULL;
    size_t size = 0;
    OK(cuLinkCreate(1, &(CUjit_option){CU_JIT_GENERATE_LINE_INFO}, (void *[]){(void *)1}, &link));
    OK(cuLinkAddFile(link, CU_JIT_INPUT_PTX, getenv("PTX"), 0, NULL, NULL));
    OK(cuLinkComplete(link, &cubin, &size));
    run_image(cubin);
    OK(cuLinkDestroy(link));
}

static char *architecture(char option[32])
{
    int major = 0, minor = 0;
    OK(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
    OK(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0));
    sprintf(option, "-arch=sm_%d%d", major, minor);
    return option;
}

/* A function of the toolkit's library that LIBRARY names. Each of them returns 0 for success. */
#define TOOL(name, ...) ((int (*)(__VA_ARGS__))dlsym(dlopen(getenv("LIBRARY"), RTLD_NOW), name))

static char output[1 << 20];

/* With two options, it has line information. */
static void *compile(int option_count)
{
    start();
    void *program = NULL;
    const char *options[] = {architecture((char[32]){0}), "-lineinfo"};
    OK(TOOL("nvrtcCreateProgram", void **, char *, char *, int, void *,
            void *)(&program, read_file(getenv("SOURCE")), "kernels.cu", 0, NULL, NULL));
    OK(TOOL("nvrtcCompileProgram", void *, int, const char **)(program, option_count, options));
    return program;
}

CASE(compiled_by_nvrtc)
{
    OK(TOOL("nvrtcGetCUBIN", void *, char *)(compile(2), output));
    run_image(output);
}

/* It saves the cubin as CUBIN. */
CASE(compiled_with_no_ptx)
{
    size_t size = 0;
    void *program = compile(1);
    OK(TOOL("nvrtcGetCUBINSize", void *, size_t *)(program, &size));
    OK(TOOL("nvrtcGetCUBIN", void *, char *)(program, output));
    FILE *file = fopen(getenv("CUBIN"), "wb");
    EXPECT(file && fwrite(output, size, 1, file) == 1 && fclose(file) == 0);
    run_image(output);
}

/* The default scope is where link-time binding looks. */
CASE(compiled_with_no_ptx_by_a_bound_call)
{
    EXPECT(dlopen(getenv("LIBRARY"), RTLD_NOW | RTLD_GLOBAL));
    int (*get_cubin)(void *, char *) = dlsym(RTLD_DEFAULT, "nvrtcGetCUBIN");
    OK(get_cubin(compile(1), output));
    run_image(output);
}

CASE(linked_by_nvjitlink)
{
    enum { INPUT_PTX = 2 };
    start();
    void *link = NULL;
    const char *options[] = {architecture((char[32]){0}), "-lineinfo"};
    OK(TOOL("nvJitLinkCreate", void **, unsigned, const char **)(&link, 2, options));
    OK(TOOL("nvJitLinkAddFile", void *, int, char *)(link, INPUT_PTX, getenv("PTX")));
    OK(TOOL("nvJitLinkComplete", void *)(link));
    OK(TOOL("nvJitLinkGetLinkedCubin", void *, void *)(link, output));
    run_image(output);
}
