/* Poison and guard bands. An input's bands read as NaN, and differ from those of a written buffer, so that a kernel
 * that copies one to the other is caught too. */
#include "runtime/heap.h"
#include "runtime/inspect.h"

#include <stdlib.h>
#include <string.h>

enum { NAN_BYTE = 0xff, WRITTEN_BAND_BYTE = 0xfd, FILL_BYTES = 1 << 20 };

int tw_poison_byte(tw_type type) { return tw_type_is_float(type) ? NAN_BYTE : TW_POISON_BYTE; }

static int band_byte(const tw_allocation *allocation) { return allocation->is_input ? NAN_BYTE : WRITTEN_BAND_BYTE; }

static tw_status fill(tw_driver *driver, tw_memory block, int64_t offset, int64_t bytes, int byte, tw_error **error) {
    const int64_t piece = tw_min(bytes, FILL_BYTES);
    char *pattern = malloc((size_t)piece + 1);
    if (!pattern) return tw_fail_no_memory(error);
    memset(pattern, byte, (size_t)piece);
    tw_status status = TW_OK;
    for (int64_t done = 0; done < bytes && !status; done += piece)
        status = driver->backend->write(driver, block, (size_t)(offset + done), pattern,
                                        (size_t)tw_min(piece, bytes - done), error);
    free(pattern);
    return status;
}

tw_status tw_guard(tw_driver *driver, tw_allocation *allocation, tw_type type, tw_error **error) {
    const int64_t bytes = allocation->bytes;
    tw_memory block = allocation->block, middle;
    TW_TRY(fill(driver, block, 0, TW_GUARD_BYTES, band_byte(allocation), error));
    TW_TRY(fill(driver, block, TW_GUARD_BYTES + bytes, TW_GUARD_BYTES, band_byte(allocation), error));
    if (!allocation->is_input) TW_TRY(fill(driver, block, TW_GUARD_BYTES, bytes, tw_poison_byte(type), error));
    TW_TRY(driver->backend->slice(driver, block, TW_GUARD_BYTES, (size_t)tw_max(bytes, 1), &middle, error));
    allocation->memory = middle;
    return TW_OK;
}

tw_status tw_find_damage(tw_driver *driver, const tw_allocation *allocation, bool *is_damaged, int64_t *offset,
                         tw_error **error) {
    const int64_t starts[] = {allocation->bytes, -TW_GUARD_BYTES};
    unsigned char band[TW_GUARD_BYTES];
    *is_damaged = false;
    for (int side = 0; side < 2 && !*is_damaged; side++) {
        TW_TRY(driver->backend->read(driver, band, allocation->block, (size_t)(TW_GUARD_BYTES + starts[side]),
                                     sizeof band, error));
        for (int i = 0; i < TW_GUARD_BYTES && !*is_damaged; i++) {
            *is_damaged = band[i] != band_byte(allocation);
            *offset = starts[side] + i;
        }
    }
    return TW_OK;
}
