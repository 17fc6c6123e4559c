/* Copies between the caller's tensors and dense memory. Strides are undone on the host. */
#include "runtime/devices.h"
#include "runtime/view.h"

#include <stdlib.h>
#include <string.h>

typedef enum { GATHER, SCATTER } direction;

static inline void move_row(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t count,
                            size_t size) {
    for (int64_t i = 0; i < count; i++) memcpy(to + i * to_step, from + i * from_step, size);
}

static void move_elements(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t count, int size) {
    if (to_step == size && from_step == size)
        memcpy(to, from, (size_t)(count * size));
    else if (size == 4) /* the common sizes as constants, so that an element is one move */
        move_row(to, to_step, from, from_step, count, 4);
    else if (size == 2)
        move_row(to, to_step, from, from_step, count, 2);
    else
        move_row(to, to_step, from, from_step, count, (size_t)size);
}

/* Moves the part of the view from dimension `d` on that starts at `strided`. Returns the end of what it used of
 * `dense`. */
static char *move(const tw_view *view, int d, char *strided, char *dense, direction way) {
    const int size = view->dtype.bits / 8;
    const int64_t count = view->is_dense ? view->bytes / size : view->sizes[d];
    const int64_t step = view->is_dense ? size : view->strides[d] * size;
    if (!view->is_dense && d < view->rank - 1) {
        for (int64_t i = 0; i < count; i++) dense = move(view, d + 1, strided + i * step, dense, way);
        return dense;
    }
    if (way == GATHER)
        move_elements(dense, size, strided, step, count, size);
    else
        move_elements(strided, step, dense, size, count, size);
    return dense + count * size;
}

/* Moves between dense host memory and a view anywhere. */
static tw_status exchange(const tw_view *view, tw_device *device, void *dense, direction way, tw_error **error) {
    if (tw_view_is_on_host(view)) {
        move(view, 0, view->data, dense, way);
        return TW_OK;
    }
    tw_driver *driver = device->driver;
    const tw_backend *backend = driver->backend;
    const size_t span = (size_t)(view->high - view->low);
    const bool is_handle = view->place.device_type == kDLOpenCL;
    tw_memory memory = is_handle ? view->data : (char *)view->data + view->low;
    const size_t offset = is_handle ? view->offset + (size_t)view->low : 0;
    if (view->is_dense)
        return way == GATHER ? backend->read(driver, dense, memory, offset, span, error)
                             : backend->write(driver, memory, offset, dense, span, error);
    char *copy = malloc(span);
    if (!copy) return tw_fail_no_memory(error);
    tw_status status = backend->read(driver, copy, memory, offset, span, error);
    if (!status) move(view, 0, copy - view->low, dense, way);
    if (!status && way == SCATTER) status = backend->write(driver, memory, offset, copy, span, error);
    free(copy);
    return status;
}

tw_status tw_view_to_host(const tw_view *view, tw_device *device, void *to, tw_error **error) {
    return view->bytes ? exchange(view, device, to, GATHER, error) : TW_OK;
}

/* Moves between dense device memory and a view anywhere. */
static tw_status transfer(const tw_view *view, tw_device *device, tw_memory memory, direction way, tw_error **error) {
    tw_driver *driver = device->driver;
    const tw_backend *backend = driver->backend;
    const size_t bytes = (size_t)view->bytes;
    if (!bytes) return TW_OK;
    if (view->is_dense && tw_view_is_on_host(view))
        return way == GATHER ? backend->write(driver, memory, 0, view->data, bytes, error)
                             : backend->read(driver, view->data, memory, 0, bytes, error);
    if (view->is_dense && !view->offset)
        return way == GATHER ? backend->copy(driver, memory, view->data, bytes, error)
                             : backend->copy(driver, view->data, memory, bytes, error);
    if (driver->shares_host_memory) {
        TW_TRY(backend->wait(driver, error));
        return exchange(view, device, memory, way, error);
    }
    void *dense = malloc(bytes);
    if (!dense) return tw_fail_no_memory(error);
    tw_status status = way == SCATTER ? backend->read(driver, dense, memory, 0, bytes, error) : TW_OK;
    if (!status) status = exchange(view, device, dense, way, error);
    if (!status && way == GATHER) status = backend->write(driver, memory, 0, dense, bytes, error);
    free(dense);
    return status;
}

tw_status tw_view_to_device(const tw_view *view, tw_device *device, void *to, tw_error **error) {
    return transfer(view, device, to, GATHER, error);
}

tw_status tw_view_from_device(const tw_view *view, tw_device *device, void *from, tw_error **error) {
    return transfer(view, device, from, SCATTER, error);
}
