/* The GEMM family, and how a call behaves in streams and graphs. */
#include "arrays.h"

#include <cublasXt.h>
#include <dlfcn.h>
#include <sched.h>

#define PLAIN CUBLAS_OP_N, CUBLAS_OP_N

static const float two = 2, minus_one = -1, one = 1, zero = 0;

static void expect_gemm(cudaDataType factors, cudaDataType result, cudaDataType scalars,
                        cublasComputeType_t compute)
{
    for (int i = 0; i < 9; i++) {
        struct array a = array_of(factors), b = array_of(factors), c = array_of(result);
        struct array alpha = scalar_of(scalars, 2), beta = scalar_of(scalars, -1);
        OK(cublasSetPointerMode(handle, i % 2));
        OK(cublasGemmStridedBatchedEx(handle, i / 3, i % 3, M, N, K, alpha.at, a.at, factors, LDA, STEP, b.at,
                                      factors, LDB, STEP, beta.at, c.at, result, LDC, STEP, 3, compute,
                                      CUBLAS_GEMM_DEFAULT));
        expect_products(&a, i / 3, &b, i % 3, &c, 3);
    }
}

CASE(multiplies_every_type_with_every_operation_and_pointer_mode)
{
    expect_gemm(CUDA_R_16F, CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_16F);
    expect_gemm(CUDA_R_16F, CUDA_R_16F, CUDA_R_32F, CUBLAS_COMPUTE_32F);
    expect_gemm(CUDA_R_16F, CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F);
    expect_gemm(CUDA_R_16BF, CUDA_R_16BF, CUDA_R_32F, CUBLAS_COMPUTE_32F);
    expect_gemm(CUDA_R_16BF, CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F);
    expect_gemm(CUDA_R_32F, CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F);
    expect_gemm(CUDA_R_32F, CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32);
    expect_gemm(CUDA_R_64F, CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F);
    expect_gemm(CUDA_C_32F, CUDA_C_32F, CUDA_C_32F, CUBLAS_COMPUTE_32F);
    expect_gemm(CUDA_C_64F, CUDA_C_64F, CUDA_C_64F, CUBLAS_COMPUTE_64F);
    expect_gemm(CUDA_R_8I, CUDA_R_32I, CUDA_R_32I, CUBLAS_COMPUTE_32I);
    expect_gemm(CUDA_R_8I, CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F);
}

/* A and C are in ordinary memory of the host, and B is not. */
CASE(multiplies_operands_of_the_host_through_xt)
{
    static number on_host[2][LENGTH];
    cublasXtHandle_t xt;
    OK(cublasXtCreate(&xt));
    FAILS(NOT_INITIALIZED, cublasXtSgemm(xt, PLAIN, 0, 0, 0, &one, NULL, 1, NULL, 1, &one, NULL, 1));
    FAILS(INVALID_VALUE, cublasXtDeviceSelect(xt, 2, (int[]){0, 99}));
    OK(cublasXtDeviceSelect(xt, 1, (int[]){0}));
    for (int i = 0; i < 18; i++) {
        cudaDataType type = i < 9 ? CUDA_R_32F : CUDA_C_64F;
        struct array a = array_of(type), b = array_of(type), c = array_of(type);
        cublasOperation_t on_a = i / 3 % 3, on_b = i % 3;
        a.at = memcpy(on_host[0], a.at, sizeof on_host[0]);
        c.at = memcpy(on_host[1], c.at, sizeof on_host[1]);
        if (type == CUDA_R_32F)
            OK(cublasXtSgemm(xt, on_a, on_b, M, N, K, &two, a.at, LDA, b.at, LDB, &minus_one, c.at, LDC));
        else
            OK(cublasXtZgemm(xt, on_a, on_b, M, N, K, &(cuDoubleComplex){2, 0}, a.at, LDA, b.at, LDB,
                             &(cuDoubleComplex){-1, 0}, c.at, LDC));
        expect_products(&a, on_a, &b, on_b, &c, 1);
    }
    OK(cublasXtDestroy(xt));
}

CASE(has_typed_listed_grouped_and_wide_forms)
{
    for (int form = 0; form < 7; form++) {
        struct array a = array_of(CUDA_R_32F), b = array_of(CUDA_R_32F), c = array_of(CUDA_R_32F);
        void *as = listed(&a, 4), *bs = listed(&b, 4), *cs = listed(&c, 4);
        const cublasOperation_t plain[] = {PLAIN};
        if (form == 0)
            OK(cublasSgemm(handle, PLAIN, M, N, K, &two, a.at, LDA, b.at, LDB, &minus_one, c.at, LDC));
        if (form == 1)
            OK(cublasSgemm_64(handle, PLAIN, M, N, K, &two, a.at, LDA, b.at, LDB, &minus_one, c.at, LDC));
        if (form == 2)
            OK(cublasSgemmEx(handle, PLAIN, M, N, K, &two, a.at, CUDA_R_32F, LDA, b.at, CUDA_R_32F, LDB,
                             &minus_one, c.at, CUDA_R_32F, LDC));
        if (form == 3)
            OK(cublasSgemmBatched(handle, PLAIN, M, N, K, &two, as, LDA, bs, LDB, &minus_one, cs, LDC, 3));
        if (form == 4)
            OK(cublasGemmBatchedEx_64(handle, PLAIN, M, N, K, &two, as, CUDA_R_32F, LDA, bs, CUDA_R_32F, LDB,
                                      &minus_one, cs, CUDA_R_32F, LDC, 3, CUBLAS_COMPUTE_32F,
                                      CUBLAS_GEMM_DEFAULT));
        if (form == 5)
            OK(cublasSgemmStridedBatched(handle, PLAIN, M, N, K, &two, a.at, LDA, STEP, b.at, LDB, STEP,
                                         &minus_one, c.at, LDC, STEP, 3));
#define TWICE(value) ((int64_t[]){value, value})
        if (form == 6)
            OK(cublasSgemmGroupedBatched_64(handle, plain, plain, TWICE(M), TWICE(N), TWICE(K),
                                            (float[]){2, 2}, as, TWICE(LDA), bs, TWICE(LDB),
                                            (float[]){-1, -1}, cs, TWICE(LDC), 2, (int64_t[]){2, 1}));
        expect_products(&a, CUBLAS_OP_N, &b, CUBLAS_OP_N, &c, form < 3 ? 1 : 3);
    }
}

static float times_one(float value, cublasComputeType_t compute)
{
    float *x = managed(3 * sizeof *x);
    x[0] = value;
    x[1] = 1;
    OK(cublasGemmEx(handle, PLAIN, 1, 1, 1, &one, x, CUDA_R_32F, 1, x + 1, CUDA_R_32F, 1, &zero, x + 2,
                    CUDA_R_32F, 1, compute, CUBLAS_GEMM_DEFAULT));
    OK(cudaDeviceSynchronize());
    return x[2];
}

CASE(rounds_factors_only_where_it_is_allowed_to)
{
    const float value = 1 + 0x1p-9f + 0x1p-12f;
    EXPECT(times_one(value, CUBLAS_COMPUTE_32F) == value);
    EXPECT(times_one(value, CUBLAS_COMPUTE_32F_FAST_TF32) == 1 + 0x1p-9f);
    EXPECT(times_one(value, CUBLAS_COMPUTE_32F_FAST_16BF) == 1);
    EXPECT(isinf(times_one(1e6f, CUBLAS_COMPUTE_32F_FAST_16F)));
    OK(cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH));
    EXPECT(times_one(value, CUBLAS_COMPUTE_32F) == 1 + 0x1p-9f);
    EXPECT(times_one(value, CUBLAS_COMPUTE_32F_PEDANTIC) == value);
}

/* The sum is odd and above 2^24, so a float could not hold it. */
CASE(adds_integers_exactly)
{
    enum { COUNT = 2001 };
    int8_t *x = memset(managed(COUNT), 127, COUNT);
    int32_t *sum = managed(sizeof *sum), alpha = 1, beta = 0;
    OK(cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, 1, 1, COUNT, &alpha, x, CUDA_R_8I, 2004, x, CUDA_R_8I,
                    2004, &beta, sum, CUDA_R_32I, 1, CUBLAS_COMPUTE_32I, CUBLAS_GEMM_DEFAULT));
    OK(cudaDeviceSynchronize());
    EQUAL(127 * 127 * COUNT, *sum);
}

CASE(does_not_read_what_is_multiplied_by_zero)
{
    struct array x = scalar_of(CUDA_R_32F, 3), c = scalar_of(CUDA_R_32F, NAN);
    OK(cublasSgemm(handle, PLAIN, 1, 1, 1, &two, x.at, 1, x.at, 1, &zero, c.at, 1));
    EXPECT(get(&c, 0) == 18);
    OK(cublasSgemm(handle, PLAIN, 1, 1, 1, &zero, NULL, 1, NULL, 1, &two, c.at, 1));
    OK(cublasSgemm(handle, PLAIN, 1, 1, 0, &one, NULL, 1, NULL, 1, &two, c.at, 1));
    OK(cublasSgemm(handle, PLAIN, 0, 1, 1, &one, NULL, 1, NULL, 1, &two, NULL, 1));
    EXPECT(get(&c, 0) == 72);
}

static void wait_for_flag(void *flag)
{
    while (!*(_Atomic int *)flag)
        sched_yield();
}

/* A scalar on the host is read at the call, and one on the device when the work runs. */
CASE(keeps_stream_order)
{
    static _Atomic int flag;
    float *x = managed(2 * sizeof *x), alpha = 3;
    cudaStream_t stream;
    OK(cudaStreamCreate(&stream));
    OK(cublasSetStream(handle, stream));
    OK(cudaLaunchHostFunc(stream, wait_for_flag, &flag));
    OK(cublasSscal(handle, 1, &alpha, x, 1));
    OK(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE));
    OK(cublasSscal(handle, 1, x + 1, x, 1));
    alpha = 0;
    x[0] = 2;
    x[1] = 5;
    flag = 1;
    OK(cudaStreamSynchronize(stream));
    EXPECT(x[0] == 30);
}

CASE(is_captured_into_a_graph)
{
    struct array x = scalar_of(CUDA_R_32F, 3), c = scalar_of(CUDA_R_32F, 1);
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamCreate(&stream));
    OK(cublasSetStream(handle, stream));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(cublasSgemm(handle, PLAIN, 1, 1, 1, &one, x.at, 1, x.at, 1, &two, c.at, 1));
    OK(cudaStreamEndCapture(stream, &graph));
    EXPECT(get(&c, 0) == 1);
    OK(cudaGraphInstantiate(&executable, graph, 0));
    OK(cublasDestroy(handle));
    OK(cudaGraphLaunch(executable, stream));
    OK(cudaGraphLaunch(executable, stream));
    EXPECT(get(&c, 0) == 9 + 2 * (9 + 2));
}

CASE(cannot_capture_a_result_for_the_host)
{
    struct array x = array_of(CUDA_R_32F);
    cudaStream_t stream;
    cudaGraph_t graph;
    float result;
    OK(cudaStreamCreate(&stream));
    OK(cublasSetStream(handle, stream));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    FAILS(EXECUTION_FAILED, cublasSnrm2(handle, 4, x.at, 1, &result));
    EQUAL(cudaErrorStreamCaptureInvalidated, cudaStreamEndCapture(stream, &graph));
}

CASE(works_again_after_a_reset)
{
    for (int i = 0; i < 2; i++) {
        EXPECT(times_one(3, CUBLAS_COMPUTE_32F) == 3);
        OK(cublasDestroy(handle));
        handle = NULL;
        OK(cudaDeviceReset());
    }
}

CASE(names_a_bad_argument)
{
    float *x = managed(256), *on_device = NULL;
    OK(cudaMalloc((void **)&on_device, 4));
    FAILS(NOT_INITIALIZED, cublasSgemm(NULL, PLAIN, 4, 4, 4, &one, x, 4, x, 4, &one, x, 4));
    FAILS(INVALID_VALUE, cublasSgemm(handle, PLAIN, 4, 4, 4, &one, x, 3, x, 4, &one, x, 4));
    FAILS(INVALID_VALUE, cublasSgemm(handle, PLAIN, 4, 4, 4, on_device, x, 4, x, 4, &one, x, 4));
    FAILS(NOT_SUPPORTED, cublasGemmEx(handle, PLAIN, 1, 1, 1, &one, x, CUDA_R_16F, 1, x, CUDA_R_32F, 1, &one,
                                      x, CUDA_R_32F, 1, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}

CASE(faults_on_a_matrix_that_is_too_small)
{
    float *x = managed(64), *small = managed(60);
    OK(cublasSgemm(handle, PLAIN, 4, 4, 4, &one, x, 4, small, 4, &zero, managed(64), 4));
    EQUAL(cudaErrorIllegalAddress, cudaDeviceSynchronize());
}

CASE(names_a_call_that_it_lacks)
{
    float *x = managed(64);
    for (int i = 0; i < 2; i++)
        FAILS(NOT_SUPPORTED, cublasSrotg(handle, x, x, x, x));
}

static bool has_loaded(const char *name)
{
    char line[4096];
    bool found = false;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        found |= strstr(line, name) != NULL;
    fclose(maps);
    return found;
}

CASE(loads_openblas_late_and_keeps_it_to_itself)
{
    managed(4);
    EXPECT(!has_loaded("openblas"));
    EXPECT(times_one(3, CUBLAS_COMPUTE_32F) == 3);
    EXPECT(has_loaded("openblas"));
    EXPECT(!dlsym(RTLD_DEFAULT, "sgemm_"));
}

CASE(answers_to_the_names_and_paths_of_cuda_12_and_13)
{
    const char *names[] = {"libcublas.so.12", "libcublasLt.so.12", "libcublasLt.so",
                           "/nowhere/libcublasLt.so.13"};
    for (int i = 0; i < 4; i++)
        EXPECT(dlsym(dlopen(names[i], RTLD_NOW), "cublasLtMatmul") == (void *)cublasLtMatmul);
}
