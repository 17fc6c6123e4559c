#include "cuda/tensor_maps.h"

#include <string.h>
#include <xxhash.h>

static CUresult encode(tw_cuda_driver *driver, const int64_t *field, CUtensorMap *out) {
    const int64_t size = field[TW_MAP_ELEMENT_BYTES], line = size * field[TW_MAP_BOX];
    const cuuint64_t extents[] = {(cuuint64_t)field[TW_MAP_EXTENTS], (cuuint64_t)field[TW_MAP_EXTENTS + 1],
                                  (cuuint64_t)field[TW_MAP_EXTENTS + 2]};
    const cuuint64_t strides[] = {(cuuint64_t)field[TW_MAP_STRIDES], (cuuint64_t)field[TW_MAP_STRIDES + 1]};
    const cuuint32_t box[] = {(cuuint32_t)field[TW_MAP_BOX], (cuuint32_t)field[TW_MAP_BOX + 1], 1}, steps[] = {1, 1, 1};
    const CUtensorMapDataType type = size == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                                     : size == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                     : size == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                                                 : CU_TENSOR_MAP_DATA_TYPE_UINT64;
    const CUtensorMapSwizzle swizzle = line == 32   ? CU_TENSOR_MAP_SWIZZLE_32B
                                       : line == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                    : CU_TENSOR_MAP_SWIZZLE_128B;
    CUresult result;
    TW_CUDA_CALL(result, driver,
                 encode_tensor_map(out, type, TW_COUNT(extents), (void *)(intptr_t)field[TW_MAP_BUFFER], extents,
                                   strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                                   CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
    return result;
}

/* `key` is a map's fields, with its buffer's address in place of that buffer's position. */
static CUresult find_or_encode(tw_cuda_driver *driver, const int64_t *key, CUtensorMap *out) {
    tw_known_map *known = driver->known_maps + XXH3_64bits(key, sizeof known->key) % TW_KNOWN_MAPS;
    if (!memcmp(known->key, key, sizeof known->key)) {
        memcpy(out, known->map, sizeof *out);
        return CUDA_SUCCESS;
    }
    const CUresult result = encode(driver, key, out);
    if (result) return result;
    memcpy(known->key, key, sizeof known->key);
    memcpy(known->map, out, sizeof *out);
    return CUDA_SUCCESS;
}

tw_status tw_cuda_tensor_maps(tw_cuda_driver *driver, const tw_launch *launch, CUtensorMap *out, tw_error **error) {
    const int64_t *fields = launch->symbols + tw_launch_scalars(launch);
    for (int i = 0; i < launch->map_count; i++, fields += TW_MAP_FIELDS) {
        int64_t key[TW_MAP_FIELDS];
        memcpy(key, fields, sizeof key);
        if (key[TW_MAP_BUFFER] < 0 || key[TW_MAP_BUFFER] >= launch->buffer_count)
            return tw_fail(error, TW_INVALID, "a tensor map names a buffer that its kernel lacks");
        key[TW_MAP_BUFFER] = (intptr_t)launch->buffers[key[TW_MAP_BUFFER]];
        pthread_mutex_lock(&driver->maps_lock);
        const CUresult result = find_or_encode(driver, key, &out[i]);
        pthread_mutex_unlock(&driver->maps_lock);
        TW_TRY(tw_cuda_check(driver, result, "encode a tensor map", error));
    }
    return TW_OK;
}
