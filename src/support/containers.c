/* Growing lists, open-addressed maps and text inside a context. */
#include "support/containers.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

void *tw_list_grow(tw_context *ctx, void *items, int count, int *capacity, size_t item_size) {
    if (count < *capacity) return items;
    if (count > INT_MAX / 4) tw_raise_no_memory(ctx);
    *capacity = count ? 2 * count : 4;
    void *larger = tw_alloc(ctx, (size_t)*capacity, item_size);
    if (count) memcpy(larger, items, (size_t)count * item_size);
    return larger;
}

struct tw_map_entry {
    const void *key, *value;
};

static struct tw_map_entry *find_entry(const tw_map *map, const void *key) {
    size_t i = tw_hash_mix(0, (uintptr_t)key) & (map->size - 1);
    while (map->entries[i].key && map->entries[i].key != key) i = (i + 1) & (map->size - 1);
    return &map->entries[i];
}

void *tw_map_get(const tw_map *map, const void *key) { return map->size ? (void *)find_entry(map, key)->value : NULL; }

void tw_map_put(tw_context *ctx, tw_map *map, const void *key, const void *value) {
    if (2 * map->count >= map->size) {
        const tw_map old = *map;
        const size_t size = old.size ? 4 * old.size : 16;
        *map = (tw_map){TW_NEW(ctx, struct tw_map_entry, size), size, old.count};
        for (size_t i = 0; i < old.size; i++)
            if (old.entries[i].key) *find_entry(map, old.entries[i].key) = old.entries[i];
    }
    struct tw_map_entry *entry = find_entry(map, key);
    map->count += !entry->key;
    *entry = (struct tw_map_entry){key, value};
}

bool tw_map_visit(tw_context *ctx, tw_map *map, const void *key) {
    if (tw_map_get(map, key)) return false;
    tw_map_put(ctx, map, key, key);
    return true;
}

static char *extend(tw_context *ctx, tw_text *text, size_t size) {
    if (text->size + size >= text->capacity) {
        text->capacity = text->size ? 2 * (text->size + size) + 1 : size + 1;
        char *larger = TW_NEW(ctx, char, text->capacity);
        if (text->size) memcpy(larger, text->chars, text->size);
        text->chars = larger;
    }
    text->size += size;
    text->chars[text->size] = '\0';
    return text->chars + text->size - size;
}

void tw_text_append(tw_context *ctx, tw_text *text, const char *chars, size_t size) {
    char *end = extend(ctx, text, size);
    if (size) memcpy(end, chars, size);
}

void tw_text_vprintf(tw_context *ctx, tw_text *text, const char *format, va_list arguments) {
    char usual[256]; /* formatting is slow enough that most texts should need it only once */
    va_list again;
    va_copy(again, arguments);
    const size_t size = (size_t)vsnprintf(usual, sizeof usual, format, again);
    va_end(again);
    if (size < sizeof usual)
        tw_text_append(ctx, text, usual, size);
    else
        (void)vsnprintf(extend(ctx, text, size), size + 1, format, arguments);
}

void tw_text_printf(tw_context *ctx, tw_text *text, const char *format, ...) { TW_PRINT_ARGUMENTS(ctx, text, format); }

char *tw_format(tw_context *ctx, const char *format, ...) {
    tw_text text = {0};
    TW_PRINT_ARGUMENTS(ctx, &text, format);
    return text.chars;
}

/* The context's table also holds nodes, so a match is decided by the first word, which no node has. */
typedef struct {
    uint64_t tag;
    const char *text;
} interned_text;

static const uint64_t TEXT_TAG = 0x7478657474786574u;

static bool same_text(const void *node, const void *text) {
    const interned_text *found = node;
    return found->tag == TEXT_TAG && strcmp(found->text, text) == 0;
}

const char *tw_intern_text(tw_context *ctx, const char *text) {
    const uint64_t hash = XXH3_64bits(text, strlen(text));
    const interned_text *found = tw_intern_find(ctx, hash, same_text, text);
    if (found) return found->text;
    interned_text *added = TW_NEW(ctx, interned_text, 1);
    *added = (interned_text){TEXT_TAG, text};
    tw_intern_add(ctx, hash, added);
    return text;
}
