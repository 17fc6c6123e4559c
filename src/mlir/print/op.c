/* Printing one op on a box of its loops. Its reductions come first, each as a linalg.generic that starts from its
 * inits. What is left is a map over the parallel loops: a slice, a pad or, in general, another linalg.generic. */
#include "mlir/print/printer.h"

typedef struct {
    tw_printer *p;
    const tw_op *op;
    tw_box box;
} boxed_op;

static int loop_position(const tw_op *op, const tw_ix *loop) {
    return tw_ix_position(tw_ix_list_of(op->loop_count, op->loops), loop);
}

static bool depends_on_loops(const tw_op *op, tw_leaves leaves) {
    return tw_leaves_have_any(leaves, op->loop_count, op->loops);
}

static void add_loop(const boxed_op *at, tw_print_domain *domain, const tw_ix *loop) {
    tw_context *ctx = at->p->ctx;
    const int i = loop_position(at->op, loop);
    TW_PUSH(ctx, domain->loops, loop);
    TW_PUSH(ctx, domain->offsets, i < 0 ? tw_ix_const(ctx, 0) : at->box.offsets[i]);
    TW_PUSH(ctx, domain->sizes, i < 0 ? loop->extent : at->box.sizes[i]);
}

static tw_print_domain parallel_domain(const boxed_op *at) {
    tw_print_domain domain = {0};
    for (int i = 0; i < at->op->loop_count; i++)
        if (!at->op->is_reduction[i]) add_loop(at, &domain, at->op->loops[i]);
    domain.parallel_count = domain.loops.count;
    return domain;
}

static tw_box result_box(const boxed_op *at, const tw_result *result) {
    const tw_box box = tw_whole_box(at->p->ctx, result->tensor->rank, result->tensor->shape);
    for (int d = 0; d < box.rank; d++) {
        const int i = loop_position(at->op, result->dims[d]);
        box.offsets[d] = i < 0 ? box.offsets[d] : at->box.offsets[i];
        box.sizes[d] = i < 0 ? tw_ix_const(at->p->ctx, 1) : at->box.sizes[i];
    }
    return box;
}

/* Prints a linalg.generic with each tensor that it reads held by the tile that the op needs of it. */
static void print_generic(const boxed_op *at, const tw_print_domain *domain, int count, const tw_print_output *outputs,
                          tw_tile *tiles) {
    tw_printer *p = at->p;
    tw_scalar_list reads = {0};
    tw_map seen = {0}, operands = {0};
    for (int i = 0; i < count; i++) tw_scalar_collect(p->ctx, outputs[i].value, TW_SCALAR_READ, &seen, &reads);
    TW_EACH (read, reads) {
        const tw_tensor *tensor = (*read)->tensor;
        if (tw_map_get(&operands, tensor) || (tensor->rank == 0 && tensor->kind != TW_TENSOR_COMPUTED)) continue;
        const tw_tile tile = tw_print_operand(p, at->op, at->box, tensor);
        tw_map_put(p->ctx, &operands, tensor, TW_COPY(p->ctx, &tile, 1));
    }
    p->operands = operands;
    tw_print_generic(p, domain, count, outputs, tiles);
    p->operands = (tw_map){0};
}

/* If `read` moves with the result's dimensions, one for one, `shifted` becomes the box that it covers. */
static bool is_shifted_read(const boxed_op *at, const tw_result *result, const tw_scalar *read, tw_box *shifted) {
    tw_context *ctx = at->p->ctx;
    if (read->kind != TW_SCALAR_READ || read->index_count != result->tensor->rank) return false;
    *shifted = result_box(at, result);
    for (int d = 0; d < shifted->rank; d++) {
        const tw_ix *shift = tw_ix_sub(ctx, read->index[d], result->dims[d]);
        if (depends_on_loops(at->op, shift->leaves) || shift->has_opaque) return false;
        shifted->offsets[d] = tw_ix_add(ctx, shifted->offsets[d], shift);
    }
    return true;
}

static bool print_as_slice(const boxed_op *at, const tw_result *result, tw_tile *tile) {
    tw_box box;
    if (!is_shifted_read(at, result, result->value, &box)) return false;
    const tw_tile source = tw_print_operand(at->p, at->op, at->box, result->value->tensor);
    for (int d = 0; d < box.rank && !tw_print_same_box(source.box, box); d++)
        if (!tw_ix_at_most(at->p->ctx, tw_ix_const(at->p->ctx, 1), box.sizes[d])) return false;
    tile->name = tw_print_slice(at->p, source, box).name;
    return true;
}

static void add_conjuncts(tw_context *ctx, const tw_scalar *test, tw_map *conjuncts) {
    if (tw_is_op(test, TW_OP_ANDI)) {
        add_conjuncts(ctx, test->args[0], conjuncts);
        add_conjuncts(ctx, test->args[1], conjuncts);
    } else if (!tw_is_true(test)) {
        tw_map_visit(ctx, conjuncts, test);
    }
}

/* Whether `test` says that `read` is in range, and nothing more. */
static bool is_range_test(tw_context *ctx, const tw_scalar *test, const tw_scalar *read) {
    tw_map in_range = {0};
    for (int d = 0; d < read->index_count; d++)
        add_conjuncts(ctx, tw_test_within(ctx, read->index[d], read->tensor->shape[d]), &in_range);
    const size_t count = in_range.count;
    add_conjuncts(ctx, test, &in_range);
    return in_range.count == count;
}

static const tw_ix *clamp(tw_context *ctx, const tw_ix *e, const tw_ix *limit) {
    return tw_ix_min(ctx, tw_ix_max(ctx, e, tw_ix_const(ctx, 0)), limit);
}

/* The tile's slice of the source is clamped and padded anew, so a tile that is all padding has an empty one. */
static bool print_as_pad(const boxed_op *at, const tw_result *result, tw_tile *tile) {
    tw_printer *p = at->p;
    tw_context *ctx = p->ctx;
    tw_box padded;
    if (result->value->kind != TW_SCALAR_IF) return false;
    const tw_scalar *read = result->value->args[1], *fill = result->value->args[2];
    const bool is_simple_fill = fill->kind == TW_SCALAR_CONST || (fill->kind == TW_SCALAR_READ && !fill->index_count &&
                                                                  tw_print_is_at_hand(p, fill->tensor));
    if (!is_simple_fill || !is_shifted_read(at, result, read, &padded) || !padded.rank) return false;
    if (!is_range_test(ctx, result->value->args[0], read)) return false;

    const tw_tile source = tw_print_is_at_hand(p, read->tensor) ? tw_print_whole(p, read->tensor)
                                                                : tw_print_operand(p, at->op, at->box, read->tensor);
    const tw_box inside = tw_whole_box(p->ctx, padded.rank, padded.sizes);
    const tw_ix **low = TW_NEW(ctx, const tw_ix *, padded.rank), **high = TW_NEW(ctx, const tw_ix *, padded.rank);
    for (int d = 0; d < padded.rank; d++) {
        const tw_ix *start = tw_ix_sub(ctx, padded.offsets[d], source.box.offsets[d]), *size = padded.sizes[d];
        const tw_ix *first = clamp(ctx, start, source.box.sizes[d]);
        inside.offsets[d] = tw_ix_add(ctx, source.box.offsets[d], first);
        inside.sizes[d] = tw_ix_sub(ctx, clamp(ctx, tw_ix_add(ctx, start, size), source.box.sizes[d]), first);
        low[d] = clamp(ctx, tw_ix_times(ctx, start, -1), size);
        high[d] = tw_ix_sub(ctx, tw_ix_sub(ctx, size, low[d]), inside.sizes[d]);
    }
    const tw_tile slice = tw_print_slice(p, source, inside);
    const char *value = tw_print_scalar(p, fill), *low_list = tw_print_mixed(p, padded.rank, low);
    tile->name = tw_print_open(p, 1, "tensor.pad %s low[%s] high[%s] {", slice.name, low_list,
                               tw_print_mixed(p, padded.rank, high))
                     .items[0];
    tw_names arguments = {0};
    for (int d = 0; d < padded.rank; d++) TW_PUSH(ctx, arguments, tw_format(ctx, "%s: index", tw_print_new_name(p)));
    tw_print_line(p, "^bb0(%s):", tw_print_join(p, arguments));
    tw_print_line(p, "tensor.yield %s : %s", value, tw_type_name(fill->type));
    tw_print_close(p, "} : %s to %s", tw_print_type(p, slice), tw_print_type(p, *tile));
    return true;
}

/* Computes `results` at each point of the parallel loops. */
static tw_tile *print_map(const boxed_op *at, int count, const tw_result *results) {
    tw_context *ctx = at->p->ctx;
    tw_tile *tiles = TW_NEW(ctx, tw_tile, count);
    TW_LIST(tw_print_output) outputs = {0};
    TW_LIST(tw_tile) computed = {0};
    for (int i = 0; i < count; i++) {
        tiles[i] = (tw_tile){NULL, results[i].value->type, result_box(at, &results[i])};
        if (tw_print_is_empty(tiles[i].box)) tiles[i] = tw_print_empty(at->p, tiles[i].type, tiles[i].box);
        if (tiles[i].name || print_as_slice(at, &results[i], &tiles[i]) || print_as_pad(at, &results[i], &tiles[i]))
            continue;
        TW_PUSH(ctx, outputs, ((tw_print_output){results[i].dims, results[i].value}));
        TW_PUSH(ctx, computed, tw_print_empty(at->p, tiles[i].type, tiles[i].box));
    }
    const tw_print_domain domain = parallel_domain(at);
    print_generic(at, &domain, outputs.count, outputs.items, computed.items);
    for (int i = 0, next = 0; i < count; i++)
        if (!tiles[i].name) tiles[i] = computed.items[next++];
    return tiles;
}

/* Whether `s` is a fold over a rectangle, which a linalg.generic can express. */
static bool is_reduction(const tw_scalar *s) {
    if (s->kind != TW_SCALAR_FOLD) return false;
    const tw_fold fold = tw_fold_of(s);
    for (int i = 0; i < fold.loop_count; i++)
        if (tw_leaves_have_var(fold.loops[i]->extent->leaves) || fold.loops[i]->extent->has_opaque) return false;
    return !fold.condition;
}

/* Returns reads of the fold's final values, which are laid out as `result` is. The inits are applied once, outside the
 * steps. */
static const tw_scalar **print_reduction(const boxed_op *at, const tw_result *result, const tw_scalar *node) {
    tw_printer *p = at->p;
    const tw_fold fold = tw_fold_of(node);
    tw_result *inits = TW_NEW(p->ctx, tw_result, fold.count);
    tw_print_output *outputs = TW_NEW(p->ctx, tw_print_output, fold.count);
    for (int i = 0; i < fold.count; i++) {
        inits[i] = (tw_result){result->tensor, result->dims, fold.inits[i]};
        outputs[i] = (tw_print_output){result->dims, fold.updates[i],
                                       tw_scalar_carried(p->ctx, fold.inits[i]->type, fold.token, i)};
    }
    tw_tile *tiles = print_map(at, fold.count, inits);
    boxed_op step = *at;
    const tw_print_nest nest = tw_print_open_steps(p, at->op, &fold, &step.box, tiles);
    tw_print_domain domain = parallel_domain(&step);
    for (int i = 0; i < fold.loop_count; i++) add_loop(&step, &domain, fold.loops[i]);
    print_generic(&step, &domain, fold.count, outputs, tiles);
    tw_print_close_steps(p, nest, tiles);
    const tw_scalar **reads = TW_NEW(p->ctx, const tw_scalar *, fold.count);
    for (int i = 0; i < fold.count; i++)
        reads[i] = tw_print_read_tile(p, tiles[i], result->tensor->shape, result->dims);
    return reads;
}

tw_tile *tw_print_op(tw_printer *p, const tw_op *op, tw_box box) {
    const boxed_op at = {p, op, box};
    tw_result *results = TW_COPY(p->ctx, op->results, op->result_count);
    tw_rewriter reduced = {p->ctx};
    tw_map seen = {0}, reads_of_fold = {0};
    for (int i = 0; i < op->result_count; i++) {
        tw_scalar_list unguarded = {0};
        if (!tw_print_is_empty(result_box(&at, &results[i])))
            tw_print_unguarded(p->ctx, results[i].value, &seen, &unguarded);
        TW_EACH (node, unguarded) {
            if ((*node)->kind != TW_SCALAR_RESULT || !is_reduction((*node)->args[0])) continue;
            const tw_scalar *fold = (*node)->args[0];
            if (!tw_map_get(&reads_of_fold, fold))
                tw_map_put(p->ctx, &reads_of_fold, fold, print_reduction(&at, &results[i], fold));
            const tw_scalar *const *reads = tw_map_get(&reads_of_fold, fold);
            tw_bind_scalar(&reduced, *node, reads[(*node)->number]);
        }
    }
    for (int i = 0; i < op->result_count; i++) results[i].value = tw_rewrite(&reduced, results[i].value);
    return print_map(&at, op->result_count, results);
}

tw_tile tw_print_whole(tw_printer *p, const tw_tensor *tensor) {
    const tw_tile *held = tw_print_holder(p, tensor);
    if (held) return *held;
    const tw_op *op = tensor->op;
    tw_print_level *level = p->level;
    p->level = NULL;
    const tw_tile *tiles = tw_print_op(p, op, tw_loops_box(p->ctx, tw_ix_list_of(op->loop_count, op->loops)));
    p->level = level;
    for (int i = 0; i < op->result_count; i++)
        if (!tw_print_holder(p, op->results[i].tensor)) tw_print_hold(p, op->results[i].tensor, tiles[i]);
    return tiles[tensor->number];
}
