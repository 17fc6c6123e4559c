/* Random steps that compute element by element or reduce. */
#include "writer.h"

#include <math.h>
#include <string.h>

static const char *apply(writer *w, const char *op, const char *a, const char *b, tw_type type) {
    return define(w, "%s %s%s%s : %s", op, a, b ? ", " : "", b ? b : "", tw_type_name(type));
}

/* Values stay moderate and defined, so that the reference can pin down nearly every element. */
static const char *random_unary(writer *w, const char *x, tw_type type) {
    static const char *const float_ops[] = {"arith.negf", "math.absf", "math.tanh",
                                            "math.erf",   "math.sin",  "math.floor"};
    static const char *const positive_ops[] = {"math.sqrt", "math.rsqrt", "math.log"};
    static const char *const integer_ops[] = {"arith.shli",  "arith.shrsi", "arith.shrui", "arith.divsi",
                                              "arith.remsi", "arith.remui", "arith.addi"};
    if (!tw_type_is_float(type)) {
        const char *op = PICK_FROM(w, integer_ops);
        return apply(w, op, x, constant(w, type, pick(w, 1, 5)), type);
    }
    const int kind = pick(w, 0, 9);
    if (kind < 4) return apply(w, PICK_FROM(w, float_ops), x, NULL, type);
    if (kind < 6) return apply(w, "arith.maximumf", x, constant(w, type, 0), type);
    const char *positive = apply(w, "math.absf", x, NULL, type);
    if (kind < 8) return apply(w, "math.exp", apply(w, "arith.negf", positive, NULL, type), NULL, type);
    positive = apply(w, "arith.addf", positive, constant(w, type, 0.5), type);
    if (kind < 9) return apply(w, PICK_FROM(w, positive_ops), positive, NULL, type);
    return apply(w, "arith.divf", constant(w, type, 1), positive, type);
}

static const char *random_binary(writer *w, const char *a, const char *b, tw_type type) {
    static const char *const float_ops[] = {"arith.addf", "arith.addf",     "arith.subf",
                                            "arith.mulf", "arith.maximumf", "arith.minnumf"};
    static const char *const integer_ops[] = {"arith.addi", "arith.subi",  "arith.muli",
                                              "arith.xori", "arith.maxsi", "arith.minui"};
    if (chance(w, 90))
        return apply(w, tw_type_is_float(type) ? PICK_FROM(w, float_ops) : PICK_FROM(w, integer_ops), a, b, type);
    const char *is_less = apply(w, tw_type_is_float(type) ? "arith.cmpf olt," : "arith.cmpi slt,", a, b, type);
    return define(w, "arith.select %s, %s, %s : %s", is_less, b, a, tw_type_name(type));
}

/* A map from the dimensions of `s` to distinct loops of the same sizes, or NULL. */
static const char *match_loops(writer *w, shape loops, shape s) {
    int map[MAX_RANK];
    unsigned taken = 0;
    for (int d = 0; d < s.rank; d++) {
        int loop = 0;
        while (loop < loops.rank && (taken >> loop & 1 || loops.dims[loop].size != s.dims[d].size)) loop++;
        if (loop == loops.rank) return NULL;
        taken |= 1U << loop;
        map[d] = loop;
    }
    return join_numbers(w, "d", s.rank, map);
}

/* Another operand over `loops`: an earlier value, which makes a diamond, or an argument that may be broadcast. */
static void add_partner(writer *w, generic *g, shape loops) {
    const int first = pick(w, 0, MAX_STEPS);
    const bool may_reuse = chance(w, 60);
    for (int i = 0; may_reuse && i < w->earlier.count; i++) {
        const value *v = w->earlier.items[(first + i) % w->earlier.count];
        const char *map = match_loops(w, loops, v->shape);
        if (!map || v == g->operands[0]) continue;
        add_input(g, v, map);
        return;
    }
    int order[MAX_RANK] = {0, 1, 2, 3, 4, 5};
    if (chance(w, 40)) shuffle(w, loops.rank, order);
    shape s = {loops.type};
    words map = {0};
    for (int i = 0; i < loops.rank; i++) {
        const int kind = pick(w, 0, 19);
        const dimension d = loops.dims[order[i]];
        if (kind < 5) continue;
        const bool is_reversed = kind == 6 && !d.is_dynamic && d.size > 0;
        s.dims[s.rank++] = kind == 5 ? fixed(1) : kind == 7 ? fixed(3) : d;
        TW_PUSH(w->ctx, map,
                kind == 5     ? "0"
                : kind == 7   ? TEXT(w, "d%d mod 3", order[i])
                : is_reversed ? TEXT(w, "%d - d%d", (int)d.size - 1, order[i])
                              : TEXT(w, "d%d", order[i]));
    }
    add_input(g, new_argument(w, s), join(w, map));
}

/* Mixes the inputs, and sometimes a loop's index, into one scalar of the first input's type. */
static const char *mix_inputs(writer *w, const generic *g) {
    const tw_type type = g->operands[0]->shape.type;
    const char *x = g->elements[0];
    for (int i = 1; i < g->input_count; i++)
        x = random_binary(w, x, convert_scalar(w, g->elements[i], g->operands[i]->shape.type, type), type);
    if (g->loop_count && chance(w, 15)) {
        const char *index = define(w, "linalg.index %d : index", pick(w, 0, g->loop_count - 1));
        x = random_binary(w, x, convert_scalar(w, index, TW_INDEX, type), type);
    }
    return chance(w, g->input_count > 1 ? 40 : 70) ? random_unary(w, x, type) : x;
}

static generic over(writer *w, const value *x) {
    generic g = {x->shape.rank};
    add_input(&g, x, identity_map(w, g.loop_count));
    return g;
}

/* Of an op's two results, one goes on and the other is returned, left to later steps or dead. */
static const value *one_of(writer *w, values results) {
    if (results.count == 1) return results.items[0];
    const int main = pick(w, 0, 1);
    if (chance(w, 60)) TW_PUSH(w->ctx, w->results, results.items[!main]);
    TW_PUSH(w->ctx, w->earlier, results.items[!main]);
    return results.items[main];
}

const value *elementwise(writer *w, const value *x) {
    generic g = over(w, x);
    for (int i = pick(w, 0, 2); i > 0; i--) add_partner(w, &g, x->shape);
    const int count = chance(w, 15) ? 2 : 1;
    for (int i = 0; i < count; i++) {
        int order[MAX_RANK] = {0, 1, 2, 3, 4, 5};
        if (chance(w, 15)) shuffle(w, x->shape.rank, order);
        shape s = x->shape;
        for (int d = 0; d < s.rank; d++) s.dims[d] = x->shape.dims[order[d]];
        add_output(&g, empty(w, s), join_numbers(w, "d", s.rank, order));
    }
    open_generic(w, &g);
    const char *yields[2] = {0};
    for (int i = 0; i < count; i++) yields[i] = mix_inputs(w, &g);
    return one_of(w, close_generic(w, &g, yields));
}

const value *named_elementwise(writer *w, const value *x) {
    static const char *const ops[] = {"add", "sub", "mul", "max", "min"};
    const value *y = earlier_or_new(w, x->shape);
    if (chance(w, 30))
        return define_tensor(w, x->shape, "arith.add%c %s, %s : ", tw_type_is_float(x->shape.type) ? 'f' : 'i', x->name,
                             y->name);
    const value *out = chance(w, 30) ? x : empty(w, x->shape);
    return define_tensor(w, x->shape, "linalg.%s ins(%s, %s : %s, %s) outs(%s : %s) -> ", PICK_FROM(w, ops), x->name,
                         y->name, x->type, y->type, out->name, out->type);
}

/* Chooses by a tensor of i1, which is given or computed, and may be a result too. */
const value *mask(writer *w, const value *x) {
    const value *y = earlier_or_new(w, x->shape), *test = new_argument(w, with_type(x->shape, TW_I1));
    const char *compare = tw_type_is_float(x->shape.type) ? "cmpf ugt" : "cmpi ult";
    if (chance(w, 50))
        test = named_value(w, define(w, "arith.%s, %s, %s : %s", compare, x->name, y->name, x->type), test->shape);
    if (chance(w, 30)) TW_PUSH(w->ctx, w->results, test);
    return define_tensor(w, x->shape, "arith.select %s, %s, %s : %s, ", test->name, x->name, y->name, test->type);
}

const value *converted(writer *w, const value *x, tw_type type) {
    if (x->shape.type == type) return x;
    generic g = over(w, x);
    add_output(&g, empty(w, with_type(x->shape, type)), g.maps[0]);
    open_generic(w, &g);
    return close_generic(w, &g, (const char *[]){convert_scalar(w, g.elements[0], x->shape.type, type)}).items[0];
}

const value *convert(writer *w, const value *x) { return converted(w, x, pick_type(w)); }

const value *as_float(writer *w, const value *x) {
    const bool keeps_type = chance(w, 30) && tw_type_is_float(x->shape.type);
    return keeps_type ? x : converted(w, x, TW_F32);
}

/* Reductions */

/* The shape that is left when the loops in `mask` are reduced, and its map. */
static shape reduced_shape(writer *w, shape s, unsigned mask, const char **map) {
    shape kept = {s.type};
    int loops[MAX_RANK];
    for (int d = 0; d < s.rank; d++) {
        if (mask >> d & 1) continue;
        loops[kept.rank] = d;
        kept.dims[kept.rank++] = s.dims[d];
    }
    *map = join_numbers(w, "d", kept.rank, loops);
    return kept;
}

static generic random_reduction(writer *w, const value *x) {
    generic g = over(w, x);
    g.reductions = chance(w, 60) ? 1U << pick(w, 0, g.loop_count - 1) : (unsigned)pick(w, 1, (1 << g.loop_count) - 1);
    return g;
}

/* `scalar` is the init of every element; with NULL, each has its own. */
static void add_accumulator(writer *w, generic *g, tw_type type, const char *scalar) {
    const char *map;
    const shape s = with_type(reduced_shape(w, g->operands[0]->shape, g->reductions, &map), type);
    add_output(g, scalar ? filled(w, s, scalar) : earlier_or_new(w, s), map);
}

const value *reduce(writer *w, const value *x) {
    static const char *const float_ops[] = {"arith.addf",     "arith.addf",     "arith.addf",    "arith.mulf",
                                            "arith.maximumf", "arith.minimumf", "arith.maxnumf", "arith.minnumf"};
    static const char *const integer_ops[] = {"arith.addi",  "arith.addi",  "arith.muli", "arith.maxsi", "arith.minsi",
                                              "arith.maxui", "arith.minui", "arith.andi", "arith.ori",   "arith.xori"};
    const tw_type type = x->shape.type;
    generic g = random_reduction(w, with_rank(w, x, (int)tw_max(x->shape.rank, 1)));
    if (chance(w, 25)) add_partner(w, &g, g.operands[0]->shape);
    const int count = chance(w, 15) ? 2 : 1;
    for (int i = 0; i < count; i++) add_accumulator(w, &g, type, chance(w, 70) ? pick_scalar(w, type) : NULL);
    open_generic(w, &g);
    const char *yields[2] = {0};
    for (int i = 0; i < count; i++) {
        const char *op = tw_type_is_float(type) ? PICK_FROM(w, float_ops) : PICK_FROM(w, integer_ops);
        const char *term = mix_inputs(w, &g), *total = g.elements[g.input_count + i];
        if (strcmp(op, "arith.mulf") == 0) /* factors near 1, so that no order of them overflows */
            term = apply(w, "math.cos",
                         apply(w, "arith.mulf", apply(w, "math.tanh", term, NULL, type), constant(w, type, 0.25), type),
                         NULL, type);
        if (strcmp(op, "arith.addf") == 0 || strcmp(op, "arith.mulf") == 0) note_sum(w, type);
        yields[i] = chance(w, 50) ? apply(w, op, total, term, type) : apply(w, op, term, total, type);
    }
    return one_of(w, close_generic(w, &g, yields));
}

const value *reduce_in_order(writer *w, const value *x) {
    const tw_type type = tw_type_is_float(x->shape.type) ? TW_F32 : x->shape.type;
    const bool is_float = type == TW_F32;
    generic g = random_reduction(w, converted(w, with_rank(w, x, (int)tw_max(x->shape.rank, 1)), type));
    add_accumulator(w, &g, type, NULL);
    open_generic(w, &g);
    const char *next = g.elements[0]; /* the last element wins, unless: */
    const int kind = pick(w, 0, 3);
    if (kind == 0) next = apply(w, is_float ? "arith.subf" : "arith.subi", next, g.elements[1], type);
    if (kind >= 2) {
        const char *scaled = apply(w, is_float ? "arith.mulf" : "arith.muli", g.elements[1],
                                   constant(w, type, is_float ? 0.5 : 3), type);
        next = apply(w, is_float ? "arith.addf" : "arith.addi", scaled, next, type);
    }
    return close_generic(w, &g, &next).items[0];
}

const value *argmax(writer *w, const value *x) {
    const tw_type type = x->shape.type;
    const bool is_float = tw_type_is_float(type);
    generic g = over(w, with_rank(w, x, (int)tw_max(x->shape.rank, 1)));
    const int axis = pick(w, 0, g.loop_count - 1);
    g.reductions = 1U << axis;
    add_accumulator(w, &g, type, constant(w, type, is_float ? -1000 : -128));
    add_accumulator(w, &g, TW_I32, constant(w, TW_I32, 0));
    open_generic(w, &g);
    const char *index = convert_scalar(w, define(w, "linalg.index %d : index", axis), TW_INDEX, TW_I32);
    const char *compare = TEXT(w, "arith.cmp%s%s,", is_float ? "f o" : "i s", chance(w, 70) ? "gt" : "ge");
    const char *wins = apply(w, compare, g.elements[0], g.elements[1], type);
    const char *best =
        define(w, "arith.select %s, %s, %s : %s", wins, g.elements[0], g.elements[1], tw_type_name(type));
    const char *where = define(w, "arith.select %s, %s, %s : i32", wins, index, g.elements[2]);
    return one_of(w, close_generic(w, &g, (const char *[]){best, where}));
}

/* Rows: reductions that are broadcast back */

static const value *reduce_rows(writer *w, const value *x, int axis, const char *op, double init, bool squares) {
    const tw_type type = x->shape.type;
    generic g = over(w, x);
    g.reductions = 1U << axis;
    add_accumulator(w, &g, type, constant(w, type, init));
    note_sum(w, type);
    open_generic(w, &g);
    const char *term = squares ? apply(w, "arith.mulf", g.elements[0], g.elements[0], type) : g.elements[0];
    return close_generic(w, &g, (const char *[]){apply(w, op, term, g.elements[1], type)}).items[0];
}

/* Opens a map over `x` whose second element is that of its row in `rows`. */
static generic open_with_rows(writer *w, const value *x, const value *rows, int axis) {
    generic g = over(w, x);
    const char *map;
    reduced_shape(w, x->shape, 1U << axis, &map);
    add_input(&g, rows, map);
    add_output(&g, empty(w, x->shape), g.maps[0]);
    open_generic(w, &g);
    return g;
}

const value *softmax_along(writer *w, const value *x, int axis) {
    const tw_type type = x->shape.type;
    note_sum(w, type);
    if (chance(w, 40)) {
        const value *out = empty(w, x->shape);
        return define_tensor(w, x->shape, "linalg.softmax dimension(%d) ins(%s : %s) outs(%s : %s) -> ", axis, x->name,
                             x->type, out->name, out->type);
    }
    generic g = open_with_rows(w, x, reduce_rows(w, x, axis, "arith.maximumf", -INFINITY, false), axis);
    const char *power = apply(w, "math.exp", apply(w, "arith.subf", g.elements[0], g.elements[1], type), NULL, type);
    const value *powers = close_generic(w, &g, &power).items[0];
    g = open_with_rows(w, powers, reduce_rows(w, powers, axis, "arith.addf", 0, false), axis);
    return close_generic(w, &g, (const char *[]){apply(w, "arith.divf", g.elements[0], g.elements[1], type)}).items[0];
}

static int pick_row_axis(writer *w, const value *x) {
    return chance(w, 60) ? x->shape.rank - 1 : pick(w, 0, x->shape.rank - 1);
}

const value *softmax(writer *w, const value *x) {
    x = as_float(w, with_rank(w, x, (int)tw_max(x->shape.rank, 1)));
    return softmax_along(w, x, pick_row_axis(w, x));
}

/* A layer norm, or without the first half an RMS norm. */
const value *normalise(writer *w, const value *x) {
    x = as_float(w, with_rank(w, x, (int)tw_max(x->shape.rank, 1)));
    const tw_type type = x->shape.type;
    const int axis = pick_row_axis(w, x);
    const char *count = constant(w, type, (double)tw_max(x->shape.dims[axis].size, 1));
    if (chance(w, 50)) {
        const generic g = open_with_rows(w, x, reduce_rows(w, x, axis, "arith.addf", 0, false), axis);
        const char *mean = apply(w, "arith.divf", g.elements[1], count, type);
        x = close_generic(w, &g, (const char *[]){apply(w, "arith.subf", g.elements[0], mean, type)}).items[0];
    }
    const generic g = open_with_rows(w, x, reduce_rows(w, x, axis, "arith.addf", 0, true), axis);
    const char *variance = apply(w, "arith.divf", g.elements[1], count, type);
    const char *scale =
        apply(w, "math.rsqrt", apply(w, "arith.addf", variance, constant(w, type, 0.01), type), NULL, type);
    return close_generic(w, &g, (const char *[]){apply(w, "arith.mulf", g.elements[0], scale, type)}).items[0];
}

/* An scf.for or an scf.if around a step that keeps the shape. */
const value *host_control(writer *w, const value *x) {
    const char *zero = constant(w, TW_INDEX, 0), *count = index_argument(w, pick(w, 0, 3)), *name = new_name(w);
    const bool is_loop = chance(w, 50);
    const value *inner = is_loop ? named_value(w, new_name(w), x->shape) : x;
    if (is_loop) {
        const char *one = constant(w, TW_INDEX, 1);
        line(w, "%s = scf.for %s = %s to %s step %s iter_args(%s = %s) -> (%s) {", name, new_name(w), zero, count, one,
             inner->name, x->name, x->type);
    } else {
        line(w, "%s = scf.if %s -> (%s) {", name, apply(w, "arith.cmpi ne,", count, zero, TW_INDEX), x->type);
    }
    w->depth++;
    line(w, "scf.yield %s : %s", (chance(w, 50) ? named_elementwise : insert_slice)(w, inner)->name, x->type);
    w->depth--;
    if (!is_loop) line(w, "} else {\n    scf.yield %s : %s", x->name, x->type);
    line(w, "}");
    return named_value(w, name, x->shape);
}
