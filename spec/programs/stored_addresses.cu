// One kernel and the host store the addresses of the module's variables, and another kernel takes them again.
#include <cstdio>

__constant__ int steps[2] = {11, 22};
__device__ int total;

struct Addresses {
    const int *step, *total, *step_from_host;
    const char *literal;
    size_t in_constant_space;
};

__device__ const char *name()
{
    return "name";
}

__global__ void publish(Addresses *stored, int index)
{
    stored->step = steps + index;
    stored->total = &total;
    stored->literal = name();
    stored->in_constant_space = __cvta_generic_to_constant(steps + index);
}

__global__ void compare(const Addresses *stored, int index, int *found)
{
    found[0] = stored->step == steps + index;
    found[1] = stored->total == &total;
    found[2] = stored->step_from_host == steps;
    found[3] = stored->literal == name();
    found[4] = stored->in_constant_space == __cvta_generic_to_constant(steps + index);
    found[5] = *(const int *)__cvta_constant_to_generic(stored->in_constant_space);
}

int main()
{
    Addresses from_host = {}, *stored = nullptr;
    int *found = nullptr;
    cudaGetSymbolAddress((void **)&from_host.step_from_host, steps);
    cudaMalloc(&stored, sizeof *stored);
    cudaMemcpy(stored, &from_host, sizeof from_host, cudaMemcpyHostToDevice);
    cudaMallocManaged(&found, 6 * sizeof *found);
    publish<<<1, 1>>>(stored, 1);
    compare<<<1, 1>>>(stored, 1, found);
    if (cudaDeviceSynchronize() != cudaSuccess)
        return 1;
    printf("%d %d %d %d %d %d\n", found[0], found[1], found[2], found[3], found[4], found[5]);
}
