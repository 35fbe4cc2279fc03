// Arrays, textures and surfaces. Expected values follow from "Texture Fetching" in the programming guide.
#include "../../../programs/cases.h"

#include <vector>

template <typename Body, typename T> __global__ void apply(Body body, T *result)
{
    *result = body();
}

template <typename T, typename Body> static T on_device(Body body)
{
    T *result, value;
    OK(cudaMalloc(&result, sizeof(T)));
    apply<<<1, 1>>>(body, result);
    OK(cudaMemcpy(&value, result, sizeof(T), cudaMemcpyDeviceToHost));
    OK(cudaFree(result));
    return value;
}

#define GET(T, expression) on_device<T>([=] __device__() { return expression; })
#define IS(expected, actual) EQUAL((expected)*65536.0, (actual)*65536.0)

template <typename T> static void upload(cudaArray_t array, const std::vector<T> &values)
{
    cudaMemcpy3DParms copy = {};
    OK(cudaArrayGetInfo(nullptr, &copy.extent, nullptr, array));
    copy.extent.height += !copy.extent.height;
    copy.extent.depth += !copy.extent.depth;
    copy.srcPtr = {(void *)values.data(), copy.extent.width * sizeof(T), 0, copy.extent.height};
    copy.dstArray = array;
    copy.kind = cudaMemcpyHostToDevice;
    OK(cudaMemcpy3D(&copy));
}

template <typename T>
static cudaResourceDesc array_of(const std::vector<T> &values, cudaExtent extent, unsigned flags = 0)
{
    cudaResourceDesc resource = {};
    cudaChannelFormatDesc channels = cudaCreateChannelDesc<T>();
    OK(cudaMalloc3DArray(&resource.res.array.array, &channels, extent, flags));
    upload(resource.res.array.array, values);
    return resource;
}

static std::vector<float> counting(int count)
{
    std::vector<float> values(count);
    for (int i = 0; i < count; i++)
        values[i] = i;
    return values;
}

static cudaTextureObject_t texture_of(cudaResourceDesc resource, cudaTextureAddressMode mode,
                                      cudaTextureFilterMode filter, cudaTextureDesc sampling = {})
{
    cudaTextureObject_t texture;
    sampling.addressMode[0] = sampling.addressMode[1] = sampling.addressMode[2] = mode;
    sampling.filterMode = filter;
    OK(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr));
    return texture;
}

static float at(cudaTextureObject_t texture, float x)
{
    return GET(float, tex1D<float>(texture, x));
}

CASE(addresses_in_each_mode)
{
    cudaResourceDesc line = array_of<float>({10, 20, 30, 40}, {4});
    cudaTextureDesc normalized = {};
    normalized.normalizedCoords = 1;
    normalized.borderColor[0] = 7;
    const float expected[4][3] = {{40, 10, 20}, {10, 40, 40}, {10, 40, 30}, {7, 7, 7}};
    for (int mode = 0; mode < 4; mode++) {
        auto texture = texture_of(line, (cudaTextureAddressMode)mode, cudaFilterModePoint, normalized);
        IS(30, at(texture, 0.5f));
        IS(expected[mode][0], at(texture, -0.1f));
        IS(expected[mode][1], at(texture, 1.1f));
        IS(expected[mode][2], at(texture, 1.3f));
    }
    IS(40, at(texture_of(line, cudaAddressModeWrap, cudaFilterModePoint), 5));
    IS(25, at(texture_of(line, cudaAddressModeWrap, cudaFilterModeLinear, normalized), 0));
    IS(8.5, at(texture_of(line, cudaAddressModeBorder, cudaFilterModeLinear, normalized), 0));
}

CASE(filters_with_eight_bits_of_weight)
{
    auto line = texture_of(array_of<float>({0, 256}, {2}), cudaAddressModeClamp, cudaFilterModeLinear);
    IS(64, at(line, 0.75f));
    IS(77, at(line, 0.8f));
    IS(256, at(line, 1e30f));
    auto solid = texture_of(array_of(counting(24), {4, 3, 2}), cudaAddressModeClamp, cudaFilterModeLinear);
    IS(1.25 + 4 * 0.5 + 12 * 0.75, GET(float, tex3D<float>(solid, 1.75f, 1, 1.25f)));
}

CASE(reads_integers_as_they_are_or_as_fractions)
{
    cudaResourceDesc bytes = array_of<char2>({{-128, 127}}, {1, 1});
    cudaTextureDesc sampling = {};
    auto whole = texture_of(bytes, cudaAddressModeClamp, cudaFilterModePoint);
    char2 pair = GET(char2, tex2D<char2>(whole, 0, 0));
    EXPECT(pair.x == -128 && pair.y == 127);
    sampling.filterMode = cudaFilterModeLinear;
    EQUAL(cudaErrorInvalidFilterSetting, cudaCreateTextureObject(&whole, &bytes, &sampling, nullptr));
    sampling.readMode = cudaReadModeNormalizedFloat;
    auto fractions = texture_of(bytes, cudaAddressModeClamp, cudaFilterModeLinear, sampling);
    float2 ends = GET(float2, tex2D<float2>(fractions, 0, 0));
    EXPECT(ends.x == -1 && ends.y == 1);
    EXPECT(at(texture_of(array_of<unsigned short>({13107}, {1}), cudaAddressModeClamp, cudaFilterModePoint,
                         sampling),
              0) == 0.2f);
    cudaResourceDesc halves = {};
    cudaChannelFormatDesc half = cudaCreateChannelDescHalf();
    OK(cudaMallocArray(&halves.res.array.array, &half, 1));
    upload<unsigned short>(halves.res.array.array, {0xc100});
    IS(-2.5, at(texture_of(halves, cudaAddressModeClamp, cudaFilterModePoint), 0));
}

CASE(reads_linear_and_pitched_memory)
{
    cudaResourceDesc resource = {cudaResourceTypeLinear};
    float *memory;
    OK(cudaMalloc(&memory, 256));
    OK(cudaMemcpy(memory, counting(64).data(), 256, cudaMemcpyHostToDevice));
    resource.res.linear = {memory, cudaCreateChannelDesc<float4>(), 64};
    auto line = texture_of(resource, cudaAddressModeClamp, cudaFilterModePoint);
    IS(14, GET(float, tex1Dfetch<float4>(line, 3).z));
    IS(0, GET(float, tex1Dfetch<float4>(line, 4).z + tex1Dfetch<float4>(line, -1).z));
    resource.resType = cudaResourceTypePitch2D;
    resource.res.pitch2D = {memory, cudaCreateChannelDesc<float>(), 3, 4, 64};
    auto rows = texture_of(resource, cudaAddressModeClamp, cudaFilterModePoint);
    IS(2 * 16 + 2, GET(float, tex2D<float>(rows, 9, 2)));
    cudaResourceDesc back;
    OK(cudaGetTextureObjectResourceDesc(&back, rows));
    EXPECT(back.res.pitch2D.devPtr == memory && back.res.pitch2D.desc.x == 32 &&
           back.res.pitch2D.height == 4);
    cudaTextureDesc sampling = {};
    resource.res.pitch2D.devPtr = memory + 1;
    EQUAL(cudaErrorInvalidValue, cudaCreateTextureObject(&rows, &resource, &sampling, nullptr));
}

__global__ void read_row(cudaTextureObject_t texture, float shift, float2 *row)
{
    if (threadIdx.x % 3)
        row[threadIdx.x] = tex2D<float2>(texture, threadIdx.x + shift, 1.5f);
}

// A warp whose lanes each need one texel from within the texture has a quick path.
CASE(gives_each_lane_its_own_texel)
{
    std::vector<ushort2> texels;
    for (unsigned short i = 0; i < 64; i++)
        texels.push_back({i, (unsigned short)(1000 * i)});
    cudaTextureDesc sampling = {};
    sampling.readMode = cudaReadModeNormalizedFloat;
    float2 *row;
    OK(cudaMallocManaged(&row, 32 * sizeof *row));
    for (auto filter : {cudaFilterModePoint, cudaFilterModeLinear}) {
        auto texture = texture_of(array_of(texels, {32, 2}), cudaAddressModeClamp, filter, sampling);
        for (int shift : {-2, 0, 1}) {
            read_row<<<1, 32>>>(texture, shift + 0.5f, row);
            OK(cudaDeviceSynchronize());
            for (int lane = 0; lane < 32; lane++) {
                int texel = 32 + max(0, min(lane + shift, 31));
                EXPECT(lane % 3 == 0 ||
                       (row[lane].x == texel / 65535.f && row[lane].y == 1000 * texel / 65535.f));
            }
        }
    }
}

CASE(chooses_layers_and_faces)
{
    auto layers = texture_of(array_of(counting(12), {2, 2, 3}, cudaArrayLayered), cudaAddressModeClamp,
                             cudaFilterModeLinear);
    IS(4 + 1.5, GET(float, tex2DLayered<float>(layers, 1, 1, 1)));
    IS(8 + 1.5, GET(float, tex2DLayered<float>(layers, 1, 1, 9)));
    auto lines = texture_of(array_of(counting(6), {2, 0, 3}, cudaArrayLayered), cudaAddressModeClamp,
                            cudaFilterModePoint);
    IS(5, GET(float, tex1DLayered<float>(lines, 1, 2)));
    auto cubes = texture_of(array_of(counting(48), {2, 2, 12}, cudaArrayCubemap | cudaArrayLayered),
                            cudaAddressModeWrap, cudaFilterModePoint);
    // Each has s > 0 and t < 0 on its face, which is texel 1.
    const float3 directions[] = {{2, 1, -1}, {-2, 1, 1}, {1, 2, -1}, {1, -2, 1}, {1, 1, 2}, {-1, 1, -2}};
    for (int face = 0; face < 6; face++) {
        float3 to = directions[face];
        IS(24 + 4 * face + 1, GET(float, texCubemapLayered<float>(cubes, to.x, to.y, to.z, 1)));
    }
}

CASE(gathers_anticlockwise_from_the_lower_left)
{
    auto texture =
        texture_of(array_of<int2>({{0, 1}, {0, 2}, {0, 3}, {0, 4}}, {2, 2}, cudaArrayTextureGather),
                   cudaAddressModeClamp, cudaFilterModePoint);
    int4 four = GET(int4, tex2Dgather<int4>(texture, 1, 1, 1));
    EQUAL(3421, four.x * 1000 + four.y * 100 + four.z * 10 + four.w);
}

CASE(blends_levels_of_detail)
{
    cudaResourceDesc resource = {cudaResourceTypeMipmappedArray};
    cudaChannelFormatDesc channels = cudaCreateChannelDesc<float>();
    cudaArray_t level;
    OK(cudaMallocMipmappedArray(&resource.res.mipmap.mipmap, &channels, {4, 4}, 9));
    for (int i = 0; i < 3; i++) {
        OK(cudaGetMipmappedArrayLevel(&level, resource.res.mipmap.mipmap, i));
        upload(level, std::vector<float>(16, 8 * i));
    }
    EQUAL(cudaErrorInvalidValue, cudaGetMipmappedArrayLevel(&level, resource.res.mipmap.mipmap, 3));
    cudaTextureDesc sampling = {};
    sampling.normalizedCoords = 1;
    sampling.maxMipmapLevelClamp = 1.75f;
    auto nearest = texture_of(resource, cudaAddressModeClamp, cudaFilterModePoint, sampling);
    IS(8, GET(float, tex2DLod<float>(nearest, 0, 0, 0.75f)));
    sampling.mipmapFilterMode = cudaFilterModeLinear;
    auto blended = texture_of(resource, cudaAddressModeClamp, cudaFilterModePoint, sampling);
    IS(6, GET(float, tex2DLod<float>(blended, 0, 0, 0.75f)));
    IS(14, GET(float, tex2DLod<float>(blended, 0, 0, 5)));
    IS(8, GET(float, tex2DGrad<float>(blended, 0, 0, {0.25f, 0}, {0, 0.5f})));
    cudaResourceViewDesc view = {cudaResViewFormatFloat1, 4, 4, 0, 2, 2};
    OK(cudaCreateTextureObject(&nearest, &resource, &sampling, &view));
    IS(16, GET(float, tex2DLod<float>(nearest, 0, 0, 0)));
    OK(cudaFreeMipmappedArray(resource.res.mipmap.mipmap));
}

static cudaSurfaceObject_t surface_of(cudaResourceDesc resource)
{
    cudaSurfaceObject_t surface;
    OK(cudaCreateSurfaceObject(&surface, &resource));
    return surface;
}

CASE(reads_and_writes_surfaces)
{
    cudaResourceDesc resource = array_of(counting(8), {4, 2}, cudaArraySurfaceLoadStore);
    auto surface = surface_of(resource);
    IS(7, GET(float, surf2Dread<float>(surface, 400, 9, cudaBoundaryModeClamp)));
    IS(0, GET(float, surf2Dread<float>(surface, 16, 1, cudaBoundaryModeZero)));
    GET(int, (surf2Dwrite(float2{50, 60}, surface, 8, 0),
              surf2Dwrite(9.f, surface, -4, 1, cudaBoundaryModeZero), 0));
    float back[4];
    OK(cudaMemcpy2DFromArray(back, 8, resource.res.array.array, 8, 0, 8, 2, cudaMemcpyDeviceToHost));
    EXPECT(back[0] == 50 && back[1] == 60 && back[2] == 6 && back[3] == 7);
    auto bytes = surface_of(array_of<uchar2>({{1, 2}, {3, 4}}, {1, 1, 2}, cudaArraySurfaceLoadStore));
    EQUAL(4, GET(int, surf3Dread<uchar2>(bytes, 0, 0, 1).y));
}

__global__ void use_rare_forms(cudaTextureObject_t texture, cudaSurfaceObject_t surface, unsigned *results)
{
    asm("txq.height.b32 %0, [%1];" : "=r"(results[0]) : "l"(texture));
    asm("suq.width.b32 %0, [%1];" : "=r"(results[1]) : "l"(surface));
    asm("{ .reg .b32 rest; tex.2d.v2.f16x2.f32 {%0, rest}, [%1, {%2, %2}], {2, 1}; }"
        : "=r"(results[2])
        : "l"(texture), "f"(0.5f));
    asm volatile("sured.b.add.1d.u32.trap [%0, {4}], %1;" ::"l"(surface), "r"(5) : "memory");
    results[3] = surf1Dread<unsigned>(surface, 4);
    bool is_resident = false;
    results[4] = tex2D<float>(texture, 1, 0, &is_resident) * is_resident;
}

CASE(answers_queries_and_takes_offsets_halves_and_reductions)
{
    unsigned *results;
    OK(cudaMallocManaged(&results, 5 * sizeof *results));
    use_rare_forms<<<1, 1>>>(
        texture_of(array_of(counting(8), {4, 2}), cudaAddressModeClamp, cudaFilterModePoint),
        surface_of(array_of<unsigned>({1, 2, 3}, {3}, cudaArraySurfaceLoadStore)), results);
    OK(cudaDeviceSynchronize());
    const unsigned six_as_half = 0x4600, expected[] = {2, 3, six_as_half, 2 + 5, 1};
    for (int i = 0; i < 5; i++)
        EQUAL(expected[i], results[i]);
}

__global__ void store(cudaSurfaceObject_t surface, int x)
{
    surf1Dwrite(1.f, surface, x);
}

CASE(traps_outside_a_surface)
{
    store<<<1, 1>>>(surface_of(array_of(counting(4), {4}, cudaArraySurfaceLoadStore)), 16);
    EQUAL(cudaErrorIllegalAddress, cudaDeviceSynchronize());
}

__global__ void fetch_later(volatile int *go, cudaTextureObject_t texture, float *result)
{
    while (!*go) {
    }
    *result = tex1D<float>(texture, 3);
}

CASE(keeps_a_destroyed_object_only_for_earlier_launches)
{
    int *go;
    OK(cudaMallocHost(&go, 8));
    cudaResourceDesc line = array_of(counting(4), {4});
    auto texture = texture_of(line, cudaAddressModeClamp, cudaFilterModePoint);
    auto unused = texture_of(line, cudaAddressModeClamp, cudaFilterModePoint);
    OK(cudaDestroyTextureObject(unused));
    *go = 0;
    fetch_later<<<1, 1>>>(go, texture, (float *)go + 1);
    OK(cudaDestroyTextureObject(texture));
    __atomic_store_n(go, 1, __ATOMIC_SEQ_CST);
    OK(cudaDeviceSynchronize());
    IS(3, ((float *)go)[1]);
    fetch_later<<<1, 1>>>(go, unused, (float *)go + 1);
    EQUAL(cudaErrorIllegalAddress, cudaDeviceSynchronize());
}

CASE(checks_arrays_and_their_copies)
{
    cudaArray_t array, other = array_of(counting(12), {4, 3}).res.array.array;
    cudaChannelFormatDesc one = cudaCreateChannelDesc<float>(),
                          three = {8, 8, 8, 0, cudaChannelFormatKindUnsigned};
    cudaDeviceProp device;
    OK(cudaGetDeviceProperties(&device, 0));
    EQUAL(cudaErrorInvalidChannelDescriptor, cudaMallocArray(&array, &three, 4));
    EQUAL(cudaErrorInvalidValue, cudaMalloc3DArray(&array, &one, {4, 4, 5}, cudaArrayCubemap));
    EQUAL(cudaErrorInvalidValue, cudaMallocArray(&array, &one, device.maxTexture2D[0] + 1, 1));
    OK(cudaMallocArray(&array, &one, 3, 4));
    float back[12];
    EQUAL(cudaErrorInvalidValue, cudaMemcpy2DToArray(array, 4, 0, back, 12, 12, 1, cudaMemcpyHostToDevice));
    OK(cudaMemcpyArrayToArray(array, 4, 0, other, 0, 0, 44));
    OK(cudaMemcpyFromArray(back, array, 8, 0, 40, cudaMemcpyDeviceToHost));
    for (int i = 0; i < 10; i++)
        IS(i + 1, back[i]);
    OK(cudaFreeArray(array));
    EQUAL(cudaErrorInvalidResourceHandle, cudaFreeArray(array));
    OK(cudaDeviceReset());
    EQUAL(cudaErrorInvalidResourceHandle, cudaFreeArray(other));
}
