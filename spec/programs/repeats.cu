// Its grid is always the same, so only `count` says how much work a launch does.
extern "C" __global__ void axpy(const float *x, float *y, int count, int step)
{
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
        y[i] += step * x[i];
}
