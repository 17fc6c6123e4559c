/* Index expressions as numbers and as text. */
#include "index/index.h"

#include <inttypes.h>

static int64_t evaluate(const tw_ix *e, int64_t (*leaf)(const tw_ix *, void *), void *data, bool sees_parameters) {
    if (!e->count) return tw_ix_is_const(e) || (sees_parameters && tw_ix_is_parameter(e)) ? e->constant : leaf(e, data);
    int64_t value = 0;
    for (int i = 0; i < e->count; i++)
        value = tw_ix_take(e, i, value, evaluate(e->args[i], leaf, data, sees_parameters));
    return value;
}

int64_t tw_ix_evaluate(const tw_ix *e, int64_t (*leaf)(const tw_ix *, void *), void *data) {
    return evaluate(e, leaf, data, true);
}

static int64_t symbol_value(const tw_ix *leaf, void *symbols) { return ((const int64_t *)symbols)[leaf->constant]; }

int64_t tw_ix_value(const tw_ix *e, const int64_t *symbols) { return tw_ix_evaluate(e, symbol_value, (void *)symbols); }

static int64_t likely_value(const tw_ix *leaf, void *data TW_UNUSED) {
    enum { LIKELY_SIZE = 256 };
    if (leaf->kind == TW_IX_VAR) return 0;
    return tw_min(leaf->hi, leaf->lo > LIKELY_SIZE / 4 ? 4 * tw_min(leaf->lo, TW_MAX_SIZE) : LIKELY_SIZE);
}

int64_t tw_ix_estimate(const tw_ix *e) { return evaluate(e, likely_value, NULL, false); }

static const char *format_operand(tw_context *ctx, const tw_ix *e) {
    const bool needs_brackets = e->kind == TW_IX_SUM || e->kind == TW_IX_DIV || e->kind == TW_IX_MOD;
    return needs_brackets ? tw_format(ctx, "(%s)", tw_ix_format(ctx, e)) : tw_ix_format(ctx, e);
}

static const char *format_sum(tw_context *ctx, const tw_ix *e) {
    tw_text text = {0};
    for (int i = 0; i <= e->count; i++) {
        const int64_t factor = i < e->count ? e->factors[i] : e->constant;
        const uint64_t size = factor < 0 ? -(uint64_t)factor : (uint64_t)factor;
        if (!factor) continue;
        tw_text_printf(ctx, &text, "%s", factor < 0 ? (i ? " - " : "-") : (i ? " + " : ""));
        if (i == e->count || size != 1) tw_text_printf(ctx, &text, "%" PRIu64 "%s", size, i < e->count ? "*" : "");
        if (i < e->count) tw_text_printf(ctx, &text, "%s", format_operand(ctx, e->args[i]));
    }
    return text.chars;
}

const char *tw_ix_format(tw_context *ctx, const tw_ix *e) {
    switch (e->kind) {
    case TW_IX_CONST: return tw_format(ctx, "%" PRId64, e->constant);
    case TW_IX_VAR: return tw_format(ctx, "i%" PRId64, e->constant);
    case TW_IX_SYMBOL: return tw_format(ctx, "s%" PRId64, e->constant);
    case TW_IX_OPAQUE: return tw_format(ctx, "data%" PRIu32, e->id);
    case TW_IX_SUM: return format_sum(ctx, e);
    case TW_IX_PRODUCT: {
        tw_text text = {0};
        for (int i = 0; i < e->count; i++)
            tw_text_printf(ctx, &text, "%s%s", i ? "*" : "", format_operand(ctx, e->args[i]));
        return text.chars;
    }
    case TW_IX_DIV:
    case TW_IX_MOD:
        return tw_format(ctx, "%s %s %s", format_operand(ctx, e->args[0]), e->kind == TW_IX_DIV ? "div" : "mod",
                         format_operand(ctx, e->args[1]));
    default:
        return tw_format(ctx, "%s(%s, %s)", e->kind == TW_IX_MIN ? "min" : "max", tw_ix_format(ctx, e->args[0]),
                         tw_ix_format(ctx, e->args[1]));
    }
}
