// One tile's product through nvcuda::wmma, on small whole numbers, against loops on the host.
#include <cuda_bf16.h>
#include <mma.h>

#include <cstdio>
#include <type_traits>

using namespace nvcuda::wmma;

constexpr int PITCH = 48, CELLS = PITCH * PITCH;
static int products, wrong;

template <int M, int N, int K, class Kind, class In, class Out, bool ByRows>
__global__ void multiply(const In *a, const In *b, Out *c)
{
    using Layout = std::conditional_t<ByRows, row_major, col_major>;
    fragment<matrix_a, M, N, K, Kind, Layout> left;
    fragment<matrix_b, M, N, K, Kind, Layout> right;
    fragment<accumulator, M, N, K, Out> sum;
    load_matrix_sync(left, a, PITCH);
    load_matrix_sync(right, b, PITCH);
    load_matrix_sync(sum, c, PITCH, ByRows ? mem_row_major : mem_col_major);
    mma_sync(sum, left, right, sum);
    store_matrix_sync(c, sum, PITCH, ByRows ? mem_row_major : mem_col_major);
}

static int value(int matrix, int row, int column)
{
    return (row * row * (matrix + 1) + column * 5 + row * column / 3) % 7 - 3;
}

template <class T> static T *make(int matrix, bool by_rows)
{
    T *cells = nullptr;
    cudaMallocManaged(&cells, CELLS * sizeof(T));
    for (int i = 0; i < CELLS; i++)
        cells[i] =
            T(float(by_rows ? value(matrix, i / PITCH, i % PITCH) : value(matrix, i % PITCH, i / PITCH)));
    return cells;
}

template <int M, int N, int K, class In, class Out, class Kind = In> static void check()
{
    for (bool by_rows : {true, false}) {
        Out *c = make<Out>(2, by_rows);
        auto kernel =
            by_rows ? multiply<M, N, K, Kind, In, Out, true> : multiply<M, N, K, Kind, In, Out, false>;
        kernel<<<1, 32>>>(make<In>(0, by_rows), make<In>(1, by_rows), c);
        bool right = cudaDeviceSynchronize() == cudaSuccess;
        for (int i = 0; i < CELLS; i++) {
            int row = by_rows ? i / PITCH : i % PITCH, column = by_rows ? i % PITCH : i / PITCH,
                sum = value(2, row, column);
            for (int k = 0; row < M && column < N && k < K; k++)
                sum += value(0, row, k) * value(1, k, column);
            right &= float(c[i]) == sum;
        }
        products++;
        wrong += !right;
    }
}

template <class In, class Out> static void check_three_shapes()
{
    check<16, 16, 16, In, Out>();
    check<32, 8, 16, In, Out>();
    check<8, 32, 16, In, Out>();
}

int main()
{
    check_three_shapes<half, half>();
    check_three_shapes<__nv_bfloat16, float>();
    check_three_shapes<signed char, int>();
    check<16, 16, 8, float, float, precision::tf32>();
    check<8, 8, 4, double, double>();
    printf("%d products, %d wrong\n", products, wrong);
}
