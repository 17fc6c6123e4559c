/* Finding the limit on host memory, and comparing a request with it. */
#include "support/memory.h"

#include "support/containers.h"
#include "support/environment.h"
#include "support/machine.h"

#include <inttypes.h>
#include <limits.h>

tw_status tw_memory_limit(int64_t *bytes, tw_error **error) {
    int given = 0;
    TW_TRY(tw_integer_setting("TILEWRIGHT_MEMORY_MB", 1, INT_MAX, &given, error));
    *bytes = given ? (int64_t)given * TW_MIB : tw_usable_memory_bytes();
    return TW_OK;
}

tw_status tw_check_memory(int64_t bytes, tw_loc loc, tw_error **error) {
    if (bytes < TW_MIB) return TW_OK;
    int64_t limit;
    TW_TRY(tw_memory_limit(&limit, error));
    const int64_t used = tw_resident_bytes();
    if (bytes <= limit - used) return TW_OK;
    return tw_fail_at(error, TW_NO_MEMORY, loc,
                      "out of memory: %" PRId64 " MiB are needed beside the %" PRId64
                      " in use, and the limit is %" PRId64 " MiB",
                      tw_ceil_div(bytes, TW_MIB), used / TW_MIB, limit / TW_MIB);
}
