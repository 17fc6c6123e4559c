/* What a tuning record is filed under, and finding the record for a dispatch. */
#ifndef TW_RUNTIME_PROGRAM_TUNING_KEY_H
#define TW_RUNTIME_PROGRAM_TUNING_KEY_H

#include "runtime/program/options.h"
#include "store/store.h"

/* The query has a device, and symbols if its dispatch has any. */
tw_tuning_key tw_tuning_key_of(tw_context *ctx, const tw_schedule_query *query);

/* Of the records with the key's device and structure, the one whose sizes are nearest, or NULL. `distance` is how many
 * doublings, summed over the sizes, lie between them. */
const tw_tuning_record *tw_nearest_record(tw_context *ctx, tw_store_file *store, const tw_tuning_key *key,
                                          double *distance);

/* False for text that is no schedule, as from a later version. */
bool tw_read_stored_schedule(tw_context *ctx, const char *text, tw_schedule *out);

/* The options' `find_schedule` for a program that uses what was tuned. */
bool tw_find_tuned_schedule(tw_context *ctx, const tw_schedule_query *query, tw_schedule *out);

#endif
