/* What was tuned is found by a hash of the dispatch. A change to the reader, the simplifier or fusion that moves one of
 * these keys would leave users' records unused, and needs a migration. */
#include "fuse/fuse.h"
#include "runtime/memory/device.h"
#include "runtime/program/tuning_key.h"
#include "support/harness.h"
#include "support/reading.h"
#include "support/scratch.h"

#include <stdio.h>
#include <string.h>

static const char *keys_of(tw_context *ctx, const char *name) {
    tw_driver driver = {.backend = &(tw_backend){.name = "any"}};
    tw_device device = {.driver = &driver};
    const char *source = read_scratch_file(ctx, tw_format(ctx, SOURCE_DIR "/kernels/%s.mlir", name)).chars;
    tw_text keys = {0};
    tw_text_printf(ctx, &keys, "%s", name);
    const tw_function *fused = tw_fuse(ctx, read_text(ctx, source), &(tw_fuse_options){0});
    TW_EACH (step, fused->body.steps) {
        if (!(*step)->dispatch) continue;
        const tw_tuning_key key = tw_tuning_key_of(
            ctx,
            &(tw_schedule_query){.device = &device, .dispatch = (*step)->dispatch, .lowering = &(tw_lower_options){0}});
        tw_text_printf(ctx, &keys, " %s %s", key.structure, key.sizes);
    }
    return keys.chars;
}

/* Each line of the fixture has a workload's name, then its keys. */
static void the_workloads_have_the_keys_of_store_version_1(tw_context *ctx) {
    FILE *fixture = fopen(SOURCE_DIR "/tests/fixtures/tuning-keys-v1.txt", "r");
    CU_ASSERT_PTR_NOT_NULL_FATAL(fixture);
    int count = 0;
    for (char line[512]; fgets(line, sizeof line, fixture); count++) {
        line[strcspn(line, "\n")] = 0;
        const char *keys = keys_of(ctx, tw_format(ctx, "%.*s", (int)strcspn(line, " "), line));
        if (strcmp(keys, line) != 0) printf("%s\n", keys);
        CU_ASSERT_STRING_EQUAL(keys, line);
    }
    (void)fclose(fixture);
    CU_ASSERT(count > 0);
}

TEST_MAIN(CONTEXT_TEST(the_workloads_have_the_keys_of_store_version_1))
