#include "hook/device/tensor_maps.h"

#include "base/hash.h"
#include "base/table.h"
#include "hook/capture/capture.h"
#include "hook/device/tensor_recipes.h"
#include "hook/driver/driver.h"
#include "hook/record/recorder.h"
#include "splice/spliced.h"

#include <pthread.h>
#include <stdlib.h>

enum { REMEMBERED = 16384, LISTED_RECENT = 64, MAP_BYTES = 128, MAP_ALIGNMENT = 64 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct region_tensor_map *ring;
static size_t made;
static struct table by_contents;

static struct region_tensor_map *find(const void *opaque)
{
    return table_get(&by_contents, (struct text){opaque, MAP_BYTES});
}

static void remember(struct region_tensor_map map, const CUtensorMap *opaque)
{
    memcpy(map.opaque, opaque, MAP_BYTES);
    if (!ring && !(ring = calloc(REMEMBERED, sizeof *ring)))
        return;
    const struct region_tensor_map *known = find(opaque);
    if (known && (made - 1 - (size_t)(known - ring)) % REMEMBERED < LISTED_RECENT)
        return;
    struct region_tensor_map *slot = &ring[made++ % REMEMBERED];
    struct text key = {(const char *)slot->opaque, MAP_BYTES};
    if (find(slot->opaque) == slot)
        table_remove(&by_contents, key);
    *slot = map;
    table_put(&by_contents, key, slot);
}

/* 0 for the packed types of under a byte, whose copies stay unknown. */
static uint64_t element_bytes(CUtensorMapDataType type)
{
    static const uint8_t sizes[] = {
        [CU_TENSOR_MAP_DATA_TYPE_UINT8] = 1,        [CU_TENSOR_MAP_DATA_TYPE_UINT16] = 2,
        [CU_TENSOR_MAP_DATA_TYPE_UINT32] = 4,       [CU_TENSOR_MAP_DATA_TYPE_INT32] = 4,
        [CU_TENSOR_MAP_DATA_TYPE_UINT64] = 8,       [CU_TENSOR_MAP_DATA_TYPE_INT64] = 8,
        [CU_TENSOR_MAP_DATA_TYPE_FLOAT16] = 2,      [CU_TENSOR_MAP_DATA_TYPE_FLOAT32] = 4,
        [CU_TENSOR_MAP_DATA_TYPE_FLOAT64] = 8,      [CU_TENSOR_MAP_DATA_TYPE_BFLOAT16] = 2,
        [CU_TENSOR_MAP_DATA_TYPE_FLOAT32_FTZ] = 4,  [CU_TENSOR_MAP_DATA_TYPE_TFLOAT32] = 4,
        [CU_TENSOR_MAP_DATA_TYPE_TFLOAT32_FTZ] = 4,
    };
    return (size_t)type < COUNT_OF(sizes) ? sizes[type] : 0;
}

#define RECIPE_OF_ARGUMENTS                                                                     \
    {                                                                                           \
        .address = (uintptr_t)globalAddress, .type = tensorDataType, .rank = tensorRank,        \
        .interleave = interleave, .swizzle = swizzle, .promotion = l2Promotion, .fill = oobFill \
    }

CUresult cuTensorMapEncodeIm2col(CUtensorMap *tensorMap, CUtensorMapDataType tensorDataType,
                                 cuuint32_t tensorRank, void *globalAddress, const cuuint64_t *globalDim,
                                 const cuuint64_t *globalStrides, const int *pixelBoxLowerCorner,
                                 const int *pixelBoxUpperCorner, cuuint32_t channelsPerPixel,
                                 cuuint32_t pixelsPerColumn, const cuuint32_t *elementStrides,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion l2Promotion, CUtensorMapFloatOOBfill oobFill)
{
    CUresult result =
        FORWARD(cuTensorMapEncodeIm2col, tensorMap, tensorDataType, tensorRank, globalAddress, globalDim,
                globalStrides, pixelBoxLowerCorner, pixelBoxUpperCorner, channelsPerPixel, pixelsPerColumn,
                elementStrides, interleave, swizzle, l2Promotion, oobFill);
    if (result != CUDA_SUCCESS || !capture_is_wanted)
        return result;
    struct capture_tensor_map recipe = RECIPE_OF_ARGUMENTS;
    recipe.is_im2col = true;
    recipe.channels = channelsPerPixel;
    recipe.pixels = pixelsPerColumn;
    /* The corners have no entry for the channel or the batch. */
    for (uint32_t i = 0; i + 2 < tensorRank && i < COUNT_OF(recipe.lower_corner); i++) {
        recipe.lower_corner[i] = pixelBoxLowerCorner[i];
        recipe.upper_corner[i] = pixelBoxUpperCorner[i];
    }
    tensor_recipes_add(tensorMap, recipe, globalDim, globalStrides, elementStrides);
    return result;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *tensorMap, CUtensorMapDataType tensorDataType,
                                cuuint32_t tensorRank, void *globalAddress, const cuuint64_t *globalDim,
                                const cuuint64_t *globalStrides, const cuuint32_t *boxDim,
                                const cuuint32_t *elementStrides, CUtensorMapInterleave interleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion l2Promotion,
                                CUtensorMapFloatOOBfill oobFill)
{
    CUresult result =
        FORWARD(cuTensorMapEncodeTiled, tensorMap, tensorDataType, tensorRank, globalAddress, globalDim,
                globalStrides, boxDim, elementStrides, interleave, swizzle, l2Promotion, oobFill);
    if (result == CUDA_SUCCESS && capture_is_wanted) {
        struct capture_tensor_map recipe = RECIPE_OF_ARGUMENTS;
        memcpy(recipe.box, boxDim, tensorRank * sizeof *boxDim);
        tensor_recipes_add(tensorMap, recipe, globalDim, globalStrides, elementStrides);
    }
    struct region_tensor_map map = {.base = (uintptr_t)globalAddress,
                                    .strides = {element_bytes(tensorDataType)}};
    if (result != CUDA_SUCCESS || !recorder_is_on() || interleave != CU_TENSOR_MAP_INTERLEAVE_NONE ||
        !map.strides[0])
        return result;
    for (uint32_t i = 0; i < COUNT_OF(map.box); i++) {
        /* The hardware ignores the first dimension's step. */
        map.steps[i] = i > 0 && i < tensorRank ? elementStrides[i] : 1;
        map.box[i] = i < tensorRank ? (boxDim[i] + map.steps[i] - 1) / map.steps[i] : 1;
        map.extents[i] = i < tensorRank ? globalDim[i] : 1;
        if (i > 0 && i < tensorRank)
            map.strides[i] = globalStrides[i - 1];
    }
    pthread_mutex_lock(&lock);
    remember(map, tensorMap);
    pthread_mutex_unlock(&lock);
    return result;
}

CUresult cuTensorMapReplaceAddress(CUtensorMap *tensorMap, void *globalAddress)
{
    char before[MAP_BYTES] = {0};
    if (tensorMap)
        memcpy(before, tensorMap, MAP_BYTES);
    CUresult result = FORWARD(cuTensorMapReplaceAddress, tensorMap, globalAddress);
    if (result != CUDA_SUCCESS || !tensorMap || !recorder_is_on())
        return result;
    if (capture_is_wanted)
        tensor_recipes_move(before, tensorMap, (uintptr_t)globalAddress);
    pthread_mutex_lock(&lock);
    const struct region_tensor_map *known = find(before);
    if (known) {
        struct region_tensor_map moved = *known;
        moved.base = (uintptr_t)globalAddress;
        remember(moved, tensorMap);
    }
    pthread_mutex_unlock(&lock);
    return result;
}

void tensor_maps_list(const void *arguments, size_t size, struct buffer *table)
{
    pthread_mutex_lock(&lock);
    for (size_t offset = 0; offset + MAP_BYTES <= size; offset += MAP_ALIGNMENT) {
        const struct region_tensor_map *map = find((const char *)arguments + offset);
        if (map)
            buffer_append(table, map, sizeof *map);
    }
    for (size_t age = 1; age <= LISTED_RECENT && age <= made; age++)
        buffer_append(table, &ring[(made - age) % REMEMBERED], sizeof *ring);
    pthread_mutex_unlock(&lock);
}
