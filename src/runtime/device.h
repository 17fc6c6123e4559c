/* The one interface to a device. Each folder of backends/ fills in a tw_backend. */
#ifndef TW_RUNTIME_DEVICE_H
#define TW_RUNTIME_DEVICE_H

#include "emit/emit.h"

typedef struct tw_backend tw_backend;
typedef struct tw_code tw_code;           /* loaded machine code; each backend has its own */
typedef struct tw_entry tw_entry;         /* one kernel in it, alive as long as the code */
typedef struct tw_recording tw_recording; /* a list of launches that the device can repeat as one */

/* An address, or for OpenCL a cl_mem. */
typedef void *tw_memory;

typedef struct {
    void *bytes; /* from malloc */
    size_t size;
} tw_binary;

/* What it takes to compile for a device, whether or not it is present. */
typedef struct {
    tw_target target;
    char arch[64]; /* such as sm_90a or x86-64-v3 */
} tw_architecture;

/* The first member of each backend's own record. All calls on it are safe from any thread. */
typedef struct {
    const tw_backend *backend;
    tw_architecture architecture;
    char name[128];     /* the hardware's */
    char compiler[256]; /* all that decides the binary for a source: compiler, version, options and device */
    bool is_gpu;
    bool shares_host_memory; /* a host pointer is a tw_memory */
    int64_t memory_bytes, max_buffer_bytes;
} tw_driver;

typedef struct {
    int threads;            /* of a CPU's pool; 0 for the default */
    void *stream;           /* the caller's CUstream or cl_command_queue, or NULL for one of our own */
    bool needs_no_compiler; /* it will only load binaries, so it opens even where there is no kernel compiler */
} tw_driver_options;

typedef struct {
    tw_entry *entry;
    int64_t workgroups; /* at least 1 */
    int threads;
    int64_t local_bytes;
    int buffer_count, symbol_count;
    const tw_memory *buffers; /* the status word among them */
    const int64_t *symbols;   /* the kernel's own, then TW_MAP_FIELDS for each tensor map */
    int map_count;
} tw_launch;

static inline int tw_launch_scalars(const tw_launch *launch) {
    return launch->symbol_count - launch->map_count * TW_MAP_FIELDS;
}

/* Copies and launches run in order. They may return early, except for `read`; `write` is done with `source`. */
struct tw_backend {
    const char *name;    /* such as "cuda" */
    DLDeviceType memory; /* with kDLCPU there is one device, which has no number */
    const tw_dialect *dialect;
    /* The record for `arch`, or for a default one when that is NULL. Needs no device. */
    tw_status (*describe)(const char *arch, tw_architecture *out, tw_error **error);
    /* TW_UNAVAILABLE, with the reason, when there is no device of that number. */
    tw_status (*open)(int number, const tw_driver_options *options, tw_driver **out, tw_error **error);
    void (*close)(tw_driver *driver);

    /* Several may run at once. `driver` is NULL to compile ahead of time, which OpenCL refuses. */
    tw_status (*compile)(tw_driver *driver, const tw_architecture *architecture, const char *source, tw_binary *out,
                         tw_error **error);
    /* What the compiler said of registers and spills, alive as long as `binary`. NULL for a backend that has none. */
    const char *(*report)(const tw_binary *binary);
    tw_status (*load)(tw_driver *driver, const tw_binary *binary, tw_code **out, tw_error **error);
    void (*unload)(tw_driver *driver, tw_code *code);
    tw_status (*find)(tw_driver *driver, tw_code *code, const char *name, int threads, int64_t local_bytes,
                      tw_entry **out, tw_error **error);

    /* `bytes` is at least 1. */
    tw_status (*allocate)(tw_driver *driver, size_t bytes, tw_memory *out, tw_error **error);
    void (*release)(tw_driver *driver, tw_memory memory);
    /* The part of `memory` from `offset`, a multiple of TW_SLICE_ALIGNMENT. It goes before its parent, by `unslice`. */
    tw_status (*slice)(tw_driver *driver, tw_memory memory, size_t offset, size_t bytes, tw_memory *out,
                       tw_error **error);
    void (*unslice)(tw_driver *driver, tw_memory slice);
    tw_status (*write)(tw_driver *driver, tw_memory to, size_t offset, const void *source, size_t bytes,
                       tw_error **error);
    tw_status (*read)(tw_driver *driver, void *to, tw_memory source, size_t offset, size_t bytes, tw_error **error);
    tw_status (*copy)(tw_driver *driver, tw_memory to, tw_memory source, size_t bytes, tw_error **error);
    tw_status (*launch)(tw_driver *driver, const tw_launch *launch, tw_error **error);
    tw_status (*wait)(tw_driver *driver, tw_error **error);

    /* Optional, all three or none. Recording runs nothing, and `replay` is given the same launches again. */
    tw_status (*record)(tw_driver *driver, int count, const tw_launch *launches, tw_recording **out, tw_error **error);
    tw_status (*replay)(tw_driver *driver, tw_recording *recording, int count, const tw_launch *launches,
                        tw_error **error);
    void (*forget)(tw_driver *driver, tw_recording *recording);

    /* For bundles; NULL in a backend that cannot compile ahead of time. The architecture for one that names none, and
     * how well code for `arch` suits the device: 0 if it cannot run there, and more for a closer match. */
    const char *portable_arch;
    int (*fitness)(const tw_driver *driver, const char *arch);
};

enum { TW_SLICE_ALIGNMENT = 4096 };

/* Every backend, in the order in which "auto" tries them, ending in NULL. */
extern const tw_backend *const tw_backends[];

#endif
