/* A probed kernel is in a module of its own, and reaches the original's variables through a table. */
#include "facts.h"

/* `read` copies to *out the word that the table points to, as a probed kernel reads a constant, and `write`
 * stores 9 there. */
/* clang-format off */
static const char through_table[] = HEADER
    ".global .align 4 .u32 copy$nt_copy = 3;\n"
    ".visible .const .align 8 .u64 $nt_variables[1] = {generic(copy$nt_copy)};\n"
    KERNEL("read", "", "ld.const.u64 %a, [$nt_variables]; ld.global.nc.u32 %r, [%a]; st.global.u32 [%out], %r;")
    KERNEL("write", "", "ld.const.u64 %a, [$nt_variables]; st.global.u32 [%a], 9;");
/* clang-format on */

#define READ_X(space) KERNEL("read", "", "ld." space ".u32 %r, [x]; st.global.u32 [%out], %r;")

static CUdeviceptr address_in(CUmodule module, const char *name)
{
    CUdeviceptr address = 0;
    size_t bytes = 0;
    OK(cuModuleGetGlobal(&address, &bytes, module, name));
    return address;
}

static CUmodule pointed_at(CUdeviceptr variable)
{
    CUmodule module = module_of(through_table);
    CUstream stream = new_stream();
    OK(cuMemcpyHtoDAsync(address_in(module, "$nt_variables"), &variable, sizeof variable, stream));
    OK(cuStreamSynchronize(stream));
    return module;
}

static uint32_t read_with(CUfunction function)
{
    OK(LAUNCH(function, 1, NULL, &out));
    return word_at(out);
}

/* The variable holds 5. */
static void expect_shared(CUdeviceptr variable, CUfunction original_read)
{
    CUmodule second = pointed_at(variable);
    EQUAL(5, read_with(function_in(second, "read")));
    OK(LAUNCH(function_in(second, "write"), 1, NULL, &out));
    EQUAL(9, read_with(original_read));
}

static void expect_shared_by_module(const void *image)
{
    CUmodule original = module_of(image);
    expect_shared(address_in(original, "x"), function_in(original, "read"));
}

static void expect_constant_read(CUdeviceptr constant)
{
    CUfunction read = function_in(pointed_at(constant), "read");
    EQUAL(5, read_with(read));
    OK(cuMemcpyHtoD(constant, &(uint32_t){6}, sizeof(uint32_t)));
    EQUAL(6, read_with(read));
}

CASE(a_table_of_constants_can_start_with_an_address)
{
    start();
    EQUAL(3, read_with(function_of(through_table, "read")));
}

CASE(another_module_can_use_a_global_variable_by_its_address)
{
    start();
    expect_shared_by_module(HEADER ".visible .global .u32 x = 5;\n" READ_X("global"));
}

CASE(a_static_variable_can_be_looked_up)
{
    start();
    expect_shared_by_module(HEADER ".global .u32 x = 5;\n" READ_X("global"));
}

CASE(a_managed_variable_of_a_module_is_looked_up_like_any_other)
{
    start();
    expect_shared_by_module(HEADER ".visible .global .attribute(.managed) .u32 x = 5;\n" READ_X("global"));
}

CASE(the_linker_gives_a_cubin_whose_static_variables_can_be_looked_up)
{
    static char ptx[] = HEADER ".global .u32 x = 5;\n" READ_X("global");
    CUlinkState link = NULL;
    void *cubin = NULL;
    size_t size = 0;
    start();
    OK(cuLinkCreate(0, NULL, NULL, &link));
    OK(cuLinkAddData(link, CU_JIT_INPUT_PTX, ptx, sizeof ptx, NULL, 0, NULL, NULL));
    OK(cuLinkComplete(link, &cubin, &size));
    EXPECT(memcmp(cubin, "\177ELF", 4) == 0);
    expect_shared_by_module(cubin);
}

CASE(a_constant_can_be_read_as_global_memory_also_after_the_host_changes_it)
{
    start();
    expect_constant_read(address_in(module_of(HEADER ".const .u32 x = 5;\n" READ_X("const")), "x"));
}

CASE(a_constant_address_counts_from_the_lowest_constant_and_the_constants_span_their_bank)
{
    start();
    CUmodule module = module_of(HEADER ".const .u32 w[3]; .const .u32 x;\n" KERNEL(
        "read", "", "mov.u64 %a, x; cvt.u32.u64 %r, %a; st.global.u32 [%out], %r;"));
    CUdeviceptr w = address_in(module, "w"), x = address_in(module, "x");
    CUdeviceptr lowest = w < x ? w : x, end = w < x ? x + 4 : w + 12;
    int bank_bytes = 0;
    EQUAL(x - lowest, read_with(function_in(module, "read")));
    OK(cuFuncGetAttribute(&bank_bytes, CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES, function_in(module, "read")));
    EXPECT(bank_bytes >= 16 && end - lowest >= (CUdeviceptr)bank_bytes);
}

CASE(a_string_literal_can_be_looked_up)
{
    start();
    CUmodule module = module_of(HEADER ".global .u32 $str = 5;\n" KERNEL(
        "read", "", "mov.u64 %a, $str; ld.global.u32 %r, [%a]; st.global.u32 [%out], %r;"));
    EQUAL(5, word_at(address_in(module, "$str")));
}

CASE(so_can_the_constant_of_a_library)
{
    CUlibrary library = NULL;
    CUdeviceptr address = 0;
    start();
    kernel_of(HEADER ".const .u32 x = 5;\n" READ_X("const"), "read", &library);
    OK(cuLibraryGetGlobal(&address, &(size_t){0}, library, "x"));
    expect_constant_read(address);
}

CASE(the_variable_of_a_library_is_there_before_its_first_launch)
{
    CUlibrary library = NULL;
    CUdeviceptr address = 0;
    start();
    CUkernel read = kernel_of(HEADER ".global .u32 x = 5;\n" READ_X("global"), "read", &library);
    OK(cuLibraryGetGlobal(&address, &(size_t){0}, library, "x"));
    expect_shared(address, (CUfunction)read);
}

CASE(so_is_its_managed_variable)
{
    CUlibrary library = NULL;
    CUdeviceptr address = 0;
    start();
    CUkernel read =
        kernel_of(HEADER ".global .attribute(.managed) .u32 x = 5;\n" READ_X("global"), "read", &library);
    OK(cuLibraryGetManaged(&address, &(size_t){0}, library, "x"));
    expect_shared(address, (CUfunction)read);
}

CASE(a_variable_that_is_missing_is_reported_as_not_found)
{
    CUlibrary library = NULL;
    start();
    kernel_of(HEADER ADD, "add", &library);
    EQUAL(CUDA_ERROR_NOT_FOUND,
          cuModuleGetGlobal(&(CUdeviceptr){0}, NULL, module_of(HEADER ADD), "x$nt_unit1"));
    EQUAL(CUDA_ERROR_NOT_FOUND, cuLibraryGetGlobal(&(CUdeviceptr){0}, NULL, library, "x$nt_unit1"));
}

CASE(asking_about_a_pointer_that_the_driver_does_not_know_gives_zeros)
{
    unsigned type = 1, managed = 1;
    CUpointer_attribute wanted[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED};
    start();
    OK(cuPointerGetAttributes(2, wanted, (void *[]){&type, &managed}, (CUdeviceptr)&type));
    EXPECT(type == 0 && (uint8_t)managed == 0);
}
