/* The message of a failed check. */
#include "ir/graph.h"

#include <inttypes.h>

static const tw_ix *placeholder_at(const char *text, const tw_ix *const *shown) {
    const bool is_placeholder =
        text[0] == '{' && text[1] >= '0' && text[1] < '0' + TW_MAX_CHECK_VALUES && text[2] == '}';
    return is_placeholder ? shown[text[1] - '0'] : NULL;
}

const char *tw_check_message(tw_context *ctx, const char *message, const tw_ix *const *shown, const int64_t *symbols) {
    tw_text text = {0};
    tw_text_append(ctx, &text, "", 0);
    while (*message) {
        const tw_ix *value = placeholder_at(message, shown);
        if (!value)
            tw_text_append(ctx, &text, message, 1);
        else if (symbols)
            tw_text_printf(ctx, &text, "%" PRId64, tw_ix_value(value, symbols));
        else
            tw_text_printf(ctx, &text, "%s", tw_ix_format(ctx, value));
        message += value ? sizeof "{0}" - 1 : 1;
    }
    return text.chars;
}
