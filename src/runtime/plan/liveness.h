/* Where the tensors of a fused function die, and what else the host plan needs to know of each. */
#ifndef TW_RUNTIME_PLAN_LIVENESS_H
#define TW_RUNTIME_PLAN_LIVENESS_H

#include "fuse/fuse.h"

typedef struct {
    const tw_tensor *tensor; /* NULL when the function never mentions it */
    const tw_step *definer;  /* NULL for a constant or a block's parameter */
    int depth;               /* of the block that defines it */
    bool is_on_device;       /* something other than the host's scalar work uses it */
    int result;              /* the function's result that its memory may end up holding, or -1 */
} tw_lifetime;

typedef struct {
    const tw_tensor *tensor;
    bool is_late; /* the loop at which it dies makes it, or needs it on every trip */
} tw_death;
typedef TW_LIST(tw_death) tw_death_list;

typedef struct {
    tw_lifetime *tensors; /* by id */
    tw_map deaths;
} tw_liveness;

tw_liveness tw_find_liveness(tw_context *ctx, const tw_function *function);
/* A place is a step, or the start or the end of a block. A tensor dies once on each path: at its last use, at the loop
 * around that, or at the start of a branch that does not use it. Constants never die. */
tw_death_list tw_dying_at(const tw_liveness *liveness, const void *place);
bool tw_dies_at(const tw_liveness *liveness, const tw_tensor *tensor, const void *place);

static inline const void *tw_block_start(const tw_block *block) { return &block->parameters; }
static inline const void *tw_block_end(const tw_block *block) { return &block->results; }

#endif
