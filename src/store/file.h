/* What the store's own source files share: the connection, and running SQL on it. */
#ifndef TW_STORE_FILE_H
#define TW_STORE_FILE_H

#include "store/store.h"

#include <pthread.h>
#include <sqlite3.h>

struct tw_store_file {
    char *directory, *path; /* NULL when there is no place for a store */
    int cache_mb;
    pthread_mutex_t lock; /* of the rest */
    pid_t process;        /* that last tried to connect */
    sqlite3 *database;
    bool was_busy; /* the last code was not saved, since another connection held the file */
    tw_error *warning;
};

/* Gives this thread the connection, which is NULL if the store cannot be used. */
sqlite3 *tw_store_lock(tw_store_file *store);
/* Until the connection is taken back, shortens the time that it waits for other connections. */
void tw_store_wait_at_most(tw_store_file *store, int milliseconds);
/* Takes it back. An open transaction is committed if SQLite's `result` is success, and else undone. A failure becomes
 * the store's warning as well as the error. */
tw_status tw_store_unlock(tw_store_file *store, int result, tw_error **error);

typedef int tw_row_reader(sqlite3_stmt *row, void *data); /* anything but SQLITE_OK stops the query */

/* Runs one statement and returns SQLite's result; `database` may be NULL. `types` has a letter for each parameter that
 * follows: s for a string or NULL, i for an int64_t, f for a double, b for a pointer to a tw_binary. */
int tw_sql_query(sqlite3 *database, tw_row_reader *read, void *data, const char *sql, const char *types, ...);
#define tw_sql_run(database, ...) tw_sql_query(database, NULL, NULL, __VA_ARGS__)

#endif
