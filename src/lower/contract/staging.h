/* A tile of a product's factor in a GPU's local memory: how it lies there, and how it gets there. */
#ifndef TW_LOWER_CONTRACT_STAGING_H
#define TW_LOWER_CONTRACT_STAGING_H

#include "lower/nest/strategy.h"

enum { TW_OWN, TW_DEPTH }; /* a factor's axes: the product's rows or its columns, and what is summed over */

enum {
    TW_CHUNK_BYTES = 16,   /* of one access to local memory */
    TW_SWIZZLE_BYTES = 128 /* the longest line that is swizzled as one */
};

typedef struct {
    const tw_scalar *value; /* in the type that it is staged in */
    const tw_ix *batch, *loops[2];
} tw_factor;

typedef enum {
    TW_COPY_REGISTERS, /* threads evaluate it, so it may be any value */
    TW_COPY_ASYNC,     /* cp.async: a load, or zeros, in aligned runs of 4 to 16 bytes */
    TW_COPY_TENSOR     /* TMA: a load with regular strides that are multiples of 16 bytes */
} tw_copy_kind;

typedef struct {
    int lead;   /* the axis that is contiguous in global memory */
    int major;  /* and the one that is in local memory */
    int vector; /* elements along `lead` that are copied together */
    tw_copy_kind kind;
} tw_copy_plan;

/* Whether each aligned run of `vector` elements along `axis` is one aligned access, under one guard. */
bool tw_moves_as_one(tw_context *ctx, const tw_factor *factor, int axis, int vector);
/* The fastest copy by threads. Local memory follows global memory's order unless `must_be_depth_major`. */
tw_copy_plan tw_plan_copy(const tw_nest *nest, const tw_factor *factor, bool must_be_depth_major);
/* What keeps the plan from being whole 16-byte asynchronous copies, or NULL. */
const char *tw_why_slow_copy(const tw_nest *nest, const tw_factor *factor, const tw_copy_plan *plan);

typedef struct {
    tw_factor factor;
    tw_copy_plan copy;
    int extents[2];
    int stepped;        /* the axis along which each step takes the next tile */
    bool is_swizzled;   /* for matrix instructions: panels of swizzled lines. Else each line is padded by a chunk */
    bool is_read_async; /* by wgmma, whose swizzle goes by addresses, and which sees stores only after a fence */

    /* Where the workgroup is. `origin` is along the axis that is not stepped. */
    const tw_ix *batch, *origin;
    const tw_ix *turn; /* of the ring: the tile to be read now */

    /* Set by tw_allocate_stage. */
    const tw_buffer *ring;
    int line; /* elements in a panel's line, or a padded line's pitch */

    const tw_buffer *registers; /* a copy in flight; or, with no ring, the tile itself as matrix fragments */
    const tw_ix *offset;        /* in a slot, of the copy in flight */
    int map;                    /* of a tensor copy: the kernel's tensor map, */
    const tw_ix *plane;         /* and its outermost coordinate, in terms of factor.batch */
} tw_staged;

int64_t tw_stage_bytes(const tw_staged *s, int own, int depth); /* of a slot, if it had those extents */
void tw_allocate_stage(tw_kernel_builder *b, tw_staged *s, tw_type type, int slots);
/* Of an element within a slot, and its address in the slot of `turn`. */
const tw_ix *tw_staged_offset(tw_context *ctx, const tw_staged *s, const tw_ix *const at[2]);
const tw_scalar *tw_staged_address(tw_context *ctx, const tw_staged *s, const tw_ix *turn, const tw_ix *const at[2]);

/* Copies by threads. An asynchronous one goes straight to the slot of `turn`, if `is_wanted`. One through registers is
 * fetched, whether wanted or not, and is stored by tw_finish_copy. */
void tw_start_copy(tw_kernel_builder *b, tw_staged *s, const tw_ix *step, const tw_ix *turn,
                   const tw_scalar *is_wanted);
void tw_finish_copy(tw_kernel_builder *b, const tw_staged *s, const tw_ix *turn);

/* Copies by the copy engine, in tensor_copy.c. */

const char *tw_why_not_tensor_copy(const tw_nest *nest, const tw_staged *s);
void tw_add_tensor_map(const tw_nest *nest, tw_kernel_builder *b, tw_staged *s);
/* One thread issues it, and the bytes that arrive are counted at the ADDRESS `signal`. */
void tw_start_tensor_copy(tw_kernel_builder *b, const tw_staged *s, const tw_ix *step, const tw_ix *turn,
                          const tw_scalar *signal);

/* The load that `value` is, under *guard with zero elsewhere; or NULL when it is more than that. */
const tw_scalar *tw_guarded_load(tw_context *ctx, const tw_scalar *value, const tw_scalar **guard);

#endif
