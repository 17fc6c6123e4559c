/* Turning a parsed function into a graph: what the files of the dialects share.
 *
 * Ops are translated in order, and each gives its results a tensor or a scalar expression. Outside the body of a
 * structured op ("on the host") a scalar is an expression too, and becomes a symbol only where a size needs one. */
#ifndef TW_MLIR_OPS_TRANSLATE_H
#define TW_MLIR_OPS_TRANSLATE_H

#include "ir/ops/composite.h"
#include "mlir/parse/parse.h"

/* What a value has become: one of the two. */
typedef struct {
    const tw_tensor *tensor;
    const tw_scalar *scalar;
} tw_built;

/* A cf.assert in a body. It takes effect when the body yields. */
typedef struct {
    const tw_scalar *holds;
    const tw_check *check;
} tw_assertion;
typedef TW_LIST(tw_assertion) tw_assertions;

/* What the translations of a file's functions share. */
typedef struct {
    tw_built *values;     /* by slot; one place each is enough, since nothing is recursive */
    tw_map reached;       /* functions that have been translated or inlined */
    tw_map constant_data; /* from an attribute to its elements */
    tw_map blob_mentions; /* from a resource's name to the first attribute that has it */
    tw_map weight_scopes; /* from the key of a named weight to its scope */
    int64_t constant_bytes;
    int op_count;
} tw_file_state;

struct tw_translator {
    tw_context *ctx;
    tw_graph_builder *b;
    const tw_mlir_file *file;
    tw_file_state *shared;
    int depth;
    bool is_in_body;
    const tw_structured *structured; /* the linalg op whose body this is, or NULL */
    tw_assertions assertions;
    tw_map callers;   /* the functions that are being inlined */
    tw_map constants; /* from an attribute to its tensor */
    tw_map stored;    /* from a global to the tw_built that was last stored in it */
};

/* Operands and results */

tw_built tw_built_of(const tw_translator *t, tw_mlir_value value);
tw_built *tw_built_list(tw_translator *t, tw_mlir_values values);
const tw_scalar **tw_scalars_of(tw_translator *t, tw_mlir_values values);
tw_tensor_list tw_tensors_of(tw_translator *t, tw_mlir_values values);
/* The first operand of a group. */
const tw_tensor *tw_tensor_operand(const tw_translator *t, const tw_mlir_op *op, int group);
const tw_scalar *tw_scalar_operand(const tw_translator *t, const tw_mlir_op *op, int group);
static inline const tw_mlir_type *tw_operand_type(const tw_mlir_op *op, int group) {
    return op->groups[group].items[0].type;
}
static inline const tw_mlir_type *tw_result_type(const tw_mlir_op *op) { return op->results.items[0].type; }

/* Each checks the results against the types that the op states. */
void tw_give(tw_translator *t, const tw_mlir_op *op, int count, const tw_built *results);
void tw_give_tensor(tw_translator *t, const tw_mlir_op *op, const tw_tensor *result);
void tw_give_tensors(tw_translator *t, const tw_mlir_op *op, int count, const tw_tensor *const *results);
void tw_give_scalar(tw_translator *t, const tw_mlir_op *op, const tw_scalar *result);

void tw_require_count(tw_translator *t, const tw_mlir_op *op, const char *what, int count, int wanted);
void tw_require_type(tw_translator *t, const tw_mlir_op *op, const tw_mlir_type *type, const tw_mlir_type *wanted);
void tw_require_types(tw_translator *t, const tw_mlir_op *op, const char *what, tw_mlir_values values,
                      tw_mlir_types wanted);
tw_mlir_types tw_types_of(tw_translator *t, tw_mlir_values values);

/* Attributes */

typedef struct {
    const int64_t *items;
    int count;
} tw_integers;

tw_integers tw_integers_of(tw_translator *t, const tw_mlir_op *op, const char *name, const tw_attribute *attribute);
tw_integers tw_need_integers(tw_translator *t, const tw_mlir_op *op, const char *name);
/* The same for a list of distinct dimensions below `rank`. */
tw_integers tw_need_dimensions(tw_translator *t, const tw_mlir_op *op, const char *name, int rank);
int tw_need_dimension(tw_translator *t, const tw_mlir_op *op, const char *name, int rank);
/* A list of constants in which the operands of `group` fill the places of TW_FROM_OPERAND. */
tw_scalar_list tw_need_mixed(tw_translator *t, const tw_mlir_op *op, const char *name, int group);

/* Regions */

/* Translates a region's ops and returns its terminator. Where that is left out, it is one without operands. */
const tw_mlir_op *tw_run_region(tw_translator *t, const tw_mlir_op *op, int number, int count,
                                const tw_built *arguments);
const tw_region *tw_need_region(tw_translator *t, const tw_mlir_op *op, int number);
/* The same for the scalar body of a structured op, which must yield the elements of `like`. */
const tw_scalar **tw_run_body(tw_translator *t, const tw_mlir_op *op, int count, const tw_scalar *const *arguments,
                              tw_mlir_values like);
/* The same as a function that yields one scalar. */
tw_callback tw_region_callback(tw_translator *t, const tw_mlir_op *op, tw_type yielded);
tw_built *tw_built_scalars(tw_translator *t, int count, const tw_scalar *const *scalars);

/* Tensors */

const tw_ix **tw_constant_shape(tw_translator *t, int rank, const int64_t *sizes);
/* A scalar crosses a function's or a block's boundary as a tensor of rank 0. */
const tw_tensor *tw_as_tensor(tw_translator *t, tw_built value);
tw_built tw_from_tensor(tw_translator *t, const tw_tensor *tensor, const tw_mlir_type *type);
const tw_tensor *tw_new_input(tw_translator *t, tw_tensor_kind kind, const tw_mlir_type *type);

/* constant.c */

tw_built tw_constant(tw_translator *t, const tw_mlir_op *op, const tw_attribute *value, const tw_mlir_type *type);
tw_integers tw_dense_integers(tw_translator *t, const tw_mlir_op *op, const tw_attribute *dense);

/* tensor.c: an insert_slice or a parallel_insert_slice, into `destination` in place of its own */

const tw_tensor *tw_insert_slice(tw_translator *t, const tw_mlir_op *op, const tw_tensor *destination);

/* linalg.c */

typedef const tw_scalar *tw_named_body(tw_translator *t, const tw_mlir_op *op, const tw_scalar *const *elements);

/* A linalg op with its ins in group 0 and its outs in group 1. */
typedef struct {
    int loop_count;
    const tw_ix *const *dims;
    const tw_ix_list *maps; /* for each operand */
} tw_linalg_form;

/* `body` is for an op without a region, and may be NULL. */
void tw_translate_linalg(tw_translator *t, const tw_mlir_op *op, tw_linalg_form form, tw_named_body *body);
tw_linalg_form tw_identity_form(tw_translator *t, const tw_mlir_op *op); /* a scalar operand has an empty map */
tw_linalg_form tw_stated_form(tw_translator *t, const tw_mlir_op *op);   /* from `indexing_maps` */

/* func.c */

tw_function *tw_translate_function(tw_context *ctx, const tw_mlir_file *file, tw_file_state *shared,
                                   const tw_mlir_op *function);

/* The rows of each dialect's file: a table that ends with an empty row, or a function that makes them */

extern const tw_op_kind tw_func_ops[], tw_scf_ops[], tw_index_ops[], tw_tensor_ops[], tw_linalg_ops[], tw_softmax_ops[],
    tw_scatter_ops[], tw_sequence_ops[];
void tw_add_arith_ops(tw_context *ctx, tw_op_kinds *kinds);
void tw_add_named_ops(tw_context *ctx, tw_op_kinds *kinds);

#endif
