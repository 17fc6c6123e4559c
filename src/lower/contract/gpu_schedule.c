/* Default schedules of the GPU contraction. Each choice leaves alone a knob that is already set, and suits it. */
#include "lower/contract/gpu.h"

#include <string.h>

enum { USUAL_GROUP = 8, SHORTEST_PART = 1024 };

typedef struct {
    const tw_nest *nest;
    int *knobs;
    tw_gpu_product g;
    tw_problem sizes;
    int epilogue_cost; /* of one element */
} problem;

static const char *describe(const tw_nest *nest, int *knobs, problem *p) {
    *p = (problem){nest, knobs};
    const char *reason = tw_prepare_gpu_product(nest, knobs, false, &p->g);
    const tw_product *product = &p->g.product;
    p->sizes = tw_problem_of(nest, TW_STRATEGY_CONTRACT, &product->plan, NULL);
    p->sizes.size = tw_type_size(p->g.form.type);
    TW_EACH (number, nest->grid)
        p->sizes.batches = tw_min(p->sizes.batches, INT32_MAX) * tw_min(tw_size_estimate(*number), INT32_MAX);
    TW_EACH (output, product->outputs) p->epilogue_cost += tw_scalar_cost(nest->ctx, output->element.value);
    return reason;
}

static int64_t extent(const problem *p, int side) { return side ? p->sizes.columns : p->sizes.rows; }

static bool has_register_copy(const problem *p) {
    for (int i = 0; i < p->g.side_count; i++)
        if (p->g.sides[i].copy.kind == TW_COPY_REGISTERS) return true;
    return false;
}

static bool stores_slowly(const problem *p) { return tw_result_vector(p->nest->ctx, &p->g.product) == 1; }

static double block_count(const problem *p, const int *block) {
    return (double)p->sizes.batches * (double)tw_ceil_div(p->sizes.rows, block[0]) *
           (double)tw_ceil_div(p->sizes.columns, block[1]);
}

/* As many parts as fill the device in one wave. */
static int parts_for(const problem *p, const int *block) {
    const double blocks = block_count(p, block), units = p->nest->target->units;
    const int resident = tw_has_producer(p->g.sides) ? 1 : 2;
    if (2 * blocks > units || p->nest->is_tiled || p->knobs[TW_KNOB_PREPACK]) return 1;
    return (int)tw_max(tw_min((int64_t)(resident * units / blocks), p->sizes.depth / SHORTEST_PART), 1);
}

static double block_time(const problem *p, const int *block) {
    return tw_cycles(
        &p->sizes,
        (int[TW_KNOB_COUNT]){
            block[0], block[1], [TW_KNOB_SPLIT] = parts_for(p, block), [TW_KNOB_MATRIX] = p->knobs[TW_KNOB_MATRIX]});
}

/* The largest blocks leave no room for a second workgroup, whose products would hide the epilogue and slow copies. */
static int64_t largest_area(const problem *p) {
    const tw_target *target = p->nest->target;
    if (!p->g.form.instruction)
        return tw_min(p->sizes.size > 4 || p->epilogue_cost > 64 ? 64 * 64 : 128 * 128,
                      (p->sizes.size > 4 ? 16 : 64) * (int64_t)target->max_threads);
    if (tw_type_size(p->g.product.type) > 4) return 64 * 128;
    /* A producer that cannot give its registers away leaves the others too few for more. */
    if (tw_has_producer(p->g.sides) && (!tw_is_async(&p->g.form) || stores_slowly(p))) return 128 * 128;
    const bool is_long = p->sizes.depth >= 32 * (32 + (int64_t)p->epilogue_cost);
    return is_long && !has_register_copy(p) && target->local_bytes >= 96 << 10 ? 128 * 256 : 128 * 128;
}

static void choose_block(const problem *p) {
    const int level = p->knobs[TW_KNOB_MATRIX];
    int *block = p->knobs + TW_KNOB_BLOCK_ROWS, least[2], most[2], best[2];
    for (int i = 0; i < 2; i++) {
        least[i] = level == TW_MATRIX_WARPGROUP ? 64 : tw_power_of_two_from(extent(p, i), 16, 64);
        most[i] = level == TW_MATRIX_NONE || (level == TW_MATRIX_WARPGROUP && !i) ? 128 : 256;
        best[i] = block[i] ? block[i] : least[i];
    }
    for (int rows = least[0]; rows <= most[0]; rows *= 2)
        for (int columns = least[1]; columns <= most[1]; columns *= 2) {
            const int each[] = {block[0] ? block[0] : rows, block[1] ? block[1] : columns};
            if ((int64_t)each[0] * each[1] <= largest_area(p) && each[0] <= 4 * each[1] && each[1] <= 4 * each[0] &&
                block_time(p, each) < block_time(p, best))
                memcpy(best, each, sizeof best);
        }
    while (!block[0] && (int64_t)best[0] * best[1] > largest_area(p) && best[0] > 16) best[0] /= 2;
    memcpy(block, best, sizeof best);
}

/* Halves the longer side of a tile that the schedule leaves open, until the block has `wanted` of them. */
static int64_t divide_block(const int *block, int *each, int least, int most, int wanted) {
    const bool is_open[] = {!each[0], !each[1]};
    for (int i = 0; i < 2; i++)
        if (is_open[i]) each[i] = (int)tw_min(block[i], most);
    for (;;) {
        const int64_t count = (int64_t)(block[0] / each[0]) * (block[1] / each[1]);
        const int side = !is_open[0] || (is_open[1] && each[1] > each[0]);
        if (count >= wanted || !is_open[side] || each[side] <= least) return tw_max(count, 1);
        each[side] /= 2;
    }
}

/* Returns the threads that multiply. */
static int64_t choose_parts(const problem *p) {
    const tw_target *target = p->nest->target;
    int *block = p->knobs + TW_KNOB_BLOCK_ROWS, *warp = p->knobs + TW_KNOB_SUBGROUP_ROWS;
    const int64_t area = (int64_t)block[0] * block[1];
    /* Twice the sums in a thread make fewer reads of local memory, if copies and the epilogue leave it the registers.
     */
    int *each = p->knobs + TW_KNOB_THREAD_ROWS;
    if (!p->g.form.instruction && area == 128 * 128 && block[0] == 128 && !each[0] && !each[1] && p->sizes.size == 4 &&
        p->epilogue_cost <= 16 && p->g.sides[0].copy.vector == 4 && p->g.sides[1].copy.vector == 4 &&
        !has_register_copy(p))
        each[1] = 16;
    if (p->knobs[TW_KNOB_MATRIX] == TW_MATRIX_NONE)
        return divide_block(block, each, 2, 8, (int)tw_min(p->sizes.size > 4 ? 256 : 128, target->max_threads));
    if (p->knobs[TW_KNOB_MATRIX] == TW_MATRIX_WARP)
        return target->subgroup_size *
               divide_block(block, warp, TW_STRIP_ROWS, 256 / tw_type_size(p->g.product.type),
                            (has_register_copy(p) || tw_has_producer(p->g.sides)) && area >= 64 * 128 ? 8 : 4);
    /* Where there are blocks enough, two workgroups of one warpgroup each take turns at the tensor cores. */
    if (!warp[0])
        warp[0] =
            tw_has_producer(p->g.sides) && block[0] == 128 && area <= 128 * 128 && block_count(p, block) > target->units
                ? 32
            : block[0] == 256 ? 32
                              : 16;
    return target->subgroup_size * tw_max(block[0] / warp[0], 1);
}

static int64_t ring_bytes(const problem *p, int step, int stages) {
    int64_t bytes = 0;
    for (int i = 0; i < 2; i++) {
        const tw_staged *s = &p->g.sides[i];
        bytes += TW_LOCAL_ALIGNMENT + tw_ring_bytes(s, p->knobs[TW_KNOB_BLOCK_ROWS + i], step, stages);
    }
    return bytes;
}

/* What each thread holds in flight, or has to address, in a step. */
static int64_t copy_load(const problem *p, int step, int64_t threads) {
    int64_t accesses = 0;
    for (int i = 0; i < 2; i++) {
        const tw_copy_plan *copy = &p->g.sides[i].copy;
        const int words = copy->kind == TW_COPY_ASYNC ? 1 : (int)tw_ceil_div((int64_t)copy->vector * p->sizes.size, 4);
        accesses += (int64_t)p->knobs[TW_KNOB_BLOCK_ROWS + i] * step * words / copy->vector;
    }
    return accesses / threads;
}

static void choose_producer_ring(const problem *p, int64_t threads) {
    enum { MOST_STAGES = 6, ENOUGH_STAGES = 3 };
    const tw_target *target = p->nest->target;
    const tw_dot_form *form = &p->g.form;
    int *knobs = p->knobs, *stages = knobs + TW_KNOB_STAGES;
    const bool is_step_open = !knobs[TW_KNOB_STEP];
    if (is_step_open) knobs[TW_KNOB_STEP] = target->bank_bytes / p->sizes.size;
    if (*stages) return;
    const bool pairs = tw_is_async(form) && threads == tw_team_size(form->instruction->family) &&
                       block_count(p, knobs + TW_KNOB_BLOCK_ROWS) > target->units;
    const int64_t room = pairs ? tw_half_local_bytes(target) : target->local_bytes;
    *stages = ENOUGH_STAGES;
    if (is_step_open && tw_producer_local_bytes(target, form, knobs, 1) > target->local_bytes) knobs[TW_KNOB_STEP] /= 2;
    for (*stages = MOST_STAGES; *stages > 2 && tw_producer_local_bytes(target, form, knobs, 1) > room;) --*stages;
}

static void choose_ring(const problem *p, int64_t threads) {
    enum { MOST_IN_FLIGHT = 32 };
    const tw_target *target = p->nest->target;
    const tw_dot_form *m = &p->g.form;
    int *knobs = p->knobs, *step = knobs + TW_KNOB_STEP, *stages = knobs + TW_KNOB_STAGES;
    const int64_t rows = knobs[TW_KNOB_BLOCK_ROWS], columns = knobs[TW_KNOB_BLOCK_COLUMNS];
    const bool is_async = p->g.sides[0].copy.kind == TW_COPY_ASYNC || p->g.sides[1].copy.kind == TW_COPY_ASYNC;
    const int64_t room = rows * columns <= 128 * 128 && target->local_bytes > 64 << 10 ? tw_half_local_bytes(target)
                                                                                       : target->local_bytes;
    const int least = tw_slice_depth(m), fewest_stages = *stages ? *stages : is_async ? 3 : 2;
    if (!*step) {
        const int longest = (!m->instruction ? 64 : rows + columns <= 96 ? 256 : 128) / p->sizes.size;
        *step = tw_power_of_two_from(p->nest->step ? tw_min(p->nest->step, p->sizes.depth) : p->sizes.depth, least,
                                     longest);
        while (*step > least && (ring_bytes(p, *step, fewest_stages) > room ||
                                 copy_load(p, *step, threads) > MOST_IN_FLIGHT / (m->instruction ? 1 : 2)))
            *step /= 2;
    }
    if (*stages) return;
    *stages = (int)tw_min(is_async ? (m->instruction ? 4 : 3) : 2,
                          tw_max(tw_ceil_div(p->g.product.depth->extent->hi, *step), 1));
    while (*stages > 1 && ring_bytes(p, *step, *stages) > (*stages > 2 ? room : target->local_bytes)) --*stages;
}

/* Twins are sized as one product with twice the columns. */
static void choose_sizes(const problem *given) {
    static const tw_knob widths[] = {TW_KNOB_BLOCK_COLUMNS, TW_KNOB_SUBGROUP_COLUMNS, TW_KNOB_THREAD_COLUMNS};
    const int rights = given->g.side_count - 1, least = given->g.form.instruction ? TW_STRIP_ROWS : 1;
    problem p = *given;
    p.sizes.columns *= rights;
    for (int i = 0; i < TW_COUNT(widths); i++) p.knobs[widths[i]] *= rights;
    choose_block(&p);
    (tw_has_producer(p.g.sides) ? choose_producer_ring : choose_ring)(&p, choose_parts(&p));
    for (int i = 0; i < TW_COUNT(widths) && rights > 1; i++)
        if (p.knobs[widths[i]]) p.knobs[widths[i]] = (int)tw_max(p.knobs[widths[i]] / rights, least);
}

void tw_complete_gpu_product(const tw_nest *nest, int *knobs) {
    tw_insist(nest, !knobs[TW_KNOB_PREPACK] || (knobs[TW_KNOB_SPLIT] <= 1 && !nest->is_tiled && !nest->grid.count),
              "no split and no tile sizes, to pack an operand");
    problem p;
    const char *reason = describe(nest, knobs, &p);
    if (reason) tw_raise(nest->ctx, TW_INVALID, nest->loc, "the schedule needs a matrix instruction, but %s", reason);
    choose_sizes(&p);
}

static bool is_copied_slowly(const problem *p, int side) { return tw_why_slow_copy(p->nest->ctx, &p->g.sides[side]); }

static bool pays_to_pack_channels(const problem *p) {
    enum { LEAST_USES = 64 };
    int knobs[TW_KNOB_COUNT] = {[TW_KNOB_MATRIX] = p->knobs[TW_KNOB_MATRIX], [TW_KNOB_PREPACK] = TW_WINDOWED};
    problem turned;
    return tw_min(p->sizes.rows, p->sizes.columns) >= LEAST_USES && !describe(p->nest, knobs, &turned) &&
           !is_copied_slowly(&turned, 0) && !is_copied_slowly(&turned, 1);
}

/* Packing reads and writes a factor once more, which pays where many blocks would each copy it slowly. One that repeats
 * its elements, as a convolution's input does, is never written out in full. */
static int what_to_pack(const problem *p) {
    enum { LEAST_USES = 1024 };
    const double least_products = 0x1p31, lines = (double)p->sizes.batches * (double)p->sizes.depth;
    int bits = 0;
    if (!p->g.form.instruction || p->nest->is_tiled || p->nest->grid.count ||
        lines * (double)p->sizes.rows * (double)p->sizes.columns < least_products)
        return 0;
    for (int i = 0; i < 2; i++) {
        if (!is_copied_slowly(p, i)) continue;
        const tw_scalar *load = tw_main_load(p->nest->ctx, p->g.sides[i].factor.value);
        const bool repeats = !load || 2 * tw_footprint(load) < lines * (double)extent(p, i);
        if (repeats && pays_to_pack_channels(p)) return TW_WINDOWED;
        if (!repeats && extent(p, !i) >= LEAST_USES) bits |= TW_LEFT << i;
    }
    return bits;
}

/* Where the fastest instruction is a subgroup's, the engine pays for large blocks whose sum is not split and whose
 * epilogue needs no second workgroup to hide it. */
static bool choose_at_level(const tw_nest *nest, tw_matrix_level level, tw_copier copier, int *knobs) {
    enum { FEWEST_FOR_PRODUCER = 33 };
    problem p;
    memset(knobs, 0, TW_KNOB_COUNT * sizeof *knobs);
    knobs[TW_KNOB_MATRIX] = (int)level;
    knobs[TW_KNOB_COPY] = (int)copier;
    if (describe(nest, knobs, &p)) return false;
    if ((copier || level == TW_MATRIX_WARPGROUP) && tw_min(p.sizes.rows, p.sizes.columns) < FEWEST_FOR_PRODUCER)
        return false;
    knobs[TW_KNOB_PREPACK] = what_to_pack(&p);
    if (knobs[TW_KNOB_PREPACK]) describe(nest, knobs, &p);
    choose_sizes(&p);
    const int *block = knobs + TW_KNOB_BLOCK_ROWS;
    knobs[TW_KNOB_SPLIT] = tw_can_split(nest, TW_STRATEGY_CONTRACT) ? parts_for(&p, block) : 0;
    knobs[TW_KNOB_GROUP] = block_count(&p, block) > (double)p.sizes.batches * nest->target->units
                               ? USUAL_GROUP * (block[1] > block[0] ? 2 : 1)
                               : 1;
    return !copier ||
           (knobs[TW_KNOB_SPLIT] <= 1 && !stores_slowly(&p) && !describe(nest, knobs, &p) && !p.g.why_no_engine);
}

void tw_choose_gpu_product(const tw_nest *nest, int *knobs) {
    const bool tries_engine = nest->target->copy_engine && !tw_family_at(nest->target, TW_MATRIX_WARPGROUP);
    if (tries_engine && choose_at_level(nest, TW_MATRIX_WARP, TW_BY_ENGINE, knobs)) return;
    for (tw_matrix_level level = TW_MATRIX_WARPGROUP; !choose_at_level(nest, level, 0, knobs);) level--;
}
