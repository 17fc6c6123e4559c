/* The public API: the caller's tensors, ownership, options and refusals. */
#include "support/running.h"

#include <stdlib.h>
#include <string.h>

static const char add[] = "func.func @add(%a: tensor<?x3xf32>, %b: tensor<?x3xf32>) -> tensor<?x3xf32> {\n"
                          "  %c = arith.addf %a, %b : tensor<?x3xf32>\n"
                          "  return %c : tensor<?x3xf32>\n}\n";

static const char swap[] = "func.func @swap(%a: tensor<2xf32>, %b: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>, "
                           "tensor<2xf32>, tensor<2xf32>) {\n"
                           "  %k = arith.constant dense<[7.0, 8.0]> : tensor<2xf32>\n"
                           "  return %b, %a, %k, %b : tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>\n}\n";

static const char weighted[] = "util.global private @w = #stream.parameter.named<\"model\"::\"w\"> : tensor<3xf32>\n"
                               "func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {\n"
                               "  %w = util.global.load @w : tensor<3xf32>\n"
                               "  %y = arith.mulf %x, %w : tensor<3xf32>\n"
                               "  return %y : tensor<3xf32>\n}\n";

static float tens[] = {10, 20, 30, 40, 50, 60}, ones[] = {1, 2, 3, 4, 5, 6};

static void a_text_that_lacks_its_blobs_does_not_compile(void) {
    runner r = parse_program("!t = tensor<3xf32> func.func @main() -> (!t, !t, !t) {\n"
                             "  %a = arith.constant dense_resource<a> : !t\n"
                             "  %b = arith.constant dense_resource<b> : !t\n"
                             "  %c = arith.constant dense_resource<__elided__> : !t\n"
                             "  return %a, %b, %c : !t, !t, !t\n}\n");
    CU_ASSERT_FATAL(open_device(&r, "cpu"));
    REFUSED(tw_compile(r.module, r.device, r.options, &r.program, &last_error), TW_INVALID,
            "'a', a tensor of 3xf32, which was not given; it also lacks b, __elided__@4:23");
    finish_program(&r);
}

static void the_interface_gives_types_and_sizes(void) {
    runner r = parse_program("func.func @f(%a: tensor<?x7xbf16>, %n: index, %m: tensor<2xi1>) -> index {\n"
                             "  return %n : index\n}\n");
    const tw_interface *f = tw_module_interface(r.module);
    CU_ASSERT_STRING_EQUAL(f->name, "f");
    CU_ASSERT_FATAL(f->argument_count == 3 && f->result_count == 1 && f->weight_count == 0);
    CU_ASSERT(f->arguments[0]->sizes[0] == -1 && f->arguments[0]->sizes[1] == 7);
    CU_ASSERT(f->arguments[0]->dtype.code == kDLBfloat && !f->arguments[0]->is_scalar);
    CU_ASSERT(f->arguments[1]->is_scalar && f->arguments[1]->dtype.bits == 64);
    CU_ASSERT(f->arguments[2]->dtype.code == TW_DL_BOOL && f->arguments[2]->bits == 1);
    CU_ASSERT_STRING_EQUAL(f->results[0]->type_name, "index");
    finish_program(&r);
}

static void devices_are_chosen_and_refused_by_name(void) {
    tw_device *device;
    REFUSED(tw_device_open("gpu", NULL, &device, &last_error), TW_INVALID,
            "unknown device 'gpu'; expected auto, cuda[:N], opencl[:N], cpu or ref");
    REFUSED(tw_device_open("cpu:1", NULL, &device, &last_error), TW_INVALID, "unknown device");
    REFUSED(tw_device_open("cuda:", NULL, &device, &last_error), TW_INVALID, "unknown device");
    REFUSED(tw_device_open("cuda:99999999999999999999", NULL, &device, &last_error), TW_UNAVAILABLE, "no device");
    CU_ASSERT_PTR_NULL(device);
    REQUIRE(tw_device_open(NULL, NULL, &device, &last_error));
    const tw_device_info *chosen = tw_device_describe(device);
    CU_ASSERT(strcmp(chosen->id, "cuda:0") == 0 ? !*chosen->note : strncmp(chosen->note, "cuda: ", 6) == 0);
    tw_device_free(device);
}

static void try_strided_tensors(const char *device) {
    runner r = parse_program(add);
    if (!open_device(&r, device)) return;
    compile_program(&r);
    DLTensor a = *FLOATS(tens, 2, 3), b = *FLOATS(ones, 2, 3);
    a.strides = (int64_t[]){1, 2};
    b.strides = (int64_t[]){0, -1};
    b.byte_offset = 3 * sizeof(float);
    set_input(&r, 0, &a);
    set_input(&r, 1, &b);
    run_program(&r);
    RESULT_IS(&r, 0, 14, 33, 52, 24, 43, 62);

    float spaced[12] = {0};
    DLTensor out = *FLOATS(spaced, 2, 3);
    out.strides = (int64_t[]){6, 2};
    REQUIRE(tw_call_set_output(r.call, 0, &out, &last_error));
    run_program(&r);
    const float expected[12] = {14, 0, 33, 0, 52, 0, 24, 0, 43, 0, 62, 0};
    for (int i = 0; i < 12; i++) CU_ASSERT_EQUAL(spaced[i], expected[i]);
    finish_program(&r);
}

static void strides_and_offsets_are_followed_on_the_cpu(void) { try_strided_tensors("cpu"); }
static void strides_and_offsets_are_followed_by_the_reference(void) { try_strided_tensors("ref"); }

/* A result that is taken on the device is the caller's own device buffer. */
static void try_device_tensors(const char *device) {
    runner r = parse_program(add);
    if (!open_device(&r, device)) return;
    compile_program(&r);
    set_input(&r, 0, FLOATS(tens, 2, 3));
    set_input(&r, 1, FLOATS(ones, 2, 3));
    DLManagedTensor *sum, *out;
    REQUIRE(tw_call_start(r.call, &last_error));
    REQUIRE(tw_call_take_result(r.call, 0, TW_ON_DEVICE, &sum, &last_error));
    REQUIRE(tw_call_start(r.call, &last_error));
    REQUIRE(tw_call_take_result(r.call, 0, TW_ON_DEVICE, &out, &last_error));
    CU_ASSERT_EQUAL(sum->dl_tensor.device.device_type, tw_device_describe(r.device)->memory.device_type);

    DLTensor second_row = sum->dl_tensor, evens = sum->dl_tensor, odds = out->dl_tensor;
    second_row.shape = evens.shape = odds.shape = (int64_t[]){1, 3};
    evens.strides = odds.strides = (int64_t[]){6, 2};
    second_row.byte_offset = 3 * sizeof(float);
    odds.byte_offset = sizeof(float);
    set_input(&r, 0, &second_row);
    set_input(&r, 1, &evens);
    REQUIRE(tw_call_set_output(r.call, 0, &odds, &last_error));
    run_program(&r);

    set_input(&r, 0, &out->dl_tensor);
    set_input(&r, 1, &sum->dl_tensor);
    REQUIRE(tw_call_set_output(r.call, 0, NULL, &last_error));
    run_program(&r);
    RESULT_IS(&r, 0, 22, 55 + 22, 66, 88 + 44, 110, 121 + 66);
    finish_program(&r);
    sum->deleter(sum);
    out->deleter(out);
}

static void device_tensors_work_on_the_cpu(void) { try_device_tensors("cpu"); }
static void device_tensors_work_on_opencl(void) { try_device_tensors("opencl"); }
static void device_tensors_work_on_cuda(void) { try_device_tensors("cuda"); }

static void dense_tensors_are_used_in_place_on_the_cpu(void) {
    runner r = start_program(add);
    float out[6];
    set_input(&r, 0, FLOATS(tens, 2, 3));
    set_input(&r, 1, FLOATS(ones, 2, 3));
    REQUIRE(tw_call_set_output(r.call, 0, FLOATS(out, 2, 3), &last_error));
    run_program(&r);
    CU_ASSERT_EQUAL(out[5], 66);
    CU_ASSERT_EQUAL(r.spy->allocations, 0);
    CU_ASSERT_EQUAL(tw_call_statistics(r.call)->kernels, 1);
    finish_program(&r);
}

static void an_input_is_read_anew_and_an_upload_is_not(void) {
    runner r = start_program(add);
    float a[3] = {1, 1, 1}, b[3] = {2, 2, 2};
    set_input(&r, 0, FLOATS(a, 1, 3));
    REQUIRE(tw_call_upload_input(r.call, 1, FLOATS(b, 1, 3), &last_error));
    a[0] = 5;
    b[1] = 100;
    run_program(&r);
    RESULT_IS(&r, 0, 7, 3, 3);
    finish_program(&r);
}

static void an_output_may_overlap_an_input(void) {
    runner r = start_program(add);
    float data[] = {1, 2, 3, 4, 5, 6, 0};
    set_input(&r, 0, FLOATS(data, 2, 3));
    set_input(&r, 1, FLOATS(tens, 2, 3));
    REQUIRE(tw_call_set_output(r.call, 0, FLOATS(data + 1, 2, 3), &last_error));
    run_program(&r);
    for (int i = 1; i < 7; i++) CU_ASSERT_EQUAL(data[i], 11.0f * (float)i);
    finish_program(&r);
}

static void a_result_may_feed_the_next_run(void) {
    runner r = start_program(
        "func.func @f(%a: tensor<2x2xf32>) -> tensor<2x2xf32> {\n"
        "  %e = tensor.empty() : tensor<2x2xf32>\n"
        "  %t = linalg.transpose ins(%a : tensor<2x2xf32>) outs(%e : tensor<2x2xf32>) permutation = [1, 0]\n"
        "  return %t : tensor<2x2xf32>\n}\n");
    set_input(&r, 0, FLOATS(ones, 2, 2));
    for (int i = 0; i < 5; i++) {
        run_program(&r);
        if (i < 4) set_input(&r, 0, host_result(&r, 0));
    }
    RESULT_IS(&r, 0, 1, 3, 2, 4);
    CU_ASSERT_EQUAL(r.spy->allocations, 2);
    finish_program(&r);
}

static void try_fed_input_after_reading_the_next_result(const char *device) {
    runner r = parse_program(add);
    if (!open_device(&r, device)) return;
    compile_program(&r);
    set_input(&r, 0, FLOATS(tens, 1, 3));
    set_input(&r, 1, FLOATS(ones, 1, 3));
    run_program(&r);
    set_input(&r, 0, host_result(&r, 0));
    for (int i = 0; i < 3; i++) {
        run_program(&r);
        RESULT_IS(&r, 0, 12, 24, 36);
    }
    finish_program(&r);
}

static void a_result_that_became_an_input_stays_as_it_was_on_the_cpu(void) {
    try_fed_input_after_reading_the_next_result("cpu");
}

static void a_result_that_became_an_input_stays_as_it_was_on_opencl(void) {
    try_fed_input_after_reading_the_next_result("opencl");
}

static void results_that_lie_in_uploads_may_trade_places(void) {
    runner r = parse_program(swap);
    for (int i = 0; i < 2; i++) REQUIRE(tw_options_donate(r.options, i, &last_error));
    compile_program(&r);
    REQUIRE(tw_call_upload_input(r.call, 0, FLOATS(ones, 2), &last_error));
    REQUIRE(tw_call_upload_input(r.call, 1, FLOATS(tens, 2), &last_error));
    for (int turn = 0; turn < 2; turn++) {
        run_program(&r);
        for (int i = 0; i < 2; i++) set_input(&r, i, host_result(&r, i));
        CU_ASSERT_EQUAL_FATAL(r.spy->releases, 0);
    }
    run_program(&r);
    RESULT_IS(&r, 0, 10, 20);
    RESULT_IS(&r, 1, 1, 2);
    for (int i = 0; i < 2; i++) set_input(&r, i, FLOATS(ones, 2));
    run_program(&r);
    CU_ASSERT_EQUAL(r.spy->releases, 2);
    finish_program(&r);
}

static void results_that_are_arguments_constants_or_repeats_are_values(void) {
    runner r = start_program(swap);
    float a[] = {1, 2}, b[] = {3, 4};
    set_input(&r, 0, FLOATS(a, 2));
    set_input(&r, 1, FLOATS(b, 2));
    run_program(&r);
    b[0] = 30;
    RESULT_IS(&r, 0, 3, 4);
    RESULT_IS(&r, 2, 7, 8);
    RESULT_IS(&r, 3, 3, 4);
    DLManagedTensor *constant;
    REQUIRE(tw_call_take_result(r.call, 2, TW_ON_HOST, &constant, &last_error));
    *(float *)constant->dl_tensor.data = 0;
    constant->deleter(constant);

    REQUIRE(tw_call_set_output(r.call, 0, FLOATS(a, 2), &last_error));
    REQUIRE(tw_call_set_output(r.call, 1, FLOATS(b, 2), &last_error));
    run_program(&r);
    CU_ASSERT(a[0] == 30 && a[1] == 4 && b[0] == 1 && b[1] == 2);
    RESULT_IS(&r, 2, 7, 8);
    RESULT_IS(&r, 3, 30, 4);
    finish_program(&r);
}

static void a_taken_result_outlives_every_handle(void) {
    runner r = start_program(add);
    set_input(&r, 0, FLOATS(tens, 2, 3));
    set_input(&r, 1, FLOATS(ones, 2, 3));
    run_program(&r);
    DLManagedTensor *taken, *again;
    REQUIRE(tw_call_take_result(r.call, 0, TW_ON_HOST, &taken, &last_error));
    REFUSED(tw_call_take_result(r.call, 0, TW_ON_HOST, &again, &last_error), TW_INVALID, "taken");
    set_input(&r, 0, FLOATS(ones, 2, 3));
    run_program(&r);
    finish_program(&r);
    CU_ASSERT(taken->dl_tensor.shape[0] == 2 && taken->dl_tensor.strides[0] == 3);
    CU_ASSERT_EQUAL(((float *)taken->dl_tensor.data)[5], 66);
    taken->deleter(taken);
}

static void taking_each_result_allocates_only_once(void) {
    runner r = start_program(add);
    set_input(&r, 0, FLOATS(tens, 2, 3));
    set_input(&r, 1, FLOATS(ones, 2, 3));
    for (int i = 0; i < 5; i++) {
        DLManagedTensor *taken;
        run_program(&r);
        REQUIRE(tw_call_take_result(r.call, 0, TW_ON_HOST, &taken, &last_error));
        taken->deleter(taken);
    }
    CU_ASSERT_EQUAL(r.spy->allocations, 1);
    finish_program(&r);
}

static void wrong_tensors_are_refused_with_the_cause(void) {
    runner r = start_program(add);
    const DLTensor *result;
    REFUSED(tw_call_set_input(r.call, 0, FLOATS(ones, 3, 2), &last_error), TW_INVALID,
            "argument 0 is ?x3xf32, but the tensor given for it is 3x2xf32");
    REFUSED(tw_call_set_input(r.call, 0, TENSOR(kDLInt, 32, ones, 2, 3), &last_error), TW_INVALID, "2x3xi32");
    REFUSED(tw_call_set_input(r.call, 2, FLOATS(ones, 2, 3), &last_error), TW_INVALID, "no argument 2");
    REFUSED(tw_call_set_input(r.call, 0, FLOATS(NULL, 2, 3), &last_error), TW_INVALID, "no data");
    REFUSED(tw_call_set_input(r.call, 0, FLOATS(ones, INT64_MAX / 2, 3), &last_error), TW_INVALID, "2^48");
    DLTensor remote = *FLOATS(ones, 2, 3), far = remote;
    remote.device.device_type = kDLCUDA;
    far.strides = (int64_t[]){INT64_MAX, 1};
    REFUSED(tw_call_set_input(r.call, 0, &remote, &last_error), TW_INVALID, "cpu cannot reach");
    REFUSED(tw_call_set_input(r.call, 0, &far, &last_error), TW_INVALID, "strides");
    REFUSED(tw_call_result(r.call, 0, TW_ON_HOST, &result, &last_error), TW_INVALID, "no run");

    set_input(&r, 0, FLOATS(ones, 2, 3));
    REFUSED(tw_call_run(r.call, &last_error), TW_INVALID, "argument 1 of @add has no input");
    set_input(&r, 1, FLOATS(ones, 1, 3));
    REFUSED(tw_call_run(r.call, &last_error), TW_INVALID, "2");
    CU_ASSERT_EQUAL(refused_line, 2);
    set_input(&r, 1, FLOATS(ones, 2, 3));
    float small[3] = {0};
    REQUIRE(tw_call_set_output(r.call, 0, FLOATS(small, 1, 3), &last_error));
    REFUSED(tw_call_run(r.call, &last_error), TW_INVALID,
            "result 0 is 2x3xf32, but the tensor given for it is 1x3xf32");
    CU_ASSERT_EQUAL(small[0], 0);
    finish_program(&r);
}

static void wrong_options_are_refused_with_the_cause(void) {
    runner r = parse_program(add);
    REFUSED(tw_options_set_tile_sizes(r.options, 2, (int64_t[]){4, -1}, &last_error), TW_INVALID, "negative");
    REFUSED(tw_options_set_interchange(r.options, 2, (int64_t[]){1, 1}, &last_error), TW_INVALID, "loop 1 twice");
    REFUSED(tw_options_set_schedule(r.options, "map blok=4x4", &last_error), TW_INVALID, "blok");
    CU_ASSERT_FATAL(open_device(&r, "cpu"));
    REQUIRE(tw_options_fix_sizes(r.options, 0, 2, (int64_t[]){2, 4}, &last_error));
    REFUSED(tw_compile(r.module, r.device, r.options, &r.program, &last_error), TW_INVALID, "2x4xf32");
    REQUIRE(tw_options_fix_sizes(r.options, 0, 2, (int64_t[]){2, 3}, &last_error));
    compile_program(&r);
    REFUSED(tw_call_set_input(r.call, 0, FLOATS(ones, 1, 3), &last_error), TW_INVALID, "argument 0 is 2x3xf32");
    tw_program *other;
    REQUIRE(tw_options_donate(r.options, 2, &last_error));
    REFUSED(tw_compile(r.module, r.device, r.options, &other, &last_error), TW_INVALID, "argument 2");
    CU_ASSERT_PTR_NULL(other);
    finish_program(&r);
}

static void a_named_weight_must_be_bound(void) {
    for (const char *const *device = (const char *[]){"cpu", "ref", NULL}; *device; device++) {
        runner r = parse_program(weighted);
        CU_ASSERT_EQUAL_FATAL(tw_module_interface(r.module)->weight_count, 1);
        const char *name = tw_module_interface(r.module)->weights[0]->name;
        CU_ASSERT_FATAL(open_device(&r, *device));
        REFUSED(tw_compile(r.module, r.device, r.options, &r.program, &last_error), TW_INVALID, "needs the weight");
        DLTensor every_other = *FLOATS(tens, 3);
        every_other.strides = (int64_t[]){2};
        REQUIRE(tw_options_bind_weight(r.options, name, &every_other, &last_error));
        compile_program(&r);
        set_input(&r, 0, FLOATS(ones, 3));
        run_program(&r);
        RESULT_IS(&r, 0, 10, 60, 150);
        finish_program(&r);
    }
}

static void source_is_emitted_with_no_device(void) {
    runner r = parse_program(add);
    char *source;
    REQUIRE(tw_emit_source(r.module, "cuda", "sm_90a", NULL, &source, &last_error));
    CU_ASSERT_PTR_NOT_NULL(strstr(source, "__global__"));
    free(source);
    REFUSED(tw_emit_source(r.module, "metal", NULL, NULL, &source, &last_error), TW_INVALID,
            "unknown target 'metal'; expected cuda, opencl or cpu");
    REFUSED(tw_emit_source(r.module, "ref", NULL, NULL, &source, &last_error), TW_INVALID, "no kernels");
    finish_program(&r);
}

TEST_MAIN(TEST(a_text_that_lacks_its_blobs_does_not_compile), TEST(the_interface_gives_types_and_sizes),
          TEST(devices_are_chosen_and_refused_by_name), TEST(strides_and_offsets_are_followed_on_the_cpu),
          TEST(strides_and_offsets_are_followed_by_the_reference), TEST(device_tensors_work_on_the_cpu),
          TEST(device_tensors_work_on_opencl), TEST(device_tensors_work_on_cuda),
          TEST(dense_tensors_are_used_in_place_on_the_cpu), TEST(an_input_is_read_anew_and_an_upload_is_not),
          TEST(an_output_may_overlap_an_input), TEST(a_result_may_feed_the_next_run),
          TEST(a_result_that_became_an_input_stays_as_it_was_on_the_cpu),
          TEST(a_result_that_became_an_input_stays_as_it_was_on_opencl),
          TEST(results_that_lie_in_uploads_may_trade_places),
          TEST(results_that_are_arguments_constants_or_repeats_are_values), TEST(a_taken_result_outlives_every_handle),
          TEST(taking_each_result_allocates_only_once), TEST(wrong_tensors_are_refused_with_the_cause),
          TEST(wrong_options_are_refused_with_the_cause), TEST(a_named_weight_must_be_bound),
          TEST(source_is_emitted_with_no_device))
