// frontier ELEMENTS LAUNCHES FIRST LATER: launches that have the same shape and arguments, of which the first
// has FIRST active elements, and the others LATER.
#include <cstdlib>
#include <numeric>
#include <vector>

extern "C" __global__ void expand(const int *active, const float *in, float *out)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (active[i])
        out[i] = in[i] / in[i];
}

int main(int, char **argv)
{
    int count = atoi(argv[1]), *active;
    float *in, *out;
    std::vector<float> values(count);
    std::iota(values.begin(), values.end(), 0.0f);
    cudaMalloc(&active, count * 4);
    cudaMalloc(&in, count * 4);
    cudaMalloc(&out, count * 4);
    cudaMemcpy(in, values.data(), count * 4, cudaMemcpyHostToDevice);
    for (int launch = 0; launch < atoi(argv[2]); launch++) {
        cudaMemset(active, 0, count * 4);
        cudaMemset(active, 1, atoi(argv[launch == 0 ? 3 : 4]) * 4);
        expand<<<count / 256, 256>>>(active, in, out);
    }
    return cudaDeviceSynchronize();
}
