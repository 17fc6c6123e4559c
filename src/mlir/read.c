/* The reader from end to end: parse, choose the function, translate. */
#include "mlir/read.h"

#include "mlir/ops/translate.h"

#include <string.h>

tw_op_kinds tw_mlir_op_kinds(tw_context *ctx) {
    static const tw_op_kind *const tables[] = {tw_func_ops,   tw_scf_ops,     tw_index_ops,   tw_tensor_ops,
                                               tw_linalg_ops, tw_softmax_ops, tw_scatter_ops, tw_sequence_ops};
    tw_op_kinds kinds = {0};
    for (int i = 0; i < TW_COUNT(tables); i++)
        for (const tw_op_kind *row = tables[i]; row->name; row++) TW_PUSH(ctx, kinds, row);
    tw_add_arith_ops(ctx, &kinds);
    tw_add_named_ops(ctx, &kinds);
    return kinds;
}

static const char *name_of(const tw_mlir_op *function) { return tw_find_attribute(function, "sym_name")->text; }

static const tw_mlir_op *find_function(const tw_mlir_file *file, const char *name) {
    TW_EACH (function, file->functions)
        if (!strcmp(name_of(*function), name)) return *function;
    return NULL;
}

static const tw_mlir_op *default_function(tw_context *ctx, const tw_mlir_file *file) {
    TW_LIST(const tw_mlir_op *) public = {0};
    TW_EACH (function, file->functions) {
        const char *visibility = tw_attribute_word(tw_find_attribute(*function, "sym_visibility"));
        if (!*visibility || !strcmp(visibility, "public")) TW_PUSH(ctx, public, *function);
    }
    if (public.count == 1) return public.items[0];
    if (file->functions.count == 1) return file->functions.items[0];
    const tw_mlir_op *named_main = find_function(file, "main");
    return named_main ? named_main : find_function(file, "forward");
}

static const tw_mlir_op *choose_function(tw_context *ctx, const tw_mlir_file *file, const char *name) {
    if (!file->functions.count) tw_raise(ctx, TW_INVALID, TW_NOWHERE, "the program has no function");
    const tw_mlir_op *chosen = name ? find_function(file, name + (*name == '@')) : default_function(ctx, file);
    if (chosen) return chosen;
    tw_text choices = {0};
    TW_EACH (function, file->functions)
        tw_text_printf(ctx, &choices, "%s%s", choices.size ? ", " : "", name_of(*function));
    if (name)
        tw_raise(ctx, TW_INVALID, TW_NOWHERE, "there is no function '%s'; the program has: %s", name, choices.chars);
    tw_raise(ctx, TW_INVALID, TW_NOWHERE, "the program has several functions, so name one: %s", choices.chars);
}

typedef struct {
    const tw_mlir_file *file;
    tw_file_state *shared; /* with the constants' elements, which both graphs use */
    const tw_mlir_op *source;
    tw_function *function;
} literal_job;

static void translate_literally(tw_context *ctx, void *data) {
    const literal_job *job = data;
    job->shared->op_count = 0;
    tw_function *as_read = tw_translate_function(ctx, job->file, job->shared, job->source);
    job->function->as_read = as_read->as_read = as_read;
}

const tw_function *tw_mlir_read(tw_context *ctx, const char *text, size_t size, bool is_mapped, const char *name) {
    const tw_mlir_file *file = tw_parse_file(ctx, (tw_excerpt){text, size}, is_mapped, tw_mlir_op_kinds(ctx));
    tw_file_state shared = {TW_NEW(ctx, tw_built, file->slot_count)};
    const tw_mlir_op *source = choose_function(ctx, file, name);
    tw_function *chosen = tw_translate_function(ctx, file, &shared, source);
    /* Translating is what verifies a function, so the others are translated too. */
    TW_EACH (function, file->functions)
        if (!tw_map_get(&shared.reached, *function)) tw_translate_function(ctx, file, &shared, *function);
    tw_set_literal(ctx, true);
    const tw_status status = tw_protect(ctx, translate_literally, &(literal_job){file, &shared, source, chosen}, NULL);
    tw_set_literal(ctx, false);
    if (status == TW_NO_MEMORY) tw_raise_no_memory(ctx);
    return chosen;
}
