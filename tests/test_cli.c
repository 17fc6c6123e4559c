/* The command line's commands, options, messages and exit statuses. */
#include "support/command.h"

#include <jansson.h>
#include <string.h>

static void write_matmul(void) {
    write_scratch_text("m.mlir",
                       "func.func @main(%a: tensor<20x30xf32>, %b: tensor<30x50xf32>, %c: tensor<20x50xf32>)\n"
                       "    -> tensor<20x50xf32> {\n"
                       "  %d = linalg.matmul ins(%a, %b : tensor<20x30xf32>, tensor<30x50xf32>)\n"
                       "                     outs(%c : tensor<20x50xf32>) -> tensor<20x50xf32>\n"
                       "  return %d : tensor<20x50xf32>\n}\n");
}

static json_t *json_from(const char *command) {
    json_t *object = json_loads(run_shell("%s", command).out, 0, NULL);
    CU_ASSERT_FATAL(json_is_object(object));
    return object;
}

static void help_and_version_go_to_standard_output(void) {
    CU_ASSERT(command_prints("Examples:\n  tilewright run ", "tilewright --help"));
    CU_ASSERT(command_prints("--tile-sizes", "tilewright run --help"));
    CU_ASSERT(command_prints("--repeats", "tilewright help bench"));
    CU_ASSERT(command_prints("tilewright " TW_VERSION "\n", "tilewright --version"));
    CU_ASSERT_EQUAL(run_shell("tilewright").status, 2);
}

static void bad_usage_is_named(void) {
    static const char *const cases[][2] = {
        {"tilewright walk", "no command 'walk'"},
        {"tilewright run", "run needs FILE"},
        {"tilewright run m.mlir n.mlir", "does not expect 'n.mlir'"},
        {"tilewright run m.mlir --frob=1", "run has no option --frob;"},
        {"tilewright run m.mlir -x", "run has no option -x;"},
        {"tilewright tile m.mlir --check", "tile has no option --check;"},
        {"tilewright run m.mlir --device", "--device needs a value"},
        {"tilewright run m.mlir --json=1", "--json takes no value"},
        {"tilewright run m.mlir --tile-sizes 8,,4", "not '8,,4'"},
        {"tilewright run m.mlir --tile-sizes=-1", "not '-1'"},
        {"tilewright run m.mlir --threads 0", "not '0'"},
        {"tilewright run m.mlir --device tpu", "tpu"},
        {"tilewright run m.mlir --function other", "other"},
        {"tilewright run m.mlir --input 20x30xf32", "@main has 3 arguments, but --input gives 1"},
        {"tilewright run missing.mlir", "missing.mlir: No such file"},
        {"tilewright bench m.mlir --time 3days", "not '3days'"},
        {"tilewright emit m.mlir", "needs --target"},
    };
    write_matmul();
    for (int i = 0; i < TW_COUNT(cases); i++) CU_ASSERT(command_fails(2, cases[i][1], cases[i][0]));
}

static void a_missing_device_is_a_device_failure(void) {
    write_matmul();
    CU_ASSERT(command_fails(3, "", "tilewright run m.mlir --device cuda:99"));
}

static void an_error_shows_its_line_with_a_caret(void) {
    write_scratch_text("bad.mlir", "func.func @main(%a: f32) -> f32 {\r\n\treturn %b : f32\r\n}");
    CU_ASSERT(command_fails(2, "bad.mlir:2:9: error: ", "tilewright run bad.mlir"));
    CU_ASSERT(command_fails(2, "\n\treturn %b : f32\n\t       ^\n", "tilewright run bad.mlir"));
    CU_ASSERT(command_fails(2, "<stdin>:2:9: error: ", "cat bad.mlir | tilewright run -"));
    CU_ASSERT(command_fails(2, "\n\treturn %b : f32\n\t       ^\n", "tr -d '\\n' <bad.mlir | tilewright run -"));
}

static void a_huge_line_is_shown_through_a_window(void) {
    const command_result result =
        run_shell("printf 'func.func @f() -> f32 {%%100000s return %%%%b : f32 %%100000s}' '' '' | tilewright run -");
    CU_ASSERT(strlen(result.err) < 500);
    const char *line = strstr(result.err, "\n...");
    CU_ASSERT_PTR_NOT_NULL_FATAL(line);
    const char *below = strchr(line + 1, '\n');
    CU_ASSERT_EQUAL(strchr(below, '^') - below, strstr(line, "%b") - line);
    CU_ASSERT(command_fails(2, "zeros:1:1: error", "truncate --size 50G zeros && (ulimit -t 5; tilewright run zeros)"));
}

static void lost_output_is_an_error(void) {
    write_matmul();
    CU_ASSERT(command_fails(2, "standard output: No space left", "tilewright run m.mlir --device ref >/dev/full"));
    CU_ASSERT(command_fails(2, "standard output: Bad file descriptor", "tilewright run m.mlir --device ref >&-"));
    CU_ASSERT(command_fails(2, "standard output", "tilewright emit m.mlir --target cpu >/dev/full"));
}

static void a_run_needs_no_cache_but_says_when_it_cannot_compile(void) {
    write_matmul();
    const command_result result =
        run_shell("TILEWRIGHT_CACHE_DIR=m.mlir/cache tilewright run m.mlir --device cpu --check");
    CU_ASSERT(result.status == 0 && strstr(result.err, "warning: ") && strstr(result.err, "m.mlir/cache"));
    CU_ASSERT(command_fails(3, "'false' made no code", "CC=false tilewright run m.mlir --device cpu"));
    CU_ASSERT(command_fails(3, "'true' made no code", "CC=true tilewright run m.mlir --device cpu"));
}

static void a_run_that_is_killed_while_it_compiles_leaves_no_file(void) {
    write_matmul();
    write_scratch_text("killing-cc", "cc \"$@\" && kill -KILL $PPID\n");
    const command_result result = run_shell("mkdir tmp; TMPDIR=$PWD/tmp CC='sh killing-cc' tilewright run m.mlir "
                                            "--device cpu; echo $?; ls -A tmp");
    CU_ASSERT_STRING_EQUAL(result.out, "137\n");
}

static void run_says_what_it_did(void) {
    write_matmul();
    const command_result result = run_shell("tilewright run m.mlir --device=cpu --tile-sizes=8,16 --check --input "
                                            "20x30xf32=2 --input 30x50xf32=0.5 --input 20x50xf32=1");
    CU_ASSERT_EQUAL(result.status, 0);
    CU_ASSERT_PTR_NOT_NULL(strstr(result.out, "device   cpu: "));
    CU_ASSERT_PTR_NOT_NULL(strstr(result.out, "linalg.matmul at line 3: 12 workgroups"));
    CU_ASSERT_PTR_NOT_NULL(strstr(result.out, "20x50xf32 = [31, 31, 31, 31, 31, 31, ...] from 31 to 31"));
    CU_ASSERT_PTR_NOT_NULL(strstr(result.out, "check    passed: every element (1000)"));
}

static void run_reports_as_json(void) {
    write_matmul();
    json_t *report = json_from("tilewright run m.mlir --device cpu --tile-sizes 8,16 --json");
    const char *device;
    int kernels, workgroups, temp_bytes;
    CU_ASSERT_FATAL(!json_unpack(report, "{s:s, s:i, s:[i!], s:i}", "device", &device, "kernels", &kernels,
                                 "workgroups", &workgroups, "temp_bytes", &temp_bytes));
    CU_ASSERT_STRING_EQUAL(device, "cpu");
    CU_ASSERT_EQUAL(kernels, 1);
    CU_ASSERT_EQUAL(workgroups, 3 * 4);
    json_decref(report);
}

static void bench_names_its_clock_and_writes_a_timeline(void) {
    write_matmul();
    json_t *report = json_from("tilewright bench m.mlir --device cpu --repeats 2 --caches cold --trace t.json --json");
    const char *clock, *caches, *name, *phase;
    double wall_ms, start, duration, whole;
    CU_ASSERT_FATAL(!json_unpack(report, "{s:s, s:s, s:F}", "clock", &clock, "caches", &caches, "wall_ms", &wall_ms));
    CU_ASSERT(!strcmp(clock, "host") && !strcmp(caches, "cold") && wall_ms > 0);
    json_decref(report);
    json_t *trace = json_from("cat t.json");
    CU_ASSERT_FATAL(!json_unpack(trace, "{s:[{}, {}, {}, {s:F}, {s:s, s:s, s:F, s:F}!]}", "traceEvents", "dur", &whole,
                                 "name", &name, "ph", &phase, "ts", &start, "dur", &duration));
    CU_ASSERT(strstr(name, "matmul_20x") == name && !strcmp(phase, "X") && duration > 0 && start + duration <= whole);
    json_decref(trace);
    CU_ASSERT(command_fails(2, "warm or cold", "tilewright bench m.mlir --caches hot"));
}

static void bench_repeats_as_asked_and_ranks_kernels(void) {
    write_matmul();
    json_t *report = json_from("tilewright bench m.mlir --device cpu --tile-sizes 8,16 --repeats 7 --check --json");
    double median_ms, min_ms, compile_ms;
    int repeats, line, passed;
    CU_ASSERT_FATAL(!json_unpack(report, "{s:F, s:F, s:F, s:i, s:[{s:i}!], s:{s:b}}", "median_ms", &median_ms, "min_ms",
                                 &min_ms, "compile_ms", &compile_ms, "repeats", &repeats, "ranking", "line", &line,
                                 "check", "passed", &passed));
    CU_ASSERT(0 < min_ms && min_ms <= median_ms && compile_ms > 0);
    CU_ASSERT_EQUAL(repeats, 7);
    CU_ASSERT_EQUAL(line, 3);
    CU_ASSERT(passed);
    json_decref(report);
}

static void emit_prints_each_dialect_without_a_device(void) {
    write_matmul();
    CU_ASSERT(command_prints("__kernel", "tilewright emit m.mlir --target opencl"));
    CU_ASSERT(command_prints("", "tilewright emit m.mlir --target cpu -o k.c && cc -fsyntax-only -march=native k.c"));
    CU_ASSERT(command_fails(2, "metal", "tilewright emit m.mlir --target metal"));
}

static void a_tiled_program_gives_the_same_result(void) {
    write_matmul();
    CU_ASSERT(command_prints("scf.for", "tilewright tile m.mlir --tile-sizes 8,16 | tee tiled.mlir"));
    CU_ASSERT(command_prints("--input has no effect", "tilewright tile m.mlir --input 2xf32 2>&1"));
    CU_ASSERT(command_prints("expect   passed", "tilewright run m.mlir --device ref -o y.npy && "
                                                "tilewright run - --device ref --expect y.npy <tiled.mlir"));
}

static void devices_lists_every_backend(void) {
    CU_ASSERT(command_prints("\ncpu ", "tilewright devices"));
    CU_ASSERT(command_prints("\"id\": \"ref\", \"available\": true", "tilewright devices --json"));
}

static void the_manuals_name_every_command_and_option(void) {
    const command_result result =
        run_shell("for command in $(tilewright --help | sed -n '/^Commands:/,/^$/s/^  \\([a-z]*\\) .*/\\1/p'); do\n"
                  "  echo $command; tilewright help $command | grep -o -e '--[a-z][a-z0-9-]*'\n"
                  "done | sort -u >words\n"
                  "for manual in cli.md tilewright.1; do\n"
                  "  tr -d '\\\\' <\"$SOURCE\"/docs/$manual >text\n"
                  "  while read -r word; do grep -qw -e $word text || echo $manual lacks $word; done <words\n"
                  "done\n"
                  "grep -c -x -e run -e --tile-sizes words");
    CU_ASSERT_STRING_EQUAL(result.out, "2\n");
    if (strstr(result.out, "lacks")) printf("%s", result.out);
}

static void completion_offers_commands_options_and_values(void) {
    write_scratch_text("complete", "source \"$SOURCE\"/scripts/tilewright.bash\n"
                                   "COMP_WORDS=(tilewright \"$@\") COMP_CWORD=$#\n"
                                   "_tilewright tilewright \"${COMP_WORDS[-1]}\" \"${COMP_WORDS[-2]}\"\n"
                                   "echo \"<${COMPREPLY[*]}>\"\n");
    CU_ASSERT(command_prints("<explain emit>", "bash complete e"));
    CU_ASSERT(command_prints("<--output>", "bash complete run m.mlir --o"));
    CU_ASSERT(command_prints("<cuda cpu>", "bash complete run --device = c"));
}

TEST_MAIN(TEST(help_and_version_go_to_standard_output), TEST(bad_usage_is_named),
          TEST(a_missing_device_is_a_device_failure), TEST(an_error_shows_its_line_with_a_caret),
          TEST(a_huge_line_is_shown_through_a_window), TEST(lost_output_is_an_error),
          TEST(a_run_needs_no_cache_but_says_when_it_cannot_compile),
          TEST(a_run_that_is_killed_while_it_compiles_leaves_no_file), TEST(run_says_what_it_did),
          TEST(run_reports_as_json), TEST(bench_names_its_clock_and_writes_a_timeline),
          TEST(bench_repeats_as_asked_and_ranks_kernels), TEST(emit_prints_each_dialect_without_a_device),
          TEST(a_tiled_program_gives_the_same_result), TEST(devices_lists_every_backend),
          TEST(the_manuals_name_every_command_and_option), TEST(completion_offers_commands_options_and_values))
