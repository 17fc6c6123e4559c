/* The store's tuning records and trials. */
#include "store/file.h"

typedef struct {
    tw_context *ctx;
    void (*add)(tw_context *, void *reader);
    sqlite3_stmt *row;
    tw_record_list records;
    tw_trial_list trials;
} reader;

static const char *text_at(const reader *r, int column) {
    const unsigned char *text = sqlite3_column_text(r->row, column);
    return tw_format(r->ctx, "%s", text ? (const char *)text : "");
}

static void add_record(tw_context *ctx, void *data) {
    reader *r = data;
    tw_tuning_record record = {.key = {text_at(r, 0), text_at(r, 1), text_at(r, 2)},
                               .schedule = tw_respell_schedule(ctx, text_at(r, 0), text_at(r, 3)),
                               .is_default = sqlite3_column_int(r->row, 4),
                               .ms = sqlite3_column_double(r->row, 5),
                               .default_ms = sqlite3_column_double(r->row, 6)};
    TW_PUSH(ctx, r->records, record);
}

static void add_trial(tw_context *ctx, void *data) {
    reader *r = data;
    tw_tuning_trial trial = {tw_respell_schedule(ctx, text_at(r, 3), text_at(r, 0)), text_at(r, 1),
                             sqlite3_column_double(r->row, 2)};
    TW_PUSH(ctx, r->trials, trial);
}

/* Nothing may be raised through SQLite or past the store's lock. */
static int read_row(sqlite3_stmt *row, void *data) {
    reader *r = data;
    r->row = row;
    return tw_protect(r->ctx, r->add, r, NULL) ? SQLITE_NOMEM : SQLITE_OK;
}

static void read_rows(reader *r, tw_store_file *store, const char *sql, const tw_tuning_key *key) {
    int result = tw_sql_query(tw_store_lock(store), read_row, r, sql, "sss", key->device, key->structure, key->sizes);
    if (tw_store_unlock(store, result, NULL) == TW_NO_MEMORY) tw_raise_no_memory(r->ctx);
}

tw_record_list tw_store_records(tw_context *ctx, tw_store_file *store, const tw_tuning_key *key) {
    reader r = {ctx, add_record};
    read_rows(&r, store,
              tw_format(ctx, "SELECT * FROM records WHERE %s AND %s AND %s ORDER BY device, structure, sizes",
                        key->device ? "device = ?" : "? IS NULL", key->structure ? "structure = ?" : "? IS NULL",
                        key->sizes ? "sizes = ?" : "? IS NULL"),
              key);
    return r.records;
}

tw_trial_list tw_store_trials(tw_context *ctx, tw_store_file *store, const tw_tuning_key *key) {
    reader r = {ctx, add_trial};
    read_rows(&r, store,
              "SELECT schedule, outcome, ms, device FROM trials WHERE device = ? AND structure = ? AND sizes = ? ORDER "
              "BY rowid",
              key);
    return r.trials;
}

static int put_record(sqlite3 *database, const tw_tuning_record *record, bool only_if_faster) {
    return tw_sql_run(database,
                      "INSERT INTO records VALUES(?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT(device, structure, sizes) DO "
                      "UPDATE SET schedule = ?4, is_default = ?5, ms = ?6, default_ms = ?7 WHERE ?6 < ms OR NOT ?8",
                      "ssssiffi", record->key.device, record->key.structure, record->key.sizes, record->schedule,
                      (int64_t)record->is_default, record->ms, record->default_ms, (int64_t)only_if_faster);
}

tw_status tw_store_save_record(tw_store_file *store, const tw_tuning_record *record, tw_error **error) {
    return tw_store_unlock(store, put_record(tw_store_lock(store), record, false), error);
}

tw_status tw_store_save_trial(tw_store_file *store, const tw_tuning_key *key, const tw_tuning_trial *trial,
                              tw_error **error) {
    int result =
        tw_sql_run(tw_store_lock(store),
                   "INSERT INTO trials VALUES(?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT(device, structure, sizes, "
                   "schedule) DO UPDATE SET outcome = ?5, ms = ?6",
                   "sssssf", key->device, key->structure, key->sizes, trial->schedule, trial->outcome, trial->ms);
    return tw_store_unlock(store, result, error);
}

tw_status tw_store_merge_records(tw_store_file *store, tw_record_list records, int *taken, tw_error **error) {
    sqlite3 *database = tw_store_lock(store);
    int result = tw_sql_run(database, "BEGIN IMMEDIATE", "");
    *taken = 0;
    for (int i = 0; i < records.count && !result; i++) {
        result = put_record(database, &records.items[i], true);
        *taken += sqlite3_changes(database);
    }
    return tw_store_unlock(store, result, error);
}
