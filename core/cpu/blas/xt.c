/* cuBLASXt, whose operands may be anywhere, and whose calls wait. It works in one piece on the first of its
 * devices, so the size of its tiles and the pinning of memory change nothing. */
#include "cpu/blas/entry.h"
#include "cpu/blas/imports.h"

#pragma GCC visibility push(default)
#include <cublasXt.h>
#pragma GCC visibility pop

#include <stdlib.h>

enum { DEFAULT_BLOCK_DIM = 1024, NO_DEVICE = -1 };

struct cublasXtContext {
    int device;
    int block_dim;
    cublasXtPinnedMemMode_t pinning;
};

#define REQUIRE_HANDLE(name)                                                               \
    do {                                                                                   \
        if (!handle)                                                                       \
            return blas_refuse(name, CUBLAS_STATUS_NOT_INITIALIZED, "the handle is NULL"); \
    } while (0)

cublasStatus_t cublasXtCreate(cublasXtHandle_t *handle)
{
    REQUIRE_IN(__func__, handle);
    if (imports_prepare(__func__, NULL))
        return CUBLAS_STATUS_NOT_INITIALIZED;
    *handle = malloc(sizeof **handle);
    if (!*handle)
        return CUBLAS_STATUS_ALLOC_FAILED;
    **handle = (struct cublasXtContext){NO_DEVICE, DEFAULT_BLOCK_DIM, CUBLASXT_PINNING_DISABLED};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasXtDestroy(cublasXtHandle_t handle)
{
    REQUIRE_HANDLE(__func__);
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): as the header declares it */
cublasStatus_t cublasXtDeviceSelect(cublasXtHandle_t handle, int nbDevices, int deviceId[])
{
    int count = 0;
    REQUIRE_HANDLE(__func__);
    REQUIRE_IN(__func__, nbDevices > 0 && deviceId);
    TRY(imports_check(__func__, (int)imports.cudaGetDeviceCount(&count), CUBLAS_STATUS_NOT_INITIALIZED));
    for (int i = 0; i < nbDevices; i++)
        if (deviceId[i] < 0 || deviceId[i] >= count)
            return blas_refuse(__func__, CUBLAS_STATUS_INVALID_VALUE, "there is no device %d", deviceId[i]);
    handle->device = deviceId[0];
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasXtSetBlockDim(cublasXtHandle_t handle, int blockDim)
{
    REQUIRE_HANDLE(__func__);
    REQUIRE_IN(__func__, blockDim > 0);
    handle->block_dim = blockDim;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasXtGetBlockDim(cublasXtHandle_t handle, int *blockDim)
{
    REQUIRE_HANDLE(__func__);
    REQUIRE_IN(__func__, blockDim);
    *blockDim = handle->block_dim;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasXtSetPinningMemMode(cublasXtHandle_t handle, cublasXtPinnedMemMode_t mode)
{
    REQUIRE_HANDLE(__func__);
    REQUIRE_IN(__func__, mode == CUBLASXT_PINNING_DISABLED || mode == CUBLASXT_PINNING_ENABLED);
    handle->pinning = mode;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasXtGetPinningMemMode(cublasXtHandle_t handle, cublasXtPinnedMemMode_t *mode)
{
    REQUIRE_HANDLE(__func__);
    REQUIRE_IN(__func__, mode);
    *mode = handle->pinning;
    return CUBLAS_STATUS_SUCCESS;
}

/* An operand as the program stores it, and its copy on the device, which has no gaps. */
struct staged {
    const void *at;
    size_t rows, columns, leading;
    void *copy;
};

static struct staged staged_of(cublasOperation_t operation, const void *at, size_t rows, size_t columns,
                               size_t leading)
{
    bool is_plain = operation == CUBLAS_OP_N;
    return (struct staged){at, is_plain ? rows : columns, is_plain ? columns : rows, leading, NULL};
}

/* An operand that is NULL stays so, as an alpha of 0 allows. */
static cublasStatus_t stage(const struct entry *entry, struct staged *operand)
{
    size_t size = type_bytes(entry->type), width = operand->rows * size;
    if (!operand->at || width == 0 || operand->columns == 0)
        return CUBLAS_STATUS_SUCCESS;
    size_t bytes = operand->columns > SIZE_MAX / width ? SIZE_MAX : width * operand->columns;
    TRY(imports_check(entry->name, (int)imports.cudaMalloc(&operand->copy, bytes),
                      CUBLAS_STATUS_ALLOC_FAILED));
    cudaError_t error = imports.cudaMemcpy2DAsync(operand->copy, width, operand->at, operand->leading * size,
                                                  width, operand->columns, cudaMemcpyDefault, NULL);
    return imports_check(entry->name, (int)error, CUBLAS_STATUS_MAPPING_ERROR);
}

static cublasStatus_t multiply(const struct entry *entry, cublasOperation_t transa, cublasOperation_t transb,
                               size_t k, const void *alpha, const void *beta, struct staged operands[3])
{
    const struct staged *a = &operands[A_], *b = &operands[B_], *c = &operands[C_];
    for (int i = A_; i <= C_; i++)
        TRY(stage(entry, &operands[i]));
    TRY(typed_gemm(entry, transa, transb, (int64_t)c->rows, (int64_t)c->columns, (int64_t)k, alpha, a->copy,
                   at_least_one((int64_t)a->rows), b->copy, at_least_one((int64_t)b->rows), beta, c->copy,
                   (int64_t)c->rows));
    size_t size = type_bytes(entry->type), width = c->rows * size;
    cudaError_t error = imports.cudaMemcpy2DAsync((void *)c->at, c->leading * size, c->copy, width, width,
                                                  c->columns, cudaMemcpyDefault, NULL);
    return imports_check(entry->name, (int)(error ?: imports.cudaStreamSynchronize(NULL)),
                         CUBLAS_STATUS_EXECUTION_FAILED);
}

static cublasStatus_t gemm_anywhere(const char *name, cudaDataType type, cublasXtHandle_t handle,
                                    cublasOperation_t transa, cublasOperation_t transb, size_t m, size_t n,
                                    size_t k, const void *alpha, const void *A, size_t lda, const void *B,
                                    size_t ldb, const void *beta, void *C, size_t ldc)
{
    const struct entry *entry = &(struct entry){name, &(struct cublasContext){0}, type, type, true};
    struct staged operands[] = {staged_of(transa, A, m, k, lda), staged_of(transb, B, k, n, ldb),
                                staged_of(CUBLAS_OP_N, C, m, n, ldc)};
    REQUIRE_HANDLE(name);
    if (handle->device == NO_DEVICE)
        return blas_refuse(name, CUBLAS_STATUS_NOT_INITIALIZED, "call cublasXtDeviceSelect first");
    REQUIRE(is_operation(transa) && is_operation(transb));
    REQUIRE(lda >= operands[A_].rows && ldb >= operands[B_].rows && ldc >= m);
    REQUIRE((m | n | k | lda | ldb | ldc) <= INT64_MAX / sizeof(number));
    if (m == 0 || n == 0)
        return CUBLAS_STATUS_SUCCESS;
    REQUIRE(C);
    int current = 0;
    cudaError_t error = imports.cudaGetDevice(&current) ?: imports.cudaSetDevice(handle->device);
    TRY(imports_check(name, (int)error, CUBLAS_STATUS_NOT_INITIALIZED));
    cublasStatus_t status = multiply(entry, transa, transb, k, alpha, beta, operands);
    for (size_t i = 0; i < COUNT_OF(operands); i++)
        imports.cudaFree(operands[i].copy);
    imports.cudaSetDevice(current);
    return status;
}

cublasStatus_t cublasXtSgemm(cublasXtHandle_t handle, cublasOperation_t transa, cublasOperation_t transb,
                             size_t m, size_t n, size_t k, const float *alpha, const float *A, size_t lda,
                             const float *B, size_t ldb, const float *beta, float *C, size_t ldc)
{
    return gemm_anywhere(__func__, CUDA_R_32F, handle, transa, transb, m, n, k, alpha, A, lda, B, ldb, beta,
                         C, ldc);
}

cublasStatus_t cublasXtDgemm(cublasXtHandle_t handle, cublasOperation_t transa, cublasOperation_t transb,
                             size_t m, size_t n, size_t k, const double *alpha, const double *A, size_t lda,
                             const double *B, size_t ldb, const double *beta, double *C, size_t ldc)
{
    return gemm_anywhere(__func__, CUDA_R_64F, handle, transa, transb, m, n, k, alpha, A, lda, B, ldb, beta,
                         C, ldc);
}

cublasStatus_t cublasXtCgemm(cublasXtHandle_t handle, cublasOperation_t transa, cublasOperation_t transb,
                             size_t m, size_t n, size_t k, const cuComplex *alpha, const cuComplex *A,
                             size_t lda, const cuComplex *B, size_t ldb, const cuComplex *beta, cuComplex *C,
                             size_t ldc)
{
    return gemm_anywhere(__func__, CUDA_C_32F, handle, transa, transb, m, n, k, alpha, A, lda, B, ldb, beta,
                         C, ldc);
}

cublasStatus_t cublasXtZgemm(cublasXtHandle_t handle, cublasOperation_t transa, cublasOperation_t transb,
                             size_t m, size_t n, size_t k, const cuDoubleComplex *alpha,
                             const cuDoubleComplex *A, size_t lda, const cuDoubleComplex *B, size_t ldb,
                             const cuDoubleComplex *beta, cuDoubleComplex *C, size_t ldc)
{
    return gemm_anywhere(__func__, CUDA_C_64F, handle, transa, transb, m, n, k, alpha, A, lda, B, ldb, beta,
                         C, ldc);
}
