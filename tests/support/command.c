/* Running shell commands in a scratch folder, and judging what they print. */
#include "support/command.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

static char scratch[] = BUILD_DIR "/scratch-XXXXXX";

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void remove_scratch(void) { nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS); }

static FILE *open_scratch(const char *name, const char *mode) {
    static bool exists;
    if (!exists) {
        CU_ASSERT_PTR_NOT_NULL_FATAL(mkdtemp(scratch));
        atexit(remove_scratch);
        setenv("SCRATCH", scratch, 1);
        setenv("SOURCE", SOURCE_DIR, 1);
        setenv("BUILD", BUILD_DIR, 1);
        exists = true;
    }
    char path[sizeof scratch + 256];
    snprintf(path, sizeof path, "%s/%s", scratch, name);
    FILE *file = fopen(path, mode);
    CU_ASSERT_PTR_NOT_NULL_FATAL(file);
    return file;
}

void write_scratch(const char *name, const void *bytes, size_t size) {
    FILE *file = open_scratch(name, "wb");
    CU_ASSERT_EQUAL(fwrite(bytes, 1, size, file), size);
    fclose(file);
}

void write_scratch_text(const char *name, const char *text) { write_scratch(name, text, strlen(text)); }

static const char *read_scratch(const char *name, char **text) {
    FILE *file = open_scratch(name, "rb");
    free(*text);
    *text = NULL;
    size_t capacity = 0;
    const bool is_empty = getdelim(text, &capacity, '\0', file) < 0;
    fclose(file);
    return is_empty ? "" : *text;
}

command_result run_shell(const char *format, ...) {
    FILE *script = open_scratch(".script", "w");
    va_list arguments;
    va_start(arguments, format);
    vfprintf(script, format, arguments);
    va_end(arguments);
    fclose(script);
    const int status = system("cd \"$SCRATCH\" && PATH=\"$BUILD:$PATH\" sh .script </dev/null >.out 2>.err");
    static char *out, *err;
    return (command_result){WEXITSTATUS(status), read_scratch(".out", &out), read_scratch(".err", &err)};
}

static bool shown_unless(bool is_right, const char *command, command_result result) {
    if (!is_right) printf("  $ %s\n%s%s  (exit status %d)\n", command, result.out, result.err, result.status);
    return is_right;
}

bool command_prints(const char *text, const char *command) {
    const command_result result = run_shell("%s", command);
    return shown_unless(result.status == 0 && strstr(result.out, text), command, result);
}

bool command_fails(int status, const char *text, const char *command) {
    const command_result result = run_shell("%s", command);
    const char *error = strstr(result.err, "error: ");
    const bool has_one_error = error && !strstr(error + 1, "error: ");
    return shown_unless(result.status == status && has_one_error && strstr(result.err, text), command, result);
}
