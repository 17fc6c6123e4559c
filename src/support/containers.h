/* Lists, pointer maps and text that live in a context. A zeroed one is empty. */
#ifndef TW_SUPPORT_CONTAINERS_H
#define TW_SUPPORT_CONTAINERS_H

#include "support/context.h"

#define TW_COUNT(array) ((int)(sizeof(array) / sizeof(__typeof__(*(array)))))

#define TW_LIST(type)        \
    struct {                 \
        type *items;         \
        int count, capacity; \
    }

/* Pushing may move the items. `list` is evaluated more than once, `item` once and first. */
#define TW_PUSH(ctx, list, item)                                                                                       \
    do {                                                                                                               \
        __typeof__(*(list).items) tw_pushed = (item);                                                                  \
        (list).items = tw_list_grow(ctx, (list).items, (list).count, &(list).capacity, sizeof(__typeof__(tw_pushed))); \
        (list).items[(list).count++] = tw_pushed;                                                                      \
    } while (0)

/* A loop in which `item` points at each element in turn. The list must not grow meanwhile. */
#define TW_EACH(item, list) \
    for (__typeof__((list).items + 0)(item) = (list).items; (item) && (item) < (list).items + (list).count; (item)++)

void *tw_list_grow(tw_context *ctx, void *items, int count, int *capacity, size_t item_size);

typedef struct {
    struct tw_map_entry *entries;
    size_t size, count;
} tw_map;

void *tw_map_get(const tw_map *map, const void *key); /* NULL when absent */
void tw_map_put(tw_context *ctx, tw_map *map, const void *key, const void *value);
bool tw_map_visit(tw_context *ctx, tw_map *map, const void *key); /* adds `key` to a set; true when it was new */

typedef struct {
    char *chars; /* ends in a NUL once anything has been added */
    size_t size, capacity;
} tw_text;

void tw_text_append(tw_context *ctx, tw_text *text, const char *chars, size_t size);
void tw_text_printf(tw_context *ctx, tw_text *text, const char *format, ...) TW_PRINTF(3);
void tw_text_vprintf(tw_context *ctx, tw_text *text, const char *format, va_list arguments);
char *tw_format(tw_context *ctx, const char *format, ...) TW_PRINTF(2);
/* One pointer for all equal strings, so that they can be the keys of a map. `text` must live as long as `ctx`. */
const char *tw_intern_text(tw_context *ctx, const char *text);

/* In a function whose last named parameter is `format`: tw_text_printf of that and the arguments after it. */
#define TW_PRINT_ARGUMENTS(ctx, text, format)          \
    do {                                               \
        va_list arguments;                             \
        va_start(arguments, format);                   \
        tw_text_vprintf(ctx, text, format, arguments); \
        va_end(arguments);                             \
    } while (0)

static inline int64_t tw_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t tw_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t tw_ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0); }
static inline bool tw_is_power_of_two_in(int n, int least, int most) {
    return n >= least && n <= most && !(n & (n - 1));
}
/* `least` doubled until it reaches `n`, but not beyond `most`. */
static inline int tw_power_of_two_from(int64_t n, int least, int most) {
    while (least < n && least <= most / 2) least *= 2;
    return least;
}
static inline int64_t tw_round_up(int64_t a, int64_t b) { return tw_ceil_div(a, b) * b; }

#endif
