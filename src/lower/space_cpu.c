/* The schedules worth trying on a CPU, from a kernel's extents and the device's record; the default plays no part.
 * Blocks are even cuts of the extents, in whole register tiles. Each cost is a product of losses against an ideal. */
#include "lower/attention/chain.h"
#include "lower/contract/cpu.h"
#include "lower/map/map.h"
#include "lower/reduce/rows.h"
#include "lower/spaces.h"

#include <math.h>

enum { LINE = TW_LINE_BYTES / sizeof(float), ENOUGH_SUMS = 8 /* to hide the latency of adding */ };

/* What mending and costing need to know of a kernel. */
typedef struct {
    const tw_target *target;
    int64_t outer, rows, columns, depth; /* extents; `step` cuts the depth */
    int size, registers;                 /* of an element, and the vectors of them that the registers hold */
    bool wants_streaming;
    bool is_turned;      /* a map has an operand that runs along its rows; a reduction's lanes lie across its rows */
    bool keeps_terms;    /* a reduction has several passes */
    int depth_unit;      /* of a contraction's step */
    int always_staged;   /* a contraction's operands that cannot be read in place */
    int64_t right_pitch; /* of a contraction's right operand */
} work;

typedef struct {
    const tw_nest *nest;
    const int64_t *symbols;
    tw_schedule_space space;
    work *work;
} maker;

/* Choices */

static int64_t leaf_value(const tw_ix *leaf, void *symbols) {
    return leaf->kind == TW_IX_SYMBOL ? tw_ix_value(leaf, symbols) : tw_ix_estimate(leaf);
}

static int64_t extent_of(const maker *m, const tw_ix *loop) {
    return tw_min(tw_max(tw_ix_evaluate(loop->extent, leaf_value, (void *)m->symbols), 1), INT32_MAX);
}

static void offer(maker *m, tw_knob knob, int64_t value) {
    tw_add_choice(m->nest->ctx, &m->space.choices[knob], value);
}

static void offer_range(maker *m, tw_knob knob, int64_t first, int64_t last) {
    tw_add_multiples(m->nest->ctx, &m->space.choices[knob], first, last, 1);
}

/* 1, 2, 3, 4, 6, 8, 12 and so on. */
static int64_t next_rung(int64_t n) { return n < 2 ? 2 : n & (n - 1) ? n / 3 * 4 : n / 2 * 3; }

static void offer_rungs(maker *m, tw_knob knob, int64_t most, int unit) {
    for (int64_t n = 1; n == 1 || n <= most; n = next_rung(n)) offer(m, knob, n * unit);
}

/* The sizes from about `least` to `most` that cut the extent evenly. */
static void offer_cuts(maker *m, tw_knob knob, int64_t extent, int64_t least, int64_t most) {
    for (int64_t cuts = 1, size = INT64_MAX; size > tw_max(tw_min(least, most), 1); cuts = next_rung(cuts)) {
        size = tw_ceil_div(extent, cuts);
        if (size <= tw_max(most, 1)) offer(m, knob, size);
    }
}

/* Vectors of two widths that suit the extent, and for `knob` up to `most` of either. */
static void offer_vectors(maker *m, tw_knob knob, int64_t extent, int most) {
    const int widest = m->nest->target->vector_lanes;
    for (int lanes = widest; lanes && (lanes >= tw_max(widest / 2, 4) || extent <= lanes); lanes /= lanes > 4 ? 2 : 4) {
        offer(m, TW_KNOB_VECTOR, lanes);
        for (int64_t n = 1; n <= tw_min(most, tw_ceil_div(extent, lanes)); n = n < 6 ? n + 1 : next_rung(n))
            offer(m, knob, n * lanes);
    }
}

/* A kernel is timed alone, so streaming is offered only for results that the next kernel would not find in a cache. */
static void offer_streaming(maker *m, double elements) {
    const double bytes = elements * tw_type_size(m->nest->outputs.items[0].buffer->type);
    m->work->wants_streaming = tw_is_worth_streaming(m->nest->target, bytes);
    offer_range(m, TW_KNOB_STREAM, 0, tw_is_worth_streaming(m->nest->target, 2 * bytes));
}

static void offer_splits(maker *m, int64_t length, int64_t most) {
    enum { SHORTEST_PART = 256 };
    offer(m, TW_KNOB_SPLIT, 0);
    for (int64_t parts = 2; tw_can_split(m->nest) && parts <= tw_min(length / SHORTEST_PART, most); parts *= 2)
        offer(m, TW_KNOB_SPLIT, parts);
}

/* Mending */

static void round_knob(int *knob, int64_t unit, int64_t extent) {
    *knob = (int)tw_round_up(tw_min(tw_max(*knob, 1), extent), unit);
}

/* The least whole units that cut the extent into as few blocks. */
static void even_knob(int *knob, int64_t unit, int64_t extent) {
    *knob = (int)(unit * tw_even_tile(tw_ceil_div(extent, unit), (int)tw_ceil_div(tw_max(*knob, 1), unit)));
}

/* A tile of sums shares the registers with one line of an operand's vectors. */
static void fit_sums(const work *w, int *lines, int vectors) {
    *lines = (int)tw_min(*lines, w->registers / vectors - 1);
}

/* Losses */

static double ragged(int64_t extent, int tile) { return (double)tw_round_up(extent, tile) / (double)extent; }

static double blocks(int64_t extent, int size) { return (double)tw_ceil_div(extent, size); }

/* Of sharing `elements` out in equal workgroups: units that wait for the last one, and the start of each. */
static double sharing(const work *w, double groups, double elements) {
    const double units = w->target->units;
    return ceil(groups / units) * units / groups * (1 + 0.05 * (units - 1) / groups + 1000 * groups / elements);
}

/* Of a register tile of products: too few sums in flight, its loads, and narrow vectors. */
static double multiplying(const work *w, int lines, int width, int lanes) {
    const double vectors = (double)width / lanes, sums = lines * vectors;
    return fmax(ENOUGH_SUMS / sums, 1) * (1 + (lines + vectors) / sums / 2) * w->target->vector_lanes / lanes;
}

/* Of a kernel that mostly moves memory. */
static double moving(const work *w, const int *knobs) {
    return (knobs[TW_KNOB_STREAM] == w->wants_streaming ? 1 : 1.2) *
           (knobs[TW_KNOB_VECTOR] == w->target->vector_lanes ? 1 : 1.2);
}

/* Map. The depth is the outer loop. */

static bool mend_map(const tw_schedule_space *space, int *knobs) {
    const work *w = space->facts;
    const int lanes = knobs[TW_KNOB_VECTOR], *tile = knobs + TW_KNOB_THREAD_ROWS;
    round_knob(&knobs[TW_KNOB_THREAD_COLUMNS], lanes, w->columns);
    even_knob(&knobs[TW_KNOB_BLOCK_ROWS], knobs[TW_KNOB_TRANSPOSE] && lanes % tile[0] == 0 ? lanes : tile[0], w->rows);
    even_knob(&knobs[TW_KNOB_BLOCK_COLUMNS], LINE % tile[1] ? tile[1] : LINE, w->columns);
    even_knob(&knobs[TW_KNOB_BATCH], 1, w->depth);
    const double panel = (double)knobs[TW_KNOB_BLOCK_ROWS] * knobs[TW_KNOB_BLOCK_COLUMNS] * sizeof(float);
    return tile[0] * tile[1] / lanes <= w->registers &&
           (!knobs[TW_KNOB_TRANSPOSE] || panel <= (double)tw_cache_room(w->target));
}

static double cost_map(const tw_schedule_space *space, const int *knobs) {
    const work *w = space->facts;
    const int rows = knobs[TW_KNOB_BLOCK_ROWS], columns = knobs[TW_KNOB_BLOCK_COLUMNS];
    const double groups = blocks(w->depth, knobs[TW_KNOB_BATCH]) * blocks(w->rows, rows) * blocks(w->columns, columns);
    /* Memory delivers long runs best. A turned operand runs along the rows, and streamed stores need only lines. */
    const bool needs_runs = columns < w->columns && !(w->is_turned && knobs[TW_KNOB_STREAM]);
    const double runs = 1 + (needs_runs ? 32.0 / columns : 0) + (w->is_turned ? 32.0 / rows : 0);
    const double panel = (double)rows * columns * sizeof(float) / (double)tw_cache_room(w->target);
    return sharing(w, groups, (double)w->depth * (double)w->rows * (double)w->columns) * runs * moving(w, knobs) *
           (knobs[TW_KNOB_TRANSPOSE] ? 1 + panel
            : w->is_turned           ? 3
                                     : 1) *
           ragged(w->rows, knobs[TW_KNOB_THREAD_ROWS]) * ragged(w->columns, knobs[TW_KNOB_THREAD_COLUMNS]);
}

static void make_map(maker *m) {
    enum { MOST_TILE_ROWS = 4, MOST_VECTORS = 8, MOST_ELEMENTS = 1 << 20, SPAN = 256 };
    const tw_map_view view = tw_analyse_map_view(m->nest);
    work *w = m->work;
    w->depth = extent_of(m, view.outer);
    w->rows = extent_of(m, view.row);
    w->columns = extent_of(m, view.column);
    w->is_turned = view.turned.count;
    offer_vectors(m, TW_KNOB_THREAD_COLUMNS, w->columns, MOST_VECTORS);
    offer_range(m, TW_KNOB_THREAD_ROWS, 1, tw_min(w->rows, MOST_TILE_ROWS));
    const int64_t columns = tw_min(w->columns, MOST_ELEMENTS), shortest = w->is_turned ? LINE : tw_min(columns, 1024);
    offer_cuts(m, TW_KNOB_BLOCK_COLUMNS, w->columns, shortest, columns);
    const int64_t rows = tw_min(w->rows, MOST_ELEMENTS / shortest);
    offer_cuts(m, TW_KNOB_BLOCK_ROWS, w->rows, w->is_turned ? LINE : tw_max(rows / SPAN, 256 / columns), rows);
    const int64_t steps = tw_min(w->depth, MOST_ELEMENTS / tw_min(w->rows * w->columns, MOST_ELEMENTS));
    offer_cuts(m, TW_KNOB_BATCH, w->depth, steps / SPAN, steps);
    offer_range(m, TW_KNOB_TRANSPOSE, 0, w->is_turned);
    offer_streaming(m, (double)w->depth * (double)w->rows * (double)w->columns);
}

/* Reduce. The columns are the reduction, and the depth is the rows that share the main operand. */

static int row_vectors(const int *knobs) {
    return knobs[TW_KNOB_THREAD_ROWS] * knobs[TW_KNOB_THREAD_COLUMNS] * knobs[TW_KNOB_REUSE] / knobs[TW_KNOB_VECTOR];
}

static bool mend_reduce(const tw_schedule_space *space, int *knobs) {
    const work *w = space->facts;
    const int lanes = knobs[TW_KNOB_VECTOR], lines = knobs[TW_KNOB_SWEEP];
    int *tile = knobs + TW_KNOB_THREAD_ROWS;
    round_knob(&tile[!w->is_turned], lanes, w->is_turned ? w->rows : w->columns);
    if (lines > 1) tile[1] = 1;
    const bool takes_outers = knobs[TW_KNOB_BLOCK_ROWS] > w->rows && w->outer > 1 && lines <= 1;
    even_knob(&knobs[TW_KNOB_BLOCK_ROWS], takes_outers ? tw_round_up(w->rows, tile[0]) : tile[0],
              takes_outers ? tw_round_up(w->rows, tile[0]) * w->outer : w->rows);
    if (w->is_turned || tile[0] * knobs[TW_KNOB_REUSE] > 1) knobs[TW_KNOB_KEEP] = 0;
    /* No schedule may buy speed with sums that are too long to stay accurate. */
    const int64_t parts = w->columns / (tw_max(lines, tile[1]) * TW_LONGEST_SUM);
    if (space->choices[TW_KNOB_SPLIT].count > 1 && parts > tw_max(knobs[TW_KNOB_SPLIT], 1))
        knobs[TW_KNOB_SPLIT] = (int)tw_min(parts, TW_MOST_PARTS);
    return row_vectors(knobs) <= w->registers;
}

static double cost_reduce(const tw_schedule_space *space, const int *knobs) {
    const work *w = space->facts;
    const int lines = knobs[TW_KNOB_SWEEP], rows = knobs[TW_KNOB_BLOCK_ROWS], *tile = knobs + TW_KNOB_THREAD_ROWS;
    const double parts = (double)tw_max(knobs[TW_KNOB_SPLIT], 1), vectors = row_vectors(knobs);
    const double groups =
        parts * (rows < w->rows ? (double)w->outer * blocks(w->rows, rows) : blocks(w->outer * w->rows, rows));
    const double runs = w->is_turned ? 1 + 128.0 / (lines > 1 ? rows : tile[0]) + (lines > 1 ? 1.0 / lines : 0) : 1;
    const double passes =
        1 + 0.5 * (blocks(w->depth, knobs[TW_KNOB_REUSE]) - 1) + 0.2 * (w->keeps_terms && !knobs[TW_KNOB_KEEP]);
    return sharing(w, groups, (double)(w->outer * w->rows) * (double)(w->columns * w->depth)) * runs * passes *
           moving(w, knobs) * (1 + 0.4 / vectors + vectors / w->registers / 10) *
           (1 + 32 * parts / (double)w->columns) * ragged(w->rows, tile[0]);
}

static void make_reduce(maker *m) {
    enum { MOST_VECTORS = 16, MOST_SHARED = 16, LEAST_TERMS = 1 << 12, MOST_TERMS = 1 << 22, MOST_LINES = 64 };
    const tw_rows rows = tw_analyse_rows(m->nest);
    work *w = m->work;
    w->outer = extent_of(m, rows.outer);
    w->rows = extent_of(m, rows.row);
    w->depth = extent_of(m, rows.shared);
    const tw_pass *last = &rows.passes.items[rows.passes.count - 1];
    TW_EACH (pass, rows.passes)
        w->columns = tw_max(w->columns, tw_min(extent_of(m, pass->outer) * extent_of(m, pass->inner), INT32_MAX));
    w->is_turned = rows.runs_across;
    w->keeps_terms = !tw_is_single_pass(&rows) && !rows.runs_across;
    w->registers /= tw_type_size(rows.passes.items[0].total->type) == 8 ? 2 : 1;
    offer_vectors(m, TW_KNOB_THREAD_ROWS + !w->is_turned, w->is_turned ? w->rows : w->columns, MOST_VECTORS);
    offer_rungs(
        m, TW_KNOB_THREAD_ROWS + w->is_turned,
        tw_min(w->is_turned ? w->columns : w->rows, tw_is_single_pass(&rows) && !w->is_turned ? MOST_VECTORS : 4), 1);
    offer_cuts(m, TW_KNOB_REUSE, w->depth, 2, MOST_SHARED);
    const int64_t count = w->outer * w->rows, terms = w->columns * w->depth;
    offer_cuts(m, TW_KNOB_BLOCK_ROWS, count, w->is_turned ? LINE : LEAST_TERMS / terms,
               w->is_turned ? tw_max(w->rows, MOST_TERMS / terms) : tw_max(MOST_TERMS / terms, MOST_VECTORS));
    if (tw_can_sweep_rows(&rows)) offer_rungs(m, TW_KNOB_SWEEP, tw_min(w->columns, MOST_LINES), 1);
    offer_range(m, TW_KNOB_KEEP, 0, w->keeps_terms);
    const bool has_few_rows = count < (w->is_turned ? 4096 : 16) * (int64_t)w->target->units;
    offer_splits(m, w->columns,
                 has_few_rows || w->columns > TW_LONGEST_SUM ? tw_max(8 * w->target->units, w->columns >> 15) : 0);
    offer_streaming(m, (double)count * (double)w->depth * (double)extent_of(m, last->outer) *
                           (double)extent_of(m, last->inner));
}

/* Contract */

static int64_t part_depth(const work *w, const int *knobs) {
    return tw_ceil_div(w->depth, tw_max(knobs[TW_KNOB_SPLIT], 1));
}

/* The right operand's panel, and the sums that wait between steps, as a share of the cache. */
static double crowding(const work *w, const int *knobs) {
    const int step = knobs[TW_KNOB_STEP], waiting = step < part_depth(w, knobs) ? knobs[TW_KNOB_BLOCK_ROWS] : 0;
    return (double)(step + waiting) * knobs[TW_KNOB_BLOCK_COLUMNS] * w->size / (double)tw_cache_room(w->target);
}

static bool mend_contract(const tw_schedule_space *space, int *knobs) {
    const work *w = space->facts;
    int *tile = knobs + TW_KNOB_THREAD_ROWS;
    round_knob(&tile[1], knobs[TW_KNOB_VECTOR], w->columns);
    fit_sums(w, &tile[0], tile[1] / knobs[TW_KNOB_VECTOR]);
    if (tile[0] < 1) return false;
    even_knob(&knobs[TW_KNOB_BLOCK_ROWS], tile[0], w->rows);
    even_knob(&knobs[TW_KNOB_BLOCK_COLUMNS], tile[1], w->columns);
    even_knob(&knobs[TW_KNOB_STEP], w->depth_unit, part_depth(w, knobs));
    knobs[TW_KNOB_PANELS] |= w->always_staged;
    const int64_t items = w->outer * tw_ceil_div(w->columns, knobs[TW_KNOB_BLOCK_COLUMNS]);
    even_knob(&knobs[TW_KNOB_RUN], 1, tw_ceil_div(items, w->target->units));
    return crowding(w, knobs) <= 2;
}

static double cost_contract(const tw_schedule_space *space, const int *knobs) {
    const work *w = space->facts;
    const int rows = knobs[TW_KNOB_BLOCK_ROWS], columns = knobs[TW_KNOB_BLOCK_COLUMNS],
              *tile = knobs + TW_KNOB_THREAD_ROWS;
    const double parts = (double)tw_max(knobs[TW_KNOB_SPLIT], 1), units = w->target->units;
    const double groups = fmax((double)w->outer * parts * blocks(w->rows, rows) * blocks(w->columns, columns), units);
    const double products = (double)(w->outer * w->rows) * (double)(w->columns * w->depth);
    const double of_right = knobs[TW_KNOB_PANELS] & TW_RIGHT     ? 16.0 / rows
                            : w->right_pitch > 8 * (int64_t)LINE ? 0.5
                                                                 : 4.0 / rows;
    const double of_left = (knobs[TW_KNOB_PANELS] & TW_LEFT ? 12.0 : 4.0) / columns;
    return multiplying(w, tile[0], tile[1], knobs[TW_KNOB_VECTOR]) * ragged(w->rows, tile[0]) *
           ragged(w->columns, knobs[TW_KNOB_VECTOR]) * sharing(w, groups, products / LINE) *
           (1 + of_right + of_left + 12.0 / knobs[TW_KNOB_STEP] + 64 * (parts - 1) / (double)w->depth) *
           (1 + fmax(crowding(w, knobs) - 0.5, 0) / 2);
}

static void make_contract(maker *m) {
    enum { MOST_VECTORS = 6, MOST_TILE_ROWS = 14, SHORTEST_STEP = 32, LONGEST_STEP = 2048, FEW_RESULTS = 1 << 16 };
    tw_context *ctx = m->nest->ctx;
    const tw_product p = tw_analyse_product(m->nest);
    work *w = m->work;
    const int lanes = w->target->vector_lanes;
    w->outer = extent_of(m, p.batch);
    w->rows = extent_of(m, p.row);
    w->columns = extent_of(m, p.column) - tw_stray_columns(m->nest, &p, lanes);
    w->depth = extent_of(m, p.depth);
    w->size = tw_type_size(p.type);
    w->registers /= w->size / 4;
    w->depth_unit = tw_depth_unit(ctx, &p, lanes);
    w->always_staged =
        (p.left->kind == TW_SCALAR_LOAD ? 0 : TW_LEFT) | (tw_can_read_right_in_place(ctx, &p, lanes) ? 0 : TW_RIGHT);
    if (!(w->always_staged & TW_RIGHT)) w->right_pitch = tw_stride_estimate(ctx, p.right->index[0], p.depth);
    offer_vectors(m, TW_KNOB_THREAD_COLUMNS, w->columns, MOST_VECTORS);
    offer_range(m, TW_KNOB_THREAD_ROWS, tw_min(w->rows, 2), tw_min(w->rows, MOST_TILE_ROWS));
    offer_cuts(m, TW_KNOB_BLOCK_ROWS, w->rows, 32, 1 << 14);
    offer_cuts(m, TW_KNOB_BLOCK_COLUMNS, w->columns, 32, 2048);
    offer_cuts(m, TW_KNOB_STEP, w->depth, tw_max(SHORTEST_STEP, w->depth_unit), LONGEST_STEP);
    for (int staged = 0; staged <= (TW_LEFT | TW_RIGHT); staged++) offer(m, TW_KNOB_PANELS, staged | w->always_staged);
    offer_rungs(m, TW_KNOB_RUN, tw_min(w->outer * tw_ceil_div(w->columns, 64) / w->target->units, 64), 1);
    const double results = (double)(w->outer * w->rows) * (double)w->columns;
    offer_splits(m, w->depth, results <= FEW_RESULTS * (double)w->target->units ? 16 * w->target->units : 0);
    offer_streaming(m, results);
}

/* Attention. The rows are queries, along which the lanes lie, the columns a head, and the depth keys. */

static bool mend_attention(const tw_schedule_space *space, int *knobs) {
    const work *w = space->facts;
    int *tile = knobs + TW_KNOB_THREAD_ROWS;
    round_knob(&tile[0], knobs[TW_KNOB_VECTOR], w->rows);
    fit_sums(w, &tile[1], tile[0] / knobs[TW_KNOB_VECTOR]);
    if (tile[1] < 1) return false;
    even_knob(&knobs[TW_KNOB_BLOCK_ROWS], tile[0], w->rows);
    round_knob(&knobs[TW_KNOB_STEP], tile[1], w->depth);
    return true;
}

static double cost_attention(const tw_schedule_space *space, const int *knobs) {
    const work *w = space->facts;
    const int *tile = knobs + TW_KNOB_THREAD_ROWS, step = knobs[TW_KNOB_STEP];
    const double panels = (double)((2 * w->columns + step) * tile[0]) * sizeof(float);
    return multiplying(w, tile[1], tile[0], knobs[TW_KNOB_VECTOR]) * ragged(w->rows, tile[0]) *
           (1 + ragged(w->columns, tile[1])) * (1 + 4.0 / step) *
           (1 + 0.1 * fmax(log2(panels / (double)tw_max(w->target->cache_bytes[0], 1 << 15)), 0)) *
           sharing(w, (double)w->outer * blocks(w->rows, knobs[TW_KNOB_BLOCK_ROWS]),
                   (double)(w->outer * w->rows) * (double)(w->depth * w->columns));
}

static void make_attention(maker *m) {
    enum { MOST_VECTORS = 6, MOST_KEYS = 14, LONGEST_STEP = 256 };
    const tw_chain c = tw_analyse_chain(m->nest);
    work *w = m->work;
    w->outer = extent_of(m, c.batch);
    w->rows = extent_of(m, c.query);
    w->columns = extent_of(m, c.column);
    w->depth = extent_of(m, c.key);
    offer_vectors(m, TW_KNOB_THREAD_ROWS, w->rows, MOST_VECTORS);
    offer_range(m, TW_KNOB_THREAD_COLUMNS, 2, MOST_KEYS);
    offer_cuts(m, TW_KNOB_BLOCK_ROWS, w->rows, LINE, 512);
    offer_rungs(m, TW_KNOB_STEP, tw_ceil_div(tw_min(w->depth, LONGEST_STEP), LINE), LINE);
}

tw_schedule_space tw_cpu_space(const tw_nest *nest, const int64_t *symbols, tw_strategy strategy) {
    static const struct {
        void (*make)(maker *);
        tw_schedule_space space;
    } forms[TW_STRATEGY_COUNT] = {
        [TW_STRATEGY_MAP] = {make_map, {.mend = mend_map, .cost = cost_map}},
        [TW_STRATEGY_REDUCE] = {make_reduce, {.mend = mend_reduce, .cost = cost_reduce}},
        [TW_STRATEGY_CONTRACT] = {make_contract, {.mend = mend_contract, .cost = cost_contract}},
        [TW_STRATEGY_ATTENTION] = {make_attention, {.mend = mend_attention, .cost = cost_attention}},
    };
    maker m = {nest, symbols, forms[strategy].space, TW_NEW(nest->ctx, work, 1)};
    *m.work = (work){nest->target, .registers = nest->target->registers};
    forms[strategy].make(&m);
    m.space.base.strategy = strategy;
    m.space.facts = m.work;
    return m.space;
}
