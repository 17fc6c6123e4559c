/* What the backends have in common. */
#ifndef TW_BACKENDS_H
#define TW_BACKENDS_H

#include "device/backend.h"

/* The folders of backends/, in the order in which "auto" tries them. Each defines tw_NAME_backend and tw_NAME_dialect.
 */
#define TW_BACKENDS(X) X(cuda) X(opencl) X(cpu)

#define TW_DECLARE_BACKEND(name)                 \
    extern const tw_backend tw_##name##_backend; \
    extern const tw_dialect tw_##name##_dialect;
TW_BACKENDS(TW_DECLARE_BACKEND)

/* Every backend, in that order, ending in NULL. */
extern const tw_backend *const tw_backends[];

extern const tw_costs tw_cpu_costs, tw_gpu_costs; /* of a usual device of each kind */

enum { TW_MAX_DEVICES = 64 }; /* of one backend */

typedef struct {
    char text[256];
} tw_backend_names;

const tw_backend *tw_backend_at(int position); /* the backends in order, then the reference; NULL after that */
const tw_backend *tw_backend_named(const char *name, size_t length);
tw_status tw_find_backend(const char *name, const tw_backend **out, tw_error **error); /* or TW_INVALID */
int tw_device_limit(const tw_backend *backend);
/* Such as "cuda, opencl or cpu" for targets, and "cuda[:N], opencl[:N], cpu or ref" for devices. */
tw_backend_names tw_list_backends(bool are_devices);

/* `slice` and `unslice` for a device whose memory has addresses. */
tw_status tw_slice_address(tw_driver *driver, tw_memory memory, size_t offset, size_t bytes, tw_memory *out,
                           tw_error **error);
void tw_unslice_address(tw_driver *driver, tw_memory slice);

#endif
