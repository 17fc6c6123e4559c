/* The store's cache of compiled code. */
#include "store/file.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <xxhash.h>

/* A hit is written down only when the last one is this old, so that a warm start writes nothing. */
enum { RESTAMP_SECONDS = 3600 };
/* Our own readers are done well within this. One that is not may stay open for hours, and code can be compiled again.
 */
enum { READER_MILLISECONDS = 500 };

static XXH128_canonical_t make_key(const char *compiler, const char *source) {
    XXH128_hash_t parts[] = {XXH3_128bits(compiler, strlen(compiler)), XXH3_128bits(source, strlen(source))};
    XXH128_canonical_t key;
    XXH128_canonicalFromHash(&key, XXH3_128bits(parts, sizeof parts));
    return key;
}

static int64_t checksum(const void *bytes, size_t size) { return (int64_t)XXH3_64bits(bytes, size); }

typedef struct {
    tw_binary binary;
    int64_t id, used;
} cached;

/* SQLite does not notice damage inside a value, and this one is about to be run. */
static int read_cached(sqlite3_stmt *row, void *data) {
    cached *found = data;
    const void *bytes = sqlite3_column_blob(row, 0);
    size_t size = (size_t)sqlite3_column_bytes(row, 0);
    if (!bytes || found->binary.bytes || checksum(bytes, size) != sqlite3_column_int64(row, 1)) return SQLITE_OK;
    *found = (cached){{malloc(size), size}, sqlite3_column_int64(row, 2), sqlite3_column_int64(row, 3)};
    if (found->binary.bytes) memcpy(found->binary.bytes, bytes, size);
    return SQLITE_OK;
}

bool tw_store_find_binary(tw_store_file *store, const char *compiler, const char *source, tw_binary *out) {
    XXH128_canonical_t key = make_key(compiler, source);
    cached found = {0};
    sqlite3 *database = tw_store_lock(store);
    int result = tw_sql_query(database, read_cached, &found,
                              "SELECT bytes, checksum, id, used FROM binaries JOIN images USING(id) WHERE key = ?", "b",
                              &(tw_binary){&key, sizeof key});
    int64_t now = time(NULL);
    tw_store_wait_at_most(store, 0); /* a later hit can write the time as well */
    if (found.binary.bytes && now - found.used > RESTAMP_SECONDS)
        tw_sql_run(database, "UPDATE binaries SET used = ? WHERE id = ?", "ii", now, found.id);
    tw_store_unlock(store, result, NULL);
    *out = found.binary;
    return out->bytes;
}

/* Over the cap, it keeps the newest nine tenths, so that the next few saves have nothing to drop. */
static int evict(sqlite3 *database, int64_t cap) {
    return tw_sql_run(database,
                      "DELETE FROM binaries WHERE id IN (SELECT id FROM"
                      " (SELECT id, sum(size) OVER (ORDER BY used DESC, id DESC) AS kept FROM binaries"
                      "  LIMIT (SELECT iif(total(size) > ?1, -1, 0) FROM binaries))"
                      " WHERE kept > ?1 * 0.9)",
                      "i", cap);
}

void tw_store_save_binary(tw_store_file *store, const char *compiler, const char *source, const tw_binary *binary) {
    int64_t cap = (int64_t)store->cache_mb << 20;
    if ((int64_t)binary->size > cap) return;
    XXH128_canonical_t key = make_key(compiler, source);
    sqlite3 *database = tw_store_lock(store);
    if (store->was_busy) tw_store_wait_at_most(store, 0);
    int result = tw_sql_run(database, "BEGIN IMMEDIATE", "");
    if (!store->was_busy) tw_store_wait_at_most(store, READER_MILLISECONDS);
    if (!result)
        result = tw_sql_run(database, "REPLACE INTO binaries(key, size, used) VALUES(?, ?, ?)", "bii",
                            &(tw_binary){&key, sizeof key}, (int64_t)binary->size, (int64_t)time(NULL));
    if (!result)
        result = tw_sql_run(database, "REPLACE INTO images VALUES(last_insert_rowid(), ?, ?)", "ib",
                            checksum(binary->bytes, binary->size), binary);
    if (!result) result = evict(database, cap);
    if (!result) result = tw_sql_run(database, "COMMIT", "");
    store->was_busy = result == SQLITE_BUSY;
    tw_store_unlock(store, result, NULL);
}

tw_status tw_store_load_code(tw_store_file *store, tw_driver *driver, const char *source, tw_code **out,
                             bool *was_cached, tw_error **error) {
    const tw_backend *backend = driver->backend;
    tw_binary binary = {0};
    bool is_cached = store && tw_store_find_binary(store, driver->compiler, source, &binary) &&
                     !backend->load(driver, &binary, out, NULL);
    free(binary.bytes);
    if (was_cached) *was_cached = is_cached;
    if (is_cached) return TW_OK;

    tw_status status = backend->compile(driver, &driver->architecture, source, &binary, error);
    if (status) return status;
    status = backend->load(driver, &binary, out, error);
    if (!status && store) tw_store_save_binary(store, driver->compiler, source, &binary);
    free(binary.bytes);
    return status;
}
