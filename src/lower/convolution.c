/* Finding the windows of a convolution, and its default schedule on a CPU. */
#include "lower/convolution.h"

#include <math.h>

static bool moves_with(tw_context *ctx, tw_ix_list expressions, tw_pixel_loop pixel) {
    TW_EACH (e, expressions) {
        const tw_ix *by_loop = tw_ix_stride(ctx, *e, pixel.loop), *by_tap = tw_ix_stride(ctx, *e, pixel.tap);
        if (!by_loop || !by_tap || tw_ix_times(ctx, by_loop, pixel.dilation) != tw_ix_times(ctx, by_tap, pixel.stride))
            return false;
    }
    return true;
}

/* a / b if that is a constant from 1 to `most`; else 0. */
static int64_t small_ratio(tw_context *ctx, const tw_ix *a, const tw_ix *b, int64_t most) {
    const tw_ix *ratio = a && b && !tw_ix_equals(b, 0) ? tw_ix_exact_quotient(ctx, a, b) : NULL;
    return ratio && tw_ix_is_const(ratio) && ratio->constant >= 1 && ratio->constant <= most ? ratio->constant : 0;
}

static bool is_tap_from(const tw_convolution *c, int first, const tw_ix *depth) {
    for (int i = first; i < c->pixels.count; i++)
        if (c->pixels.items[i].tap == depth) return true;
    return false;
}

bool tw_is_tap_in_band(const tw_convolution *c, tw_band band, const tw_ix *depth) {
    return is_tap_from(c, band.loop, depth);
}

/* Windows must overlap and leave no gaps, so that a copy of all that they reach reads nothing that the sum does not. */
static tw_pixel_loop find_window(const tw_convolution *c, const tw_ix *loop) {
    tw_context *ctx = c->nest->ctx;
    const tw_ix *offset = tw_main_load(ctx, c->image)->index[0], *by_loop = tw_ix_stride(ctx, offset, loop);
    tw_ix_list expressions = {0};
    tw_collect_indices(ctx, c->image, &expressions);
    TW_EACH (tap, c->depths) {
        const tw_ix *by_tap = tw_ix_stride(ctx, offset, *tap);
        const int64_t stride = small_ratio(ctx, by_loop, by_tap, (*tap)->extent->constant - 1),
                      dilation = stride ? 1 : small_ratio(ctx, by_tap, by_loop, loop->extent->lo - 1);
        const tw_pixel_loop pixel = {loop, *tap, tw_max(stride, 1), dilation};
        if (dilation && !is_tap_from(c, 0, *tap) && moves_with(ctx, expressions, pixel)) return pixel;
    }
    return (tw_pixel_loop){loop, NULL, 1, 1};
}

static bool is_static(tw_context *ctx, tw_ix_list loops) {
    const tw_ix *volume = tw_ix_volume(ctx, loops);
    return tw_ix_is_const(volume) && volume->constant > 0;
}

static bool match_operands(tw_convolution *c) {
    tw_context *ctx = c->nest->ctx;
    const tw_ix_list loops = c->nest->loops, of_filter = tw_filter_loops(ctx, loops, c->filter->leaves, true),
                     pixels = tw_filter_loops(ctx, loops, c->filter->leaves, false);
    const tw_scalar *load = tw_main_load(ctx, c->image);
    c->groups = tw_filter_loops(ctx, of_filter, c->image->leaves, true);
    c->features = tw_filter_loops(ctx, of_filter, c->image->leaves, false);
    if (!load || !pixels.count || !c->features.count || !is_static(ctx, of_filter)) return false;
    c->depths = tw_sort_loops(ctx, c->sum.loops, load->index[0]);
    c->is_turned = tw_ix_position(c->features, loops.items[loops.count - 1]) < 0;
    c->first_in_band = tw_contiguous_run(ctx, pixels, (tw_ix_list){&c->nest->outputs.items[0].element.offset, 1, 1});
    bool has_window = false;
    TW_EACH (loop, pixels) {
        const tw_pixel_loop pixel = find_window(c, *loop);
        TW_PUSH(ctx, c->pixels, pixel);
        has_window |= pixel.tap != NULL;
    }
    return has_window;
}

bool tw_match_convolution(const tw_nest *nest, tw_convolution *out) {
    tw_context *ctx = nest->ctx;
    const tw_reduction sum = tw_nest_stages(nest).items[0];
    if (nest->is_tiled || nest->grid.count || tw_wide_type(sum.term->type) != TW_F32 || !is_static(ctx, sum.loops) ||
        tw_scalar_contains(sum.term, TW_SCALAR_FAULT))
        return false;
    for (int i = 0; i < 2; i++) {
        *out = (tw_convolution){nest, sum, tw_widen(ctx, sum.term->args[i]), tw_widen(ctx, sum.term->args[1 - i])};
        if (match_operands(out)) return true;
    }
    return false;
}

tw_band tw_band_within(const tw_convolution *c, int64_t pixels) {
    tw_band band = {c->pixels.count - 1, .inner = 1};
    const tw_ix *extent = c->pixels.items[band.loop].loop->extent;
    while (band.loop > c->first_in_band && tw_ix_is_const(extent) && extent->constant > 0 &&
           extent->constant <= pixels / band.inner) {
        band.inner *= extent->constant;
        extent = c->pixels.items[--band.loop].loop->extent;
    }
    band.count = tw_max(tw_min(pixels / band.inner, extent->hi), 1);
    return band;
}

const tw_ix *tw_window_reach(tw_context *ctx, const tw_pixel_loop *pixel, const tw_ix *count) {
    const int64_t taps = pixel->tap ? pixel->tap->extent->constant : 1;
    return tw_ix_plus(ctx, tw_ix_times(ctx, count, pixel->stride), (taps - 1) * pixel->dilation + 1 - pixel->stride);
}

/* The default schedule */

/* Results take a longer way out, which a short sum cannot repay, and a filter that is not constant is packed in every
 * run, which takes many pixels to. */
bool tw_convolution_pays(const tw_convolution *c) {
    enum { LEAST_PRODUCTS = 1 << 20, LEAST_DEPTH = 128, MANY_PIXELS = 1024 };
    const tw_nest *nest = c->nest;
    const int64_t features = tw_volume_estimate(c->features), results = tw_volume_estimate(nest->loops),
                  pixels = results / features / tw_volume_estimate(c->groups), depth = tw_volume_estimate(c->depths),
                  lanes = nest->target->vector_lanes;
    const bool fills_lanes = features > lanes && 10 * features >= 9 * tw_round_up(features, lanes);
    return fills_lanes && depth >= LEAST_DEPTH && (double)results * (double)depth >= LEAST_PRODUCTS &&
           tw_ix_is_const(c->pixels.items[c->pixels.count - 1].loop->extent) &&
           (pixels >= MANY_PIXELS || tw_is_constant_operand(nest, c->filter, sizeof(float)));
}

typedef struct {
    int64_t pixels; /* in one band */
    double count;   /* of bands in all */
    double copied;  /* elements of the image in one */
} band_sizes;

/* A dynamic size is taken to be the least of its class, so that there is work for every unit at any size. */
static int64_t least_extent(const tw_pixel_loop *pixel) { return tw_max(pixel->loop->extent->lo, 1); }

static band_sizes measure_band(const tw_convolution *c, tw_band band) {
    tw_context *ctx = c->nest->ctx;
    band_sizes sizes = {band.count * band.inner, (double)tw_volume_estimate(c->groups), 1};
    for (int i = 0; i < c->pixels.count; i++) {
        const tw_pixel_loop *pixel = &c->pixels.items[i];
        const int64_t extent = least_extent(pixel);
        const int64_t taken = i < band.loop ? 1 : i == band.loop ? band.count : extent;
        sizes.count *= (double)tw_ceil_div(extent, taken);
        if (i >= band.loop) sizes.copied *= (double)tw_window_reach(ctx, pixel, tw_ix_const(ctx, taken))->constant;
    }
    TW_EACH (depth, c->depths)
        if (!tw_is_tap_in_band(c, band, *depth)) sizes.copied *= (double)(*depth)->extent->constant;
    return sizes;
}

/* A step of the packed filter stays in L1 while the band's tiles pass over it. */
static int choose_step(const tw_convolution *c, const int *knobs) {
    enum { LEAST_L1 = 32 << 10 };
    const int64_t room = tw_max(c->nest->target->cache_bytes[0], LEAST_L1) * 3 / 4;
    const int64_t most = room / (knobs[TW_KNOB_THREAD_COLUMNS] * (int64_t)sizeof(float)),
                  depth = tw_volume_estimate(c->depths), steps = tw_max((depth + most * 3 / 4) / most, 1);
    return (int)tw_ceil_div(depth, steps);
}

typedef struct {
    const tw_convolution *c;
    int *knobs;
    double least; /* the time of the schedule in `knobs`, in vector products; 0 before there is one */
} search;

static void try_tile(search *s, band_sizes band, int height, int width) {
    /* What else costs time, for each vector: a filter's arrival, the image's copy, and the results' way out. */
    enum { FETCH = 6, COPY = 30, FINISH = 16, START = 1000 };
    enum { MOST_IN_A_ROW = 8 }; /* bands of one workgroup, so that a slow unit holds none back for long */
    const tw_target *target = s->c->nest->target;
    const int lanes = target->vector_lanes;
    const int64_t blocks = tw_ceil_div(tw_volume_estimate(s->c->features), (int64_t)width * lanes);
    const double tile = (double)tw_max((int64_t)height * width, 8) + 0.5 * height + 0.25 * width;
    const double block =
        (double)tw_volume_estimate(s->c->depths) * ((double)tw_ceil_div(band.pixels, height) * tile + FETCH * width) +
        (double)(FINISH * tw_round_up(band.pixels, lanes) * width);
    for (int64_t shares = 1; shares <= tw_min(blocks, (int64_t)TW_GROUPS_PER_UNIT * target->units); shares++) {
        const int64_t own = tw_ceil_div(blocks, shares);
        const double turns = ceil(band.count * (double)tw_ceil_div(blocks, own) / target->units);
        const double time = turns * ((double)own * block + COPY * band.copied / lanes + START);
        if (s->least && time >= s->least) continue;
        s->least = time;
        s->knobs[TW_KNOB_BLOCK_ROWS] = (int)band.pixels;
        s->knobs[TW_KNOB_BLOCK_COLUMNS] = (int)(own * width * lanes);
        s->knobs[TW_KNOB_GROUP] = (int)fmin(fmin(turns, band.count), MOST_IN_A_ROW);
        s->knobs[TW_KNOB_THREAD_ROWS] = height;
        s->knobs[TW_KNOB_THREAD_COLUMNS] = width * lanes;
    }
}

static void try_band(search *s, tw_band band) {
    enum { WIDEST = 4, HIGHEST = 8, LEAST_L2 = 256 << 10, SLACK = 1024 };
    const tw_target *target = s->c->nest->target;
    const int64_t lanes = target->vector_lanes;
    const band_sizes sizes = measure_band(s->c, band);
    const double elements = sizes.copied + (double)tw_volume_estimate(s->c->depths) +
                            (double)((sizes.pixels + HIGHEST + lanes) * (WIDEST + 1) * lanes) + SLACK;
    if (elements * sizeof(float) > (double)tw_min(tw_max(target->cache_bytes[1], LEAST_L2) / 2, target->local_bytes))
        return;
    for (int width = WIDEST; width >= 1; width--)
        for (int height = (int)tw_min((target->registers - width - 1) / width, HIGHEST); height >= 1; height--)
            try_tile(s, sizes, height, width);
}

bool tw_choose_convolution(const tw_convolution *c, int *knobs) {
    enum { MOST_PIXELS = 1024 };
    search s = {c, knobs};
    for (int64_t pixels = MOST_PIXELS; pixels > 0;) {
        const tw_band band = tw_band_within(c, pixels);
        if (band.count <= least_extent(&c->pixels.items[band.loop])) try_band(&s, band);
        pixels = band.count * band.inner * 15 / 16;
    }
    if (!s.least) return false;
    knobs[TW_KNOB_VECTOR] = c->nest->target->vector_lanes;
    knobs[TW_KNOB_STAGED] = TW_STAGES_IMAGE;
    knobs[TW_KNOB_STEP] = choose_step(c, knobs);
    knobs[TW_KNOB_STREAM] = tw_wants_streaming(c->nest) && !c->is_turned;
    return true;
}
