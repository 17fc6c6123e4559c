/* What multiplies a GPU's staged tiles: its FMA units or a matrix instruction. They differ in the layout of the sums,
 * so whatever is done to those afterwards is written once. */
#ifndef TW_LOWER_CONTRACT_MULTIPLIER_H
#define TW_LOWER_CONTRACT_MULTIPLIER_H

#include "lower/contract/pipeline.h"

/* Its fragments are made of cores, 8 rows by 16 bytes of depth, of which each thread of a warp holds one word. */
typedef struct {
    tw_matrix_level level;
    tw_ability ability;
    tw_type type;
    int rows, depth;      /* a warp's instruction has 8 columns, and a warpgroup's as many as the sums */
    const char *name;     /* of the type, in the instruction's text */
    const char *rounding; /* a helper that each word of a warp's fragments goes through, or NULL */
} tw_matrix_instruction;

typedef struct {
    tw_matrix_level level;
    const tw_matrix_instruction *instruction; /* NULL for FMA units */
    tw_type type, sum_type;                   /* of the staged factors, and of the sums */
    bool is_unsigned[2];
    bool has_supplier;          /* a warpgroup that only issues tensor copies; whoever plans the copies says so */
    const tw_scalar *warpgroup; /* of the running thread, at that level */
} tw_multiplier;

/* Finds the multiplier of a level for products of the `count` widened `factors`, of which the first is a left one and
 * the second a right one, and narrows those to its type. Returns why there is none, or NULL. */
const char *tw_find_multiplier(const tw_nest *nest, tw_matrix_level level, int count, tw_factor *factors,
                               tw_multiplier *out);
/* The least depth that it multiplies at a time. */
int tw_slice_depth(const tw_multiplier *m);
/* A factor's tile as the multiplier reads it. */
tw_staged tw_stage_for(const tw_nest *nest, const tw_multiplier *m, const tw_factor *factor, int own, int depth,
                       int stepped);
/* Starts a kernel in which `threads` multiply, and a supplier comes on top. */
tw_kernel_builder tw_start_products(const tw_nest *nest, tw_multiplier *m, int threads);

typedef struct {
    const tw_ix *axes[2]; /* rows and columns */
    const tw_buffer *tile;
} tw_sums;

/* For FMA units. Each thread has `each` rows and columns, of which `adjacent` lie side by side, and `across` threads
 * of a subgroup lie across the columns. */
tw_layout tw_thread_tile_layout(const tw_ix *const axes[2], const int each[2], const int adjacent[2], int across);
/* For a matrix instruction. Each warp has `each` rows and columns, in multiples of 16. */
tw_layout tw_fragment_layout(const tw_multiplier *m, const tw_ix *const axes[2], const int each[2]);
/* How many tiles of 16 rows by 8 columns a warp's fragments have, down and across. */
void tw_count_fragments(const tw_sums *sums, int tiles[2]);
/* Where the running warp's part of a fragment layout starts. */
const tw_ix *tw_warp_origin(tw_kernel_builder *b, const tw_layout *layout, const tw_ix *axis);

typedef struct {
    const tw_sums *sums;
    const tw_staged *factors[2];
    int begin, end;   /* of the depth, in whole slices */
    bool starts_sums; /* what they hold is dropped */
} tw_multiplication;

/* A warpgroup's instruction goes on running until tw_await_products. */
void tw_multiply(tw_kernel_builder *b, const tw_multiplier *m, const tw_multiplication *what);
void tw_multiply_fragments(tw_kernel_builder *b, const tw_multiplier *m, const tw_multiplication *what);
/* Waits for all but the last `pending` multiplications. Uses of the two tiles, which may be NULL, stay on their side of
 * the wait. */
void tw_await_products(tw_kernel_builder *b, const tw_multiplier *m, int pending, const tw_buffer *sums,
                       const tw_buffer *other);
/* Room for `sums` as the left factor of another product, whose depth is their columns; and filling it. */
tw_staged tw_stage_for_sums(tw_kernel_builder *b, const tw_multiplier *m, const tw_sums *sums);
void tw_stage_sums(tw_kernel_builder *b, const tw_multiplier *m, const tw_sums *sums, const tw_staged *stage);

#endif
