/* Finding, choosing and opening devices. */
#include "runtime/devices.h"

#include "runtime/bundle.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DEVICES = 64 }; /* of one backend */

typedef struct {
    const char *name;
    DLDeviceType memory; /* a backend of host memory has one device, which has no number */
} device_kind;

static const device_kind kinds[] = {{"cuda", kDLCUDA}, {"opencl", kDLOpenCL}, {"cpu", kDLCPU}, {"ref", kDLCPU}};

static const device_kind *find_kind(const char *name, size_t length) {
    for (int i = 0; i < TW_COUNT(kinds); i++)
        if (strlen(kinds[i].name) == length && !strncmp(kinds[i].name, name, length)) return &kinds[i];
    return NULL;
}

tw_status tw_find_backend(const char *name, const tw_backend **out, tw_error **error) {
    const device_kind *kind = find_kind(name, strlen(name));
    if (!kind) return tw_fail(error, TW_INVALID, "unknown target '%s'; expected cuda, opencl or cpu", name);
    for (const tw_backend *const *backend = tw_backends; *backend; backend++) {
        *out = *backend;
        if (!strcmp((*out)->name, kind->name)) return TW_OK;
    }
    *out = &tw_reference_backend;
    if (!strcmp((*out)->name, kind->name)) return TW_OK;
    return tw_fail(error, TW_UNAVAILABLE, "this build of tilewright has no %s backend", kind->name);
}

static int device_limit(const device_kind *kind) { return kind->memory == kDLCPU ? 1 : MAX_DEVICES; }

typedef struct {
    tw_driver_options driver;
    const tw_bundle *bundle; /* that it must be able to run, or NULL */
} wishes;

static tw_status open_device(const device_kind *kind, int number, const wishes *wanted, tw_device **out,
                             tw_error **error) {
    const tw_backend *backend;
    TW_TRY(tw_find_backend(kind->name, &backend, error));
    tw_device *device = malloc(sizeof *device);
    if (!device) return tw_fail_no_memory(error);
    *device = (tw_device){.users = 1, .lock = PTHREAD_MUTEX_INITIALIZER};
    device->store = tw_store_open(NULL);
    tw_driver *driver;
    const tw_status status =
        device->store ? backend->open(number, &wanted->driver, &driver, error) : tw_fail_no_memory(error);
    if (status) {
        tw_device_free(device);
        return status;
    }
    (void)snprintf(device->id, sizeof device->id, device_limit(kind) > 1 ? "%s:%d" : "%s", kind->name, number);
    device->driver = driver;
    device->threads = wanted->driver.threads;
    device->info = (tw_device_info){.id = device->id,
                                    .name = driver->name,
                                    .architecture = driver->architecture.arch,
                                    .note = "",
                                    .is_available = true,
                                    .is_gpu = driver->is_gpu,
                                    .units = driver->architecture.target.units,
                                    .memory_bytes = driver->memory_bytes,
                                    .memory = {kind->memory, number}};
    *out = device;
    return TW_OK;
}

/* Leaves *out NULL, and tells `reasons` why, when `auto` should pass this kind over. */
static tw_status try_kind(const device_kind *kind, const wishes *wanted, FILE *reasons, tw_device **out) {
    for (int number = 0; number < device_limit(kind); number++) {
        tw_error *why = NULL;
        const tw_status status = open_device(kind, number, wanted, out, &why);
        if (status) {
            if (!number || !wanted->bundle)
                (void)fprintf(reasons, "%s: %s; ", kind->name, number ? "no device is a GPU" : tw_error_message(why));
            tw_error_free(why);
            return status == TW_NO_MEMORY ? status : TW_OK;
        }
        const bool has_code = !wanted->bundle || tw_bundle_target(wanted->bundle, (*out)->driver);
        if (has_code && ((*out)->info.is_gpu || kind->memory == kDLCPU)) return TW_OK;
        if (!has_code) (void)fprintf(reasons, "%s: the bundle has no code for it; ", (*out)->id);
        tw_device_free(*out);
        *out = NULL;
    }
    return TW_OK;
}

static bool is_worth_trying(const device_kind *kind, const tw_bundle *bundle) {
    if (!bundle) return true;
    TW_EACH (target, bundle->targets)
        if (!strcmp(target->backend, kind->name)) return true;
    return false;
}

static tw_status open_best(const wishes *wanted, tw_device **out, tw_error **error) {
    if (wanted->driver.stream)
        return tw_fail(error, TW_INVALID, "a stream belongs to one device, so name that device in place of 'auto'");
    char *note = NULL;
    size_t size;
    FILE *reasons = open_memstream(&note, &size);
    if (!reasons) return tw_fail_no_memory(error);
    tw_status status = TW_OK;
    for (int i = 0; i < TW_COUNT(kinds) && !*out && !status; i++)
        if (is_worth_trying(&kinds[i], wanted->bundle)) status = try_kind(&kinds[i], wanted, reasons, out);
    if (fclose(reasons) || !note || status) {
        free(note);
        tw_device_free(*out);
        *out = NULL;
        return tw_fail_no_memory(error);
    }
    if (size >= 2) note[size - 2] = '\0';
    if (!*out) { /* only with a bundle, since the reference always opens */
        char machine[512];
        (void)snprintf(machine, sizeof machine, "this machine (%s)", note);
        free(note);
        return tw_fail_no_target(wanted->bundle, machine, error);
    }
    (*out)->note = note;
    (*out)->info.note = (*out)->info.is_gpu ? "it is the first GPU" : note;
    return TW_OK;
}

tw_status tw_device_open_for(const tw_module *module, const char *id, const tw_options *options, tw_device **out,
                             tw_error **error) {
    const tw_bundle *bundle = module ? module->bundle : NULL;
    const wishes wanted = {{options ? options->threads : 0, options ? options->stream : NULL, bundle}, bundle};
    *out = NULL;
    if (!id || !strcmp(id, "auto")) return open_best(&wanted, out, error);
    const size_t length = strcspn(id, ":");
    const device_kind *kind = find_kind(id, length);
    const char *digits = id[length] ? id + length + 1 : "0";
    if (!kind || !*digits || digits[strspn(digits, "0123456789")] || (id[length] && device_limit(kind) == 1))
        return tw_fail(error, TW_INVALID, "unknown device '%s'; expected auto, cuda[:N], opencl[:N], cpu or ref", id);
    const long number = strtol(digits, NULL, 10);
    if (number >= MAX_DEVICES) return tw_fail(error, TW_UNAVAILABLE, "there is no device %s", id);
    return open_device(kind, (int)number, &wanted, out, error);
}

tw_status tw_device_open(const char *id, const tw_options *options, tw_device **out, tw_error **error) {
    return tw_device_open_for(NULL, id, options, out, error);
}

void tw_device_free(tw_device *device) {
    if (!device || --device->users) return;
    tw_device_release_spares(device);
    pthread_mutex_destroy(&device->lock);
    if (device->driver) device->driver->backend->close(device->driver);
    tw_store_close(device->store);
    free(device->note);
    free(device);
}

const tw_device_info *tw_device_describe(const tw_device *device) { return &device->info; }

const char *tw_device_warning(const tw_device *device) { return tw_store_warning(device->store); }

tw_status tw_list_devices(void (*visit)(const tw_device_info *, void *), void *data, tw_error **error) {
    for (const device_kind *kind = kinds; kind < kinds + TW_COUNT(kinds); kind++) {
        tw_status status = TW_OK;
        for (int number = 0; number < device_limit(kind) && !status; number++) {
            tw_device *device = NULL;
            tw_error *why = NULL;
            status = open_device(kind, number, &(wishes){0}, &device, &why);
            if (status == TW_NO_MEMORY) {
                tw_error_free(why);
                return tw_fail_no_memory(error);
            }
            if (device)
                visit(&device->info, data);
            else if (number == 0)
                visit(&(tw_device_info){kind->name, "", "", tw_error_message(why)}, data);
            tw_device_free(device);
            tw_error_free(why);
        }
    }
    return TW_OK;
}
