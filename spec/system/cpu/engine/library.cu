// Cooperative groups, libcu++ and the math library, whose code leans on much that compilers seldom emit.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda/semaphore>

#include <cmath>
#include <cstdio>

namespace cg = cooperative_groups;

constexpr int THREADS = 256, BLOCKS = 3, N = THREADS * BLOCKS;

__managed__ double results[N];
__managed__ int numbers[N];
__device__ cuda::binary_semaphore<cuda::thread_scope_device> turn(1);

__global__ void wide_tiles()
{
    auto tile = cg::tiled_partition<128>(cg::this_thread_block());
    int i = cg::this_grid().thread_rank();
    int sum = cg::reduce(tile, i, cg::plus<int>());
    // The library counts on the warp reconverging here, which PTX does not promise.
    __syncwarp();
    results[i] = sum + tile.shfl(i, 77);
}

__global__ void coalesced_scan()
{
    int i = cg::this_grid().thread_rank();
    results[i] = i % 3 ? 0 : cg::inclusive_scan(cg::labeled_partition(cg::coalesced_threads(), i % 2), 1) > 0;
}

__global__ void copy_together()
{
    __shared__ int stage[THREADS];
    auto block = cg::this_thread_block();
    cg::memcpy_async(block, stage, numbers + blockIdx.x * THREADS, sizeof stage);
    cg::wait(block);
    results[cg::this_grid().thread_rank()] = stage[THREADS - 1 - threadIdx.x];
}

__global__ void take_turns()
{
    if (threadIdx.x % 16)
        return;
    turn.acquire();
    results[numbers[0]++] = 1;
    turn.release();
}

__host__ __device__ double mixed_math(int i)
{
    double x = 0.01 + i * 0.037;
    float y = float(x);
    unsigned __int128 wide = (unsigned __int128)(i + 1) << 100;
    return exp(x / 9) + log1p(x) + pow(x, 0.3) + erfc(x) + cbrt(x) + 1 / sqrt(x) + atan2(x, 3.0) +
           fmod(x, 0.7) + lgamma(x) + expf(y / 9) + powf(y, 0.3f) + tanhf(y) + asinhf(y) + roundf(y) +
           double(wide / 12345 % 1000);
}

__global__ void math()
{
    int i = cg::this_grid().thread_rank();
    double *cell = new double(mixed_math(i));
    results[i] = *cell;
    delete cell;
}

template <class Reference> static void check(const char *name, void (*kernel)(), Reference reference)
{
    for (int i = 0; i < N; i++) {
        numbers[i] = i;
        results[i] = -1;
    }
    kernel<<<BLOCKS, THREADS>>>();
    bool right = cudaDeviceSynchronize() == cudaSuccess;
    for (int i = 0; i < N; i++)
        right &= fabs(results[i] - reference(i)) < 2e-5;
    printf("%s %s\n", name, right ? "ok" : "FAILED");
}

int main()
{
    check("tiles", wide_tiles, [](int i) { return i / 128 * 128 * 129 + 127 * 64 + 77; });
    check("scan", coalesced_scan, [](int i) { return i % 3 == 0; });
    check("copy", copy_together, [](int i) { return i ^ (THREADS - 1); });
    check("semaphore", take_turns, [](int i) { return i < N / 16 ? 1 : -1; });
    check("math", math, mixed_math);
}
