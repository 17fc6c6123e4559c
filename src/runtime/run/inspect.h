/* What validation needs of a call beyond the public API. */
#ifndef TW_RUNTIME_RUN_INSPECT_H
#define TW_RUNTIME_RUN_INSPECT_H

#include "reference/reference.h"
#include "runtime/memory/heap.h"
#include "schedule/schedule.h"

/* The call as the reference interpreter takes it: the unfused function, with host copies of the present inputs, bound
 * arguments and weights. It lives until the call is run, inspected again, changed or freed, except that a guarded run
 * leaves it alone. A program from a bundle has no function, which is TW_UNSUPPORTED. */
tw_status tw_call_for_reference(tw_call *call, tw_reference_call *out, tw_error **error);

/* tw_call_run with each input, intermediate and result between guard bands, and with the last two poisoned first: a
 * float with NaN, an integer with TW_POISON_BYTE in each byte. Donated inputs are left unchanged. A damaged band is
 * TW_MISMATCH at the line of the kernel's root, and the results can still be read with tw_call_result. */
tw_status tw_call_run_guarded(tw_call *call, tw_error **error);

/* These two describe the kernel that wrote a result in the last guarded run. */

/* False when no kernel did, as for a result that is an argument. */
bool tw_call_result_schedule(const tw_call *call, int result, tw_schedule *out);
/* Such as "workgroup tile 17 of 64 of linalg.matmul at line 5 (contract block=64x64 step=16)", for the element at the
 * row-major `position`. The caller frees it. NULL when no kernel wrote the result, or when out of memory. */
char *tw_call_name_tile(const tw_call *call, int result, int64_t position);

#endif
