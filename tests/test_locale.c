/* A host program whose locale writes 1,5 for 1.5 gets the same programs, kernels and JSON as any other. */
#include "support/command.h"
#include "support/running.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

static const char scale[] = "func.func @f(%x: tensor<3xf32>) -> tensor<3xf32> {\n"
                            "  %by = arith.constant dense<1.25e+00> : tensor<3xf32>\n"
                            "  %y = arith.mulf %x, %by : tensor<3xf32>\n"
                            "  return %y : tensor<3xf32>\n}\n";
static const char record[] = "{\"version\": 1, \"device\": \"d\", \"structure\": \"f00d\", \"sizes\": \"8\", "
                             "\"schedule\": \"map\", \"is_default\": false, \"ms\": 1.5, \"default_ms\": 2.25}\n";

typedef struct {
    char *texts[5];
} outputs;

static outputs use_library(void) {
    outputs o = {0};
    runner r = start_program(scale);
    float x[] = {1, 2, 4};
    set_input(&r, 0, FLOATS(x, 3));
    run_program(&r);
    RESULT_IS(&r, 0, 1.25f, 2.5f, 5);
    REQUIRE(tw_emit_mlir(r.module, &o.texts[0], &last_error));
    REQUIRE(tw_emit_tiled_mlir(r.module, NULL, &o.texts[1], &last_error));
    REQUIRE(tw_emit_source(r.module, "cuda", NULL, NULL, &o.texts[2], &last_error));
    REQUIRE(tw_call_explain(r.call, TW_FORMAT_JSON, &o.texts[3], &last_error));
    REQUIRE(tw_store_clear(false, true, &last_error));
    REQUIRE(tw_store_import(record, strlen(record), NULL, &last_error));
    REQUIRE(tw_store_export(&o.texts[4], &last_error));
    finish_program(&r);
    return o;
}

static void a_decimal_comma_changes_nothing(void) {
    if (run_shell("localedef -i de_DE -f ISO-8859-1 ./comma").status) {
        skip_test("the locales package is not installed");
        return;
    }
    setenv("LOCPATH", getenv("SCRATCH"), 1);
    setenv("TILEWRIGHT_CACHE_DIR", getenv("SCRATCH"), 1);
    CU_ASSERT_FATAL(setlocale(LC_NUMERIC, "comma") && *localeconv()->decimal_point == ',');
    const outputs german = use_library();
    setlocale(LC_NUMERIC, "C");
    const outputs plain = use_library();
    for (int i = 0; i < TW_COUNT(plain.texts); i++) {
        CU_ASSERT_STRING_EQUAL(german.texts[i], plain.texts[i]);
        free(german.texts[i]);
        free(plain.texts[i]);
    }
}

TEST_MAIN(TEST(a_decimal_comma_changes_nothing))
