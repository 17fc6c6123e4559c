/* A .npy file is a magic string, a version, a Python dict that gives the type and shape, and then the elements. */
#include "cli/data/npy.h"

#include "cli/data/report.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

static const char magic[] = "\x93NUMPY";
enum { MAGIC_SIZE = sizeof magic - 1, HEADER_ALIGNMENT = 64, MAX_WORD = 32 };

typedef struct {
    const char *at, *end;
    npy_problem *problem;
} cursor;

static PRINTF_LIKE(2) bool refuse(npy_problem *problem, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem->text, sizeof problem->text, format, arguments);
    va_end(arguments);
    return false;
}

static bool refuse_type(const cursor *c, const char *cause) {
    c->problem->is_of_type = true;
    return refuse(c->problem, "%s", cause);
}

static bool expected(const cursor *c, const char *what) {
    return refuse(c->problem, "its header is damaged: expected %s", what);
}

static bool take(cursor *c, const char *text) {
    while (c->at < c->end && isspace((unsigned char)*c->at)) c->at++;
    const size_t size = strlen(text);
    if ((size_t)(c->end - c->at) < size || memcmp(c->at, text, size) != 0) return false;
    c->at += size;
    return true;
}

static bool take_string(cursor *c, char word[MAX_WORD]) {
    if (!take(c, "'") && !take(c, "\"")) return expected(c, "a string");
    const char quote[] = {c->at[-1], '\0'};
    int size = 0;
    while (c->at < c->end && *c->at != *quote && isgraph((unsigned char)*c->at) && size < MAX_WORD - 1)
        word[size++] = *c->at++;
    word[size] = '\0';
    return take(c, quote) || expected(c, "a closing quote");
}

static bool parse_descr(cursor *c, array *out) {
    char descr[MAX_WORD];
    if (take(c, "[")) return refuse_type(c, "it holds records; save each field as an array of its own");
    if (!take_string(c, descr)) return false;
    const char *code = descr + (*descr && strchr("<>|=", *descr));
    if (*code == 'O') return refuse_type(c, "it holds pickled Python objects; save an array of numbers");
    if (*code == 'U' || *code == 'S') return refuse_type(c, "it holds strings; save an array of numbers");
    out->is_big_endian = *descr == '>';
    out->is_raw = *code == 'V';
    if (strcmp(code, "f1") == 0) { /* the one f8 that ml_dtypes does not save as raw bytes */
        out->type = element_type_of((DLDataType){TW_DL_FLOAT8_E5M2, 8, 1});
        return true;
    }
    for (out->type = element_types; out->type->mlir; out->type++)
        if (out->type->numpy && strcmp(out->type->numpy, code) == 0) return true;
    return refuse_type(c, format_text("its element type '%s' is not supported", descr));
}

static bool parse_order(cursor *c, array *out) {
    out->is_column_major = take(c, "True");
    return out->is_column_major || take(c, "False") || expected(c, "True or False");
}

static bool parse_shape(cursor *c, array *out) {
    if (!take(c, "(")) return expected(c, "a shape");
    for (out->rank = 0; !take(c, ")"); out->rank++) {
        if (out->rank && !take(c, ",")) return expected(c, "',' or ')' in the shape");
        if (take(c, ")")) break;
        if (c->at == c->end || !isdigit((unsigned char)*c->at)) return expected(c, "a size");
        if (out->rank == MAX_RANK) return refuse(c->problem, "it has more than %d dimensions", MAX_RANK);
        int64_t size = 0;
        for (; c->at < c->end && isdigit((unsigned char)*c->at); c->at++)
            if (__builtin_mul_overflow(size, 10, &size) || __builtin_add_overflow(size, *c->at - '0', &size))
                return refuse(c->problem, "its shape is too large");
        take(c, "L"); /* Python 2 marked long integers */
        out->shape[out->rank] = size;
    }
    return true;
}

static bool parse_header(cursor *c, array *out) {
    static const struct {
        const char *key;
        bool (*parse)(cursor *, array *);
    } fields[] = {{"descr", parse_descr}, {"fortran_order", parse_order}, {"shape", parse_shape}};
    enum { FIELD_COUNT = sizeof fields / sizeof *fields };

    if (!take(c, "{")) return expected(c, "'{'");
    bool seen[FIELD_COUNT] = {false};
    for (int i = 0; i < FIELD_COUNT; i++) {
        char key[MAX_WORD];
        if (take(c, "}")) return expected(c, "descr, fortran_order and shape");
        if (!take_string(c, key)) return false;
        int f = 0;
        while (f < FIELD_COUNT && strcmp(fields[f].key, key) != 0) f++;
        if (f == FIELD_COUNT || seen[f]) return refuse(c->problem, "its header has an unexpected key '%s'", key);
        seen[f] = true;
        if (!(take(c, ":") || expected(c, "':'")) || !fields[f].parse(c, out)) return false;
        take(c, ",");
    }
    return take(c, "}") || expected(c, "'}'");
}

bool is_npy(const char *bytes, size_t size) { return size >= MAGIC_SIZE && memcmp(bytes, magic, MAGIC_SIZE) == 0; }

bool parse_npy(const char *bytes, size_t size, array *out, npy_problem *problem) {
    problem->is_of_type = false;
    if (!is_npy(bytes, size)) return refuse(problem, "it is not a .npy file");
    const int version = size > MAGIC_SIZE ? (unsigned char)bytes[MAGIC_SIZE] : 1;
    if (version < 1 || version > 3) return refuse(problem, "version %d of the .npy format is not supported", version);
    const size_t length_size = version == 1 ? 2 : 4, header_start = MAGIC_SIZE + 2 + length_size;
    uint32_t length = 0;
    if (size >= header_start) memcpy(&length, bytes + MAGIC_SIZE + 2, length_size);
    if (size < header_start + length) return refuse(problem, "it is cut short in its header");

    cursor c = {bytes + header_start, bytes + header_start + length, problem};
    *out = (array){.data = c.end};
    if (!parse_header(&c, out)) return false;
    if (element_count(out) < 0) return refuse(problem, "its shape is too large");
    const size_t needed = (size_t)element_count(out) * element_size(out->type), present = size - header_start - length;
    if (present == needed) return true;
    return refuse(problem, "it %s: its shape takes %zu bytes of data, but it has %zu",
                  present < needed ? "is cut short" : "is too long for one array", needed, present);
}

void write_npy(FILE *stream, const array *a) {
    const char *shape = "";
    for (int d = 0; d < a->rank; d++) shape = format_text("%s%s%" PRId64, shape, d ? ", " : "", a->shape[d]);
    const char *header =
        format_text("{'descr': '%c%s', 'fortran_order': False, 'shape': (%s%s), }",
                    element_size(a->type) == 1 ? '|' : '<', a->type->numpy, shape, a->rank == 1 ? "," : "");
    const int prefix = MAGIC_SIZE + 4;
    const int length = (prefix + (int)strlen(header) + HEADER_ALIGNMENT) / HEADER_ALIGNMENT * HEADER_ALIGNMENT - prefix;
    fprintf(stream, "%s%c%c%c%c%-*s\n", magic, 1, 0, length & 0xff, length >> 8, length - 1, header);
    if (element_count(a) > 0) fwrite(a->data, element_size(a->type), (size_t)element_count(a), stream);
}
