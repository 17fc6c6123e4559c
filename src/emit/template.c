/* Expands the templates that dialect.h describes. */
#include "emit/template.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

const tw_c_element_info tw_c_elements[TW_C_ELEMENT_COUNT] = {
    [TW_C_MASK] = {"mask", 32, TW_C_INT, TW_C_UINT},         [TW_C_UCHAR] = {"uchar", 8, TW_C_CHAR, TW_C_UCHAR},
    [TW_C_USHORT] = {"ushort", 16, TW_C_SHORT, TW_C_USHORT}, [TW_C_INT] = {"int", 32, TW_C_INT, TW_C_UINT},
    [TW_C_UINT] = {"uint", 32, TW_C_INT, TW_C_UINT},         [TW_C_LONG] = {"long", 64, TW_C_LONG, TW_C_ULONG},
    [TW_C_ULONG] = {"ulong", 64, TW_C_LONG, TW_C_ULONG},     [TW_C_FLOAT] = {"float", 32, TW_C_INT, TW_C_UINT},
    [TW_C_DOUBLE] = {"double", 64, TW_C_LONG, TW_C_ULONG},   [TW_C_CHAR] = {"char", 8, TW_C_CHAR, TW_C_UCHAR},
    [TW_C_SHORT] = {"short", 16, TW_C_SHORT, TW_C_USHORT},
};

typedef struct {
    tw_context *ctx;
    const tw_instance *instance;
    tw_text out;
} expansion;

static void put(expansion *e, const char *text) { tw_text_append(e->ctx, &e->out, text, strlen(text)); }

static void put_lanes(expansion *e) {
    if (e->instance->lanes > 1) tw_text_printf(e->ctx, &e->out, "%d", e->instance->lanes);
}

static void put_type(expansion *e, tw_c_element element) {
    put(e, tw_c_elements[element].name);
    put_lanes(e);
}

static void put_variable(expansion *e, char letter) {
    const tw_instance *instance = e->instance;
    const tw_c_element_info *info = &tw_c_elements[instance->element];
    switch (letter) {
    case 'T': put_type(e, instance->element); break;
    case 'I': put_type(e, info->as_signed); break;
    case 'U': put_type(e, info->as_unsigned); break;
    case 'M': put_type(e, TW_C_MASK); break;
    case 'S': put(e, info->name); break;
    case 'u': put(e, tw_c_elements[info->as_unsigned].name); break;
    case 'N': put_lanes(e); break;
    case 'B': tw_text_printf(e->ctx, &e->out, "%d", info->bits); break;
    case 'H': put(e, instance->name); break;
    case 'O': put(e, instance->stem); break;
    case 'f': put(e, instance->element == TW_C_FLOAT ? "f" : ""); break;
    case 'A': put(e, instance->is_local ? instance->dialect->local : instance->dialect->global); break;
    case 'L': put(e, instance->is_local && *instance->dialect->local ? "local_" : ""); break;
    default: assert(!"unknown template variable");
    }
}

/* Each of these three takes the text after its marker and returns where the construct ends. */

static const char *put_each_lane(expansion *e, const char *text) {
    const char *end = text;
    for (int depth = 0; depth || *end != ']'; end++) depth += (*end == '[') - (*end == ']');
    for (int lane = 0; lane < e->instance->lanes; lane++) {
        if (lane) put(e, ", ");
        for (const char *c = text; c < end; c++) {
            if (*c == '#')
                tw_text_printf(e->ctx, &e->out, "%d", lane);
            else if (*c == '$')
                put_variable(e, *++c);
            else
                tw_text_append(e->ctx, &e->out, c, 1);
        }
    }
    return end + 1;
}

static const char *put_operand(expansion *e, const char *text) {
    char *end;
    const long number = strtol(text, &end, 10);
    assert(number < e->instance->operand_count);
    put(e, e->instance->operands[number]);
    return end;
}

static const char *put_helper(expansion *e, const char *text) {
    put(e, "tw_");
    for (; *text == '$'; text += 2) put_variable(e, text[1]);
    const size_t size = strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789_");
    tw_text_append(e->ctx, &e->out, text, size);
    put(e, "_");
    put_type(e, e->instance->element);
    return text + size;
}

const char *tw_expand(tw_context *ctx, const tw_instance *instance, const char *text) {
    expansion e = {ctx, instance};
    for (;;) {
        const size_t plain = strcspn(text, instance->stem ? "$@" : "$");
        tw_text_append(ctx, &e.out, text, plain);
        text += plain;
        if (!*text) return e.out.chars;
        if (*text == '@' && text[1] == '@') {
            put(&e, "@");
            text += 2;
        } else if (*text == '@') {
            text = put_helper(&e, text + 1);
        } else if (text[1] == '[') {
            text = put_each_lane(&e, text + 2);
        } else if (text[1] >= '0' && text[1] <= '9') {
            text = put_operand(&e, text + 1);
        } else {
            put_variable(&e, text[1]);
            text += 2;
        }
    }
}
