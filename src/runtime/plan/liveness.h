/* Where the tensors of a fused function die, and what else the host plan needs to know of each. */
#ifndef TW_RUNTIME_PLAN_LIVENESS_H
#define TW_RUNTIME_PLAN_LIVENESS_H

#include "fuse/fuse.h"

/* A tensor belongs to the block that defines it, and a use inside a control step there counts as a use by that step. */
typedef struct {
    const tw_tensor *tensor; /* NULL when the function never mentions it */
    const tw_step *definer;  /* NULL for a constant or a block's parameter */
    int depth;               /* of its block */
    bool is_on_device;       /* something other than the host's scalar work uses it */
    /* The step that uses it last, or its block's tw_block_end, or tw_block_start for an unused parameter. */
    const void *last_use;
    bool is_used_inside; /* by the blocks of that last step */
    int result;          /* the function's result that its memory may end up holding, or -1 */
} tw_lifetime;

typedef struct {
    tw_lifetime *tensors; /* by id */
    tw_map deaths;
} tw_liveness;

tw_liveness tw_find_liveness(tw_context *ctx, const tw_function *function);
/* The tensors with that `last_use`. Constants never die. */
tw_tensor_list tw_dying_at(const tw_liveness *liveness, const void *last_use);

static inline const void *tw_block_start(const tw_block *block) { return &block->parameters; }
static inline const void *tw_block_end(const tw_block *block) { return &block->results; }

#endif
