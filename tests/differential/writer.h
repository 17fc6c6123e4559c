/* Writing MLIR text for random steps: random choices, tensors with known sizes, and common ops. */
#ifndef DIFFERENTIAL_WRITER_H
#define DIFFERENTIAL_WRITER_H

#include "recipe.h"

typedef struct value value;

/* A dynamic size is the index `name`, or else dimension `axis` of the tensor `of`. */
typedef struct {
    int64_t size;
    bool is_dynamic;
    const char *name;
    const value *of;
    int axis;
} dimension;

typedef struct {
    tw_type type;
    int rank;
    dimension dims[MAX_RANK];
} shape;

struct value {
    const char *name, *type; /* as MLIR spells them */
    shape shape;
};

typedef struct {
    const char *name, *type;
    input input;
} argument;

typedef TW_LIST(const char *) words;
typedef TW_LIST(const value *) values;

typedef struct {
    tw_context *ctx;
    const recipe *recipe;
    uint64_t random;
    tw_text body;
    int depth, name_count;
    TW_LIST(argument) arguments;
    values earlier, results; /* of this recipe's steps; of the function */
    bool has_narrow_sum;
} writer;

/* Choices */

int pick(writer *w, int lo, int hi);
bool chance(writer *w, int percent);
#define PICK_FROM(w, array) (array)[pick(w, 0, TW_COUNT(array) - 1)]
void shuffle(writer *w, int count, int *order); /* fills `order` with a permutation */
tw_type pick_type(writer *w);
int64_t element_count(shape s);
bool is_empty(shape s);
bool is_affordable(const writer *w, int64_t elements);
/* Odd, unit, empty, round or dynamic, and small enough to go with `other_elements`. */
dimension pick_dimension(writer *w, int64_t other_elements);
shape pick_shape(writer *w, int rank);
dimension fixed(int64_t size);
shape without_axis(shape s, int axis);
shape with_type(shape s, tw_type type);

/* Text */

#define TEXT(w, ...) tw_format((w)->ctx, __VA_ARGS__)
void line(writer *w, const char *format, ...) TW_PRINTF(2);
const char *new_name(writer *w);
const char *define(writer *w, const char *format, ...) TW_PRINTF(2); /* an op with one result; returns its name */
const char *join(writer *w, words list);
const char *join_numbers(writer *w, const char *prefix, int count, const int *numbers);
const char *identity_map(writer *w, int rank); /* "d0, d1" */
const char *tensor_type(writer *w, shape s);

/* Values */

const value *named_value(writer *w, const char *name, shape s);
/* An op whose text ends with the type of its result. */
const value *define_tensor(writer *w, shape s, const char *format, ...) TW_PRINTF(3);
const value *new_argument(writer *w, shape s);
const value *new_constant(writer *w, shape s);   /* an argument, where a constant will not do */
const value *earlier_or_new(writer *w, shape s); /* with those sizes */
const char *constant(writer *w, tw_type type, double number);
const char *pick_scalar(writer *w, tw_type type); /* a constant or an argument */
const char *index_argument(writer *w, int64_t number);
const char *size_of(writer *w, dimension d);    /* a number if it is static */
const char *size_value(writer *w, dimension d); /* always a name */
/* The size `map` of d0 = `from`, which comes to `size`. */
dimension derived(writer *w, dimension from, const char *map, int64_t size);
const value *empty(writer *w, shape s);
const value *filled(writer *w, shape s, const char *scalar);
const char *convert_scalar(writer *w, const char *name, tw_type from, tw_type to);

/* A linalg.generic: add its operands, open it, write the body from `elements`, and close it. */
typedef struct {
    int loop_count, count, input_count;
    unsigned reductions; /* a bit for each loop */
    const value *operands[6];
    const char *maps[6], *elements[6], *names[6];
} generic;

void add_input(generic *g, const value *v, const char *map);
void add_output(generic *g, const value *v, const char *map);
void open_generic(writer *w, generic *g);
values close_generic(writer *w, const generic *g, const char *const *yields);

/* Steps. Each takes a tensor of any shape and type. */

const value *elementwise(writer *w, const value *x);
const value *named_elementwise(writer *w, const value *x);
const value *mask(writer *w, const value *x);
const value *convert(writer *w, const value *x);
const value *reduce(writer *w, const value *x);
const value *reduce_in_order(writer *w, const value *x);
const value *argmax(writer *w, const value *x);
const value *softmax(writer *w, const value *x);
const value *normalise(writer *w, const value *x);
const value *host_control(writer *w, const value *x);

const value *matmul(writer *w, const value *x);
const value *contract(writer *w, const value *x);
const value *convolve(writer *w, const value *x);
const value *attention(writer *w, const value *x);

const value *transpose(writer *w, const value *x);
const value *broadcast(writer *w, const value *x);
const value *extract_slice(writer *w, const value *x);
const value *insert_slice(writer *w, const value *x);
const value *pad(writer *w, const value *x);
const value *collapse(writer *w, const value *x);
const value *expand(writer *w, const value *x);
const value *pack(writer *w, const value *x);
const value *unpack(writer *w, const value *x);
const value *concat(writer *w, const value *x);
const value *gather(writer *w, const value *x);

/* Parts of steps that others use */

const value *converted(writer *w, const value *x, tw_type type);
const value *as_float(writer *w, const value *x);
const value *with_rank(writer *w, const value *x, int rank);
const value *padded(writer *w, const value *x, const int *low, const int *high);
const value *softmax_along(writer *w, const value *x, int axis);
void note_sum(writer *w, tw_type type);

#endif
