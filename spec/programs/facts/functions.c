/* Handles, attributes and limits. */
#include "facts.h"

static int attribute_of(CUfunction function, CUfunction_attribute attribute)
{
    int value = 0;
    OK(cuFuncGetAttribute(&value, attribute, function));
    return value;
}

static CUfunction function_for(CUkernel kernel)
{
    CUfunction function = NULL;
    OK(cuKernelGetFunction(&function, kernel));
    return function;
}

CASE(a_kernel_has_one_function_in_a_context_which_knows_its_name_and_module)
{
    CUlibrary library = NULL;
    CUmodule module = NULL, owner = NULL;
    const char *name = NULL;
    start();
    CUkernel kernel = kernel_of(HEADER ADD, "add", &library);
    CUfunction function = function_for(kernel);
    EXPECT(function == function_for(kernel));
    OK(cuLibraryGetModule(&module, library));
    OK(cuFuncGetModule(&owner, function));
    EXPECT(owner == module && function == function_in(module, "add"));
    OK(cuFuncGetName(&name, function));
    EXPECT(strcmp(name, "add") == 0);
}

CASE(the_function_of_a_kernel_shows_the_attributes_that_are_set_on_the_kernel)
{
    const CUfunction_attribute shared = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    CUlibrary library = NULL;
    start();
    CUkernel kernel = kernel_of(HEADER ADD, "add", &library);
    OK(cuKernelSetAttribute(shared, 50 << 10, kernel, 0));
    CUfunction function = function_for(kernel);
    EQUAL(50 << 10, attribute_of(function, shared));
    OK(cuKernelSetAttribute(shared, 60 << 10, kernel, 0));
    EQUAL(60 << 10, attribute_of(function, shared));
}

/* The hook cannot tell which kind a handle is, if it came by a route that is not wrapped. */
CASE(asking_about_a_kernel_as_if_it_were_a_function_does_no_harm)
{
    CUlibrary library = NULL;
    const char *name = NULL;
    start();
    CUfunction kernel = (CUfunction)kernel_of(HEADER ADD, "add", &library);
    puts(cuFuncGetName(&name, kernel) == CUDA_SUCCESS ? "it is answered" : "it is refused");
    cuFuncGetModule(&(CUmodule){0}, kernel);
    cuFuncGetAttribute(&(int){0}, CU_FUNC_ATTRIBUTE_NUM_REGS, kernel);
    OK(LAUNCH(kernel, 1, NULL, &out, &(int){2}));
    EQUAL(2, word_at(out));
}

CASE(a_kernel_outlives_a_reset_and_the_primary_context_keeps_its_handle)
{
    CUlibrary library = NULL;
    int active = 1;
    start();
    CUcontext before = context;
    CUkernel kernel = kernel_of(HEADER ADD, "add", &library);
    OK(LAUNCH(kernel, 1, NULL, &out, &(int){1}));
    OK(cuDevicePrimaryCtxReset(0));
    OK(cuDevicePrimaryCtxGetState(0, &(unsigned){0}, &active));
    EXPECT(!active);
    start();
    EXPECT(context == before);
    OK(LAUNCH(function_for(kernel), 1, NULL, &out, &(int){2}));
    EQUAL(2, word_at(out));
}

CASE(an_unloaded_module_may_pass_its_handles_on)
{
    start();
    CUmodule first = module_of(HEADER ADD);
    CUfunction function = function_in(first, "add");
    OK(cuModuleUnload(first));
    CUmodule second = module_of(HEADER ADD);
    OK(LAUNCH(function_in(second, "add"), 1, NULL, &out, &(int){2}));
    EQUAL(2, word_at(out));
    printf("module %s, function %s\n", first == second ? "reused" : "new",
           function == function_in(second, "add") ? "reused" : "new");
}

/* A kernel that holds 100 values at once. */
static CUfunction greedy(const char *tuning)
{
    enum { VALUES = 100 };
    static char ptx[1 << 14];
    char *at = ptx + sprintf(ptx,
                             HEADER ".visible .entry greedy(.param .u64 out) %s\n{\n"
                                    ".reg .u64 %%out; .reg .u32 %%v<%d>; ld.param.u64 %%out, [out];\n",
                             tuning, VALUES);
    for (int i = 0; i < VALUES; i++)
        at += sprintf(at, "ld.volatile.global.u32 %%v%d, [%%out+%d];\n", i, 4 * i);
    for (int i = 0; i < VALUES; i++)
        at += sprintf(at, "st.volatile.global.u32 [%%out+%d], %%v%d;\n", 4 * i, i);
    sprintf(at, "ret;\n}\n");
    return function_of(ptx, "greedy");
}

CASE(too_many_registers_lower_the_largest_block_and_a_larger_one_is_refused_harmlessly)
{
    start();
    CUfunction function = greedy("");
    int largest = attribute_of(function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    EXPECT(attribute_of(function, CU_FUNC_ATTRIBUTE_NUM_REGS) > 64 && largest < 1024);
    CUresult refusal = LAUNCH(function, 1024, NULL, &out);
    EXPECT(refusal != CUDA_SUCCESS);
    OK(LAUNCH(function, largest, NULL, &out));
    OK(cuCtxSynchronize());
    printf("error %d\n", refusal);
}

CASE(maxnreg_makes_room_for_the_block)
{
    start();
    OK(LAUNCH(greedy(".maxnreg 64"), 1024, NULL, &out));
    OK(cuCtxSynchronize());
}

CASE(a_cooperative_grid_may_be_as_large_as_occupancy_says_and_no_larger)
{
    int per_sm = 0, sms = 0;
    start();
    CUfunction add = function_of(HEADER ADD, "add");
    void *arguments[] = {&out, &(int){1}};
    OK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&per_sm, add, 256, 0));
    OK(cuDeviceGetAttribute(&sms, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0));
    EQUAL(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
          cuLaunchCooperativeKernel(add, per_sm * sms + 1, 1, 1, 256, 1, 1, 0, NULL, arguments));
    OK(cuLaunchCooperativeKernel(add, per_sm * sms, 1, 1, 256, 1, 1, 0, NULL, arguments));
    EQUAL(per_sm * sms * 256, word_at(out));
}

#define LAST_OF(bytes)                                        \
    KERNEL("last", ", .param .align 4 .b8 words[" #bytes "]", \
           "ld.param.u32 %r, [words+" #bytes "-4]; st.global.u32 [%out], %r;")

static void expect_parameters(const char *ptx, size_t bytes)
{
    static uint32_t words[1 << 13];
    start();
    words[(bytes - sizeof out) / 4 - 1] = 7;
    OK(LAUNCH(function_of(ptx, "last"), 1, NULL, &out, words));
    EQUAL(7, word_at(out));
}

CASE(parameters_may_take_4096_bytes)
{
    expect_parameters(HEADER LAST_OF(4088), 4096);
}

CASE(parameters_may_take_32764_bytes_in_newer_ptx)
{
    expect_parameters(VERSIONED("8.1") LAST_OF(32756), 32764);
}

CASE(ptx_that_is_too_new_has_an_error_of_its_own)
{
    start();
    EQUAL(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, cuModuleLoadData(&(CUmodule){0}, VERSIONED("19.9") ADD));
}

CASE(invalid_ptx_is_explained_in_the_log_and_harms_nothing)
{
    char log[512] = "";
    CUjit_option names[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    start();
    EQUAL(CUDA_ERROR_INVALID_PTX,
          cuModuleLoadDataEx(&(CUmodule){0}, HEADER KERNEL("bad", "", "mov.u32 %none, 1;"), 2, names,
                             (void *[]){log, (void *)sizeof log}));
    EXPECT(strstr(log, "%none"));
    OK(cuCtxSynchronize());
}

/* Gives 1 + ... + depth, with a kilobyte of stack for each. */
static CUresult recurse(int depth)
{
    static const char ptx[] =
        HEADER ".func (.param .u32 total) sum(.param .u32 depth)\n{\n"
               ".local .align 4 .b8 kept[1024]; .reg .u32 %n, %r; .reg .u64 %slot, %base; .reg .pred %p;\n"
               "ld.param.u32 %n, [depth]; mov.u32 %r, 0; setp.eq.u32 %p, %n, 0; @%p bra done;\n"
               "mul.wide.u32 %slot, %n, 4; mov.u64 %base, kept; add.u64 %slot, %slot, %base;\n"
               "st.local.u32 [%slot], %n; sub.u32 %n, %n, 1;\n"
               "{ .param .u32 in; .param .u32 back; st.param.u32 [in], %n; call (back), sum, (in); "
               "ld.param.u32 %r, [back]; }\n"
               "ld.local.u32 %n, [%slot]; add.u32 %r, %r, %n;\n"
               "done: st.param.u32 [total], %r; ret;\n}\n" KERNEL(
                   "recurse", ", .param .u32 levels",
                   "ld.param.u32 %r, [levels];\n"
                   "{ .param .u32 in; .param .u32 back; st.param.u32 [in], %r; call (back), sum, (in); "
                   "ld.param.u32 %r, [back]; }\n"
                   "st.global.u32 [%out], %r;");
    OK(LAUNCH(function_of(ptx, "recurse"), 1, NULL, &out, &depth));
    return cuCtxSynchronize();
}

CASE(a_recursion_gets_the_stack_that_the_limit_gives_also_when_that_is_raised_after_a_launch)
{
    size_t limit = 0;
    start();
    OK(cuCtxGetLimit(&limit, CU_LIMIT_STACK_SIZE));
    printf("the limit starts as %zu bytes\n", limit);
    OK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 4 << 10));
    OK(recurse(2));
    OK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 16 << 10));
    OK(recurse(12));
    EQUAL(12 * 13 / 2, word_at(out));
}

CASE(a_recursion_past_the_limit_fails)
{
    start();
    OK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 4 << 10));
    EXPECT(recurse(200) != CUDA_SUCCESS);
}
