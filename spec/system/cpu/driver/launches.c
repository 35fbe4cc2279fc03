/* Parameters, attributes, limits and faults of launches. */
#include "device.h"

#include <fcntl.h>
#include <sys/ioctl.h>

static int attribute(CUfunction function, CUfunction_attribute which)
{
    int value = -99;
    OK(cuFuncGetAttribute(&value, which, function));
    return value;
}

static CUresult launch_shape(CUfunction function, unsigned blocks, unsigned x, unsigned y, unsigned z)
{
    return cuLaunchKernel(function, blocks, 1, 1, x, y, z, 0, NULL, NULL, NULL);
}

CASE(runs_a_grid_with_a_partial_last_block)
{
    enum { COUNT = 1000 };
    int values[COUNT + 1], amount = 5, count = COUNT;
    start();
    for (int i = 0; i <= COUNT; i++)
        values[i] = i * i;
    CUdeviceptr address = device_bytes(sizeof values);
    OK(cuMemcpyHtoD(address, values, sizeof values));
    OK(cuLaunchKernel(kernel("add"), 8, 1, 1, 128, 1, 1, 0, NULL, (void *[]){&address, &amount, &count},
                      NULL));
    OK(cuMemcpyDtoH(values, address, sizeof values));
    for (int i = 0; i <= COUNT; i++)
        EQUAL(i * i + (i < COUNT ? 5 : 0), values[i]);
}

CASE(takes_parameters_as_a_list_or_packed)
{
    struct {
        char small;
        struct {
            char letter;
            double weight;
        } middle;
        short last;
        double *sum;
    } packed = {1, {20, 300}, 4000, NULL};
    size_t size = sizeof packed, offset = 0, bytes = 0;
    void *params[] = {&packed.small, &packed.middle, &packed.last, &packed.sum};
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                     CU_LAUNCH_PARAM_END};
    start();
    CUfunction mixed = kernel("mixed");
    OK(cuMemAllocHost((void **)&packed.sum, 2 * sizeof(double)));
    OK(launch_one(mixed, NULL, params));
    packed.small = 2;
    packed.sum++;
    OK(cuLaunchKernel(mixed, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, extra));
    OK(cuCtxSynchronize());
    EXPECT(packed.sum[-1] == 4321 && packed.sum[0] == 4322);

    OK(cuFuncGetParamInfo(mixed, 1, &offset, &bytes));
    EXPECT(offset == 8 && bytes == 16);
    FAILS(INVALID_VALUE, cuFuncGetParamInfo(mixed, 4, &offset, &bytes));
    FAILS(INVALID_VALUE, cuLaunchKernel(mixed, 1, 1, 1, 1, 1, 1, 0, NULL, params, extra));
    FAILS(INVALID_VALUE, launch_one(mixed, NULL, NULL));
    size -= 8;
    FAILS(INVALID_VALUE, cuLaunchKernel(mixed, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, extra));
}

CASE(limits_the_shape_of_a_launch)
{
    start();
    CUfunction any = kernel("use_variables"), bounded = kernel("bounded");
    FAILS(INVALID_VALUE, launch_shape(any, 0, 1, 1, 1));
    FAILS(INVALID_VALUE, launch_shape(any, 1, 33, 32, 1));
    FAILS(INVALID_VALUE, launch_shape(any, 1, 1, 1, 65));
    FAILS(INVALID_VALUE, cuLaunchKernel(any, 1, 65536, 1, 1, 1, 1, 0, NULL, NULL, NULL));
    EQUAL(64, attribute(bounded, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK));
    OK(launch_shape(bounded, 1, 8, 8, 1));
    FAILS(INVALID_VALUE, launch_shape(bounded, 1, 65, 1, 1));
    OK(cuModuleLoadData(&module, PTX_HEADER ".entry exact() .reqntid 32, 2 { ret; }"));
    OK(launch_shape(kernel("exact"), 1, 32, 2, 1));
    FAILS(INVALID_VALUE, launch_shape(kernel("exact"), 1, 64, 1, 1));
}

/* 100 values are live at once, so 1024 threads need more than an SM's 65536 registers. */
static const char *hungry_ptx(void)
{
    static char ptx[16384] = PTX_HEADER ".global .b32 g; .entry hungry() { .reg .b32 %r<100>;\n";
    char *end = ptx + strlen(ptx);
    for (int i = 0; i < 200; i++)
        end += sprintf(
            end, i < 100 ? "ld.volatile.global.b32 %%r%d, [g];\n" : "st.volatile.global.b32 [g], %%r%d;\n",
            i % 100);
    sprintf(end, "ret; }");
    return ptx;
}

CASE(limits_a_block_by_its_registers)
{
    const char *ptx = hungry_ptx();
    start();
    OK(cuModuleLoadData(&module, ptx));
    EXPECT(attribute(kernel("hungry"), CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) <= 65536 / 100);
    FAILS(LAUNCH_OUT_OF_RESOURCES, launch_shape(kernel("hungry"), 1, 1024, 1, 1));
    OK(cuModuleLoadDataEx(&module, ptx, 1, (CUjit_option[]){CU_JIT_MAX_REGISTERS}, (void *[]){(void *)64}));
    EQUAL(64, attribute(kernel("hungry"), CU_FUNC_ATTRIBUTE_NUM_REGS));
    OK(launch_shape(kernel("hungry"), 1, 1024, 1, 1));
    OK(cuCtxSynchronize());
}

static CUresult stage(CUfunction function, int bytes, CUdeviceptr result)
{
    return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, (unsigned)bytes, NULL,
                          (void *[]){&result, &(int){bytes / 4}}, NULL);
}

CASE(needs_an_opt_in_for_much_shared_memory)
{
    enum { STATIC = 1024, DEFAULT = 48 * 1024, MOST = 163 * 1024 };
    const CUfunction_attribute limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    start();
    CUfunction function = kernel("stage");
    CUdeviceptr result = device_bytes(sizeof(int));
    EQUAL(STATIC, attribute(function, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES));
    OK(stage(function, DEFAULT - STATIC, result));
    FAILS(INVALID_VALUE, stage(function, DEFAULT - STATIC + 4, result));
    FAILS(INVALID_VALUE, cuFuncSetAttribute(function, limit, MOST - STATIC + 1));
    OK(cuFuncSetAttribute(function, limit, MOST - STATIC));
    OK(stage(function, MOST - STATIC, result));
    EQUAL(42, read_int(result));
}

CASE(lets_a_function_override_its_kernel)
{
    const CUfunction_attribute limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    CUlibrary library = NULL;
    CUkernel shared = NULL;
    CUfunction function = NULL;
    int value = 0;
    start();
    OK(cuLibraryLoadFromFile(&library, getenv("KERNELS"), NULL, NULL, 0, NULL, NULL, 0));
    OK(cuLibraryGetKernel(&shared, library, "stage"));
    OK(cuKernelSetAttribute(limit, 60000, shared, 0));
    OK(cuKernelGetFunction(&function, shared));
    EQUAL(60000, attribute(function, limit));
    OK(cuFuncSetAttribute(function, limit, 1000));
    OK(cuKernelSetAttribute(limit, 70000, shared, 0));
    OK(cuKernelGetAttribute(&value, limit, shared, 0));
    EQUAL(70000, value);
    FAILS(INVALID_VALUE, stage((CUfunction)shared, 2000, device_bytes(4)));
    FAILS(INVALID_HANDLE, cuFuncGetAttribute(&value, limit, (CUfunction)shared));
}

CASE(limits_a_cooperative_launch_to_what_is_resident)
{
    int blocks = 0, sms = 0;
    start();
    CUfunction function = kernel("bounded");
    OK(cuDeviceGetAttribute(&sms, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0));
    OK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, function, 64, 40 * 1024));
    EQUAL(164 / (40 + 1), blocks);
    OK(cuLaunchCooperativeKernel(function, blocks * sms, 1, 1, 64, 1, 1, 40 * 1024, NULL, NULL));
    CUlaunchAttribute cooperative = {.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = 1};
    CUlaunchConfig config = {blocks * sms + 1, 1, 1, 64, 1, 1, 40 * 1024, NULL, &cooperative, 1};
    FAILS(COOPERATIVE_LAUNCH_TOO_LARGE, cuLaunchKernelEx(&config, function, NULL, NULL));
    OK(cuCtxSynchronize());
}

CASE(checks_clusters_on_sm_90)
{
    CUlaunchAttribute cluster = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {16, 1, 1}};
    CUlaunchConfig config = {32, 1, 1, 32, 1, 1, 0, NULL, &cluster, 1};
    start();
    CUfunction function = kernel("bounded");
    FAILS(INVALID_CLUSTER_SIZE, cuLaunchKernelEx(&config, function, NULL, NULL));
    OK(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
    OK(cuLaunchKernelEx(&config, function, NULL, NULL));
    cluster.value.clusterDim.x = 3;
    FAILS(INVALID_CLUSTER_SIZE, cuLaunchKernelEx(&config, function, NULL, NULL));
    OK(cuModuleLoadData(&module, ".version 8.0\n.target sm_90\n.address_size 64\n"
                                 ".entry pairs() .explicitcluster .reqnctapercluster 2, 1, 1 { ret; }"));
    FAILS(NOT_PERMITTED, cuFuncSetAttribute(kernel("pairs"), CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH, 4));
    FAILS(INVALID_CLUSTER_SIZE, launch_shape(kernel("pairs"), 3, 32, 1, 1));
    OK(launch_shape(kernel("pairs"), 4, 32, 1, 1));
    OK(cuCtxSynchronize());
}

static CUresult encode(CUdeviceptr address, cuuint64_t stride, cuuint32_t width, CUtensorMapSwizzle swizzle)
{
    CUtensorMap map;
    return cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, (void *)address,
                                  (cuuint64_t[]){64, 64}, &stride, (cuuint32_t[]){width, 8},
                                  (cuuint32_t[]){1, 1}, 0, swizzle, 0, 0);
}

CASE(checks_tensor_maps_on_sm_90)
{
    start();
    CUdeviceptr matrix = device_bytes(64 * 256);
    OK(encode(matrix, 256, 32, CU_TENSOR_MAP_SWIZZLE_128B));
    FAILS(INVALID_VALUE, encode(matrix, 256, 32, CU_TENSOR_MAP_SWIZZLE_64B));
    FAILS(INVALID_VALUE, encode(matrix + 8, 256, 32, CU_TENSOR_MAP_SWIZZLE_NONE));
    FAILS(INVALID_VALUE, encode(matrix, 260, 32, CU_TENSOR_MAP_SWIZZLE_NONE));
    FAILS(INVALID_VALUE, encode(matrix, 256, 3, CU_TENSOR_MAP_SWIZZLE_NONE));
}

CASE(keeps_a_fault_until_the_reset)
{
    start();
    int *number = pinned_int();
    volatile int *flag = block(NULL);
    CUdeviceptr address = device_bytes(4);
    OK(append((char *)address + 4, 1, NULL));
    OK(append(number, 1, NULL));
    *flag = 1;
    FAILS(ILLEGAL_ADDRESS, cuCtxSynchronize());
    EQUAL(0, *number);
    FAILS(ILLEGAL_ADDRESS, cuMemAlloc(&address, 4));
    FAILS(ILLEGAL_ADDRESS, cuStreamQuery(NULL));
    OK(cuDevicePrimaryCtxReset(0));
    start();
    OK(cuMemAlloc(&address, 4));
}

CASE(reports_a_misaligned_access)
{
    start();
    OK(append((char *)device_bytes(8) + 2, 1, NULL));
    FAILS(MISALIGNED_ADDRESS, cuCtxSynchronize());
}

CASE(waits_for_each_launch_on_request)
{
    OK(setenv("CUDA_LAUNCH_BLOCKING", "1", true));
    start();
    FAILS(ILLEGAL_ADDRESS, append(NULL, 1, NULL));
}

CASE(reports_a_trap)
{
    start();
    OK(launch_one(kernel("give_up"), NULL, NULL));
    FAILS(LAUNCH_FAILED, cuStreamSynchronize(NULL));
}

CASE(prints_when_the_host_waits_and_reports_an_assertion)
{
    start();
    OK(launch_one(kernel("greet"), NULL, (void *[]){&(int){1}}));
    while (cuStreamQuery(NULL) == CUDA_ERROR_NOT_READY)
        usleep(100);
    puts("host");
    OK(launch_one(kernel("greet"), NULL, (void *[]){&(int){13}}));
    FAILS(ASSERT, cuCtxSynchronize());
    puts("end");
}

static void read_until(int terminal, const char *wanted)
{
    char seen[4096] = "";
    for (size_t length = 0; !strstr(seen, wanted); length++)
        EXPECT(length + 1 < sizeof seen && read(terminal, seen + length, 1) == 1);
}

CASE(shows_progress_on_a_terminal_within_its_width_and_erases_it)
{
    int terminal = posix_openpt(O_RDWR | O_NOCTTY), original = dup(STDERR_FILENO);
    OK(unlockpt(terminal));
    OK(ioctl(terminal, TIOCSWINSZ, &(struct winsize){.ws_col = 39}));
    start();
    EQUAL(STDERR_FILENO, dup2(open(ptsname(terminal), O_WRONLY | O_NOCTTY), STDERR_FILENO));
    volatile int *flag = block(NULL);
    read_until(terminal, "\r\033[Kneutrino: launch 1, 0 of 1 blocks: spi\r");
    *flag = 1;
    OK(cuCtxSynchronize());
    dprintf(STDERR_FILENO, "done");
    read_until(terminal, "\r\033[Kdone");
    dup2(original, STDERR_FILENO);
}
