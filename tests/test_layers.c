/* The tree is laid out as docs/architecture.md says. */
#include "support/harness.h"
#include "support/scratch.h"

#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The row of the page's table in which a folder stands, as an address that grows down the page; NULL if none. */
static const char *row_of(tw_context *ctx, const char *page, const char *path) {
    const int length = (int)strcspn(path, "/");
    const char *in_src = strstr(page, tw_format(ctx, "\n| `src/%.*s` |", length, path));
    const char *in_backends = tw_format(ctx, SOURCE_DIR "/backends/%.*s", length, path);
    return in_src || access(in_backends, F_OK) ? in_src : strstr(page, "\n| `backends` |");
}

static void check_includes(tw_context *ctx, const char *page, const char *file) {
    static const char directive[] = "#include \"";
    const char *own = row_of(ctx, page, strchr(file + strlen(SOURCE_DIR "/"), '/') + 1);
    const bool is_command_line = strstr(file, SOURCE_DIR "/src/cli/");
    CU_ASSERT_PTR_NOT_NULL_FATAL(own);
    for (const char *at = read_scratch_file(ctx, file).chars; (at = strstr(at, directive));) {
        at += strlen(directive);
        const char *name = tw_format(ctx, "%.*s", (int)strcspn(at, "\""), at), *included = row_of(ctx, page, name);
        const bool is_allowed = !included || (included <= own && !is_command_line);
        if (!is_allowed) printf("  %s includes %s\n", file, name);
        CU_ASSERT(is_allowed);
    }
}

static void includes_point_up_the_table_of_folders(tw_context *ctx) {
    const char *page = read_scratch_file(ctx, SOURCE_DIR "/docs/architecture.md").chars;
    glob_t files;
    CU_ASSERT_EQUAL_FATAL(glob(SOURCE_DIR "/{src,backends}/*/*.[ch]", GLOB_BRACE, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++) check_includes(ctx, page, files.gl_pathv[i]);
    globfree(&files);
}

TEST_MAIN(CONTEXT_TEST(includes_point_up_the_table_of_folders))
