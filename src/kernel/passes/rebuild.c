/* Walking and rebuilding a kernel's statements. */
#include "kernel/passes/passes.h"

tw_body tw_take_body(tw_kernel_builder *b) {
    const tw_body body = b->kernel->body;
    b->kernel->body = (tw_body){0};
    b->scopes.count = 1;
    return body;
}

void tw_rebuild_stmt(tw_kernel_builder *b, const tw_stmt *stmt, void (*rebuild)(void *data, tw_body old), void *data) {
    tw_stmt *copy = tw_append(b, stmt->kind);
    *copy = *stmt;
    tw_body *bodies[] = {&copy->body, &copy->otherwise};
    for (int i = 0; i < TW_COUNT(bodies); i++) {
        const tw_body old = *bodies[i];
        *bodies[i] = (tw_body){0};
        tw_begin_body(b, bodies[i]);
        if (old.count) rebuild(data, old);
        tw_end(b);
    }
}

const tw_stmt *tw_find_stmt(tw_body body, bool (*wanted)(const tw_stmt *, const void *), const void *data) {
    TW_EACH (stmt, body) {
        const tw_stmt *found = wanted(*stmt, data) ? *stmt : tw_find_stmt((*stmt)->body, wanted, data);
        if (found || (found = tw_find_stmt((*stmt)->otherwise, wanted, data))) return found;
    }
    return NULL;
}

tw_scalar_list tw_stmt_values(tw_context *ctx, const tw_stmt *stmt) {
    tw_scalar_list values = {0};
    TW_EACH (element, stmt->elements) {
        if (element->offset) TW_PUSH(ctx, values, tw_scalar_index(ctx, TW_INDEX, element->offset));
        TW_PUSH(ctx, values, element->guard);
        TW_PUSH(ctx, values, element->value);
    }
    TW_EACH (operand, stmt->operands) TW_PUSH(ctx, values, *operand);
    for (int i = 0; stmt->var && i < 2; i++)
        TW_PUSH(ctx, values, tw_scalar_index(ctx, TW_INDEX, i ? stmt->end : stmt->begin));
    return values;
}

tw_scalar_list tw_stmt_loads(tw_context *ctx, const tw_stmt *stmt) {
    tw_scalar_list values = tw_stmt_values(ctx, stmt), loads = {0};
    tw_map seen = {0};
    TW_EACH (value, values) tw_scalar_collect(ctx, *value, TW_SCALAR_LOAD, &seen, &loads);
    return loads;
}
