/* What the entry points share. core/cpu/exports.lua generates most of them from NVIDIA's headers: each passes
 * its arguments to one function here that serves every type and both widths of integer. cublasZgemmBatched_64
 * calls typed_gemm_batched, and cublasGemmEx calls untyped_gemm_ex. */
#ifndef NEUTRINO_CPU_BLAS_ENTRY_H
#define NEUTRINO_CPU_BLAS_ENTRY_H

#include "cpu/blas/call.h"

struct cublasContext {
    cudaStream_t stream;
    cublasPointerMode_t pointer_mode;
    cublasAtomicsMode_t atomics_mode;
    cublasMath_t math_mode;
    int sm_count_target;
    bool has_tf32;
};

struct entry {
    const char *name;
    cublasHandle_t handle;
    cudaDataType type, scalar_type; /* as the name says */
    bool is_64;
};

/* Always prints the reason, as cuBLAS does for a bad argument. */
cublasStatus_t blas_refuse(const char *name, cublasStatus_t status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The body of every entry point that is not implemented. */
int blas_lacks(const char *name);

#define TRY(expression)                       \
    do {                                      \
        cublasStatus_t status_ = expression;  \
        if (status_ != CUBLAS_STATUS_SUCCESS) \
            return status_;                   \
    } while (0)

#define REQUIRE_IN(name, condition)                                                           \
    do {                                                                                      \
        if (!(condition))                                                                     \
            return blas_refuse(name, CUBLAS_STATUS_INVALID_VALUE, "expected %s", #condition); \
    } while (0)

/* The rest need `entry`, and name an operand after its parameter. */
#define REQUIRE(condition) REQUIRE_IN(entry->name, condition)
#define UNSUPPORTED(...) blas_refuse(entry->name, CUBLAS_STATUS_NOT_SUPPORTED, __VA_ARGS__)
#define MATRIX(at, type, rows, columns, leading) matrix_new(#at, at, type, rows, columns, leading)
#define VECTOR(at, type, count, step) vector_new(#at, at, type, count, step)
#define SCALAR(at, type) scalar_new(#at, at, type, entry->handle->pointer_mode, HOST_SCALAR)
#define RESULT(at, type) scalar_new(#at, at, type, entry->handle->pointer_mode, HOST_RESULT)

/* A column. With a negative step it starts at its far end. */
static inline struct matrix vector_new(const char *name, const void *at, cudaDataType type, int64_t count,
                                       int64_t step)
{
    struct matrix vector = matrix_new(name, at, type, count, 1, 0);
    vector.row_step = step;
    vector.offset = step < 0 ? (int64_t)((1 - (uint64_t)count) * (uint64_t)step) : 0;
    return vector;
}

static inline struct matrix scalar_new(const char *name, const void *at, cudaDataType type,
                                       cublasPointerMode_t mode, enum place on_host)
{
    struct matrix scalar = vector_new(name, at, type, 1, 0);
    scalar.place = mode == CUBLAS_POINTER_MODE_DEVICE ? ON_DEVICE : on_host;
    return scalar;
}

static inline struct matrix scalar_one(void)
{
    static const double one = 1;
    return scalar_new("1", &one, CUDA_R_64F, CUBLAS_POINTER_MODE_HOST, HOST_SCALAR);
}

static inline int64_t at_least_one(int64_t count)
{
    return count > 1 ? count : 1;
}

static inline bool is_operation(cublasOperation_t operation)
{
    return operation == CUBLAS_OP_N || operation == CUBLAS_OP_T || operation == CUBLAS_OP_C;
}

static inline bool is_triangle(cublasFillMode_t fill)
{
    return fill == CUBLAS_FILL_MODE_LOWER || fill == CUBLAS_FILL_MODE_UPPER;
}

static inline struct matrix operated(cublasOperation_t operation, struct matrix stored)
{
    stored.is_conjugated = operation == CUBLAS_OP_C && type_is_complex(stored.type);
    return operation == CUBLAS_OP_N ? stored : matrix_transposed(stored);
}

/* Applies the operation to a matrix that was given the shape of the result. */
static inline struct matrix operated_to(cublasOperation_t operation, struct matrix shaped)
{
    struct matrix stored = shaped;
    if (operation != CUBLAS_OP_N) {
        stored.rows = shaped.columns;
        stored.columns = shaped.rows;
    }
    return operated(operation, stored);
}

/* How the operands of a batched call are found. */
struct batch {
    int64_t count;
    bool is_listed;
    int64_t steps[3]; /* of A, B and the result */
};

static inline void batch_apply(struct batch batch, struct call *call)
{
    call->batches = batch.count;
    for (int i = A_; i <= D_; i++) {
        call->operands[i].batch_step = batch.steps[i == D_ ? C_ : i];
        if (batch.is_listed && call->operands[i].place == ON_DEVICE)
            call->operands[i].place = LISTED;
    }
}

static inline cublasStatus_t submit(const struct entry *entry, struct call call)
{
    return call_submit(entry->name, entry->handle->stream, &call);
}

/* gemm.c: sets the call's precision, or refuses the types of its operands. */
cublasStatus_t gemm_choose_precision(const struct entry *entry, cublasComputeType_t compute,
                                     struct call *call);

cublasStatus_t typed_gemm(const struct entry *entry, cublasOperation_t transa, cublasOperation_t transb,
                          int64_t m, int64_t n, int64_t k, const void *alpha, const void *A, int64_t lda,
                          const void *B, int64_t ldb, const void *beta, void *C, int64_t ldc);

#endif
