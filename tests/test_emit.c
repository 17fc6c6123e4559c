/* Printed kernels do what their statements say: accesses, masks, folds, faults and lane operations, in every form. */
#include "support/kernels.h"

#include <stdio.h>
#include <string.h>

enum { ITEMS = 64, SIZE = 37, TABLE = 3 * SIZE };

/* One kernel holds many probes, since compiling is what takes time. Item i of a probe's output must be expect(i). */
typedef struct {
    const char *name;
    const tw_buffer *output;
    int64_t (*expect)(int64_t);
} probe;

typedef struct {
    test_kernel *k;
    tw_context *ctx;
    const tw_ix *i, *size; /* the item, and SIZE as a symbol */
    tw_body *body;
    TW_LIST(probe) probes;
} fixture;

static fixture *new_fixture(tw_context *ctx, kernel_form form) {
    fixture *f = TW_NEW(ctx, fixture, 1);
    test_kernel *k = new_kernel(ctx, form, ITEMS);
    *f = (fixture){k, ctx, k->item, add_symbol(k, SIZE, 0, TW_MAX_SIZE), &k->kernel.body};
    return f;
}

static const tw_ix *number(fixture *f, int64_t value) { return tw_ix_const(f->ctx, value); }
static const tw_scalar *integer(fixture *f, int64_t value) { return tw_scalar_int(f->ctx, TW_I64, value); }
static const tw_scalar *value_of(fixture *f, const tw_ix *e) { return tw_scalar_index(f->ctx, TW_I64, e); }
static const tw_scalar *in_range(fixture *f) { return tw_test_less(f->ctx, f->i, f->size); }

static const tw_ix *line(fixture *f, const tw_ix *x, int64_t factor, int64_t constant) {
    return tw_ix_plus(f->ctx, tw_ix_times(f->ctx, x, factor), constant);
}

static const tw_scalar *plus(fixture *f, const tw_scalar *a, const tw_scalar *b) {
    return tw_scalar_binary(f->ctx, TW_OP_ADDI, a, b);
}

/* Each element is its own position. */
static const tw_buffer *counting(fixture *f, tw_type type, int64_t size) {
    const tw_buffer *buffer = add_global(f->k, type, size, false);
    for (int64_t i = 0; i < size; i++)
        set_element(f->k, buffer, i, tw_type_is_float(type) ? (tw_value){.real = (double)i} : (tw_value){.integer = i});
    return buffer;
}

static const tw_buffer *add_output(fixture *f, const char *name, tw_type type, int64_t size,
                                   int64_t (*expect)(int64_t)) {
    const tw_buffer *output = add_global(f->k, type, size, true);
    TW_PUSH(f->ctx, f->probes, ((probe){name, output, expect}));
    return output;
}

static void add_probe(fixture *f, const char *name, const tw_scalar *value, int64_t (*expect)(int64_t)) {
    add_set(f->k, f->body, add_output(f, name, value->type, ITEMS, expect), f->i, NULL, value);
}

static bool check_probes(fixture *f) {
    if (!run_kernel(f->k)) return false;
    TW_EACH (p, f->probes) {
        const tw_type type = p->output->type;
        const int64_t size = (int64_t)f->k->bytes.items[p->output->number] / tw_type_size(type);
        bool agrees = true;
        for (int64_t i = 0; i < size && agrees; i++) {
            const tw_value value = element_of(f->k, p->output, i);
            const double got = tw_type_is_float(type) ? value.real : (double)value.integer;
            agrees = got == (double)p->expect(i);
            if (!agrees)
                printf("%s of %s on %s with %d lanes: element %d is %g, not %g\n", p->name, tw_type_name(type),
                       f->k->form.backend, f->k->form.lanes, (int)i, got, (double)p->expect(i));
        }
        CU_ASSERT(agrees);
    }
    return true;
}

/* Accesses. The buffers end where the last lane that is switched on does. */

static int64_t same(int64_t i) { return i; }
static int64_t cut(int64_t i) { return i < SIZE ? i : 0; }
static int64_t cut_even(int64_t i) { return i < SIZE ? 2 * i : 9; }
static int64_t cut_reversed(int64_t i) { return i < SIZE ? SIZE - 1 - i : 0; }
static int64_t cut_thirds(int64_t i) { return 3 * cut(i); }
static int64_t even(int64_t i) { return 2 * i; }
static int64_t reversed(int64_t i) { return ITEMS - 1 - i; }
static int64_t spread_out(int64_t i) { return i % 3 ? 0 : i / 3; }
static int64_t first_if_in_range(int64_t i) { return i < SIZE ? 5 : 0; }

static const tw_scalar *guarded(fixture *f, const tw_scalar *value, int64_t otherwise) {
    const bool is_float = tw_type_is_float(value->type);
    const tw_value other = is_float ? (tw_value){.real = (double)otherwise} : (tw_value){.integer = otherwise};
    return tw_scalar_if(f->ctx, in_range(f), value, tw_scalar_const(f->ctx, value->type, other));
}

static void add_access_probes(fixture *f, tw_type type) {
    test_kernel *k = f->k;
    const tw_buffer *row = counting(f, type, SIZE), *pairs = counting(f, type, 2 * SIZE - 1);
    const tw_buffer *table = counting(f, type, TABLE - 2), *full = counting(f, type, 2 * ITEMS - 1);
    add_probe(f, "masked load", guarded(f, load_of(k, row, f->i), 0), cut);
    add_probe(f, "masked even load", guarded(f, load_of(k, pairs, line(f, f->i, 2, 0)), 9), cut_even);
    add_probe(f, "masked reversed load", guarded(f, load_of(k, row, line(f, f->i, -1, SIZE - 1)), 0), cut_reversed);
    add_probe(f, "masked gather", guarded(f, load_of(k, table, line(f, f->i, 3, 0)), 0), cut_thirds);
    add_probe(f, "uniform load under lanes", guarded(f, load_of(k, row, number(f, 5)), 0), first_if_in_range);
    add_probe(f, "even load", load_of(k, full, line(f, f->i, 2, 0)), even);
    add_probe(f, "reversed load", load_of(k, full, line(f, f->i, -1, ITEMS - 1)), reversed);
    add_set(k, f->body, add_output(f, "masked store", type, SIZE, same), f->i, in_range(f), load_of(k, row, f->i));
    add_set(k, f->body, add_output(f, "masked scatter", type, TABLE - 2, spread_out), line(f, f->i, 3, 0), in_range(f),
            load_of(k, row, f->i));
    add_set(k, f->body, add_output(f, "streaming store", type, ITEMS, same), f->i, NULL, load_of(k, full, f->i))
        ->is_streaming = true;
}

/* Indices, folds and faults */

static int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0); }
static int64_t divided(int64_t i) { return floor_div(i - 20, 7) + 100 * floor_div(i - 40, SIZE); }
static int64_t wrapped(int64_t i) { return (i + 8) % 7 + 100 * ((i + 34) % SIZE); }
static int64_t far_apart(int64_t i) { return (i << 33) / 5; }
static int64_t triangle(int64_t i) { return cut(i) * (cut(i) - 1) / 2; }
static int64_t squares(int64_t i) { return SIZE * (SIZE * (SIZE - 1) / 2 + i); }
static int64_t fibonacci(int64_t i) { return i < 2 ? i : fibonacci(i - 1) + fibonacci(i - 2); }
static int64_t small_fibonacci(int64_t i) { return fibonacci(i % 8); }
static int64_t steps_to_reach(int64_t i) { return tw_min(tw_ceil_div(i, 3), 12); }
static int64_t zero(int64_t i) { return (void)i, 0; }

static const tw_scalar *sum_over(fixture *f, const tw_ix *var, const tw_scalar *term) {
    const tw_ix *token = tw_fold_token(f->ctx);
    const tw_scalar *init = integer(f, 0), *update = plus(f, tw_scalar_carried(f->ctx, TW_I64, token, 0), term);
    return tw_scalar_fold(f->ctx, &(tw_fold){token, 1, 1, &var, &init, &update}, 0);
}

static void add_index_probes(fixture *f) {
    tw_context *ctx = f->ctx;
    const tw_ix *a = line(f, f->i, 1, -20), *b = line(f, f->i, 1, -40), *seven = number(f, 7);
    const tw_ix *quotients = tw_ix_add(ctx, tw_ix_div(ctx, a, seven), line(f, tw_ix_div(ctx, b, f->size), 100, 0));
    const tw_ix *remainders = tw_ix_add(ctx, tw_ix_mod(ctx, a, seven), line(f, tw_ix_mod(ctx, b, f->size), 100, 0));
    add_probe(f, "floor division", value_of(f, quotients), divided);
    add_probe(f, "modulo", value_of(f, remainders), wrapped);
    add_probe(f, "wide index", value_of(f, tw_ix_div(ctx, line(f, f->i, INT64_C(1) << 33, 0), number(f, 5))),
              far_apart);
    const tw_ix *none = add_symbol(f->k, 0, 0, TW_MAX_SIZE);
    const tw_scalar *never = tw_test_less(ctx, f->i, none);
    add_probe(f, "masked division by 0",
              tw_scalar_if(ctx, never, value_of(f, tw_ix_div(ctx, f->i, none)), integer(f, 0)), zero);
    const tw_scalar *outside = load_of(f->k, counting(f, TW_I64, 1), number(f, 1));
    add_probe(f, "empty fold", sum_over(f, tw_ix_var(ctx, none), outside), zero);
}

static void add_fold_probes(fixture *f) {
    tw_context *ctx = f->ctx;
    const tw_buffer *row = counting(f, TW_I64, SIZE);
    const tw_ix *up_to = tw_ix_var(ctx, tw_scalar_to_ix(ctx, load_of(f->k, row, f->i))), *j = tw_ix_var(ctx, f->size);
    add_probe(f, "extent from data", guarded(f, sum_over(f, up_to, load_of(f->k, row, up_to)), 0), triangle);

    /* The inner fold hides the outer one's variable, and its guard keeps it from being moved out. */
    const tw_scalar *term = load_of(f->k, row, j), *is_small = tw_scalar_binary(ctx, TW_OP_SLT, term, integer(f, SIZE));
    const tw_scalar *inner = tw_scalar_if(ctx, is_small, sum_over(f, j, term), integer(f, 0));
    add_probe(f, "nested folds", sum_over(f, j, plus(f, inner, value_of(f, f->i))), squares);

    const tw_ix *token = tw_fold_token(ctx), *steps = tw_ix_var(ctx, tw_ix_mod(ctx, f->i, number(f, 8)));
    const tw_scalar *x = tw_scalar_carried(ctx, TW_I64, token, 0), *y = tw_scalar_carried(ctx, TW_I64, token, 1);
    const tw_scalar *inits[] = {integer(f, 0), integer(f, 1)}, *updates[] = {y, plus(f, x, y)};
    add_probe(f, "two values", tw_scalar_fold(ctx, &(tw_fold){token, 1, 2, &steps, inits, updates}, 0),
              small_fibonacci);

    const tw_ix *loops[] = {tw_ix_var(ctx, number(f, 3)), tw_ix_var(ctx, number(f, 4))};
    const tw_scalar *zeros[] = {integer(f, 0), integer(f, 0)};
    const tw_scalar *advance[] = {plus(f, x, integer(f, 3)), plus(f, y, integer(f, 1))};
    const tw_fold search = {token, 2, 2, loops, zeros, advance, tw_scalar_binary(ctx, TW_OP_SLT, x, value_of(f, f->i))};
    add_probe(f, "condition", tw_scalar_fold(ctx, &search, 1), steps_to_reach);
}

static void add_fault_probes(fixture *f) {
    static const tw_check checks[] = {{.id = 2}, {.id = 4}, {.id = 7}};
    const tw_scalar *tests[] = {tw_test_less(f->ctx, line(f, f->size, 2, 0), f->i),
                                tw_test_equal(f->ctx, f->i, f->size), in_range(f)};
    f->k->kernel.has_status = true;
    for (int n = TW_COUNT(checks) - 1; n >= 0; n--)
        add_probe(f, "fault", tw_scalar_checked(f->ctx, tw_test_not(f->ctx, tests[n]), integer(f, 0), &checks[n]),
                  zero);
}

/* Registers, local memory and lanes */

static int64_t swapped(int64_t i) { return i ^ 2; }
static int64_t doubled_four_times(int64_t i) { return i < SIZE ? 16 * i : i; }

static void add_register_probes(fixture *f) {
    test_kernel *k = f->k;
    const tw_buffer *r = add_registers(k, TW_I64, 1);
    const tw_scalar *held = load_of(k, r, number(f, 0));
    add_set(k, f->body, r, number(f, 0), NULL, value_of(f, f->i));
    const tw_scalar swap = {TW_SCALAR_SWAP, TW_I64, .number = 2, .arg_count = 1, .args = &held};
    if (k->form.lanes > 1 || strcmp(k->form.backend, "cuda") == 0)
        add_probe(f, "swap", tw_scalar_intern(f->ctx, swap), swapped);
    add_probe(f, "register before a loop", plus(f, held, held), even);
    tw_stmt *loop = add_statement(k, f->body,
                                  (tw_stmt){TW_STMT_FOR, .var = tw_ix_var(f->ctx, number(f, 5)), .begin = number(f, 1),
                                            .end = number(f, 5), .unroll = 2});
    add_set(k, &loop->body, r, number(f, 0), in_range(f), plus(f, held, held));
    add_probe(f, "register after a loop", held, doubled_four_times);
}

enum { ROWS = 16 };

static int64_t transposed(int64_t i) { return i % ROWS * ROWS + i / ROWS; }

static void add_transpose_probe(fixture *f) {
    test_kernel *k = f->k;
    const tw_buffer *from = counting(f, TW_F32, ROWS * ROWS),
                    *to = add_output(f, "transpose", TW_F32, ROWS * ROWS, transposed);
    tw_stmt *once = add_statement(k, f->body, (tw_stmt){TW_STMT_IF});
    TW_PUSH(f->ctx, once->operands, tw_test_less(f->ctx, k->kernel.workgroup, number(f, 1)));
    for (int row = 0; row < ROWS; row += k->form.lanes) {
        for (int column = 0; column < ROWS; column += k->form.lanes) {
            const tw_scalar *operands[] = {address_of(k, to, number(f, column * ROWS + row)), integer(f, ROWS),
                                           address_of(k, from, number(f, row * ROWS + column)), integer(f, ROWS)};
            add_statement(k, &once->body,
                          (tw_stmt){TW_STMT_PREFETCH, .operands = {TW_COPY(f->ctx, operands + 2, 1), 1}});
            add_statement(k, &once->body, (tw_stmt){TW_STMT_TRANSPOSE, .operands = {TW_COPY(f->ctx, operands, 4), 4}});
        }
    }
}

enum { RUN = 18, STRIDE = 32 }; /* each thread moves whole groups, and one of 2 elements */

static int64_t neighbours_run(int64_t i) { return i % STRIDE < RUN && (i / STRIDE ^ 1) < SIZE ? i ^ STRIDE : 0; }

/* From global memory through registers and swizzled local memory, to the neighbouring thread. */
static void add_staging_probe(fixture *f, tw_type type) {
    test_kernel *k = f->k;
    const tw_buffer *from = counting(f, type, (SIZE - 1) * STRIDE + RUN), *r = add_registers(k, type, RUN);
    const tw_buffer *to = add_output(f, "staging", type, ITEMS * STRIDE, neighbours_run);
    tw_buffer *tile = add_local(k, type, (int64_t)k->form.threads * STRIDE);
    tile->swizzle_shift = 2;
    tile->swizzle_mask = 3 * 16 / tw_type_size(type);
    const tw_ix *thread = k->kernel.thread, *parity = tw_ix_mod(f->ctx, thread, number(f, 2));
    const tw_ix *neighbour = tw_ix_add(f->ctx, thread, line(f, parity, -2, 1));
    tw_stmt *fetch = add_statement(k, f->body, (tw_stmt){TW_STMT_SET, r});
    tw_stmt *stage = add_statement(k, f->body, (tw_stmt){TW_STMT_SET, tile});
    add_statement(k, f->body, (tw_stmt){TW_STMT_BARRIER});
    tw_stmt *store = add_statement(k, f->body, (tw_stmt){TW_STMT_SET, to});
    for (int n = 0; n < RUN; n++) {
        add_element(k, fetch, number(f, n), NULL, guarded(f, load_of(k, from, line(f, f->i, STRIDE, n)), 0));
        add_element(k, stage, line(f, thread, STRIDE, n), NULL, load_of(k, r, number(f, n)));
        add_element(k, store, line(f, f->i, STRIDE, n), NULL, load_of(k, tile, line(f, neighbour, STRIDE, n)));
    }
}

static void check_form(tw_context *ctx, kernel_form form) {
    static const tw_type types[] = {TW_F32, TW_I8, TW_F16, TW_I64};
    fixture *f = new_fixture(ctx, form);
    for (int t = 0; t < TW_COUNT(types); t++) add_access_probes(f, types[t]);
    add_index_probes(f);
    add_fold_probes(f);
    add_fault_probes(f);
    add_register_probes(f);
    if (form.lanes > 1) add_transpose_probe(f);
    for (tw_type type = TW_F16; form.threads > 1 && type <= TW_F64; type++)
        if (type != TW_BF16) add_staging_probe(f, type);
    if (check_probes(f)) CU_ASSERT_EQUAL(f->k->status, 4);
}

static void statements_are_exact_in_scalar_c(tw_context *ctx) { check_form(ctx, (kernel_form){"cpu", 1, 1}); }
static void statements_are_exact_in_vector_c(tw_context *ctx) {
    for (int lanes = 4; lanes <= 16; lanes *= 2) check_form(ctx, (kernel_form){"cpu", lanes, 1});
}
static void statements_are_exact_in_scalar_opencl(tw_context *ctx) { check_form(ctx, (kernel_form){"opencl", 1, 16}); }
static void statements_are_exact_in_vector_opencl(tw_context *ctx) { check_form(ctx, (kernel_form){"opencl", 16, 1}); }
static void statements_are_exact_in_cuda(tw_context *ctx) { check_form(ctx, (kernel_form){"cuda", 1, 32}); }

/* The text */

static int occurrences(const char *text, const char *wanted) {
    int count = 0;
    for (text = strstr(text, wanted); text; text = strstr(text + 1, wanted)) count++;
    return count;
}

static void a_gpu_thread_moves_halves_in_wide_accesses_without_converting(tw_context *ctx) {
    fixture *f = new_fixture(ctx, (kernel_form){"cuda", 1, 32});
    add_staging_probe(f, TW_F16);
    const char *source = source_of(f->k);
    CU_ASSERT_EQUAL(occurrences(source, "uint4 *)"), 8);
    CU_ASSERT_EQUAL(occurrences(source, "in0["), 0);
    CU_ASSERT_EQUAL(occurrences(source, "f16"), 0);
}

static const char *diamonds(tw_context *ctx, int depth) {
    fixture *f = new_fixture(ctx, (kernel_form){"cpu", 8, 1});
    const tw_scalar *value = load_of(f->k, counting(f, TW_I64, ITEMS), f->i);
    for (int n = 0; n < depth; n++) {
        const tw_scalar *test = tw_test_less(ctx, line(f, f->i, 1, n), f->size);
        const tw_scalar *square = tw_scalar_binary(ctx, TW_OP_MULI, value, value);
        value = n % 2 ? tw_scalar_if(ctx, test, square, plus(f, value, integer(f, 1)))
                      : plus(f, tw_scalar_if(ctx, test, square, integer(f, 1)), value);
    }
    add_probe(f, "diamonds", value, zero);
    return source_of(f->k);
}

static void a_value_used_under_many_conditions_is_printed_once(tw_context *ctx) {
    CU_ASSERT_EQUAL(occurrences(diamonds(ctx, 60), "(in0 + "), 1);
}

static void equal_kernels_have_equal_text(tw_context *ctx) {
    const char *first = diamonds(ctx, 4), *second = diamonds(ctx, 4), *other = diamonds(ctx, 5);
    CU_ASSERT_STRING_EQUAL(first, second);
    CU_ASSERT_STRING_NOT_EQUAL(first, other);
}

static void a_fold_that_does_not_change_runs_before_the_loop(tw_context *ctx) {
    fixture *f = new_fixture(ctx, (kernel_form){"cuda", 1, 32});
    const tw_ix *j = tw_ix_var(ctx, number(f, SIZE));
    const tw_scalar *term = load_of(f->k, counting(f, TW_I64, SIZE), j);
    add_probe(f, "folds", sum_over(f, j, tw_scalar_binary(ctx, TW_OP_MULI, term, sum_over(f, j, term))), zero);
    CU_ASSERT_EQUAL(occurrences(source_of(f->k), "\n  for ("), 2);
}

TEST_MAIN(CONTEXT_TEST(statements_are_exact_in_scalar_c), CONTEXT_TEST(statements_are_exact_in_vector_c),
          CONTEXT_TEST(statements_are_exact_in_scalar_opencl), CONTEXT_TEST(statements_are_exact_in_vector_opencl),
          CONTEXT_TEST(statements_are_exact_in_cuda),
          CONTEXT_TEST(a_gpu_thread_moves_halves_in_wide_accesses_without_converting),
          CONTEXT_TEST(a_value_used_under_many_conditions_is_printed_once), CONTEXT_TEST(equal_kernels_have_equal_text),
          CONTEXT_TEST(a_fold_that_does_not_change_runs_before_the_loop))
