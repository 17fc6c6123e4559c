/* Scratch folders and files. */
#include "support/scratch.h"

#include "support/environment.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

const char *scratch_directory(tw_context *ctx) {
    char *directory = tw_format(ctx, "%s/tilewright-test-XXXXXX", tw_setting("TMPDIR", P_tmpdir));
    if (!mkdtemp(directory)) tw_raise(ctx, TW_INVALID, TW_NOWHERE, "cannot make %s", directory);
    return directory;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

void remove_scratch_directory(const char *directory) { nftw(directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS); }

const char *write_scratch_file(tw_context *ctx, const char *directory, const char *name, const char *text) {
    for (const char *slash = name; (slash = strchr(slash, '/')); slash++)
        mkdir(tw_format(ctx, "%s/%.*s", directory, (int)(slash - name), name), 0700);
    const char *path = tw_format(ctx, "%s/%s", directory, name);
    FILE *file = fopen(path, "w");
    if (!file || fputs(text, file) < 0 || fclose(file)) tw_raise(ctx, TW_INVALID, TW_NOWHERE, "cannot write %s", path);
    return path;
}

tw_text read_scratch_file(tw_context *ctx, const char *path) {
    FILE *file = fopen(path, "r");
    if (!file) tw_raise(ctx, TW_INVALID, TW_NOWHERE, "cannot read %s", path);
    tw_text text = {0};
    char block[4096];
    for (size_t size; (size = fread(block, 1, sizeof block, file));) tw_text_append(ctx, &text, block, size);
    fclose(file);
    return text;
}
