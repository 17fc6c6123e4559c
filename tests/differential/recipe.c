/* Making recipes, and writing them out as one function with its inputs. */
#include "writer.h"

#include "support/harness.h"

#include <ctype.h>
#include <string.h>

typedef struct {
    const value *(*write)(writer *, const value *);
    int weight;
    int lowest_rank, highest_rank; /* of an argument that it starts a chain from */
} step_kind;

static const step_kind step_kinds[] = {
    {elementwise, 20, 0, 4},
    {named_elementwise, 4, 0, 3},
    {convert, 4, 1, 3},
    {reduce, 9, 1, 4},
    {reduce_in_order, 2, 1, 3},
    {argmax, 2, 1, 3},
    {softmax, 3, 1, 3},
    {normalise, 3, 1, 3},
    {host_control, 1, 1, 3},
    {matmul, 8, 2, 3},
    {contract, 5, 1, 4},
    {convolve, 7, 4, 4},
    {attention, 3, 2, 4},
    {transpose, 4, 2, 4},
    {broadcast, 2, 0, 3},
    {extract_slice, 5, 1, 4},
    {insert_slice, 3, 1, 3},
    {pad, 4, 1, 3},
    {collapse, 3, 2, 4},
    {expand, 3, 1, 3},
    {pack, 4, 1, 3},
    {unpack, 3, 2, 4},
    {concat, 2, 1, 3},
    {gather, 2, 1, 3},
    {mask, 3, 1, 3},
};

static const step_kind *pick_kind(writer *w) {
    int total = 0;
    for (int i = 0; i < TW_COUNT(step_kinds); i++) total += step_kinds[i].weight;
    const step_kind *kind = step_kinds;
    for (int left = pick(w, 0, total - 1); left >= kind->weight; kind++) left -= kind->weight;
    return kind;
}

recipe random_recipe(uint64_t seed) {
    writer w = {.random = tw_hash_mix(tw_hash_mix(1, seed), 1)};
    recipe r = {seed, .size_limit = INT32_MAX};
    r.step_count = chance(&w, 70) ? pick(&w, 1, 4) : pick(&w, 5, MAX_STEPS);
    r.is_large = chance(&w, 25);
    r.is_dynamic = chance(&w, 30);
    r.has_many_types = chance(&w, 55);
    for (int i = 0; i < r.step_count; i++) {
        r.steps[i].seed = tw_hash_mix(w.random, (uint64_t)i);
        r.steps[i].source = chance(&w, 80) ? i - 1 : pick(&w, -1, i - 1);
        r.steps[i].is_result = chance(&w, 12);
    }
    r.has_special_values = chance(&w, 15);
    return r;
}

/* A step that is cut still runs, on a copy of the writer, to find the type of the argument that replaces it. */
static const value *write_step(writer *w, const step *s, const value *source) {
    w->random = s->seed;
    static const step_kind products[] = {
        {matmul, 0, 2, 2}, {matmul, 0, 2, 3}, {contract, 0, 2, 3}, {convolve, 0, 4, 4}, {attention, 0, 2, 3}};
    const step_kind *kind = w->recipe->is_of_products && !source ? &PICK_FROM(w, products) : pick_kind(w);
    const value *fresh = new_argument(w, pick_shape(w, pick(w, kind->lowest_rank, kind->highest_rank)));
    if (!source || !is_affordable(w, element_count(source->shape) / 4)) source = fresh;
    if (s->state == STEP_SKIPPED) return source;
    if (s->state == STEP_KEPT) return kind->write(w, source);
    writer scratch = *w;
    scratch.body = (tw_text){0};
    return new_argument(w, kind->write(&scratch, source)->shape);
}

static bool is_named_in(const char *text, const char *name) {
    for (const char *at = text; (at = strstr(at, name)); at++)
        if (!isdigit((unsigned char)at[strlen(name)])) return true;
    return false;
}

static void write_recipe(writer *w, const recipe *r) {
    const value *results[MAX_STEPS] = {0};
    size_t ends[MAX_STEPS] = {0};
    w->recipe = r;
    w->earlier = (values){0};
    for (int i = 0; i < r->step_count; i++) {
        results[i] = write_step(w, &r->steps[i], r->steps[i].source < 0 ? NULL : results[r->steps[i].source]);
        ends[i] = w->body.size;
        TW_PUSH(w->ctx, w->earlier, results[i]);
    }
    for (int i = 0; i < r->step_count; i++) {
        const bool is_used = is_named_in(w->body.chars + ends[i], results[i]->name);
        if (r->steps[i].state == STEP_KEPT && (r->steps[i].is_result || !is_used))
            TW_PUSH(w->ctx, w->results, results[i]);
    }
}

program write_program(tw_context *ctx, int count, const recipe *recipes) {
    writer w = {ctx};
    for (int i = 0; i < count; i++) {
        line(&w, "// seed %llu", (unsigned long long)recipes[i].seed);
        write_recipe(&w, &recipes[i]);
    }
    words names = {0}, types = {0}, arguments = {0};
    TW_EACH (result, w.results) {
        TW_PUSH(ctx, names, (*result)->name);
        TW_PUSH(ctx, types, (*result)->type);
    }
    line(&w, "return %s%s%s", join(&w, names), names.count ? " : " : "", join(&w, types));
    program p = {.has_narrow_sum = w.has_narrow_sum};
    TW_EACH (a, w.arguments) {
        if (!is_named_in(w.body.chars, a->name)) continue;
        TW_PUSH(ctx, arguments, TEXT(&w, "%s: %s", a->name, a->type));
        TW_PUSH(ctx, p.inputs, a->input);
    }
    p.text = TEXT(&w, "func.func @main(%s) -> (%s) {\n%s}\n", join(&w, arguments), join(&w, types), w.body.chars);
    return p;
}
