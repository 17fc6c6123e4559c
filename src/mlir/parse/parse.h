/* Parsing MLIR text into a tree. Names are resolved and stated types checked here; what ops mean is not known yet. */
#ifndef TW_MLIR_PARSE_PARSE_H
#define TW_MLIR_PARSE_PARSE_H

#include "mlir/parse/tree.h"

/* A region's argument that the op's own syntax declares. */
typedef struct {
    const char *name;
    tw_loc loc;
    const tw_mlir_type *type;
} tw_argument;
typedef TW_LIST(tw_argument) tw_arguments;

struct tw_parser {
    tw_context *ctx;
    tw_lexer *in;
    tw_mlir_file *file;
    tw_map kinds, aliases;          /* by name */
    tw_map values;                  /* from a name to the tw_mlir_values that it stands for */
    TW_LIST(const char *) in_scope; /* the keys of `values`, innermost last */
    int op_count;
};

const tw_mlir_file *tw_parse_file(tw_context *ctx, tw_excerpt text, bool is_mapped, tw_op_kinds kinds);

/* type.c */

const tw_mlir_type *tw_parse_type(tw_parser *p);
/* The same, but a vector counts as a tensor, since strides come as either. */
const tw_mlir_type *tw_parse_elements_type(tw_parser *p);
tw_mlir_types tw_parse_result_types(tw_parser *p); /* one, or any number in parentheses */
tw_function_type tw_parse_function_type(tw_parser *p);
/* Refuses a type that no value may have. */
void tw_require_supported(tw_context *ctx, const tw_mlir_type *type, tw_loc loc);
/* What to do about an op or a type of a foreign dialect, starting with "; ", or "". */
const char *tw_conversion_advice(const char *name);

/* attribute.c and affine.c */

const tw_attribute *tw_parse_attribute(tw_parser *p);
tw_affine_map tw_parse_affine_map(tw_lexer *in);
const void *tw_parse_alias_use(tw_parser *p, char sigil, const char **name); /* NULL for a dialect's own name */
void tw_parse_attributes(tw_parser *p, tw_mlir_op *op);                      /* <properties> and {attributes}, if any */
void tw_parse_location(tw_parser *p);                                        /* skips one, if one comes next */
void tw_add_attribute(tw_parser *p, tw_mlir_op *op, const char *name, const tw_attribute *value);
tw_attribute *tw_new_attribute(tw_parser *p, tw_attribute_kind kind);
const tw_attribute *tw_integer_attribute(tw_parser *p, int64_t value);

/* parse.c */

tw_mlir_value tw_new_value(tw_parser *p, const tw_mlir_type *type, tw_loc loc);
void tw_add_result(tw_parser *p, tw_mlir_op *op, const tw_mlir_type *type);
void tw_add_results(tw_parser *p, tw_mlir_op *op, tw_mlir_types types);
tw_mlir_op *tw_new_op(tw_parser *p, const char *name, tw_loc loc); /* `name` is interned */
/* Checks an op against its signature, once it has either its groups or its operands. */
void tw_finish_op(tw_parser *p, tw_mlir_op *op);
void tw_parse_operand(tw_parser *p, tw_mlir_values *list);
void tw_check_stated_types(tw_parser *p, const tw_mlir_op *op, tw_mlir_values values, tw_mlir_types stated);
tw_argument tw_parse_argument_name(tw_parser *p);
tw_arguments tw_parse_arguments(tw_parser *p); /* `%name: type, ... )` */
/* With no `arguments`, a label may declare them. */
void tw_parse_region(tw_parser *p, tw_mlir_op *op, tw_arguments arguments);

/* format.c */

void tw_parse_format(tw_parser *p, tw_mlir_op *op, const char *format);
extern const char tw_yield_format[]; /* of every return and yield */

#endif
