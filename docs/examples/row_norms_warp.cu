// A variant of the kernel in row_norms.cu. A warp takes a row, so its threads read neighbours.
__global__ void row_norms(float *norms, const float *matrix, int rows, int columns)
{
    int row = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
    if (row >= rows)
        return;
    float sum = 0;
    for (int column = lane; column < columns; column += 32)
        sum += matrix[row * columns + column] * matrix[row * columns + column];
    for (int distance = 16; distance > 0; distance /= 2)
        sum += __shfl_down_sync(0xffffffff, sum, distance);
    if (lane == 0)
        norms[row] = sqrtf(sum);
}
