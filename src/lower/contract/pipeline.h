/* Pipelining: a feed keeps the rings of some staged factors full, ahead of the products that read them.
 *
 * With copies by threads, every thread both fills and reads. With tensor copies a workgroup has two roles: its last
 * warpgroup supplies, the others consume, and a pair of signals (mbarriers) for each slot is all that joins them. */
#ifndef TW_LOWER_CONTRACT_PIPELINE_H
#define TW_LOWER_CONTRACT_PIPELINE_H

#include "lower/contract/staging.h"

enum { TW_WARP = 32, TW_WARPGROUP = 128, TW_MOST_STAGES = 8, TW_SIGNAL_BYTES = 1024 /* with their alignment */ };

/* The most local memory with which two workgroups fit on a unit; the system keeps 1 KiB for each. */
static inline int64_t tw_half_local_bytes(const tw_target *target) { return (target->local_bytes - 1024) / 2; }

typedef struct {
    int count;
    tw_staged *factors;
    int slots;
    bool reads_late; /* a step's tiles are still being read when the next step starts */

    /* Set for each block. */
    tw_span steps;
    const tw_ix *turns_before; /* that the rings have made for earlier blocks; matters only to tensor copies */

    const tw_buffer *signals;
    const tw_ix *number; /* of the current step, from 0 */
} tw_feed;

/* Gives the factors their rings, and tensor maps if `uses_engine`. */
void tw_allocate_feed(const tw_nest *nest, tw_kernel_builder *b, tw_feed *feed, bool uses_engine);
/* The slots of a ring that is filled in that way, in a feed of `slots`. */
int tw_ring_slots(tw_copy_kind kind, int slots);

/* Runs `walk` once for each role. `warpgroup` is the thread's. Without tensor copies there is only a consumer. */
void tw_run_roles(tw_kernel_builder *b, int count, const tw_feed *feeds, const tw_scalar *warpgroup,
                  void (*walk)(void *data, bool supplies), void *data);
/* All that the supplier does for one block, for `count` feeds that have the same steps. */
void tw_supply(tw_kernel_builder *b, int count, const tw_feed *feeds);
/* With a supplier, a consumer may take and hand back the tiles of each step by itself, in order, counting from 0. */
void tw_take_tiles(tw_kernel_builder *b, const tw_feed *feed, const tw_ix *number);
void tw_release_tiles(tw_kernel_builder *b, const tw_feed *feed, const tw_ix *number);

/* A consumer's loop over the steps. Inside it the step's tiles are ready, and tw_refill is called once, at the point
 * where starting the next copies delays the products least. Returns the step. */
const tw_ix *tw_begin_feed(tw_kernel_builder *b, tw_feed *feed);
void tw_refill(tw_kernel_builder *b, const tw_feed *feed);
void tw_end_feed(tw_kernel_builder *b, const tw_feed *feed);

/* Workgroups that stay for many blocks. Each takes `run` adjacent ones at a time, in turn with the others. */
typedef struct {
    const tw_ix *blocks; /* how many there are */
    int run;
    const tw_ix *workgroup; /* a variable */
} tw_rota;

/* Makes the kernel's grid, of up to `most` workgroups; NULL gives one to each run. */
tw_rota tw_plan_rota(tw_kernel_builder *b, const tw_ix *blocks, int run, const tw_ix *most);
/* A loop over the workgroup's blocks. Returns the block's number; *taken is how many came before it. */
const tw_ix *tw_begin_rota(tw_kernel_builder *b, const tw_rota *rota, const tw_ix **taken);
void tw_end_rota(tw_kernel_builder *b);

#endif
