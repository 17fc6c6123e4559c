/* What the backends have in common. */
#ifndef TW_BACKENDS_H
#define TW_BACKENDS_H

#include "runtime/device.h"

/* The folders of backends/, in the order in which "auto" tries them. Each defines tw_NAME_backend and tw_NAME_dialect.
 */
#define TW_BACKENDS(X) X(cuda) X(opencl) X(cpu)

#define TW_DECLARE_BACKEND(name)                 \
    extern const tw_backend tw_##name##_backend; \
    extern const tw_dialect tw_##name##_dialect;
TW_BACKENDS(TW_DECLARE_BACKEND)

#define TW_UNUSED __attribute__((unused))

/* `slice` and `unslice` for a device whose memory has addresses. */
tw_status tw_slice_address(tw_driver *driver, tw_memory memory, size_t offset, size_t bytes, tw_memory *out,
                           tw_error **error);
void tw_unslice_address(tw_driver *driver, tw_memory slice);

#endif
