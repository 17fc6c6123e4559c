/* The threads that run a kernel's workgroups, and the memory that they work in. */
#ifndef TW_CPU_POOL_H
#define TW_CPU_POOL_H

#include "device/backend.h"

typedef struct tw_pool tw_pool;
typedef void tw_cpu_kernel(void *const *buffers, const int64_t *symbols, int64_t workgroup, void *local);

/* `threads` counts the caller. The others start at the first launch that can use them, and again after a fork. */
tw_pool *tw_pool_create(int threads); /* NULL when out of memory */
void tw_pool_free(tw_pool *pool);

/* Returns once every workgroup has run. Any thread may call it. */
tw_status tw_pool_run(tw_pool *pool, tw_cpu_kernel *kernel, const tw_launch *launch, tw_error **error);

/* Aligned to at least TW_LOCAL_ALIGNMENT, and on huge pages when large. For `free`; NULL when out of memory. */
void *tw_cpu_allocate(size_t bytes);

#endif
