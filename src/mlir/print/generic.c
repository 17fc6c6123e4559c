/* Printing one linalg.generic. A read that always happens, through an affine map, becomes an operand with that map;
 * any other stays a tensor.extract in the body, so every expression can be printed. */
#include "mlir/print/printer.h"

#include <inttypes.h>

typedef struct {
    const tw_scalar *element; /* what the block argument stands for; NULL when it is not used */
    tw_tile tile;
    const char *map;
    tw_box window; /* of an input: exactly what the map reaches */
} operand;

typedef struct {
    tw_printer *p;
    const tw_print_domain *domain;
    tw_ix_list locals; /* for each loop, its distance from the start of the box */
    bool *has_extent;  /* for each loop, whether it is some operand's dimension, which tells linalg its extent */
    TW_LIST(operand) inputs, outputs;
} generic;

static const char *format_map(const generic *g, tw_names results) {
    tw_names dims = {0};
    for (int i = 0; i < g->locals.count; i++) TW_PUSH(g->p->ctx, dims, tw_format(g->p->ctx, "d%d", i));
    return tw_format(g->p->ctx, "affine_map<(%s) -> (%s)>", tw_print_join(g->p, dims), tw_print_join(g->p, results));
}

/* Whether `e` is a sum of loops with positive constant factors, and of terms known outside the op. */
static bool is_affine(const generic *g, const tw_ix *e) {
    for (int i = 0; i < tw_ix_term_count(e); i++) {
        const tw_ix *term = tw_ix_term(e, i);
        const bool varies = tw_leaves_have_any(term->leaves, g->locals.count, g->locals.items);
        if (varies && (term->kind != TW_IX_VAR || tw_ix_factor(e, i) < 0)) return false;
    }
    return !e->has_opaque;
}

/* One result of an indexing map, and the range that it covers. */
static const char *map_dimension(generic *g, const tw_ix *e, const tw_ix **offset, const tw_ix **size) {
    tw_context *ctx = g->p->ctx;
    tw_text text = {0};
    *offset = e;
    *size = tw_ix_const(ctx, 1);
    for (int i = 0; i < tw_ix_term_count(e); i++) {
        const int loop = tw_ix_position(g->locals, tw_ix_term(e, i));
        const int64_t factor = tw_ix_factor(e, i);
        if (loop < 0) continue;
        tw_text_printf(ctx, &text, "%sd%d", text.size ? " + " : "", loop);
        if (factor != 1) tw_text_printf(ctx, &text, " * %" PRId64, factor);
        *offset = tw_ix_sub(ctx, *offset, tw_ix_times(ctx, g->locals.items[loop], factor));
        *size = tw_ix_add(ctx, *size, tw_ix_times(ctx, tw_ix_plus(ctx, g->domain->sizes.items[loop], -1), factor));
    }
    const int sole_loop = tw_ix_position(g->locals, tw_ix_sub(ctx, e, *offset));
    if (text.size && sole_loop >= 0) g->has_extent[sole_loop] = true;
    return text.size ? text.chars : "0";
}

static void add_input(generic *g, const tw_scalar *read) {
    for (int d = 0; d < read->index_count; d++)
        if (!is_affine(g, read->index[d])) return;
    operand input = {read, *tw_print_holder(g->p, read->tensor)};
    input.window = tw_whole_box(g->p->ctx, read->index_count, read->tensor->shape);
    tw_names results = {0};
    for (int d = 0; d < read->index_count; d++)
        TW_PUSH(g->p->ctx, results, map_dimension(g, read->index[d], &input.window.offsets[d], &input.window.sizes[d]));
    input.map = format_map(g, results);
    TW_PUSH(g->p->ctx, g->inputs, input);
}

static void add_output(generic *g, const tw_print_output *output, tw_tile tile) {
    tw_names results = {0};
    for (int d = 0; d < tile.box.rank; d++) {
        const int loop = tw_ix_position(g->domain->loops, output->dims[d]);
        TW_PUSH(g->p->ctx, results, loop < 0 ? "0" : tw_format(g->p->ctx, "d%d", loop));
        if (loop >= 0) g->has_extent[loop] = true;
    }
    TW_PUSH(g->p->ctx, g->outputs, ((operand){output->carried, tile, format_map(g, results)}));
}

/* An operand whose shape alone matters, like a pooling's window, for the loops that have no extent yet. */
static void add_missing_extents(generic *g) {
    tw_names results = {0};
    tw_ix_list sizes = {0};
    for (int i = 0; i < g->locals.count; i++) {
        if (g->has_extent[i]) continue;
        TW_PUSH(g->p->ctx, results, tw_format(g->p->ctx, "d%d", i));
        TW_PUSH(g->p->ctx, sizes, g->domain->sizes.items[i]);
    }
    if (!sizes.count) return;
    const tw_box box = tw_whole_box(g->p->ctx, sizes.count, sizes.items);
    TW_PUSH(g->p->ctx, g->inputs, ((operand){NULL, tw_print_empty(g->p, TW_I8, box), format_map(g, results), box}));
}

/* A read is in range only where it happens, so a window of an empty domain may lie outside its tile. */
static bool window_needs_guard(const generic *g, const operand *input) {
    for (int d = 0; d < input->window.rank; d++) {
        const tw_ix *offset = input->window.offsets[d], *size = input->window.sizes[d];
        const tw_box tile = input->tile.box;
        if (offset == tile.offsets[d] && size == tile.sizes[d]) continue;
        const bool follows_loop = tw_ix_equals(offset, 0) && tw_ix_position(g->domain->sizes, size) >= 0;
        if (!follows_loop || tile.sizes[d] != input->element->tensor->shape[d]) return true;
    }
    return false;
}

static const tw_scalar *guard_of(const generic *g) {
    tw_context *ctx = g->p->ctx;
    const tw_scalar *guard = tw_scalar_bool(ctx, true);
    bool is_needed = false;
    TW_EACH (input, g->inputs) is_needed |= window_needs_guard(g, input);
    for (int i = 0; is_needed && i < g->locals.count; i++)
        guard = tw_test_and(ctx, guard, tw_test_nonnegative(ctx, tw_ix_plus(ctx, g->domain->sizes.items[i], -1)));
    return guard;
}

static const char *operand_clause(tw_printer *p, const char *keyword, int count, const operand *operands) {
    tw_names names = {0}, types = {0};
    for (int i = 0; i < count; i++) {
        TW_PUSH(p->ctx, names, operands[i].tile.name);
        TW_PUSH(p->ctx, types, tw_print_type(p, operands[i].tile));
    }
    return count ? tw_format(p->ctx, " %s(%s : %s)", keyword, tw_print_join(p, names), tw_print_join(p, types)) : "";
}

static tw_names open_body(const generic *g) {
    tw_printer *p = g->p;
    TW_LIST(const operand *) operands = {0};
    tw_names maps = {0}, iterators = {0}, arguments = {0};
    TW_EACH (input, g->inputs) TW_PUSH(p->ctx, operands, input);
    TW_EACH (output, g->outputs) TW_PUSH(p->ctx, operands, output);
    TW_EACH (each, operands) TW_PUSH(p->ctx, maps, (*each)->map);
    for (int i = 0; i < g->locals.count; i++)
        TW_PUSH(p->ctx, iterators, i < g->domain->parallel_count ? "\"parallel\"" : "\"reduction\"");
    const tw_names results = tw_print_open(
        p, g->outputs.count, "linalg.generic {indexing_maps = [%s], iterator_types = [%s]}%s%s {",
        tw_print_join(p, maps), tw_print_join(p, iterators), operand_clause(p, "ins", g->inputs.count, g->inputs.items),
        operand_clause(p, "outs", g->outputs.count, g->outputs.items));
    TW_EACH (each, operands) {
        const char *name = tw_print_new_name(p);
        if ((*each)->element) tw_map_put(p->ctx, &p->scope->names, (*each)->element, name);
        TW_PUSH(p->ctx, arguments, tw_format(p->ctx, "%s: %s", name, tw_type_name((*each)->tile.type)));
    }
    tw_print_line(p, "^bb0(%s):", tw_print_join(p, arguments));
    return results;
}

typedef struct {
    tw_context *ctx;
    tw_leaves leaves;
} index_uses;

static bool note_index_uses(const tw_scalar *s, void *data) {
    index_uses *uses = data;
    for (int i = 0; i < s->index_count; i++) {
        const tw_ix *e = s->index[i];
        uses->leaves = tw_leaves_union(uses->ctx, uses->leaves, e->leaves);
        if (e->kind == TW_IX_VAR) uses->leaves = tw_leaves_union(uses->ctx, uses->leaves, e->extent->leaves);
    }
    return true;
}

static void print_body(const generic *g, const tw_scalar *const *values, tw_tile *tiles) {
    tw_printer *p = g->p;
    const tw_names tile_types = tw_print_tile_types(p, g->outputs.count, tiles), results = open_body(g);
    index_uses uses = {p->ctx};
    tw_map seen = {0};
    tw_names types = {0};
    TW_EACH (input, g->inputs) {
        if (input->element) tw_map_visit(p->ctx, &seen, input->element);
    }
    for (int i = 0; i < g->outputs.count; i++) {
        tw_scalar_walk(p->ctx, values[i], &seen, note_index_uses, &uses);
        TW_PUSH(p->ctx, types, tw_type_name(values[i]->type));
    }
    for (int i = 0; i < g->locals.count; i++)
        if (tw_leaves_have(uses.leaves, g->locals.items[i]))
            tw_print_bind(p, g->locals.items[i], tw_print_value(p, "linalg.index %d : index", i));
    tw_print_yield(p, "linalg.yield", tw_print_scalars(p, g->outputs.count, values), types);
    tw_print_close(p, tile_types.count > 1 ? "} -> (%s)" : "} -> %s", tw_print_join(p, tile_types));
    tw_print_name_tiles(tiles, results);
}

/* The outputs' values in terms of the local loops. */
static const tw_scalar **localise(generic *g, int count, const tw_print_output *outputs) {
    tw_context *ctx = g->p->ctx;
    tw_rewriter rewriter = {ctx};
    for (int i = 0; i < g->domain->loops.count; i++) {
        TW_PUSH(ctx, g->locals, tw_ix_var(ctx, g->domain->sizes.items[i]));
        tw_bind(&rewriter, g->domain->loops.items[i], tw_ix_add(ctx, g->domain->offsets.items[i], g->locals.items[i]));
    }
    const tw_scalar **values = TW_NEW(ctx, const tw_scalar *, count);
    for (int i = 0; i < count; i++) values[i] = tw_rewrite(&rewriter, outputs[i].value);
    return values;
}

void tw_print_generic(tw_printer *p, const tw_print_domain *domain, int count, const tw_print_output *outputs,
                      tw_tile *tiles) {
    if (!count || tw_print_is_empty((tw_box){domain->loops.count, domain->offsets.items, domain->sizes.items})) return;
    generic g = {p, domain, .has_extent = TW_NEW(p->ctx, bool, domain->loops.count)};
    const tw_scalar **values = localise(&g, count, outputs);
    tw_scalar_list unguarded = {0};
    tw_map seen = {0};
    for (int i = 0; i < count; i++) {
        tw_print_unguarded(p->ctx, values[i], &seen, &unguarded);
        add_output(&g, &outputs[i], tiles[i]);
    }
    TW_EACH (node, unguarded) {
        if ((*node)->kind == TW_SCALAR_READ && (*node)->index_count) add_input(&g, *node);
    }
    add_missing_extents(&g);

    const tw_scalar *guard = guard_of(&g);
    const tw_names untouched = tw_print_tile_names(p, count, tiles), types = tw_print_tile_types(p, count, tiles);
    tw_names results = {0};
    if (!tw_is_true(guard))
        results = tw_print_open(p, count, "scf.if %s -> (%s) {", tw_print_scalar(p, guard), tw_print_join(p, types));
    TW_EACH (input, g.inputs) input->tile = tw_print_slice(p, input->tile, input->window);
    print_body(&g, values, tiles);
    if (tw_is_true(guard)) return;
    tw_print_yield(p, "scf.yield", tw_print_tile_names(p, count, tiles), types);
    tw_print_next_region(p, "} else {");
    tw_print_yield(p, "scf.yield", untouched, types);
    tw_print_close(p, "}");
    tw_print_name_tiles(tiles, results);
}
