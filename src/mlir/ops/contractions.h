/* Linalg's named ops that reduce: one row each. */
#ifndef TW_MLIR_OPS_CONTRACTIONS_H
#define TW_MLIR_OPS_CONTRACTIONS_H

/* The functions of elements that rows and code refer to. */
typedef enum {
    TW_FN_ADD,
    TW_FN_MUL,
    TW_FN_MAX_SIGNED,
    TW_FN_MIN_SIGNED,
    TW_FN_MAX_UNSIGNED,
    TW_FN_MIN_UNSIGNED,
    TW_FN_SUB,
    TW_FN_RECIPROCAL,
    TW_FN_SQUARE,
    TW_FN_SELECT
} tw_function_id;

/* What each step combines with the output. */
typedef enum {
    TW_BODY_PRODUCT,   /* left * right */
    TW_BODY_QUANTIZED, /* the same, after two more inputs are subtracted from them */
    TW_BODY_POOL       /* left alone */
} tw_contraction_body;

/* Each loop is a letter, and an operand lists its indices. The loops that the output lacks are reductions. In an
 * input, D is d * stride + z * dilation; H is the same of h and y, and W of w and x. */
typedef struct {
    const char *name, *loops, *left, *right, *output;
    tw_contraction_body body;
    tw_function_id combiner;
} tw_contraction;

extern const tw_contraction tw_contractions[];
extern const int tw_contraction_count;

#endif
