/* The tree is laid out as docs/architecture.md says. */
#include "support/command.h"
#include "support/scratch.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The row of the page's table for a file's folder, as an address that grows down the page; NULL if it has none. */
static const char *row_of(tw_context *ctx, const char *page, const char *file) {
    const int length =
        (int)(strncmp(file, "backends/", strlen("backends/")) ? strrchr(file, '/') - file : strchr(file, '/') - file);
    return strstr(page, tw_format(ctx, "\n| `%.*s` |", length, file));
}

static bool is_command_line(const char *file) { return !strncmp(file, "src/cli/", strlen("src/cli/")); }

static void check_use(tw_context *ctx, const char *page, const char *user, const char *used) {
    const char *own = row_of(ctx, page, user), *other = row_of(ctx, page, used);
    const bool is_allowed = own && other && other <= own && is_command_line(user) == is_command_line(used);
    if (!is_allowed) printf("  %s uses %s\n", user, used);
    CU_ASSERT(is_allowed);
}

static const char *read_page(tw_context *ctx) {
    return read_scratch_file(ctx, SOURCE_DIR "/docs/architecture.md").chars;
}

static void includes_point_up_the_table_of_folders(tw_context *ctx) {
    const char *page = read_page(ctx);
    const command_result found =
        run_shell("cd \"$SOURCE\" && grep -roP --include='*.[ch]' '#include \"\\K[^\"]*\\.h' src backends");
    CU_ASSERT_EQUAL_FATAL(found.status, 0);
    char *rest = tw_format(ctx, "%s", found.out);
    for (char *user; *(user = strsep(&rest, ":"));) {
        const char *name = strsep(&rest, "\n");
        const bool is_in_src = !access(tw_format(ctx, SOURCE_DIR "/src/%s", name), F_OK);
        check_use(ctx, page, user, tw_format(ctx, "%s/%s", is_in_src ? "src" : "backends", name));
    }
}

/* A header may declare what a later folder defines, and anything may call the public API, so the objects are read too.
 */
static void calls_point_up_the_table_of_folders(tw_context *ctx) {
    const char *page = read_page(ctx);
    const command_result found = run_shell(
        "cd '" BUILD_DIR
        "/CMakeFiles/objects.dir' && nm -AgP $(cd \"$SOURCE\" && find src backends -name '*.c' | sed 's/$/.o/') "
        "2>/dev/null | awk '$3 == \"U\" { uses[$1 $2] = $2; next } { home[$2] = $1 } "
        "END { for (use in uses) if (uses[use] ~ /^tw_/) { split(use, parts, \":\"); "
        "print parts[1] \":\" home[uses[use]] uses[use] } }'");
    CU_ASSERT_FATAL(found.status == 0 && *found.out);
    char *rest = tw_format(ctx, "%s", found.out);
    for (char *user; *(user = strsep(&rest, ":"));) check_use(ctx, page, user, strsep(&rest, "\n"));
}

TEST_MAIN(CONTEXT_TEST(includes_point_up_the_table_of_folders), CONTEXT_TEST(calls_point_up_the_table_of_folders))
