/* A cursor over MLIR text. The grammar says what token comes next, so there is no token stream: `5x7xf32` needs no
 * special case, and a copy of the cursor is a bookmark. It always rests on the first character of a token. */
#ifndef TW_MLIR_PARSE_LEX_H
#define TW_MLIR_PARSE_LEX_H

#include "mlir/parse/text_limits.h"
#include "support/containers.h"

typedef struct {
    tw_context *ctx;
    const char *at, *end, *line_start;
    uint32_t line;
    tw_loc previous_end; /* of the last token */
    int depth;
    const char *mapping; /* the start of the text if that is a read-only mapping of a file; else NULL */
} tw_lexer;

typedef struct {
    const char *chars;
    size_t size;
} tw_excerpt;

typedef struct {
    enum { TW_NUMBER_DECIMAL, TW_NUMBER_HEX, TW_NUMBER_FLOAT, TW_NUMBER_BOOL } form;
    bool is_negative;
    uint64_t magnitude; /* unless it is a float */
    double real;
} tw_number;

/* Equal names are one pointer, so that they can key a tw_map. */
const char *tw_intern_name(tw_context *ctx, const char *chars, size_t size);

/* What the bytes are and what to do about it, or NULL if they may be MLIR text. */
const char *tw_foreign_format(const char *bytes, size_t size);
tw_lexer tw_lex_start(tw_context *ctx, const char *text, size_t size); /* refuses what is not UTF-8 text */
tw_loc tw_lex_loc(const tw_lexer *in);
static inline char tw_lex_peek(const tw_lexer *in) { return in->at < in->end ? *in->at : '\0'; }
_Noreturn void tw_lex_expected(const tw_lexer *in, const char *what);
void tw_lex_enter(tw_lexer *in); /* counts a level of nesting; undo it with depth-- */

/* `token` is punctuation or a whole word. */
bool tw_lex_sees(const tw_lexer *in, const char *token);
bool tw_lex_accept(tw_lexer *in, const char *token);
void tw_lex_expect(tw_lexer *in, const char *token);
bool tw_lex_accept_char(tw_lexer *in, char c); /* even the first of a longer word */

/* A loop over the items of a comma-separated list, which may be empty, and then past `closer`. */
#define TW_LEX_LIST(in, closer) for (bool more = !tw_lex_accept(in, closer); more; more = tw_lex_more(in, closer))
bool tw_lex_more(tw_lexer *in, const char *closer);

bool tw_lex_sees_word(const tw_lexer *in);
bool tw_lex_sees_number(const tw_lexer *in);
const char *tw_lex_word(tw_lexer *in, const char *what); /* `what` names it in an error */
const char *tw_lex_name(tw_lexer *in, char sigil);       /* %0, #map, !type or ^bb0, with the sigil */
const char *tw_lex_key(tw_lexer *in);                    /* a word or a string */
const char *tw_lex_string(tw_lexer *in);
tw_excerpt tw_lex_raw_string(tw_lexer *in); /* between the quotes, in place */
tw_number tw_lex_number(tw_lexer *in);      /* `true` and `false` too */
int64_t tw_lex_integer(tw_lexer *in);
int64_t tw_lex_size(tw_lexer *in); /* decimal digits alone, so that 0x4xf32 starts with 0 */
/* Skips from an opening bracket of any kind to its partner, and returns what is between them. */
tw_excerpt tw_lex_skip_brackets(tw_lexer *in);

/* Long strings are read in pieces of this size, so that a mapped text never takes much memory. */
enum { TW_TEXT_PIECE = 1 << 20 };
/* Gives back the pages of a piece that has been read, unless `mapping` is NULL. Reading them again is harmless. */
void tw_release_text(const char *mapping, tw_excerpt piece);

#endif
