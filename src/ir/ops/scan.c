/* Scans. In one that may not be reordered, each element walks the whole dimension on its own: the work is quadratic,
 * and all parallel. */
#include "ir/ops/internal.h"
#include "ir/reduction.h"

enum { SCAN_RADIX = 16, MAX_SCAN_PASSES = 5 };

/* An inclusive scan in a few passes. Each combines an element with others at multiples of `stride` before it, and so
 * extends the run that the element stands for SCAN_RADIX times. The last pass goes back to the start. */
static const tw_tensor *scan_in_passes(tw_graph_builder *b, const tw_tensor *runs, int dimension, tw_opcode combiner) {
    tw_context *ctx = b->ctx;
    const tw_ix *length = runs->shape[dimension];
    const tw_scalar *identity = tw_identity(ctx, combiner, runs->type);
    for (int64_t pass = 1, stride = 1; pass <= MAX_SCAN_PASSES && stride < length->hi; pass++, stride *= SCAN_RADIX) {
        const tw_ix *steps = tw_ix_ceil_div(ctx, length, tw_ix_const(ctx, stride));
        if (pass < MAX_SCAN_PASSES) steps = tw_ix_min(ctx, steps, tw_ix_const(ctx, SCAN_RADIX));
        const tw_walk w = tw_begin_walk(b, runs->rank, runs->shape, dimension, steps);
        const tw_ix *earlier = tw_ix_sub(ctx, w.loops[dimension], tw_ix_times(ctx, w.step, stride));
        const tw_scalar *term =
            tw_scalar_if(ctx, tw_test_nonnegative(ctx, earlier), tw_read_along(ctx, &w, runs, earlier), identity);
        const tw_scalar *update = tw_scalar_binary(ctx, combiner, tw_scalar_carried(ctx, runs->type, w.token, 0), term);
        runs = tw_build_map(b, w.rank, w.loops, tw_end_walk(ctx, &w, identity, update));
    }
    return runs;
}

const tw_tensor *tw_build_scan_end(tw_graph_builder *b, const tw_tensor *scanned, int dimension,
                                   const tw_tensor *start) {
    tw_context *ctx = b->ctx;
    const tw_ix **loops = tw_build_loops(b, start->rank, start->shape), *index[TW_MAX_RANK];
    for (int d = 0; d < start->rank; d++) index[d + (d >= dimension)] = loops[d];
    index[dimension] = tw_ix_plus(ctx, scanned->shape[dimension], -1);
    const tw_scalar *is_written = tw_test_less(ctx, tw_ix_const(ctx, 0), index[dimension]);
    const tw_scalar *last = tw_scalar_read(ctx, scanned, index);
    return tw_build_map(b, start->rank, loops, tw_scalar_if(ctx, is_written, last, tw_scalar_read(ctx, start, loops)));
}

const tw_tensor *tw_build_scan(tw_graph_builder *b, const tw_tensor *input, int dimension, const tw_tensor *start,
                               tw_callback combine) {
    tw_context *ctx = b->ctx;
    const bool is_inclusive = !start;
    const tw_walk w = tw_begin_walk(b, input->rank, input->shape, dimension, input->shape[dimension]);
    const tw_ix *row[TW_MAX_RANK];
    for (int d = 0; d < input->rank - 1; d++) row[d] = w.loops[d + (d >= dimension)];
    const tw_scalar *init =
        is_inclusive ? tw_read_along(ctx, &w, input, tw_ix_const(ctx, 0)) : tw_scalar_read(ctx, start, row);
    const tw_scalar *args[] = {tw_scalar_carried(ctx, input->type, w.token, 0),
                               tw_read_along(ctx, &w, input, tw_ix_plus(ctx, w.step, is_inclusive))};
    const tw_scalar *next = tw_call_back(b, combine, 2, args);
    const tw_ix *own = w.loops[dimension];
    tw_reduction whole;
    if (tw_match_reduction(ctx, tw_end_walk(ctx, &w, init, next), &whole) && whole.term == args[1]) {
        const tw_scalar *item = tw_read_along(ctx, &w, input, tw_ix_plus(ctx, own, is_inclusive - 1));
        if (!is_inclusive) item = tw_scalar_if(ctx, tw_test_less(ctx, own, tw_ix_const(ctx, 1)), init, item);
        return scan_in_passes(b, tw_build_map(b, w.rank, w.loops, item), dimension, whole.op);
    }
    const tw_scalar *update = tw_scalar_if(ctx, tw_test_less(ctx, w.step, own), next, args[0]);
    return tw_build_map(b, w.rank, w.loops, tw_end_walk(ctx, &w, init, update));
}
