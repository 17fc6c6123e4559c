/* Which cast goes between which types, and converting a scalar to any type. */
#include "ir/scalar.h"

static bool is_integer(tw_type type) { return type < TW_INDEX; }

bool tw_cast_is_valid(tw_opcode opcode, tw_type from, tw_type to) {
    const int growth = tw_type_bits(to) - tw_type_bits(from);
    const bool integers = is_integer(from) && is_integer(to), floats = tw_type_is_float(from) && tw_type_is_float(to);
    switch (opcode) {
    case TW_OP_EXTSI:
    case TW_OP_EXTUI: return integers && growth > 0;
    case TW_OP_TRUNCI: return integers && growth < 0;
    case TW_OP_EXTF: return floats && growth > 0;
    case TW_OP_TRUNCF: return floats && growth < 0;
    case TW_OP_SITOFP:
    case TW_OP_UITOFP: return is_integer(from) && tw_type_is_float(to);
    case TW_OP_FPTOSI:
    case TW_OP_FPTOUI: return tw_type_is_float(from) && is_integer(to);
    case TW_OP_BITCAST: return from != TW_INDEX && to != TW_INDEX && !growth;
    default: return (from == TW_INDEX && is_integer(to)) || (is_integer(from) && to == TW_INDEX);
    }
}

const tw_scalar *tw_convert_scalar(tw_context *ctx, const tw_scalar *value, tw_type type, bool is_unsigned) {
    static const tw_opcode casts[][2] = {
        {TW_OP_EXTSI, TW_OP_EXTUI},   {TW_OP_TRUNCI, TW_OP_TRUNCI}, {TW_OP_INDEX_CAST, TW_OP_INDEX_CASTUI},
        {TW_OP_EXTF, TW_OP_EXTF},     {TW_OP_TRUNCF, TW_OP_TRUNCF}, {TW_OP_SITOFP, TW_OP_UITOFP},
        {TW_OP_FPTOSI, TW_OP_FPTOUI},
    };
    if (value->type == type) return value;
    for (int i = 0; i < TW_COUNT(casts); i++)
        if (tw_cast_is_valid(casts[i][0], value->type, type))
            return tw_scalar_unary(ctx, casts[i][is_unsigned], type, value);
    /* What is left goes in two steps: between floats of one width, and between a float and an index. */
    const tw_type between = type == TW_INDEX || value->type == TW_INDEX ? TW_I64 : TW_F32;
    return tw_convert_scalar(ctx, tw_convert_scalar(ctx, value, between, is_unsigned), type, is_unsigned);
}
