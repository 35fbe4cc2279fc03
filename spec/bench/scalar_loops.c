/* What cpu_device.lua compares the CPU device with. */

void saxpy(int n, float alpha, const float *x, float *y)
{
    for (int i = 0; i < n; i++)
        y[i] = alpha * x[i] + y[i];
}

void transpose(const float *src, float *dst, int rows, int cols)
{
    for (int row = 0; row < rows; row++)
        for (int col = 0; col < cols; col++)
            dst[col * rows + row] = src[row * cols + col];
}

/* In the order that suits the cache. */
void sgemm(const float *a, const float *b, float *c, int m, int n, int k)
{
    for (int row = 0; row < m; row++) {
        for (int col = 0; col < n; col++)
            c[row * n + col] = 0;
        for (int depth = 0; depth < k; depth++)
            saxpy(n, a[row * k + depth], b + depth * n, c + row * n);
    }
}
