/* An open device: what is behind the public handle. */
#ifndef TW_RUNTIME_DEVICES_H
#define TW_RUNTIME_DEVICES_H

#include "runtime/store.h"

#include <stdatomic.h>

struct tw_device {
    atomic_int users;
    tw_driver *driver;
    tw_store_file *store;
    tw_device_info info;
    char id[32];
    char *note;
};

/* Host memory and no kernels: the device on which the reference interpreter runs programs. */
extern const tw_backend tw_reference_backend;

static inline bool tw_device_is_reference(const tw_device *device) {
    return device->driver->backend == &tw_reference_backend;
}

static inline tw_device *tw_device_retain(tw_device *device) {
    if (device) device->users++;
    return device;
}

/* TW_UNAVAILABLE if this build left it out. */
tw_status tw_find_backend(const char *name, const tw_backend **out, tw_error **error);

/* The backend's allocate, for any size from 0. One past the device's limits is refused at `loc`. */
tw_status tw_device_allocate(tw_device *device, int64_t bytes, tw_loc loc, tw_memory *out, tw_error **error);
void tw_device_release(tw_device *device, tw_memory memory); /* accepts NULL */

#endif
