#include "kernel/layout.h"

#include <assert.h>

void tw_layout_add(tw_layout *layout, tw_level level, const tw_ix *axis, int size) {
    if (size == 1) return;
    assert(layout->count < TW_MAX_DIGITS);
    const int stride = axis ? tw_layout_extent(layout, axis) : 0;
    layout->digits[layout->count++] = (tw_digit){level, axis, size, stride};
}

int tw_layout_count(const tw_layout *layout, tw_level level) {
    int count = 1;
    for (int i = 0; i < layout->count; i++)
        if (layout->digits[i].level == level) count *= layout->digits[i].size;
    return count;
}

int tw_layout_extent(const tw_layout *layout, const tw_ix *axis) {
    int extent = 1;
    for (int i = 0; i < layout->count; i++)
        if (layout->digits[i].axis == axis)
            extent = (int)tw_max(extent, (int64_t)layout->digits[i].size * layout->digits[i].stride);
    return extent;
}

tw_layout tw_layout_without_level(const tw_layout *layout, const tw_ix *axis, tw_level level) {
    tw_layout left = {0};
    for (int i = 0; i < layout->count; i++) {
        const tw_digit digit = layout->digits[i];
        if (digit.axis != axis || digit.level != level)
            left.digits[left.count++] = digit;
        else if (level == TW_LEVEL_THREAD)
            left.digits[left.count++] = (tw_digit){level, NULL, digit.size, 0};
    }
    return left;
}

tw_layout tw_layout_without(const tw_layout *layout, const tw_ix *axis) {
    tw_layout left = *layout;
    for (tw_level level = TW_LEVEL_LANE; level <= TW_LEVEL_THREAD; level++)
        left = tw_layout_without_level(&left, axis, level);
    return left;
}

tw_ix_list tw_layout_axes(tw_context *ctx, const tw_layout *layout) {
    tw_ix_list axes = {0};
    for (int i = 0; i < layout->count; i++) {
        const tw_ix *axis = layout->digits[i].axis;
        if (axis && !tw_leaves_have((tw_leaves){axes.items, axes.count}, axis)) TW_PUSH(ctx, axes, axis);
    }
    return axes;
}

int tw_layout_register_part(const tw_layout *layout, const tw_ix *axis, int number) {
    int part = 0;
    for (int i = 0; i < layout->count; i++) {
        const tw_digit *digit = &layout->digits[i];
        if (digit->level != TW_LEVEL_REGISTER) continue;
        if (digit->axis == axis) part += number % digit->size * digit->stride;
        number /= digit->size;
    }
    return part;
}

int tw_layout_matching_register(const tw_layout *layout, const tw_layout *other, int other_number) {
    int number = 0, weight = 1;
    for (int i = 0; i < layout->count; i++) {
        const tw_digit *digit = &layout->digits[i];
        if (digit->level != TW_LEVEL_REGISTER) continue;
        number += tw_layout_register_part(other, digit->axis, other_number) / digit->stride % digit->size * weight;
        weight *= digit->size;
    }
    return number;
}
