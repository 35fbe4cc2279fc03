// CUB's sort, scan and reduce against the standard library. Their blocks look back at each other.
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <vector>

template <class Algorithm> static bool run(Algorithm algorithm)
{
    size_t bytes = 0;
    void *scratch = nullptr;
    return !algorithm(scratch, bytes) && !cudaMalloc(&scratch, bytes) && !algorithm(scratch, bytes) &&
           !cudaDeviceSynchronize();
}

static void report(const char *name, bool ran, const unsigned *got, const std::vector<unsigned> &wanted)
{
    printf("%s %s\n", name, ran && std::equal(wanted.begin(), wanted.end(), got) ? "ok" : "FAILED");
}

int main()
{
    const int n = 300007;
    unsigned *in, *out, state = 1;
    if (cudaMallocManaged(&in, n * sizeof *in) || cudaMallocManaged(&out, n * sizeof *out))
        return 1;
    std::generate(in, in + n, [&] { return state = state * 1664525 + 1013904223; });
    std::vector<unsigned> wanted(in, in + n);

    std::sort(wanted.begin(), wanted.end());
    report("sort",
           run([&](void *p, size_t &size) { return cub::DeviceRadixSort::SortKeys(p, size, in, out, n); }),
           out, wanted);
    std::partial_sum(in, in + n, wanted.begin());
    report("scan",
           run([&](void *p, size_t &size) { return cub::DeviceScan::InclusiveSum(p, size, in, out, n); }),
           out, wanted);
    report("reduce", run([&](void *p, size_t &size) { return cub::DeviceReduce::Sum(p, size, in, out, n); }),
           out, {wanted.back()});
}
