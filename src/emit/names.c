/* Names that say what a value is. They follow from the kernel alone, so equal kernels stay equal texts.
 *
 * A buffer is its role and a number (in0, sums1), and a register is that and its position (sums1_7). A temporary is a
 * stem and a serial number (sum_12), where a loaded value's stem is its buffer. No C dialect reserves such a word. */
#include "emit/printer.h"

#include <string.h>

const char *tw_new_name(tw_printer *p, const char *stem) { return tw_format(p->ctx, "%s_%d", stem, p->names++); }

static const char *role_of(const tw_buffer *buffer) {
    if (buffer->name) return buffer->name;
    if (buffer->space == TW_SPACE_GLOBAL) return buffer->is_written ? "out" : "in";
    return buffer->space == TW_SPACE_LOCAL ? "staged" : "tile";
}

void tw_name_buffers(tw_printer *p) {
    const tw_buffer_list spaces[] = {p->kernel->globals, p->kernel->locals, p->kernel->registers};
    tw_map counts = {0};
    for (int space = 0; space < TW_COUNT(spaces); space++) {
        p->buffer_names[space] = TW_NEW(p->ctx, const char *, spaces[space].count);
        TW_EACH (buffer, spaces[space]) {
            const char *role = tw_intern_text(p->ctx, role_of(*buffer));
            if (!tw_map_get(&counts, role)) tw_map_put(p->ctx, &counts, role, TW_NEW(p->ctx, int, 1));
            int *count = tw_map_get(&counts, role);
            p->buffer_names[space][(*buffer)->number] = tw_format(p->ctx, "%s%d", role, (*count)++);
        }
    }
}

const char *tw_value_stem(tw_printer *p, const tw_scalar *s) {
    if (s->kind != TW_SCALAR_OP) return "value";
    if (s->op == TW_OP_ADDF || s->op == TW_OP_ADDI || s->op == TW_OP_FMA) return "sum";
    if (s->op == TW_OP_MULF || s->op == TW_OP_MULI) return "product";
    const char *dot = strchr(tw_ops[s->op].name, '.'), *word = dot ? dot + 1 : tw_ops[s->op].name;
    return tw_format(p->ctx, "%.*s", (int)strcspn(word, " "), word);
}

const char *tw_index_stem(const tw_printer *p, const tw_ix *e) {
    const tw_ix *leaf = e->leaves.count == 1 ? e->leaves.items[0] : NULL;
    if (!tw_leaves_have_var(e->leaves) && !e->has_opaque) return "size";
    if (leaf && leaf == p->kernel->workgroup) return "block";
    return leaf && leaf == p->kernel->thread ? "digit" : "index";
}

static bool sets(tw_body body, tw_space space) {
    TW_EACH (item, body) {
        const tw_stmt *stmt = *item;
        const tw_buffer *buffer = stmt->kind == TW_STMT_TRANSPOSE ? stmt->operands.items[0]->buffer : stmt->buffer;
        if ((buffer && buffer->space == space) || sets(stmt->body, space) || sets(stmt->otherwise, space)) return true;
    }
    return false;
}

const char *tw_loop_stem(const tw_stmt *loop) {
    if (sets(loop->body, TW_SPACE_GLOBAL)) return "part";
    return sets(loop->body, TW_SPACE_LOCAL) && !sets(loop->body, TW_SPACE_REGISTER) ? "copy" : "step";
}
