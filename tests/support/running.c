/* The runner and its spy on a device. */
#include "support/running.h"

#include "runtime/run/call.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Thread_local tw_error *last_error;
_Thread_local uint32_t refused_line;

bool failed_with(tw_status status, tw_status expected, const char *text) {
    const char *message = last_error ? tw_error_message(last_error) : "";
    const bool is_right = status == expected && strstr(message, text);
    if (!is_right) printf("  status %d: %s\n", (int)status, message);
    refused_line = last_error ? tw_error_line(last_error) : 0;
    tw_error_free(last_error);
    last_error = NULL;
    return is_right;
}

bool succeeded(tw_status status) { return failed_with(status, TW_OK, ""); }

static spy *spy_of(const tw_driver *driver) { return (spy *)driver->backend; }

static tw_status spy_allocate(const tw_stream *stream, size_t bytes, tw_memory *out, tw_error **error) {
    const tw_status status = spy_of(stream->driver)->real->allocate(stream, bytes, out, error);
    spy_of(stream->driver)->allocations += !status;
    return status;
}

static void spy_release(const tw_stream *stream, tw_memory memory) {
    spy_of(stream->driver)->releases++;
    spy_of(stream->driver)->real->release(stream, memory);
}

static tw_status spy_compile(tw_driver *driver, const tw_architecture *architecture, const char *source, tw_binary *out,
                             tw_error **error) {
    spy_of(driver)->compiles++;
    return spy_of(driver)->real->compile(driver, architecture, source, out, error);
}

static tw_status spy_load(tw_driver *driver, const tw_binary *binary, tw_code **out, tw_error **error) {
    spy_of(driver)->loads++;
    return spy_of(driver)->real->load(driver, binary, out, error);
}

static tw_status spy_launch(const tw_stream *stream, const tw_launch *launch, tw_error **error) {
    spy_of(stream->driver)->launches++;
    return spy_of(stream->driver)->real->launch(stream, launch, error);
}

static tw_status spy_read(const tw_stream *stream, void *to, tw_memory source, size_t offset, size_t bytes,
                          tw_error **error) {
    spy_of(stream->driver)->reads++;
    return spy_of(stream->driver)->real->read(stream, to, source, offset, bytes, error);
}

/* Each test also shows that a device's memory is all released before the device is. */
static void spy_close(tw_driver *driver) {
    spy *s = spy_of(driver);
    CU_ASSERT_EQUAL(s->allocations, s->releases);
    driver->backend = s->real;
    s->real->close(driver);
    free(s);
}

runner parse_program(const char *source) {
    runner r = {0};
    REQUIRE(tw_module_parse(source, strlen(source), NULL, &r.module, &last_error));
    REQUIRE(tw_options_create(&r.options, &last_error));
    return r;
}

bool open_device(runner *r, const char *id) {
    const tw_status status = tw_device_open_for(r->module, id, r->options, &r->device, NULL);
    if (status == TW_UNAVAILABLE) {
        skip_test("its device is not on this machine");
        finish_program(r);
        return false;
    }
    REQUIRE(status);
    tw_driver *driver = r->device->driver;
    if (tw_device_is_reference(r->device)) return true;
    spy *s = r->spy = calloc(1, sizeof *s);
    s->real = driver->backend;
    s->backend = *s->real;
    s->backend.allocate = spy_allocate;
    s->backend.release = spy_release;
    s->backend.compile = spy_compile;
    s->backend.load = spy_load;
    s->backend.launch = spy_launch;
    s->backend.read = spy_read;
    s->backend.close = spy_close;
    driver->backend = &s->backend;
    return true;
}

void compile_program(runner *r) {
    if (!r->device) CU_ASSERT_FATAL(open_device(r, "cpu"));
    REQUIRE(tw_compile(r->module, r->device, r->options, &r->program, &last_error));
    REQUIRE(tw_call_create(r->program, &r->call, &last_error));
}

runner start_program(const char *source) {
    runner r = parse_program(source);
    compile_program(&r);
    return r;
}

/* In the order that tries the handles' hold on each other most. */
void finish_program(runner *r) {
    tw_options_free(r->options);
    tw_module_free(r->module);
    tw_device_free(r->device);
    tw_program_free(r->program);
    tw_call_free(r->call);
    *r = (runner){0};
}

void set_input(const runner *r, int argument, const DLTensor *tensor) {
    REQUIRE(tw_call_set_input(r->call, argument, tensor, &last_error));
}

void run_program(const runner *r) { REQUIRE(tw_call_run(r->call, &last_error)); }

const DLTensor *host_result(const runner *r, int result) {
    const DLTensor *tensor;
    REQUIRE(tw_call_result(r->call, result, TW_ON_HOST, &tensor, &last_error));
    return tensor;
}

bool result_is(const runner *r, int result, int64_t count, const float *expected) {
    const DLTensor *tensor = host_result(r, result);
    int64_t size = 1;
    for (int d = 0; d < tensor->ndim; d++) size *= tensor->shape[d];
    if (size != count) printf("  result %d has %lld elements\n", result, (long long)size);
    const float *found = tensor->data;
    for (int64_t i = 0; size == count && i < count; i++) {
        if (found[i] == expected[i]) continue;
        printf("  result %d has %g at %lld, not %g\n", result, found[i], (long long)i, expected[i]);
        return false;
    }
    return size == count;
}

void set_random_inputs(tw_context *ctx, const runner *r) {
    const tw_interface *interface = &r->program->interface;
    uint64_t state = 1;
    for (int i = 0; i < interface->argument_count; i++) {
        const tw_parameter *argument = interface->arguments[i];
        int64_t *sizes = TW_COPY(ctx, argument->sizes, argument->rank), count = 1;
        for (int d = 0; d < argument->rank; count *= sizes[d++]) sizes[d] = sizes[d] < 0 ? 300 : sizes[d];
        tw_type type;
        CU_ASSERT_FATAL(tw_type_named(argument->type_name, &type));
        void *data = TW_NEW(ctx, int64_t, count);
        for (int64_t j = 0; j < count; j++) {
            const int64_t value = random_between(&state, -64, 64);
            tw_value_store(type, data, j,
                           tw_type_is_float(type) ? (tw_value){.real = (double)value / 64} : (tw_value){value});
        }
        set_input(r, i, &(DLTensor){data, {kDLCPU}, argument->rank, argument->dtype, sizes});
    }
}
