/* Allocating on a device within its limits, and the spare memory that it keeps. */
#include "runtime/devices.h"

#include "support/memory.h"

#include <inttypes.h>
#include <string.h>

enum { SPARE_FRACTION = 16 }; /* of the device's memory that spares may take */

void tw_device_release(tw_device *device, tw_memory memory) {
    if (memory) device->driver->backend->release(device->driver, memory);
}

/* Hold the lock. */
static tw_memory remove_spare(tw_device *device, int position) {
    tw_spare *spare = &device->spares[position];
    tw_memory memory = spare->memory;
    memmove(spare, spare + 1, (size_t)(--device->spare_count - position) * sizeof *spare);
    return memory;
}

static int64_t spare_bytes(const tw_device *device) {
    int64_t total = 0;
    for (int i = 0; i < device->spare_count; i++) total += device->spares[i].bytes;
    return total;
}

void tw_device_recycle(tw_device *device, tw_memory memory, int64_t bytes) {
    if (!memory) return;
    pthread_mutex_lock(&device->lock);
    device->spares[device->spare_count++] = (tw_spare){memory, bytes};
    while (device->spare_count == TW_MAX_SPARES || spare_bytes(device) > device->driver->memory_bytes / SPARE_FRACTION)
        tw_device_release(device, remove_spare(device, 0));
    pthread_mutex_unlock(&device->lock);
}

void tw_device_release_spares(tw_device *device) {
    pthread_mutex_lock(&device->lock);
    while (device->spare_count) tw_device_release(device, remove_spare(device, 0));
    pthread_mutex_unlock(&device->lock);
}

static tw_memory take_spare(tw_device *device, int64_t bytes) {
    tw_memory memory = NULL;
    pthread_mutex_lock(&device->lock);
    for (int i = device->spare_count - 1; i >= 0 && !memory; i--)
        if (device->spares[i].bytes == bytes) memory = remove_spare(device, i);
    pthread_mutex_unlock(&device->lock);
    return memory;
}

static tw_status allocate_anew(tw_driver *driver, int64_t bytes, tw_loc loc, tw_memory *out, tw_error **error) {
    if (!driver->is_gpu) TW_TRY(tw_check_memory(bytes, loc, error));
    return driver->backend->allocate(driver, (size_t)tw_max(bytes, 1), out, error);
}

tw_status tw_device_allocate(tw_device *device, int64_t bytes, tw_loc loc, tw_memory *out, tw_error **error) {
    tw_driver *driver = device->driver;
    if (bytes < 0 || bytes > TW_MAX_SIZE * (int64_t)sizeof(double))
        return tw_fail_at(error, TW_UNSUPPORTED, loc, "a tensor would have more than 2^48 elements");
    if (bytes > driver->max_buffer_bytes)
        return tw_fail_at(error, TW_NO_MEMORY, loc,
                          "a tensor needs %" PRId64 " bytes, but the largest buffer on %s has %" PRId64, bytes,
                          device->id, driver->max_buffer_bytes);
    tw_memory memory = take_spare(device, bytes);
    if (!memory && (!device->spare_count || allocate_anew(driver, bytes, loc, &memory, NULL))) {
        tw_device_release_spares(device);
        TW_TRY(allocate_anew(driver, bytes, loc, &memory, error));
    }
    *out = memory;
    return TW_OK;
}
