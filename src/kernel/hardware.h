/* A GPU's matrix instructions and copy units, as records that its backend supplies. The texts are those of INSTRUCTION
 * statements, in the backend's dialect. */
#ifndef TW_KERNEL_HARDWARE_H
#define TW_KERNEL_HARDWARE_H

#include "kernel/build.h"

/* Instructions whose operands lie in the same places, and that are issued in the same way. They read factors from local
 * memory in swizzled lines, and each subgroup holds its sums in strips of TW_STRIP_ROWS. */
typedef struct {
    const char *name;
    tw_matrix_level level;
    /* The layout of the least tile of sums, the fastest digit first, up to one of size 0. Its threads issue together.
     */
    struct tw_sum_digit {
        tw_level level;
        int axis, size; /* 0 for rows, 1 for columns */
    } sums[TW_MAX_DIGITS];
    int slice_words; /* the least depth of a dot, in registers' worth of elements */
    void (*multiply)(tw_kernel_builder *b, const tw_dot *dot);
    /* Rounds sums to the factors' type, in registers that `multiply` takes as its left factor. */
    const tw_buffer *(*hold)(tw_kernel_builder *b, const tw_buffer *sums, const tw_buffer *reused);

    /* The rest is for a family that reads local memory by itself while the threads go on. */

    /* Waits for all but the last `pending` dots. Uses of the two tiles, which may be NULL, stay on their side of that.
     */
    void (*await)(tw_kernel_builder *b, int pending, const tw_buffer *first, const tw_buffer *second);
    const char *publish;   /* lets it see what threads have copied */
    const char *find_team; /* sets $0 to the number of the threads that issue together */
    int most_in_flight;    /* registers of one thread that two dots may take between them, to overlap */
} tw_matrix_family;

enum { TW_STRIP_ROWS = 16 };

struct tw_matrix_instruction {
    const tw_matrix_family *family;
    int generation; /* the backend's own mark */
    tw_type type;   /* of the factors; sums have its wide type */
    int rows, depth;
    const char *spelling; /* of the type */
    bool turns;           /* it also takes a factor whose lines run across the depth */
    const char *rounding; /* the text that cuts the factor $0 short, so that the caller must allow it; or NULL */
};

/* Threads start copies to local memory, and later wait for them in groups. */
struct tw_async_copy {
    const char *name;
    int least_bytes;
    const char *copy;   /* $4 bytes from $1 to $0; zeros unless $2, and nothing unless $3 */
    const char *commit; /* ends a group */
    const char *wait;   /* until at most $0 groups are pending */
};

/* One thread has boxes of a tensor map copied. Each arrival is counted at a barrier in local memory, which is $0. */
struct tw_copy_engine {
    const char *name;
    int stride_bytes;     /* that a map's strides are multiples of */
    int shortest_line;    /* of a box, in bytes */
    int64_t last_index;   /* that a coordinate may have */
    const char *prefetch; /* map $0 */
    const char *init;     /* for $1 arrivals in each phase */
    const char *publish;  /* lets the engine see the barriers */
    const char *expect;   /* $1 more bytes, and arrives */
    const char *copy;     /* the box of map $2 at $3, $4, $5, to $1 */
    const char *retire;   /* orders a thread's own reads of local memory before the engine's later writes */
    const char *arrive;   /* if $1 */
    const char *wait;     /* until the phase with parity $1 has ended */
    /* Starts a role in a kernel of `threads`, of which `producers` only copy and so can give registers away. */
    void (*enter_role)(tw_kernel_builder *b, int threads, int producers, bool produces);
};

#endif
