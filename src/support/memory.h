/* The limit on host memory. Linux grants more than it has and kills the process that uses it, so large amounts are
 * checked before they are asked for. */
#ifndef TW_SUPPORT_MEMORY_H
#define TW_SUPPORT_MEMORY_H

#include "support/error.h"

enum { TW_MIB = 1 << 20 };

/* TILEWRIGHT_MEMORY_MB, or else what the system allows. */
tw_status tw_memory_limit(int64_t *bytes, tw_error **error);

/* TW_NO_MEMORY at `loc` if `bytes` more would take the process past the limit. Less than a MiB always passes. */
tw_status tw_check_memory(int64_t bytes, tw_loc loc, tw_error **error);

#endif
