/* Writing a pattern out. */
#include "support/pattern.h"

static void append_numbered(tw_context *ctx, tw_text *text, const char *piece, int number) {
    for (; *piece; piece++) {
        if (*piece == '~' || *piece == '`')
            tw_text_printf(ctx, text, "%d", number + (*piece == '`'));
        else
            tw_text_append(ctx, text, piece, 1);
    }
}

const char *text_of(tw_context *ctx, const pattern *p) {
    tw_text text = {0};
    tw_text_printf(ctx, &text, "%s\n", p->start);
    for (int i = 0; i < p->count; i++) append_numbered(ctx, &text, p->step, i);
    append_numbered(ctx, &text, tw_format(ctx, "\n%s", p->end), p->count);
    return text.chars;
}
