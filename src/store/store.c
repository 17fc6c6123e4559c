/* The store's file: finding it, opening it, and what to do when it is not as expected. */
#include "store/file.h"

#include "support/environment.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BUSY_MILLISECONDS = 10000, DEFAULT_CACHE_MB = 512 };

/* `binaries` is apart from `images` so that totals and eviction read no code. */
static const char schema[] =
    "BEGIN IMMEDIATE;"
    "CREATE TABLE IF NOT EXISTS binaries(id INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, size INTEGER NOT NULL,"
    "  used INTEGER NOT NULL);"
    "CREATE TABLE IF NOT EXISTS images(id INTEGER PRIMARY KEY REFERENCES binaries ON DELETE CASCADE,"
    "  checksum INTEGER NOT NULL, bytes BLOB NOT NULL);"
    "CREATE TABLE IF NOT EXISTS records(device TEXT, structure TEXT, sizes TEXT, schedule TEXT NOT NULL,"
    "  is_default INTEGER NOT NULL, ms REAL NOT NULL, default_ms REAL NOT NULL,"
    "  PRIMARY KEY(device, structure, sizes)) WITHOUT ROWID;"
    "CREATE TABLE IF NOT EXISTS trials(device TEXT NOT NULL, structure TEXT NOT NULL, sizes TEXT NOT NULL,"
    "  schedule TEXT NOT NULL, outcome TEXT NOT NULL, ms REAL NOT NULL, UNIQUE(device, structure, sizes, schedule));"
    "PRAGMA user_version = 1;"
    "COMMIT";

static void warn(tw_store_file *store, const char *format, ...) TW_PRINTF(2);
static void warn(tw_store_file *store, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (!store->warning) tw_fail_with(&store->warning, TW_UNAVAILABLE, TW_NOWHERE, format, arguments);
    va_end(arguments);
}

static bool is_damage(int result) { return result == SQLITE_CORRUPT || result == SQLITE_NOTADB; }

static void make_directories(char *path) {
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700); /* the store holds code that we run */
        *slash = '/';
    }
}

static void disconnect(tw_store_file *store) {
    sqlite3_close_v2(store->database);
    store->database = NULL;
}

/* Holds the folder's lock, so that of several processes that find the same damage only one moves the file. */
static void set_aside(tw_store_file *store) {
    int folder = open(store->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC), has_moved = 0;
    if (folder >= 0) flock(folder, LOCK_EX);
    sqlite3_file_control(store->database, "main", SQLITE_FCNTL_HAS_MOVED, &has_moved);
    disconnect(store);
    char aside[PATH_MAX];
    snprintf(aside, sizeof aside, "%s.damaged-XXXXXX", store->path);
    int reserved = has_moved ? -1 : mkostemp(aside, O_CLOEXEC);
    const bool is_aside = reserved >= 0 && !rename(store->path, aside);
    if (is_aside)
        warn(store, "the store %s was damaged; it has been moved to %s, and a new one started", store->path, aside);
    else if (!has_moved)
        warn(store, "the store %s is damaged and cannot be moved (%m), so it is not used", store->path);
    if (reserved >= 0 && !is_aside) unlink(aside);
    if (reserved >= 0) close(reserved);
    if (folder >= 0) close(folder);
}

static int read_version(sqlite3 *database, int *version) {
    sqlite3_stmt *query;
    int result = sqlite3_prepare_v2(database, "SELECT user_version FROM pragma_user_version", -1, &query, NULL);
    if (!result && (result = sqlite3_step(query)) == SQLITE_ROW) {
        *version = sqlite3_column_int(query, 0);
        result = SQLITE_OK;
    }
    sqlite3_finalize(query);
    return result;
}

/* A rollback journal works on network file systems and in read-only folders, where a write-ahead log does not.
 * Nothing is synced: the end of a process loses nothing, and what a power cut may damage is only a cache. */
static int prepare_database(tw_store_file *store, int *version) {
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;
    int result = sqlite3_open_v2(store->path, &store->database, flags, NULL);
    if (result) return result;
    sqlite3_busy_timeout(store->database, BUSY_MILLISECONDS);
    result = read_version(store->database, version);
    if (result || *version > TW_STORE_VERSION) return result;
    result = sqlite3_exec(store->database, "PRAGMA foreign_keys = ON; PRAGMA synchronous = OFF", NULL, NULL, NULL);
    return result || *version ? result : sqlite3_exec(store->database, schema, NULL, NULL, NULL);
}

/* Returns true if it is worth trying again. */
static bool try_connecting(tw_store_file *store) {
    int version = 0;
    if (access(store->directory, F_OK)) make_directories(store->path);
    int result = prepare_database(store, &version);
    if (is_damage(result)) {
        set_aside(store);
        return true;
    }
    if (result) {
        int cause = result == SQLITE_CANTOPEN ? sqlite3_system_errno(store->database) : 0;
        warn(store, "cannot open the store %s (%s), so nothing is saved", store->path,
             cause && cause != ENOENT ? strerror(cause) : sqlite3_errstr(result));
    } else if (version > TW_STORE_VERSION) {
        warn(store, "the store %s has version %d, which needs a newer tilewright, so it is not used", store->path,
             version);
    }
    if (result || version > TW_STORE_VERSION) disconnect(store);
    return false;
}

sqlite3 *tw_store_lock(tw_store_file *store) {
    pthread_mutex_lock(&store->lock);
    if (store->process == getpid()) return store->database;
    store->process = getpid();
    disconnect(store); /* a connection must not be used across a fork */
    if (!store->path)
        warn(store, "none of TILEWRIGHT_CACHE_DIR, XDG_CACHE_HOME and HOME is set, so nothing is saved");
    else if (try_connecting(store))
        try_connecting(store);
    return store->database;
}

static tw_status report(tw_store_file *store, int result, tw_error **error) {
    if (!store->database) return tw_fail(error, TW_UNAVAILABLE, "%s", tw_error_message(store->warning));
    if (!result) return TW_OK;
    if (result == SQLITE_NOMEM) return tw_fail_no_memory(error);
    const char *cause = result == SQLITE_READONLY ? "it is read-only" : sqlite3_errstr(result);
    if (is_damage(result)) {
        set_aside(store);
        store->process = 0;
    }
    warn(store, "cannot update the store %s: %s", store->path, cause);
    return tw_fail(error, TW_UNAVAILABLE, "cannot update the store %s: %s", store->path, cause);
}

void tw_store_wait_at_most(tw_store_file *store, int milliseconds) {
    if (store->database) sqlite3_busy_timeout(store->database, milliseconds);
}

tw_status tw_store_unlock(tw_store_file *store, int result, tw_error **error) {
    if (store->database && !sqlite3_get_autocommit(store->database)) {
        if (!result) result = tw_sql_run(store->database, "COMMIT", "");
        if (result) tw_sql_run(store->database, "ROLLBACK", "");
    }
    tw_store_wait_at_most(store, BUSY_MILLISECONDS);
    if (!store->database) warn(store, "the store %s cannot be used", store->path);
    tw_status status = report(store, result, error);
    pthread_mutex_unlock(&store->lock);
    return status;
}

/* Statements */

static int prepare(sqlite3 *database, sqlite3_stmt **out, const char *sql, const char *types, va_list values) {
    *out = NULL;
    int result = database ? sqlite3_prepare_v2(database, sql, -1, out, NULL) : SQLITE_CANTOPEN;
    for (int at = 1; *types && !result; types++, at++) {
        if (*types == 's') result = sqlite3_bind_text(*out, at, va_arg(values, const char *), -1, SQLITE_STATIC);
        if (*types == 'i') result = sqlite3_bind_int64(*out, at, va_arg(values, int64_t));
        if (*types == 'f') result = sqlite3_bind_double(*out, at, va_arg(values, double));
        if (*types == 'b') {
            const tw_binary *blob = va_arg(values, const tw_binary *);
            result = sqlite3_bind_blob64(*out, at, blob->bytes, blob->size, SQLITE_STATIC);
        }
    }
    return result;
}

int tw_sql_query(sqlite3 *database, tw_row_reader *read, void *data, const char *sql, const char *types, ...) {
    va_list values;
    va_start(values, types);
    sqlite3_stmt *statement;
    int result = prepare(database, &statement, sql, types, values);
    va_end(values);
    while (!result && (result = sqlite3_step(statement)) == SQLITE_ROW) result = read ? read(statement, data) : 0;
    sqlite3_finalize(statement);
    return result == SQLITE_DONE ? SQLITE_OK : result;
}

/* The whole store */

tw_store_file *tw_store_open(const char *directory) {
    const char *below = "";
    if (!directory) directory = tw_setting("TILEWRIGHT_CACHE_DIR", NULL);
    if (!directory && (directory = tw_setting("XDG_CACHE_HOME", NULL))) below = "/tilewright";
    if (!directory && (directory = tw_setting("HOME", NULL))) below = "/.cache/tilewright";
    tw_store_file *store = malloc(sizeof *store);
    if (!store) return NULL;
    *store = (tw_store_file){.lock = PTHREAD_MUTEX_INITIALIZER, .cache_mb = DEFAULT_CACHE_MB};
    tw_integer_setting("TILEWRIGHT_CACHE_MB", 0, INT_MAX, &store->cache_mb, &store->warning);
    if (!directory) return store;
    const char *start = *directory == '/' ? "" : "./"; /* or SQLite would take "file:..." for a URI */
    if (asprintf(&store->directory, "%s%s%s", start, directory, below) < 0) store->directory = NULL;
    if (store->directory && asprintf(&store->path, "%s/store.sqlite", store->directory) >= 0) return store;
    store->path = NULL;
    tw_store_close(store);
    return NULL;
}

void tw_store_close(tw_store_file *store) {
    if (!store) return;
    disconnect(store);
    tw_error_free(store->warning);
    free(store->directory);
    free(store->path);
    free(store);
}

const char *tw_store_file_path(const tw_store_file *store) { return store->path; }

const char *tw_store_warning(tw_store_file *store) {
    pthread_mutex_lock(&store->lock);
    const char *warning = store->warning ? tw_error_message(store->warning) : NULL;
    pthread_mutex_unlock(&store->lock);
    return warning;
}

static int read_totals(sqlite3_stmt *row, void *data) {
    tw_store_totals *totals = data;
    int64_t *fields[] = {&totals->records, &totals->trials, &totals->binaries, &totals->binary_bytes};
    for (int i = 0; i < TW_COUNT(fields); i++) *fields[i] = sqlite3_column_int64(row, i);
    return SQLITE_OK;
}

tw_status tw_store_count(tw_store_file *store, tw_store_totals *out, tw_error **error) {
    *out = (tw_store_totals){.path = store->path};
    int result = tw_sql_query(tw_store_lock(store), read_totals, out,
                              "SELECT (SELECT count(*) FROM records), (SELECT count(*) FROM trials), count(*), "
                              "total(size) FROM binaries",
                              "");
    return tw_store_unlock(store, result, error);
}

tw_status tw_store_erase(tw_store_file *store, bool code, bool tuning, tw_error **error) {
    sqlite3 *database = tw_store_lock(store);
    int result = tw_sql_run(database, "BEGIN IMMEDIATE", "");
    if (!result && code) result = tw_sql_run(database, "DELETE FROM binaries", "");
    if (!result && tuning) result = tw_sql_run(database, "DELETE FROM records", "");
    if (!result && tuning) result = tw_sql_run(database, "DELETE FROM trials", "");
    if (!result) result = tw_sql_run(database, "COMMIT", "");
    if (!result) result = tw_sql_run(database, "VACUUM", "");
    return tw_store_unlock(store, result, error);
}
