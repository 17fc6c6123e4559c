/* The arena, the table of interned nodes, and the jump back to tw_protect. */
#include "support/context.h"

#include "support/memory.h"

#include <assert.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 16, CHUNK_BYTES = 64 * 1024, FIRST_TABLE_SIZE = 1024, UNCHECKED_BYTES = 4 * TW_MIB };

typedef struct chunk {
    struct chunk *next;
    _Alignas(ALIGNMENT) char bytes[];
} chunk;

typedef struct {
    uint64_t hash;
    const void *node;
} entry;

typedef struct {
    jmp_buf jump;
    tw_error **error;
    tw_loc place;
} handler;

struct tw_context {
    const tw_context *parent;
    chunk *chunks;
    char *next;
    size_t left, unchecked_bytes;
    entry *table;
    size_t table_size, node_count;
    uint32_t last_id;
    handler *handler;
    tw_status raised;
    bool is_literal;
};

tw_context *tw_context_create(const tw_context *parent) {
    tw_context *ctx = calloc(1, sizeof *ctx);
    if (ctx && parent) *ctx = (tw_context){.parent = parent, .last_id = parent->last_id};
    return ctx;
}

void tw_context_free(tw_context *ctx) {
    if (!ctx) return;
    while (ctx->chunks) {
        chunk *first = ctx->chunks;
        ctx->chunks = first->next;
        free(first);
    }
    free(ctx->table);
    free(ctx);
}

tw_status tw_protect(tw_context *ctx, void (*body)(tw_context *, void *), void *data, tw_error **error) {
    handler *outer = ctx->handler;
    handler inner = {.error = error};
    ctx->handler = &inner;
    if (setjmp(inner.jump)) {
        ctx->handler = outer;
        return ctx->raised;
    }
    body(ctx, data);
    ctx->handler = outer;
    return TW_OK;
}

void tw_raise(tw_context *ctx, tw_status status, tw_loc loc, const char *format, ...) {
    assert(ctx->handler);
    if (status == TW_UNSUPPORTED && !loc.line) loc = ctx->handler->place;
    va_list arguments;
    va_start(arguments, format);
    ctx->raised = tw_fail_with(ctx->handler->error, status, loc, format, arguments);
    va_end(arguments);
    longjmp(ctx->handler->jump, 1);
}

void tw_work_at(tw_context *ctx, tw_loc loc) { ctx->handler->place = loc; }

void tw_raise_no_memory(tw_context *ctx) { tw_raise(ctx, TW_NO_MEMORY, TW_NOWHERE, "out of memory"); }

void tw_require_memory(tw_context *ctx, int64_t bytes, tw_loc loc) {
    ctx->unchecked_bytes += (size_t)bytes;
    if (ctx->unchecked_bytes < UNCHECKED_BYTES) return;
    ctx->unchecked_bytes = 0;
    ctx->raised = tw_check_memory(bytes < UNCHECKED_BYTES ? UNCHECKED_BYTES : bytes, loc, ctx->handler->error);
    if (ctx->raised) longjmp(ctx->handler->jump, 1);
}

static char *add_chunk(tw_context *ctx, size_t bytes) {
    tw_require_memory(ctx, (int64_t)bytes, TW_NOWHERE);
    chunk *added = calloc(1, sizeof *added + bytes);
    if (!added) tw_raise_no_memory(ctx);
    added->next = ctx->chunks;
    ctx->chunks = added;
    return added->bytes;
}

void *tw_alloc(tw_context *ctx, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 4) tw_raise_no_memory(ctx);
    bytes = bytes ? (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT : ALIGNMENT;
    if (bytes > CHUNK_BYTES / 4) return add_chunk(ctx, bytes);
    if (bytes > ctx->left) {
        ctx->next = add_chunk(ctx, CHUNK_BYTES);
        ctx->left = CHUNK_BYTES;
    }
    char *start = ctx->next;
    ctx->next += bytes;
    ctx->left -= bytes;
    return start;
}

void *tw_copy(tw_context *ctx, const void *items, size_t count, size_t size) {
    void *copy = tw_alloc(ctx, count, size);
    if (count) memcpy(copy, items, count * size);
    return copy;
}

uint32_t tw_next_id(tw_context *ctx) { return ++ctx->last_id; }

const void *tw_intern_find(const tw_context *ctx, uint64_t hash, bool (*same)(const void *, const void *),
                           const void *key) {
    for (; ctx; ctx = ctx->parent) {
        if (!ctx->table) continue;
        const size_t mask = ctx->table_size - 1;
        for (size_t i = hash & mask; ctx->table[i].node; i = (i + 1) & mask)
            if (ctx->table[i].hash == hash && same(ctx->table[i].node, key)) return ctx->table[i].node;
    }
    return NULL;
}

static void place(entry *table, size_t size, entry added) {
    size_t i = added.hash & (size - 1);
    while (table[i].node) i = (i + 1) & (size - 1);
    table[i] = added;
}

void tw_intern_add(tw_context *ctx, uint64_t hash, const void *node) {
    if (2 * ctx->node_count >= ctx->table_size) {
        const size_t size = ctx->table_size ? 2 * ctx->table_size : FIRST_TABLE_SIZE;
        entry *table = calloc(size, sizeof *table);
        if (!table) tw_raise_no_memory(ctx);
        for (size_t i = 0; i < ctx->table_size; i++)
            if (ctx->table[i].node) place(table, size, ctx->table[i]);
        free(ctx->table);
        ctx->table = table;
        ctx->table_size = size;
    }
    place(ctx->table, ctx->table_size, (entry){hash, node});
    ctx->node_count++;
}

void tw_set_literal(tw_context *ctx, bool is_literal) { ctx->is_literal = is_literal; }
bool tw_is_literal(const tw_context *ctx) { return ctx->is_literal; }
