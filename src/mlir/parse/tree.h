/* A parsed file: the tree of ops that both the custom and the generic syntax become, and the table of known ops. */
#ifndef TW_MLIR_PARSE_TREE_H
#define TW_MLIR_PARSE_TREE_H

#include "ir/graph.h"
#include "mlir/parse/lex.h"

/* Types */

enum { TW_SCALAR_RANK = -1, TW_DYNAMIC = -1 };

typedef struct {
    tw_type element;
    char sign;            /* 's' for si8, 'u' for ui8, 0 for i8 */
    int rank;             /* TW_SCALAR_RANK unless it is a tensor */
    const int64_t *sizes; /* or TW_DYNAMIC */
    const char *foreign;  /* the spelling of a type that no value may have, though attributes may; else NULL */
} tw_mlir_type;
typedef TW_LIST(const tw_mlir_type *) tw_mlir_types;

static inline bool tw_is_tensor_type(const tw_mlir_type *type) { return type->rank != TW_SCALAR_RANK; }
const tw_mlir_type *tw_mlir_scalar_type(tw_context *ctx, tw_type element);
const tw_mlir_type *tw_mlir_element_type(tw_context *ctx, const tw_mlir_type *type);
bool tw_mlir_same_type(const tw_mlir_type *a, const tw_mlir_type *b);
const char *tw_mlir_type_text(tw_context *ctx, const tw_mlir_type *type);

/* Attributes */

typedef struct tw_affine_expr tw_affine_expr;

typedef struct {
    int dim_count, symbol_count;
    TW_LIST(const tw_affine_expr *) results;
} tw_affine_map;

/* The map's results, given its dims and then its symbols. */
const tw_ix **tw_affine_apply(tw_context *ctx, const tw_affine_map *map, const tw_ix *const *inputs, tw_loc loc);

typedef enum {
    TW_ATTRIBUTE_OTHER,    /* one that nothing reads; tw_need_attribute takes it for any kind */
    TW_ATTRIBUTE_NUMBER,   /* `number`, and `type` if it is given */
    TW_ATTRIBUTE_STRING,   /* `text`; also a symbol or a keyword */
    TW_ATTRIBUTE_LIST,     /* `items`, without names */
    TW_ATTRIBUTE_DICT,     /* `items` */
    TW_ATTRIBUTE_TYPE,     /* `type` */
    TW_ATTRIBUTE_FUNCTION, /* `function` */
    TW_ATTRIBUTE_MAP,      /* `map` */
    TW_ATTRIBUTE_DENSE,    /* `body` and `type` */
    TW_ATTRIBUTE_RESOURCE, /* the blob's name in `text`, and `type` */
    TW_ATTRIBUTE_DIALECT   /* #text<body>, and `type` if it is given */
} tw_attribute_kind;

typedef struct tw_attribute tw_attribute;

typedef struct {
    const char *name;
    const tw_attribute *value;
} tw_named_attribute;
typedef TW_LIST(tw_named_attribute) tw_attributes;

typedef struct {
    tw_mlir_types inputs, results;
} tw_function_type;

struct tw_attribute {
    tw_attribute_kind kind;
    tw_loc loc;
    const char *text;
    const tw_mlir_type *type;
    union {
        tw_number number;
        tw_attributes items;
        tw_function_type function;
        tw_affine_map map;
        const tw_lexer *body; /* what is between the angle brackets, read only when it is needed */
    };
};

/* In a list of static offsets or sizes: the next operand gives this one. */
#define TW_FROM_OPERAND INT64_MIN

/* Ops */

typedef struct {
    const tw_mlir_type *type;
    int slot; /* its own number in the file; a region's arguments are numbered in a row */
} tw_mlir_value;
typedef TW_LIST(tw_mlir_value) tw_mlir_values;

typedef struct tw_mlir_op tw_mlir_op;
typedef struct tw_parser tw_parser;
typedef struct tw_translator tw_translator;

typedef enum {
    TW_ROLE_PURE,
    TW_ROLE_EFFECT,     /* may do more than give its results */
    TW_ROLE_CONSTANT,   /* may give a tensor even in the body of a structured op */
    TW_ROLE_TERMINATOR, /* ends a region of an op of its own dialect */
    TW_ROLE_MODULE,
    TW_ROLE_FUNCTION,
    TW_ROLE_GLOBAL
} tw_op_role;

/* A row of the table of ops. */
typedef struct {
    const char *name;
    /* A letter for each group of operands, '>', and one for the results if there are any: t for a tensor, s a scalar,
     * i an index, b an i1, a anything. A capital stands for any number of them. */
    const char *signature;
    const char *format; /* of the custom syntax: see format.c */
    void (*translate)(tw_translator *t, const tw_mlir_op *op);
    tw_op_role role;
    const void *data;                            /* for `translate` */
    void (*parse)(tw_parser *p, tw_mlir_op *op); /* for the PARSE in a format */
} tw_op_kind;

typedef struct {
    tw_mlir_values arguments;
    TW_LIST(const tw_mlir_op *) ops;
} tw_region;

enum { TW_MAX_GROUPS = 5 };

struct tw_mlir_op {
    const tw_op_kind *kind;
    tw_loc loc;
    tw_mlir_values operands, results;
    tw_mlir_values groups[TW_MAX_GROUPS]; /* the operands again, as the signature divides them */
    tw_attributes attributes;             /* under the names of the generic syntax */
    TW_LIST(tw_region) regions;
    bool is_scalar_work; /* neither it nor an op inside it makes a tensor or has an effect */
};

typedef TW_LIST(const tw_op_kind *) tw_op_kinds;

tw_op_kinds tw_mlir_op_kinds(tw_context *ctx); /* every op that is read */

typedef struct {
    TW_LIST(const tw_mlir_op *) functions; /* those with a body */
    tw_map symbols;                        /* from a name to a function or a global */
    const char *mapping;                   /* as in tw_lexer */
    tw_map resources;                      /* from a name to the tw_excerpt of its string */
    int slot_count;
} tw_mlir_file;

/* Raises with the op's name in front of the message. */
_Noreturn void tw_op_invalid(tw_context *ctx, const tw_mlir_op *op, const char *format, ...) TW_PRINTF(3);
_Noreturn void tw_op_unsupported(tw_context *ctx, const tw_mlir_op *op, const char *what);

const tw_attribute *tw_find_attribute(const tw_mlir_op *op, const char *name); /* NULL when absent */
const tw_attribute *tw_need_attribute(tw_context *ctx, const tw_mlir_op *op, const char *name, tw_attribute_kind kind);
/* `attribute` as an integer; `name` is for the error. */
int64_t tw_attribute_integer(tw_context *ctx, const tw_mlir_op *op, const char *name, const tw_attribute *attribute);
int64_t tw_need_integer(tw_context *ctx, const tw_mlir_op *op, const char *name);
/* A string, a keyword, or the last word of an enum such as #linalg.type_fn<cast_signed>; else "". */
const char *tw_attribute_word(const tw_attribute *attribute);

#endif
