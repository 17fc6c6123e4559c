/* Comparing what two schedules made of the same inputs. */
#ifndef TW_TUNE_COMPARE_H
#define TW_TUNE_COMPARE_H

#include "fuse/fuse.h"

/* How closely two correct schedules of a dispatch agree, at the sizes in `symbols`. */
int tw_agreeing_bits(tw_context *ctx, const tw_dispatch *dispatch, const int64_t *symbols, bool allows_tf32);

/* Both were poisoned beforehand, and must have left the same elements so. Integers must be equal. A float must agree to
 * `bits` bits of its own size plus that of its neighbours. A difference is TW_MISMATCH. */
tw_status tw_compare_elements(tw_type type, int bits, int64_t count, const void *found, const void *expected,
                              tw_error **error);

#endif
