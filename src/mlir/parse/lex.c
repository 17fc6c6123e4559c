/* The tokens of MLIR text. Nothing here depends on the locale. */
#include "mlir/parse/lex.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

static bool is_digit(char c) { return c >= '0' && c <= '9'; }
static bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
static bool is_word_char(char c) { return is_letter(c) || is_digit(c) || c == '$' || c == '.'; }
static bool is_name_char(char c) { return is_word_char(c) || c == '-'; }

/* -1 when it is none. */
static int hex_digit(char c) {
    if (is_digit(c)) return c - '0';
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'f' ? (c | 0x20) - 'a' + 10 : -1;
}

static bool is_hex_digit(char c) { return hex_digit(c) >= 0; }

static bool same_span(const void *node, const void *key) {
    const tw_excerpt *a = node, *b = key;
    return a->size == b->size && !memcmp(a->chars, b->chars, a->size);
}

const char *tw_intern_name(tw_context *ctx, const char *chars, size_t size) {
    const uint64_t hash = XXH3_64bits(chars, size);
    const tw_excerpt *known = tw_intern_find(ctx, hash, same_span, &(tw_excerpt){chars, size});
    if (known) return known->chars;
    tw_excerpt *added = tw_alloc(ctx, 1, sizeof *added + size + 1);
    *added = (tw_excerpt){memcpy(added + 1, chars, size), size};
    tw_intern_add(ctx, hash, added);
    return added->chars;
}

static char char_at(const tw_lexer *in, const char *p) { return p < in->end ? *p : '\0'; }

static const char *skip_while(const tw_lexer *in, const char *p, bool (*belongs)(char)) {
    while (p < in->end && belongs(*p)) p++;
    return p;
}

static bool starts_with(const tw_lexer *in, const char *prefix) {
    const size_t size = strlen(prefix);
    return (size_t)(in->end - in->at) >= size && !memcmp(in->at, prefix, size);
}

tw_loc tw_lex_loc(const tw_lexer *in) {
    return (tw_loc){in->line, (uint32_t)tw_min(in->at - in->line_start + 1, UINT32_MAX)};
}

/* Ends the current token at `token_end` and moves on to the next. */
static void advance(tw_lexer *in, const char *token_end) {
    in->at = token_end;
    in->previous_end = tw_lex_loc(in);
    while (in->at < in->end) {
        const char c = *in->at;
        if (c == '/' && starts_with(in, "//")) {
            while (in->at < in->end && *in->at != '\n' && *in->at != '\r') in->at++;
            continue;
        }
        if (c != ' ' && c != '\t' && c != '\r' && c != '\n') return;
        in->at++;
        if (c == '\n' || (c == '\r' && tw_lex_peek(in) != '\n')) {
            in->line++;
            in->line_start = in->at;
        }
    }
}

tw_lexer tw_lex_start(tw_context *ctx, const char *text, size_t size) {
    if (!size) text = "";
    tw_lexer in = {ctx, text, text + size, text, 1};
    const char *refusal = tw_foreign_format(text, size);
    if (refusal) tw_raise(ctx, TW_UNSUPPORTED, TW_NOWHERE, "%s", refusal);
    if (starts_with(&in, "\xEF\xBB\xBF")) in.line_start += 3;
    advance(&in, in.line_start);
    return in;
}

void tw_lex_expected(const tw_lexer *in, const char *what) {
    if (in->at == in->end) tw_raise(in->ctx, TW_INVALID, in->previous_end, "expected %s, but the file ends", what);
    const unsigned char first = (unsigned char)*in->at;
    if (first < ' ' || first > '~')
        tw_raise(in->ctx, TW_INVALID, tw_lex_loc(in), "expected %s, but found the byte 0x%02X", what, first);
    const bool is_longer = is_word_char(*in->at) || strchr("%#!@^", first);
    const int size = is_longer ? (int)tw_min(skip_while(in, in->at + 1, is_word_char) - in->at, 40) : 1;
    tw_raise(in->ctx, TW_INVALID, tw_lex_loc(in), "expected %s, but found '%.*s'", what, size, in->at);
}

void tw_lex_enter(tw_lexer *in) {
    if (++in->depth > TW_MAX_NESTING)
        tw_raise(in->ctx, TW_UNSUPPORTED, tw_lex_loc(in), "nesting is deeper than the limit of %d", TW_MAX_NESTING);
}

bool tw_lex_sees(const tw_lexer *in, const char *token) {
    if (tw_lex_peek(in) != *token || !starts_with(in, token)) return false;
    if (is_letter(*token)) return !is_word_char(char_at(in, in->at + strlen(token)));
    return token[1] || !(starts_with(in, "->") || starts_with(in, "{-#"));
}

bool tw_lex_accept(tw_lexer *in, const char *token) {
    if (!tw_lex_sees(in, token)) return false;
    advance(in, in->at + strlen(token));
    return true;
}

void tw_lex_expect(tw_lexer *in, const char *token) {
    if (!tw_lex_accept(in, token)) tw_lex_expected(in, tw_format(in->ctx, "'%s'", token));
}

bool tw_lex_accept_char(tw_lexer *in, char c) {
    if (tw_lex_peek(in) != c) return false;
    advance(in, in->at + 1);
    return true;
}

bool tw_lex_more(tw_lexer *in, const char *closer) {
    if (tw_lex_accept(in, ",")) return true;
    if (!tw_lex_accept(in, closer)) tw_lex_expected(in, tw_format(in->ctx, "',' or '%s'", closer));
    return false;
}

bool tw_lex_sees_word(const tw_lexer *in) { return is_letter(tw_lex_peek(in)); }

bool tw_lex_sees_number(const tw_lexer *in) {
    return is_digit(tw_lex_peek(in)) || tw_lex_sees(in, "-") || tw_lex_sees(in, "true") || tw_lex_sees(in, "false");
}

static size_t limited_size(const tw_lexer *in, const char *token_end) {
    if (token_end - in->at > TW_MAX_NAME)
        tw_raise(in->ctx, TW_UNSUPPORTED, tw_lex_loc(in), "this token is longer than the limit of %d bytes",
                 TW_MAX_NAME);
    return (size_t)(token_end - in->at);
}

static const char *take_name(tw_lexer *in, const char *token_end) {
    const char *name = tw_intern_name(in->ctx, in->at, limited_size(in, token_end));
    advance(in, token_end);
    return name;
}

const char *tw_lex_word(tw_lexer *in, const char *what) {
    if (!tw_lex_sees_word(in)) tw_lex_expected(in, what);
    return take_name(in, skip_while(in, in->at, is_word_char));
}

const char *tw_lex_name(tw_lexer *in, char sigil) {
    if (tw_lex_peek(in) != sigil || !is_name_char(char_at(in, in->at + 1)))
        tw_lex_expected(in, tw_format(in->ctx, "a name that starts with '%c'", sigil));
    return take_name(in, skip_while(in, in->at + 1, is_digit(in->at[1]) ? is_digit : is_name_char));
}

const char *tw_lex_key(tw_lexer *in) { return tw_lex_peek(in) == '"' ? tw_lex_string(in) : tw_lex_word(in, "a name"); }

/* A quote is escaped when an odd number of backslashes stands before it. */
static bool is_escaped(const char *quote) {
    const char *run = quote;
    while (run[-1] == '\\') run--;
    return (quote - run) % 2;
}

/* A fault also brings in the pages around it, so some of those before the piece go too. */
void tw_release_text(const char *mapping, tw_excerpt piece) {
    enum { WORTH_A_CALL = 16 << 10, NEARBY = 2 << 20 };
    if (!mapping || piece.size < WORTH_A_CALL) return;
    const char *first = piece.chars - tw_min(piece.chars - mapping, NEARBY);
    first -= (uintptr_t)first % (size_t)getpagesize();
    madvise((void *)first, (size_t)(piece.chars - first) + piece.size, MADV_DONTNEED);
}

/* The first quote from `at` on, or NULL if the line ends before one. */
static const char *find_quote(const tw_lexer *in, const char *at) {
    for (size_t size; at < in->end; at += size) {
        size = (size_t)tw_min(in->end - at, TW_TEXT_PIECE);
        const char *quote = memchr(at, '"', size);
        if (quote) size = (size_t)(quote - at);
        if (memchr(at, '\n', size)) return NULL;
        tw_release_text(in->mapping, (tw_excerpt){at, size});
        if (quote) return quote;
    }
    return NULL;
}

tw_excerpt tw_lex_raw_string(tw_lexer *in) {
    if (tw_lex_peek(in) != '"') tw_lex_expected(in, "a string");
    const char *first = in->at + 1, *quote = in->at;
    do quote = find_quote(in, quote + 1);
    while (quote && is_escaped(quote));
    if (!quote) tw_raise(in->ctx, TW_INVALID, tw_lex_loc(in), "this string is not closed on its line");
    advance(in, quote + 1);
    return (tw_excerpt){first, (size_t)(quote - first)};
}

const char *tw_lex_string(tw_lexer *in) {
    const tw_loc loc = tw_lex_loc(in);
    const tw_excerpt raw = tw_lex_raw_string(in);
    if (!memchr(raw.chars, '\\', raw.size)) return tw_intern_name(in->ctx, raw.chars, raw.size);
    char *chars = TW_NEW(in->ctx, char, raw.size);
    size_t size = 0;
    for (const char *p = raw.chars; p < raw.chars + raw.size; p++) {
        char c = *p;
        if (c == '\\') {
            c = *++p;
            if (is_hex_digit(c) && is_hex_digit(p[1]))
                c = (char)(hex_digit(c) << 4 | hex_digit(*++p));
            else if (c == 'n' || c == 't')
                c = c == 'n' ? '\n' : '\t';
            else if (c != '"' && c != '\\')
                tw_raise(in->ctx, TW_INVALID, loc, "this string has an unknown escape");
        }
        chars[size++] = c;
    }
    return tw_intern_name(in->ctx, chars, size);
}

static uint64_t take_digits(tw_lexer *in, const char *first, unsigned base) {
    const char *last = skip_while(in, first, base == 16 ? is_hex_digit : is_digit);
    if (last == first) tw_lex_expected(in, "a number");
    uint64_t value = 0;
    for (const char *p = first; p < last; p++)
        if (__builtin_mul_overflow(value, base, &value) || __builtin_add_overflow(value, hex_digit(*p), &value))
            tw_raise(in->ctx, TW_INVALID, tw_lex_loc(in), "this integer does not fit in 64 bits");
    advance(in, last);
    return value;
}

/* strtod takes its decimal point from the locale, so it is given none: 1.25e3 goes in as 125e1. */
static double take_float(tw_lexer *in, const char *point) {
    enum { HUGE_EXPONENT = 100000, EXPONENT_ROOM = 16 };
    const char *digits_end = skip_while(in, point + 1, is_digit), *token_end = digits_end;
    int exponent = 0;
    if ((char_at(in, digits_end) | 0x20) == 'e') {
        const char sign = char_at(in, digits_end + 1);
        const char *p = digits_end + 1 + (sign == '-' || sign == '+');
        for (; is_digit(char_at(in, p)); token_end = ++p)
            exponent = (int)tw_min(exponent * 10 + *p - '0', HUGE_EXPONENT);
        if (sign == '-') exponent = -exponent;
    }
    limited_size(in, digits_end);
    char text[TW_MAX_NAME + EXPONENT_ROOM];
    const int decimals = (int)(digits_end - point - 1);
    (void)snprintf(text, sizeof text, "%.*s%.*se%d", (int)(point - in->at), in->at, decimals, point + 1,
                   exponent - decimals);
    advance(in, token_end);
    return strtod(text, NULL);
}

tw_number tw_lex_number(tw_lexer *in) {
    if (tw_lex_accept(in, "true")) return (tw_number){TW_NUMBER_BOOL, .magnitude = 1};
    if (tw_lex_accept(in, "false")) return (tw_number){TW_NUMBER_BOOL};
    const bool is_negative = tw_lex_accept(in, "-");
    if (starts_with(in, "0x")) return (tw_number){TW_NUMBER_HEX, is_negative, take_digits(in, in->at + 2, 16)};
    const char *point = skip_while(in, in->at, is_digit);
    if (point == in->at || char_at(in, point) != '.')
        return (tw_number){TW_NUMBER_DECIMAL, is_negative, take_digits(in, in->at, 10)};
    const double real = take_float(in, point);
    return (tw_number){TW_NUMBER_FLOAT, is_negative, .real = is_negative ? -real : real};
}

int64_t tw_lex_integer(tw_lexer *in) {
    const tw_lexer start = *in;
    const tw_number number = tw_lex_number(in);
    if (number.form == TW_NUMBER_FLOAT || number.magnitude > (uint64_t)INT64_MAX + number.is_negative)
        tw_lex_expected(&start, "a 64-bit integer");
    return (int64_t)(number.is_negative ? -number.magnitude : number.magnitude);
}

int64_t tw_lex_size(tw_lexer *in) {
    const uint64_t size = take_digits(in, in->at, 10);
    return size > INT64_MAX ? INT64_MAX : (int64_t)size;
}

tw_excerpt tw_lex_skip_brackets(tw_lexer *in) {
    static const char openers[] = "<([{", closers[] = ">)]}";
    const char *opener = memchr(openers, tw_lex_peek(in), sizeof openers - 1);
    if (!opener) tw_lex_expected(in, "an opening bracket");
    const char closer = closers[opener - openers], *first = in->at + 1;
    tw_lex_enter(in);
    advance(in, first);
    for (char c; (c = tw_lex_peek(in)) != closer;) {
        if (c == '"')
            tw_lex_raw_string(in);
        else if (is_word_char(c))
            advance(in, skip_while(in, in->at, is_word_char));
        else if (!c || strchr(")]}", c)) /* a stray '>' is a comparison, as in an affine_set */
            tw_lex_expected(in, tw_format(in->ctx, "'%c'", closer));
        else if (strchr(openers, c))
            tw_lex_skip_brackets(in);
        else
            advance(in, in->at + 1 + starts_with(in, "->"));
    }
    const tw_excerpt inside = {first, (size_t)(in->at - first)};
    advance(in, in->at + 1);
    in->depth--;
    return inside;
}
