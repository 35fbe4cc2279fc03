#include "corpus.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { MAX_ARRAYS = 16, OPT_IN_SHARED = 48 << 10 };

static struct twin {
    char *host;
    char *before;
    size_t size;
    CUdeviceptr device;
    bool is_variable;
} twins[MAX_ARRAYS];

const char *kernel_name;
static size_t twin_count;
static CUmodule module;
static CUfunction function;
static struct verdict verdict;
static uint64_t random_state;
static jmp_buf abandon;

static void check(CUresult result, const char *what)
{
    const char *name = "an unknown error";
    if (result == CUDA_SUCCESS)
        return;
    cuGetErrorName(result, &name);
    snprintf(verdict.problem, sizeof verdict.problem, "%s: %s", what, name);
    longjmp(abandon, 1);
}

static void *add_twin(CUdeviceptr device, size_t size, bool is_variable)
{
    char *host = twin_count < MAX_ARRAYS ? calloc(2, size) : NULL;
    check(host ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY, "calloc");
    twins[twin_count++] = (struct twin){host, host + size, size, device, is_variable};
    return host;
}

void *array(size_t count, size_t size)
{
    CUdeviceptr device;
    check(cuMemAlloc(&device, count * size), "cuMemAlloc");
    return add_twin(device, count * size, false);
}

void *variable(const char *name)
{
    CUdeviceptr device;
    size_t size;
    check(cuModuleGetGlobal(&device, &size, module, name), name);
    void *host = add_twin(device, size, true);
    check(cuMemcpyDtoH(host, device, size), name);
    return host;
}

static struct twin *twin_of(const void *host)
{
    struct twin *twin = twins;
    while (twin->host != host)
        twin++;
    return twin;
}

CUdeviceptr *on_device(const void *array)
{
    return &twin_of(array)->device;
}

const void *before(const void *array)
{
    return twin_of(array)->before;
}

uint32_t random_below(uint32_t limit)
{
    random_state = random_state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (uint32_t)((random_state >> 32) * limit >> 32);
}

static float random_between(float low, float high)
{
    return low + (high - low) * (float)random_below(1 << 24) * 0x1p-24f;
}

float *random_floats(size_t count, float low, float high)
{
    float *values = ARRAY(float, count);
    for (size_t i = 0; i < count; i++)
        values[i] = random_between(low, high);
    return values;
}

int *random_ints(size_t count, int low, int high)
{
    int *values = ARRAY(int, count);
    for (size_t i = 0; i < count; i++)
        values[i] = low + (int)random_below((uint32_t)(high - low));
    return values;
}

float *whole_floats(size_t count)
{
    float *values = ARRAY(float, count);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)random_below(17) - 8;
    return values;
}

uint16_t *random_halves(size_t count, float low, float high)
{
    uint16_t *values = ARRAY(uint16_t, count);
    for (size_t i = 0; i < count; i++)
        values[i] = to_half(random_between(low, high));
    return values;
}

float from_half(uint16_t bits)
{
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float magnitude = exponent == 31 ? NAN
                                     : ldexpf((float)(exponent ? fraction + 1024 : fraction),
                                              (exponent ? exponent : 1) - 25);
    return bits >> 15 ? -magnitude : magnitude;
}

/* For values within range. */
uint16_t to_half(float value)
{
    int exponent = fabsf(value) < 0x1p-14f ? -14 : ilogbf(value);
    return (uint16_t)(lrintf(ldexpf(fabsf(value), 10 - exponent)) + (exponent + 14L) * 1024 +
                      (value < 0 ? 0x8000 : 0));
}

static unsigned extent(unsigned given)
{
    return given ? given : 1;
}

static CUresult start(struct shape s, void **arguments)
{
    if (s.cooperative)
        return cuLaunchCooperativeKernel(function, s.grid[0], extent(s.grid[1]), 1, s.block[0],
                                         extent(s.block[1]), 1, s.shared, NULL, arguments);
    return cuLaunchKernel(function, s.grid[0], extent(s.grid[1]), 1, s.block[0], extent(s.block[1]), 1,
                          s.shared, NULL, arguments, NULL);
}

static void upload(void)
{
    for (struct twin *twin = twins; twin < twins + twin_count; twin++) {
        memcpy(twin->before, twin->host, twin->size);
        check(cuMemcpyHtoD(twin->device, twin->host, twin->size), "cuMemcpyHtoD");
    }
}

void launch(struct shape shape, void **arguments)
{
    upload();
    if (shape.shared > OPT_IN_SHARED)
        check(
            cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)shape.shared),
            "cuFuncSetAttribute");
    check(start(shape, arguments), "the launch");
    check(cuCtxSynchronize(), "the kernel");
    for (struct twin *twin = twins; twin < twins + twin_count; twin++)
        check(cuMemcpyDtoH(twin->host, twin->device, twin->size), "cuMemcpyDtoH");
}

const char *launch_and_listen(struct shape shape, void **arguments)
{
    static char heard[4096];
    upload();
    FILE *file = tmpfile();
    int original = dup(STDOUT_FILENO);
    check(file && original >= 0 ? CUDA_SUCCESS : CUDA_ERROR_OPERATING_SYSTEM, "tmpfile");
    fflush(stdout);
    dup2(fileno(file), STDOUT_FILENO);
    CUresult result = start(shape, arguments);
    result = result ? result : cuCtxSynchronize();
    fflush(stdout);
    dup2(original, STDOUT_FILENO);
    close(original);
    rewind(file);
    heard[fread(heard, 1, sizeof heard - 1, file)] = '\0';
    fclose(file);
    check(result, "the kernel");
    return heard;
}

/* FNV-1a, a word at a time, with the high bits folded down. */
static void add_to_checksum(uint64_t word)
{
    verdict.checksum = (verdict.checksum ^ word) * UINT64_C(0x100000001b3);
    verdict.checksum ^= verdict.checksum >> 32;
    verdict.checks++;
}

void expect(int64_t got, int64_t wanted)
{
    if (got != wanted && !verdict.problem[0])
        snprintf(verdict.problem, sizeof verdict.problem, "value %lu is %" PRId64 ", not %" PRId64,
                 verdict.checks, got, wanted);
    add_to_checksum((uint64_t)got);
}

void expect_near(double got, double wanted, double tolerance)
{
    uint64_t bits;
    if (!(fabs(got - wanted) <= tolerance * fmax(1, fabs(wanted))) && !verdict.problem[0])
        snprintf(verdict.problem, sizeof verdict.problem, "value %lu is %.9g, not %.9g", verdict.checks, got,
                 wanted);
    memcpy(&bits, &got, sizeof bits);
    add_to_checksum(bits);
}

static char *read_file(const char *path)
{
    FILE *file = fopen(path, "rb");
    long size = file && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
    char *contents = size >= 0 ? calloc((size_t)size + 1, 1) : NULL;
    if (contents &&
        (fseek(file, 0, SEEK_SET) != 0 || fread(contents, 1, (size_t)size, file) != (size_t)size)) {
        free(contents);
        contents = NULL;
    }
    if (file)
        fclose(file);
    return contents;
}

static void load(const char *path)
{
    char *image = read_file(path);
    CUresult result = image ? cuModuleLoadData(&module, image) : CUDA_ERROR_FILE_NOT_FOUND;
    free(image);
    check(result, "loading");
    check(cuModuleGetFunction(&function, module, kernel_name), "cuModuleGetFunction");
}

struct verdict run_case(const struct test_case *test, const char *path)
{
    verdict = (struct verdict){.checksum = UINT64_C(0xcbf29ce484222325)};
    random_state = 1;
    kernel_name = test->kernel;
    module = NULL;
    if (!setjmp(abandon)) {
        load(path);
        test->run();
    }
    for (; twin_count; twin_count--) {
        if (!twins[twin_count - 1].is_variable)
            cuMemFree(twins[twin_count - 1].device);
        free(twins[twin_count - 1].host);
    }
    if (module)
        cuModuleUnload(module);
    return verdict;
}
