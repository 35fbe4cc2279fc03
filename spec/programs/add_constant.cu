// The two layouts of one array whose sectors have been measured on hardware.
extern "C" __global__ void add_to_structs(const double3 *in, double3 *out, int count)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count)
        out[i] = {in[i].x + 10, in[i].y + 10, in[i].z + 10};
}

extern "C" __global__ void add_to_doubles(const double *in, double *out, int count)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count)
        out[i] = in[i] + 10;
}
