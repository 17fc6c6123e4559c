/* A layout says which thread, register and vector lane holds each element of a tile.
 *
 * A tile's axes are variables with constant extents. Each axis is a sum of digits times strides, and each digit is
 * picked by the lane, the register or the thread. A CPU's vector tile, a GPU thread's FMA tile and a tensor-core
 * fragment differ only in these numbers. */
#ifndef TW_KERNEL_LAYOUT_H
#define TW_KERNEL_LAYOUT_H

#include "index/index.h"

typedef enum { TW_LEVEL_LANE, TW_LEVEL_REGISTER, TW_LEVEL_THREAD } tw_level;

typedef struct {
    tw_level level;
    const tw_ix *axis; /* NULL: the threads or lanes that this digit picks hold copies */
    int size, stride;
} tw_digit;

enum { TW_MAX_DIGITS = 16 };

/* Within a level, earlier digits vary faster. There is at most one LANE digit, and its size is the kernel's lanes. */
typedef struct {
    int count;
    tw_digit digits[TW_MAX_DIGITS];
} tw_layout;

/* Adds a digit to `axis`, above those that it has. A size of 1 adds nothing. */
void tw_layout_add(tw_layout *layout, tw_level level, const tw_ix *axis, int size);
int tw_layout_count(const tw_layout *layout, tw_level level);     /* lanes, registers or threads */
int tw_layout_extent(const tw_layout *layout, const tw_ix *axis); /* 1 for an axis that it lacks */
/* The layout of what is left when `axis` is reduced or broadcast. */
tw_layout tw_layout_without(const tw_layout *layout, const tw_ix *axis);
tw_layout tw_layout_without_level(const tw_layout *layout, const tw_ix *axis, tw_level level);
tw_ix_list tw_layout_axes(tw_context *ctx, const tw_layout *layout);
/* What register `number` adds to the coordinate on `axis`. */
int tw_layout_register_part(const tw_layout *layout, const tw_ix *axis, int number);
/* The register that holds what `other_number` of `other` holds, where `other` may have more register digits. */
int tw_layout_matching_register(const tw_layout *layout, const tw_layout *other, int other_number);

#endif
