__device__ int base = 14;

__device__ int triple(int value)
{
    return 3 * value;
}
