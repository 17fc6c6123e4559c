/* The compiler's memory and its way of failing.
 *
 * A context is an arena plus the table that makes equal expressions one node. Compiler code runs inside tw_protect
 * and fails by tw_raise, which jumps back there; a failed allocation does the same. So that code checks no pointers
 * and frees nothing, and must hold no resource that the context does not own.
 *
 * A child context sees its parent's nodes. The parent must outlive it and make no more nodes, and in return any
 * number of threads may each work in a child of their own. */
#ifndef TW_SUPPORT_CONTEXT_H
#define TW_SUPPORT_CONTEXT_H

#include "support/error.h"

#include <stdbool.h>

typedef struct tw_context tw_context;

tw_context *tw_context_create(const tw_context *parent); /* `parent` may be NULL; returns NULL when out of memory */
void tw_context_free(tw_context *ctx);                   /* accepts NULL */

/* Runs body(ctx, data) and returns TW_OK, or what it raised. Calls may nest. */
tw_status tw_protect(tw_context *ctx, void (*body)(tw_context *, void *), void *data, tw_error **error);
_Noreturn void tw_raise(tw_context *ctx, tw_status status, tw_loc loc, const char *format, ...) TW_PRINTF(4);
_Noreturn void tw_raise_no_memory(tw_context *ctx);
/* Until the body returns, a limit that is met by code that knows no place (TW_UNSUPPORTED at TW_NOWHERE) gets this. */
void tw_work_at(tw_context *ctx, tw_loc loc);

/* Zeroed, aligned to 16 bytes and never NULL. */
void *tw_alloc(tw_context *ctx, size_t count, size_t size) __attribute__((returns_nonnull));
void *tw_copy(tw_context *ctx, const void *items, size_t count, size_t size) __attribute__((returns_nonnull));
#define TW_NEW(ctx, type, count) ((type *)tw_alloc(ctx, (size_t)(count), sizeof(type)))
#define TW_COPY(ctx, items, count) tw_copy(ctx, items, (size_t)(count), sizeof(__typeof__(*(items))))
/* Raises TW_NO_MEMORY if filling that many more bytes would pass the limit of memory.h. tw_alloc does so itself. */
void tw_require_memory(tw_context *ctx, int64_t bytes, tw_loc loc);

/* While this is set, expressions are made as they are written, without simplifying. A child starts without it. */
void tw_set_literal(tw_context *ctx, bool is_literal);
bool tw_is_literal(const tw_context *ctx);

/* A number that no other call on this context or its parents has returned. */
uint32_t tw_next_id(tw_context *ctx);

/* The node added under `hash` for which same(node, key) holds, or NULL. */
const void *tw_intern_find(const tw_context *ctx, uint64_t hash, bool (*same)(const void *, const void *),
                           const void *key);
void tw_intern_add(tw_context *ctx, uint64_t hash, const void *node);

static inline uint64_t tw_hash_mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15u;
    return hash ^ hash >> 29;
}

#endif
