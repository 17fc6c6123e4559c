/* The programs in fixtures/reader give what they say they give, however their files are saved or damaged. */
#include "mlir/read.h"
#include "support/harness.h"
#include "support/reading.h"
#include "support/scratch.h"

#include <string.h>

typedef void program_check(tw_context *ctx, const char *text, const char *expected);

static void for_each_in(tw_context *ctx, const char *name, program_check *check) {
    static const char separator[] = "// -----\n", marker[] = "// gives: ";
    char *text = read_scratch_file(ctx, tw_format(ctx, SOURCE_DIR "/tests/fixtures/reader/%s.mlir", name)).chars;
    for (char *next; text; text = next) {
        if ((next = strstr(text, separator))) {
            *next = '\0';
            next += strlen(separator);
        }
        const char *expected = strstr(text, marker);
        CU_ASSERT_PTR_NOT_NULL_FATAL(expected);
        expected += strlen(marker);
        check(ctx, text, tw_format(ctx, "%.*s", (int)strcspn(expected, "\n"), expected));
    }
}

static void for_each_program(tw_context *ctx, program_check *check) {
    static const char *const names[] = {"control_flow", "spellings", "exports"};
    for (int i = 0; i < TW_COUNT(names); i++) for_each_in(ctx, names[i], check);
}

static void every_program_gives_its_results(tw_context *ctx) { for_each_program(ctx, expect_outcome); }

static void expect_when_saved_otherwise(tw_context *ctx, const char *text, const char *expected) {
    static const char *const line_ends[] = {"\r\n", "\r", "\t\n"};
    for (int i = 0; i < TW_COUNT(line_ends); i++) {
        tw_text saved = {0};
        tw_text_printf(ctx, &saved, "\xEF\xBB\xBF");
        for (const char *c = text; c[1]; c++) /* without the last newline */
            tw_text_append(ctx, &saved, *c == '\n' ? line_ends[i] : c, *c == '\n' ? strlen(line_ends[i]) : 1);
        expect_outcome(ctx, saved.chars, expected);
    }
}

static void byte_order_marks_and_line_ends_change_nothing(tw_context *ctx) {
    for_each_program(ctx, expect_when_saved_otherwise);
}

static void read_damaged(tw_context *ctx, void *text) { read_text(ctx, text); }

static void expect_when_damaged(tw_context *ctx, const char *text, const char *expected) {
    (void)expected;
    uint64_t seed = strlen(text);
    const int64_t last = (int64_t)strlen(text) - 1;
    for (int round = 0; round < 60; round++) {
        const int at = (int)random_between(&seed, 0, last), from = (int)random_between(&seed, 0, last);
        const char *rest = round % 4 ? text + tw_min(at + random_between(&seed, 0, 4), last) : "";
        char *damaged = tw_format(ctx, "%.*s%.*s%s", at, text, round % 3, text + from, rest);
        tw_context *scratch = tw_context_create(NULL);
        const tw_status status = tw_protect(scratch, read_damaged, damaged, NULL);
        CU_ASSERT(status == TW_OK || status == TW_INVALID || status == TW_UNSUPPORTED);
        tw_context_free(scratch);
    }
}

static void a_damaged_program_is_read_or_refused(tw_context *ctx) { for_each_program(ctx, expect_when_damaged); }

TEST_MAIN(CONTEXT_TEST(every_program_gives_its_results), CONTEXT_TEST(byte_order_marks_and_line_ends_change_nothing),
          CONTEXT_TEST(a_damaged_program_is_read_or_refused))
