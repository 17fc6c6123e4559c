/* Lowering: a dispatch and a schedule become finished kernels. */
#ifndef TW_LOWER_LOWER_H
#define TW_LOWER_LOWER_H

#include "kernel/kernel.h"
#include "tile/plan.h"

typedef struct {
    const tw_target *target;
    /* For each tensor id, whether it keeps its value between runs, so that packing it once pays; or NULL. */
    const bool *constant_tensors;
    bool allows_tf32;
} tw_lower_options;

typedef struct {
    const tw_kernel *kernel;
    bool is_constant; /* it packs constant tensors into a scratch tensor, so once is enough for all runs */
} tw_launch_plan;

typedef struct {
    TW_LIST(tw_launch_plan) launches; /* in order; one with an empty grid is skipped */
    /* Tensors that the launches pass to each other. The one at position n has the id -1 - n. */
    tw_tensor_list scratch;
    TW_LIST(const char *) notes; /* for `explain`: each fast path that was missed, with the reason */
} tw_lowered;

/* From the target's record and a small cost model. `tiling` may be NULL. tw_lower never refuses the result. */
tw_schedule tw_default_schedule(tw_context *ctx, const tw_dispatch *dispatch, const tw_lower_options *options,
                                const tw_tiling *tiling);

/* Raises TW_INVALID with the reason when the schedule does not suit the dispatch or the target, and TW_UNSUPPORTED at
 * the root's line when no schedule would, as for f64 on a device without it. */
tw_lowered tw_lower(tw_context *ctx, const tw_dispatch *dispatch, const tw_lower_options *options,
                    const tw_schedule *schedule);

/* What a profiler calls the launch: its work, the extents of its loops and its type, as in matmul_512xNx64_f16. */
const char *tw_label_launch(tw_context *ctx, const tw_dispatch *dispatch, tw_strategy strategy,
                            const tw_launch_plan *launch);

/* With the sizes that it leaves at 0 filled in. Raises as tw_lower does. */
tw_schedule tw_complete_schedule(tw_context *ctx, const tw_dispatch *dispatch, const tw_lower_options *options,
                                 const tw_schedule *schedule);

/* Variants. A dispatch with symbols is compiled for classes of their values, so a few compiles serve every shape. */

enum { TW_GENERAL_CLASS = 0 }; /* holds every value */

/* Fills one class for each of dispatch->symbols, from the host's table of values. */
void tw_classify_symbols(const tw_dispatch *dispatch, const tw_target *target, const int64_t *symbols,
                         uint8_t *classes);
/* The dispatch with those classes taken as known. Its kernels take symbols with the same slots. */
const tw_dispatch *tw_assume_classes(tw_context *ctx, const tw_dispatch *dispatch, const uint8_t *classes);

#endif
