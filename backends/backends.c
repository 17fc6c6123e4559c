/* The list of backends, and the functions that several of them share. */
#include "backends.h"

#define BACKEND_ADDRESS(name) &tw_##name##_backend,
const tw_backend *const tw_backends[] = {TW_BACKENDS(BACKEND_ADDRESS) NULL};

tw_status tw_slice_address(tw_driver *driver TW_UNUSED, tw_memory memory, size_t offset, size_t bytes TW_UNUSED,
                           tw_memory *out, tw_error **error TW_UNUSED) {
    *out = (char *)memory + offset;
    return TW_OK;
}

void tw_unslice_address(tw_driver *driver TW_UNUSED, tw_memory slice TW_UNUSED) {}
