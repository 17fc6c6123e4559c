/* The reference computes many neighbouring elements at once, each in a lane. */
#ifndef TW_REFERENCE_LANES_H
#define TW_REFERENCE_LANES_H

#include "support/containers.h"

enum { TW_LANES = 64 };
typedef uint64_t tw_lanes; /* a bit for each */
#define TW_ALL_LANES UINT64_MAX

static inline int tw_first_lane(tw_lanes lanes) { return __builtin_ctzll(lanes); }
static inline int tw_lane_end(tw_lanes lanes) { return TW_LANES - __builtin_clzll(lanes); }
static inline tw_lanes tw_first_lanes(int64_t count) { return TW_ALL_LANES >> (TW_LANES - tw_min(count, TW_LANES)); }

#define TW_EACH_LANE(lane, lanes)                                                  \
    for (tw_lanes tw_left = (lanes), (lane) = 0; tw_left; tw_left >>= 1, (lane)++) \
        if (tw_left & 1)

/* Where computing a few lanes too many does no harm, a loop over whole groups is one that compilers vectorise. */
enum { TW_LANE_GROUP = 4 };
#define TW_EACH_LANE_BELOW(lane, end)                                   \
    for (int tw_group = 0; tw_group < (end); tw_group += TW_LANE_GROUP) \
        for (int tw_member = 0, (lane) = tw_group; tw_member < TW_LANE_GROUP; tw_member++, (lane)++)

#endif
