/* Ops that stand for several of the graph's, for every front end: softmax, attention, gather, scatter, scan, sort and
 * top-k. Each checks sizes as build.h does. The caller has checked that a dimension is below its tensor's rank. */
#ifndef TW_IR_OPS_COMPOSITE_H
#define TW_IR_OPS_COMPOSITE_H

#include "ir/build/build.h"

/* A function of scalars that an op takes. It may be called any number of times. Without `call` there is none. */
typedef struct {
    const tw_scalar *(*call)(tw_graph_builder *b, int count, const tw_scalar *const *args, void *data);
    void *data;
} tw_callback;

static inline const tw_scalar *tw_call_back(tw_graph_builder *b, tw_callback f, int count,
                                            const tw_scalar *const *args) {
    return f.call(b, count, args, f.data);
}

/* Softmax and attention take floats and work in f32, or in f64 for that type. `type` is the result's. */

const tw_tensor *tw_build_softmax(tw_graph_builder *b, const tw_tensor *x, int dimension, tw_type type);

enum { TW_BROADCAST = -1 }; /* the label of a dimension of size 1 that stands for any */

/* A tensor whose dimensions are labelled with the loops of the whole op. */
typedef struct {
    const tw_tensor *tensor;
    int rank, labels[TW_MAX_RANK];
} tw_labelled;

typedef struct {
    tw_labelled query, key, value;
    tw_labelled mask;   /* may have no tensor; floats are added to the scores, and an integer 0 hides one */
    tw_labelled output; /* a tensor here only states sizes */
    tw_type type;
    const tw_scalar *scale; /* NULL for 1 / sqrt of the query's last size */
    tw_callback adjust;     /* optional: from a scaled score to what the mask meets */
    tw_type score_type;     /* what `adjust` takes and gives */
} tw_attention_op;

/* Labels operands that have their ranks as PyTorch lays them out: batch dimensions, lined up at their ends, then two
 * others. The mask's static sizes of 1 are broadcast. */
void tw_label_attention(tw_graph_builder *b, tw_attention_op *a);
const tw_tensor *tw_build_attention(tw_graph_builder *b, const tw_attention_op *a);

/* Gather and scatter. An index that is out of range is a fault. */

enum { TW_ABSENT = -1 };

/* How a tensor of slices relates to the whole that they come from or go to. The slices and their indices share their
 * leading `batch_rank` dimensions. The indices have one more, their columns, or need none if a slice has one index. */
typedef struct {
    const tw_tensor *whole, *indices;
    int batch_rank;
    int columns[TW_MAX_RANK];    /* for each dimension of the whole, which index gives a slice's start, or TW_ABSENT */
    int slice_dims[TW_MAX_RANK]; /* for each of them, the dimension of the slices that runs along it, or TW_ABSENT */
    bool is_irregular;           /* the indices are not expected to form a grid, so a scatter of many sorts them */
} tw_slicing;

/* `indexed` has the dimension of each column. The caller then fills in `slice_dims`, which are all TW_ABSENT. */
tw_slicing tw_begin_slicing(tw_graph_builder *b, const tw_tensor *whole, const tw_tensor *indices, int batch_rank,
                            int count, const int64_t *indexed);
const tw_tensor *tw_build_gather(tw_graph_builder *b, const tw_slicing *s, int rank, const tw_ix *const *shape);
/* The slices take effect in row-major order, through combine(update, old), or without it by replacing. */
const tw_tensor *tw_build_scatter(tw_graph_builder *b, const tw_slicing *s, const tw_tensor *updates,
                                  tw_callback combine);

/* Scan, through combine(so far, item). It is inclusive if `start` is NULL; else each row begins with its element of
 * `start`, which lacks the scanned dimension, and leaves out its last item. */
const tw_tensor *tw_build_scan(tw_graph_builder *b, const tw_tensor *input, int dimension, const tw_tensor *start,
                               tw_callback combine);
/* The last element of each row of a scan, or that of `start` where a row has fewer than two. */
const tw_tensor *tw_build_scan_end(tw_graph_builder *b, const tw_tensor *scanned, int dimension,
                                   const tw_tensor *start);

/* Sort and top-k are stable. NaN is greatest unless the comparison places it; one that is no order is a fault. */

typedef struct {
    tw_tensor_list tensors; /* of one shape; all are reordered alike */
    int dimension;
    int key_count;      /* how many are compared; with none, the first has integers to put in ascending order */
    tw_callback before; /* an i1, from two elements of each key in turn: whether the first goes before the second */
    bool has_labels;    /* among equals, the one that is smaller in the second tensor goes first */
} tw_ordering;

/* The start of each tensor, within `shape`, once in order. With their whole shape that is a sort. */
tw_tensor_list tw_build_top(tw_graph_builder *b, const tw_ordering *o, const tw_ix *const *shape);
/* The top of one key and its labels, where the two `starts` compete with them and give the results' shape. */
tw_tensor_list tw_build_top_from(tw_graph_builder *b, const tw_ordering *o, const tw_tensor *const *starts);
/* Of one key and its labels, the pair that goes first, by one reduction that starts from the two `starts`. Those lack
 * the dimension, as the two results do. Here NaN is left to the comparison. */
const tw_tensor **tw_build_best(tw_graph_builder *b, const tw_ordering *o, const tw_tensor *const *starts);
/* A tensor shaped as `like` whose elements are their own positions along a dimension: the usual labels. */
const tw_tensor *tw_build_positions(tw_graph_builder *b, const tw_tensor *like, int dimension, tw_type type);

#endif
