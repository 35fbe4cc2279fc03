// Thrust and CUB against the standard library.
#include "../../programs/cases.h"

#include <algorithm>
#include <cub/cub.cuh>
#include <numeric>
#include <random>
#include <thrust/device_vector.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <vector>

static std::vector<unsigned> random_keys()
{
    std::vector<unsigned> keys(100003);
    std::generate(keys.begin(), keys.end(), std::mt19937(1));
    return keys;
}

static std::vector<unsigned> to_host(const thrust::device_vector<unsigned> &keys)
{
    std::vector<unsigned> host(keys.size());
    thrust::copy(keys.begin(), keys.end(), host.begin());
    return host;
}

struct ByLowByte {
    __host__ __device__ bool operator()(unsigned a, unsigned b) const
    {
        return a % 256 < b % 256;
    }
};

CASE(sorts_by_radix_and_by_merging)
{
    std::vector<unsigned> keys = random_keys();
    thrust::device_vector<unsigned> device = keys;
    thrust::sort(device.begin(), device.end());
    std::sort(keys.begin(), keys.end());
    EXPECT(to_host(device) == keys);
    thrust::stable_sort(device.begin(), device.end(), ByLowByte());
    std::stable_sort(keys.begin(), keys.end(), ByLowByte());
    EXPECT(to_host(device) == keys);
}

CASE(scans_with_look_back)
{
    std::vector<unsigned> keys = random_keys();
    thrust::device_vector<unsigned> device = keys;
    thrust::inclusive_scan(device.begin(), device.end(), device.begin());
    std::partial_sum(keys.begin(), keys.end(), keys.begin());
    EXPECT(to_host(device) == keys);
}

CASE(reduces_in_a_stream_with_its_own_scratch)
{
    std::vector<unsigned> keys = random_keys();
    thrust::device_vector<unsigned> device = keys, sum(1);
    void *scratch = nullptr;
    size_t bytes = 0;
    OK(cub::DeviceReduce::Sum(scratch, bytes, device.begin(), sum.begin(), keys.size(), cudaStreamPerThread));
    OK(cudaMallocAsync(&scratch, bytes, cudaStreamPerThread));
    OK(cub::DeviceReduce::Sum(scratch, bytes, device.begin(), sum.begin(), keys.size(), cudaStreamPerThread));
    OK(cudaFreeAsync(scratch, cudaStreamPerThread));
    EQUAL(std::accumulate(keys.begin(), keys.end(), 0u), to_host(sum)[0]);
}
