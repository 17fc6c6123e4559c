/* What the backends have in common. */
#ifndef TW_BACKENDS_H
#define TW_BACKENDS_H

#include "runtime/device.h"

#define TW_UNUSED __attribute__((unused))

/* `slice` and `unslice` for a device whose memory has addresses. */
tw_status tw_slice_address(tw_driver *driver, tw_memory memory, size_t offset, size_t bytes, tw_memory *out,
                           tw_error **error);
void tw_unslice_address(tw_driver *driver, tw_memory slice);

#endif
