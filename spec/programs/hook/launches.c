/* Every route to a launch. Unless it says otherwise, a case adds 1, 2, 3... to COUNT elements. */
#include "hook.h"

typedef __typeof__(cuLaunchKernel) launch_function;
typedef __typeof__(cuLaunchKernelEx) configured_function;
typedef __typeof__(cuLaunchCooperativeKernel) cooperative_function;

static void add_through(void *launch, int amount)
{
    OK(((launch_function *)launch)(kernel("add"), GRID, 1, 1, BLOCK, 1, 1, 0, NULL,
                                   ARGUMENTS(data, COUNT, amount), NULL));
    OK(cuCtxSynchronize());
}

static void *look_up(const char *name, int flags)
{
    void *address = NULL;
    OK(cuGetProcAddress(name, &address, 12000, flags, NULL));
    return address;
}

CASE(lookups)
{
    start();
    add(1, NULL);
    add_through(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernel"), 2);
    add_through(dlsym(RTLD_DEFAULT, "cuLaunchKernel"), 3);
    add_through(look_up("cuLaunchKernel", CU_GET_PROC_ADDRESS_LEGACY_STREAM), 4);
    expect_all(10);
}

CASE(calls)
{
    start();
    CUfunction function = kernel("add");
    CUlaunchAttribute priority = {.id = CU_LAUNCH_ATTRIBUTE_PRIORITY};
    CUlaunchConfig config = {GRID, 1, 1, BLOCK, 1, 1, 0, NULL, &priority, 1};
    int amount = 0;
    for (int flags = CU_GET_PROC_ADDRESS_LEGACY_STREAM;
         flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM; flags++) {
        add_through(look_up("cuLaunchKernel", flags), ++amount);
        configured_function *configured = look_up("cuLaunchKernelEx", flags);
        OK(configured(&config, function, ARGUMENTS(data, COUNT, ++amount), NULL));
        cooperative_function *cooperative = look_up("cuLaunchCooperativeKernel", flags);
        OK(cooperative(function, GRID, 1, 1, BLOCK, 1, 1, 0, NULL, ARGUMENTS(data, COUNT, ++amount)));
    }
    struct {
        CUdeviceptr data;
        int count, amount;
    } packed = {data, COUNT, 7};
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE,
                     &(size_t){sizeof packed}, CU_LAUNCH_PARAM_END};
    OK(cuLaunchKernel(function, GRID, 1, 1, BLOCK, 1, 1, 0, NULL, NULL, extra));
    packed.amount = 8;
    OK(cuLaunchKernelEx(&config, function, NULL, extra));
    expect_all(36);
}

CASE(modules)
{
    start();
    CUmodule loaded[4] = {module};
    char *image = read_file(getenv("KERNELS"));
    OK(cuModuleLoadData(&loaded[1], image));
    OK(cuModuleLoadFatBinary(&loaded[2], image));
    OK(cuModuleLoadDataEx(&loaded[3], image, 1, &(CUjit_option){CU_JIT_MAX_REGISTERS},
                          (void *[]){(void *)32}));
    memset(image, 0, 4096);
    for (int i = 0; i < 4; i++)
        OK(apply(function_of(loaded[i], "add"), data, COUNT, i + 1, NULL));

    CUfunction all[16];
    unsigned count = 0;
    const char *name = NULL;
    OK(cuModuleLoad(&module, getenv("KERNELS")));
    OK(cuModuleGetFunctionCount(&count, module));
    OK(cuModuleEnumerateFunctions(all, count, module));
    for (unsigned i = 0; i < count; i++) {
        OK(cuFuncGetName(&name, all[i]));
        if (strcmp(name, "add") == 0)
            OK(apply(all[i], data, COUNT, 5, NULL));
    }
    expect_all(15);
}

static CUlibrary new_library(void)
{
    CUlibrary library = NULL;
    OK(cuLibraryLoadFromFile(&library, getenv("KERNELS"), NULL, NULL, 0, NULL, NULL, 0));
    return library;
}

CASE(libraries)
{
    start();
    CUlibrary library = NULL;
    CUkernel handle = NULL, all[16];
    CUfunction function = NULL;
    OK(cuLibraryLoadData(&library, read_file(getenv("KERNELS")), NULL, NULL, 0, NULL, NULL, 0));
    OK(cuLibraryGetKernel(&handle, library, "add"));
    OK(apply((CUfunction)handle, data, COUNT, 1, NULL));
    OK(cuKernelGetFunction(&function, handle));
    OK(apply(function, data, COUNT, 2, NULL));
    OK(cuLibraryGetModule(&module, new_library()));
    add(3, NULL);

    unsigned count = 0;
    const char *name = NULL;
    library = new_library();
    OK(cuLibraryGetKernelCount(&count, library));
    OK(cuLibraryEnumerateKernels(all, count, library));
    for (unsigned i = 0; i < count; i++) {
        OK(cuKernelGetName(&name, all[i]));
        if (strcmp(name, "add") == 0)
            OK(apply((CUfunction)all[i], data, COUNT, 4, NULL));
    }
    expect_all(10);
}

static CUresult stage(void *function, int kilobytes, int amount)
{
    return cuLaunchKernel(function, 1, 1, 1, COUNT, 1, 1, kilobytes * 1024, NULL,
                          ARGUMENTS(data, kilobytes * 256, amount), NULL);
}

CASE(attributes)
{
    const CUfunction_attribute limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    start();
    CUfunction function = kernel("staged");
    OK(stage(function, 1, 1));
    EXPECT(stage(function, 60, 100) != CUDA_SUCCESS);
    OK(cuFuncSetAttribute(function, limit, 60 * 1024));
    OK(stage(function, 60, 2));
    OK(cuFuncSetAttribute(function, limit, 2 * 1024));
    EXPECT(stage(function, 60, 100) != CUDA_SUCCESS);

    CUkernel handle = NULL;
    OK(cuLibraryGetKernel(&handle, new_library(), "staged"));
    OK(stage(handle, 1, 3));
    OK(cuKernelSetAttribute(limit, 60 * 1024, handle, 0));
    OK(stage(handle, 60, 4));
    expect_all(10);
}

CASE(largest_block)
{
    start();
    CUdeviceptr wide = zeros(1024);
    OK(cuLaunchKernel(kernel("add"), 1, 1, 1, 1024, 1, 1, 0, NULL, ARGUMENTS(wide, 1024, 1), NULL));
    expect_range(wide, 0, 1024, 1);
}

/* Prints how many stores it made. */
CASE(fullest_cooperative_launch)
{
    start();
    int blocks = 0, multiprocessors = 0;
    OK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel("add"), 256, 0));
    OK(cuDeviceGetAttribute(&multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0));
    int grid = blocks * multiprocessors, count = grid * 256;
    CUdeviceptr wide = zeros(count);
    OK(cuLaunchCooperativeKernel(kernel("add"), grid, 1, 1, 256, 1, 1, 0, NULL, ARGUMENTS(wide, count, 1)));
    EQUAL(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
          cuLaunchCooperativeKernel(kernel("add"), grid + 1, 1, 1, 256, 1, 1, 0, NULL,
                                    ARGUMENTS(wide, count, 1)));

    CUlaunchAttribute cooperative = {.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = 1};
    CUlaunchConfig config = {grid, 1, 1, 256, 1, 1, 0, NULL, &cooperative, 1};
    OK(cuLaunchKernelEx(&config, kernel("add"), ARGUMENTS(wide, count, 1), NULL));
    config.gridDimX++;
    EQUAL(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
          cuLaunchKernelEx(&config, kernel("add"), ARGUMENTS(wide, count, 1), NULL));
    expect_range(wide, 0, count, 2);
    printf("%d\n", 2 * count);
}

/* Prints what the driver makes of calls that it may well refuse. */
CASE(doubtful_calls)
{
    start();
    CUcontext second = NULL;
    CUfunction function = kernel("add");
    CUstream stream = new_stream();
    void **arguments = ARGUMENTS(data, 0, 1);
    printf("%d\n", cuLaunchKernel(function, 0, 1, 1, BLOCK, 1, 1, 0, NULL, arguments, NULL));
    printf("%d\n", cuLaunchKernel(function, 1, 1, 1, 2048, 1, 1, 0, NULL, arguments, NULL));
    printf("%d\n", cuLaunchKernel(function, 1, 1, 1, BLOCK, 1, 1, 0, NULL, NULL, NULL));
    printf("%d\n", cuLaunchKernel(NULL, 1, 1, 1, BLOCK, 1, 1, 0, NULL, arguments, NULL));
    OK(cuCtxCreate(&second, NULL, 0, 0));
    printf("%d\n", cuLaunchKernel(function, 1, 1, 1, BLOCK, 1, 1, 0, stream, arguments, NULL));
    printf("%d\n", cuLaunchKernel(function, 1, 1, 1, BLOCK, 1, 1, 0, NULL, arguments, NULL));
}

CASE(kernel_on_another_contexts_stream)
{
    start();
    CUcontext second = NULL, current = NULL;
    CUkernel handle = NULL;
    CUstream stream = new_stream();
    OK(cuLibraryGetKernel(&handle, new_library(), "add"));
    OK(cuCtxCreate(&second, NULL, 0, 0));
    OK(apply((CUfunction)handle, data, COUNT, 1, stream));
    OK(cuCtxPopCurrent(&current));
    EXPECT(current == second);
    expect_all(1);
}

CASE(ten_blocks)
{
    start();
    CUdeviceptr wide = zeros(600);
    OK(apply(kernel("add"), wide, 600, 1, NULL));
    expect_range(wide, 0, 600, 1);
}
