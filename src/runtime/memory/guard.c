/* Poison and guard bands. An input's bands read as NaN, and differ from those of a written buffer, so that a kernel
 * that copies one to the other is caught too. */
#include "runtime/memory/heap.h"

enum { NAN_BYTE = 0xff, WRITTEN_BAND_BYTE = 0xfd };

int tw_poison_byte(tw_type type) { return tw_type_is_float(type) ? NAN_BYTE : TW_POISON_BYTE; }

static int band_byte(const tw_allocation *allocation) { return allocation->is_input ? NAN_BYTE : WRITTEN_BAND_BYTE; }

tw_status tw_guard(const tw_stream *stream, tw_allocation *allocation, tw_type type, tw_error **error) {
    const size_t bytes = (size_t)allocation->bytes;
    tw_memory block = allocation->block->memory, middle;
    TW_TRY(TW_ON(stream, fill, block, 0, band_byte(allocation), TW_GUARD_BYTES, error));
    TW_TRY(TW_ON(stream, fill, block, TW_GUARD_BYTES + bytes, band_byte(allocation), TW_GUARD_BYTES, error));
    if (!allocation->is_input) TW_TRY(TW_ON(stream, fill, block, TW_GUARD_BYTES, tw_poison_byte(type), bytes, error));
    TW_TRY(stream->driver->backend->slice(stream->driver, block, TW_GUARD_BYTES, bytes ? bytes : 1, &middle, error));
    allocation->memory = middle;
    return TW_OK;
}

tw_status tw_find_damage(tw_stream *stream, const tw_allocation *allocation, bool *is_damaged, int64_t *offset,
                         tw_error **error) {
    const int64_t starts[] = {allocation->bytes, -TW_GUARD_BYTES};
    unsigned char band[TW_GUARD_BYTES];
    *is_damaged = false;
    for (int side = 0; side < 2 && !*is_damaged; side++) {
        TW_TRY(tw_stream_read(stream, band, allocation->block->memory, (size_t)(TW_GUARD_BYTES + starts[side]),
                              sizeof band, error));
        for (int i = 0; i < TW_GUARD_BYTES && !*is_damaged; i++) {
            *is_damaged = band[i] != band_byte(allocation);
            *offset = starts[side] + i;
        }
    }
    return TW_OK;
}
