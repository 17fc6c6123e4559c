/* A bundle whose size and checksum have been put right, so that damage reaches the index. Its code is never loaded. */
#include "fuzz.h"

#include <endian.h>
#include <string.h>
#include <xxhash.h>

enum { CHECKSUM_AT = 16, SIZE_AT = 24, HEADER_SIZE = 40 }; /* as in docs/bundles.md */

static void put(uint8_t *at, uint64_t value) { memcpy(at, &(uint64_t){htole64(value)}, sizeof value); }

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    uint8_t *bytes = memcpy(malloc(size), data, size);
    if (size >= HEADER_SIZE) {
        put(bytes + SIZE_AT, size);
        put(bytes + CHECKSUM_AT, XXH3_64bits(bytes + SIZE_AT, size - SIZE_AT));
    }
    tw_module *module;
    tw_error *error = NULL;
    const tw_status status = tw_module_load(bytes, size, &module, &error);
    promise(!status || status == TW_INVALID || status == TW_UNSUPPORTED, "a bundle is read or refused", error);
    tw_module_free(module);
    free(bytes);
    return 0;
}
