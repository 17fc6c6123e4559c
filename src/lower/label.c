/* Names for kernels that tell them apart in a profile. */
#include "lower/lower.h"

#include <inttypes.h>
#include <string.h>

/* An op's own name says most, unless it is a generic one or only the first product of an attention. */
static const char *name_work(const tw_dispatch *dispatch, tw_strategy strategy) {
    static const char dialect[] = "linalg.";
    const char *name = dispatch->root->name;
    if (strncmp(name, dialect, strlen(dialect)) || strategy == TW_STRATEGY_ATTENTION) return tw_strategy_name(strategy);
    name += strlen(dialect);
    const bool is_identifier = *name && !name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_")];
    return is_identifier && strcmp(name, "generic") ? name : tw_strategy_name(strategy);
}

static const char *label(tw_context *ctx, const char *work, int rank, const tw_ix *const *sizes, tw_type type) {
    tw_text text = {0};
    tw_text_printf(ctx, &text, "%s", work);
    for (int d = 0; d < rank; d++)
        if (sizes[d]->lo == sizes[d]->hi)
            tw_text_printf(ctx, &text, "%c%" PRId64, d ? 'x' : '_', sizes[d]->lo);
        else
            tw_text_printf(ctx, &text, "%cN", d ? 'x' : '_');
    tw_text_printf(ctx, &text, "_%s", tw_type_name(type));
    return text.chars;
}

/* Variants share packed weights by the packing kernel's name, so that depends on nothing but the kernel. */
const char *tw_label_launch(tw_context *ctx, const tw_dispatch *dispatch, tw_strategy strategy,
                            const tw_launch_plan *launch) {
    if (launch->is_constant) {
        const tw_tensor *first = launch->kernel->globals.items[0]->tensor;
        return label(ctx, "pack", first->rank, first->shape, first->type);
    }
    const tw_op *root = dispatch->root;
    const tw_ix **extents = TW_NEW(ctx, const tw_ix *, root->loop_count);
    for (int d = 0; d < root->loop_count; d++)
        extents[d] = (dispatch->root_loops[d] ? dispatch->root_loops[d] : root->loops[d])->extent;
    const tw_tensor *typed = dispatch->stores.items[0].tensor;
    if (strategy == TW_STRATEGY_CONTRACT && dispatch->inputs.count) typed = dispatch->inputs.items[0];
    return label(ctx, name_work(dispatch, strategy), root->loop_count, extents, typed->type);
}
