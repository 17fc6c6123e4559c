/* The message of a failed check. */
#ifndef TW_IR_CHECK_H
#define TW_IR_CHECK_H

#include "ir/graph.h"

/* `message` with {0} to {3} replaced by `shown`, which has TW_MAX_CHECK_VALUES entries. They are evaluated with the
 * host's table `symbols`, or printed as formulas when that is NULL. A placeholder with a NULL entry stays as it is. */
const char *tw_check_message(tw_context *ctx, const char *message, const tw_ix *const *shown, const int64_t *symbols);

#endif
