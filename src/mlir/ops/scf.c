/* Control flow: scf and cf.assert. Where only scalars are made, a branch is an IF expression and a loop is a fold.
 * Everything else becomes a control step on the host. */
#include "mlir/ops/translate.h"

#include <string.h>

/* Syntax */

/* `%name = %value, ... )`: the values join `group`, and the names `arguments`. */
static void parse_assignments(tw_parser *p, tw_mlir_values *group, tw_arguments *arguments) {
    TW_LEX_LIST (p->in, ")") {
        tw_argument argument = tw_parse_argument_name(p);
        tw_lex_expect(p->in, "=");
        tw_parse_operand(p, group);
        argument.type = group->items[group->count - 1].type;
        TW_PUSH(p->ctx, *arguments, argument);
    }
}

static void parse_carried(tw_parser *p, tw_mlir_op *op, const char *keyword, tw_arguments *arguments) {
    if (!tw_lex_accept(p->in, keyword)) return;
    tw_lex_expect(p->in, "(");
    parse_assignments(p, &op->groups[3], arguments);
    tw_parse_format(p, op, "-> RESULTS");
}

static void parse_for(tw_parser *p, tw_mlir_op *op) {
    if (tw_lex_accept(p->in, "unsigned"))
        tw_add_attribute(p, op, "unsignedCmp", tw_new_attribute(p, TW_ATTRIBUTE_OTHER));
    tw_arguments arguments = {0};
    TW_PUSH(p->ctx, arguments, tw_parse_argument_name(p));
    tw_parse_format(p, op, "= %0 to %1 step %2");
    parse_carried(p, op, "iter_args", &arguments);
    arguments.items[0].type = tw_lex_accept(p->in, ":") ? tw_parse_type(p) : tw_mlir_scalar_type(p->ctx, TW_INDEX);
    tw_parse_region(p, op, arguments);
}

static const tw_attribute *repeated(tw_parser *p, int count, int64_t value) {
    tw_attribute *list = tw_new_attribute(p, TW_ATTRIBUTE_LIST);
    while (count--) TW_PUSH(p->ctx, list->items, ((tw_named_attribute){NULL, tw_integer_attribute(p, value)}));
    return list;
}

static void parse_forall(tw_parser *p, tw_mlir_op *op) {
    tw_arguments arguments = {0};
    tw_lex_expect(p->in, "(");
    TW_LEX_LIST (p->in, ")") {
        TW_PUSH(p->ctx, arguments, tw_parse_argument_name(p));
        arguments.items[arguments.count - 1].type = tw_mlir_scalar_type(p->ctx, TW_INDEX);
    }
    if (tw_lex_accept(p->in, "in")) {
        tw_parse_format(p, op, "( MIXED:1:staticUpperBound )");
        tw_add_attribute(p, op, "staticLowerBound", repeated(p, arguments.count, 0));
        tw_add_attribute(p, op, "staticStep", repeated(p, arguments.count, 1));
    } else {
        tw_parse_format(p, op, "= ( MIXED:0:staticLowerBound ) to ( MIXED:1:staticUpperBound )");
        tw_parse_format(p, op, "step ( MIXED:2:staticStep )");
    }
    parse_carried(p, op, "shared_outs", &arguments);
    tw_parse_region(p, op, arguments);
}

static void parse_while(tw_parser *p, tw_mlir_op *op) {
    tw_arguments arguments = {0};
    if (tw_lex_accept(p->in, "(")) parse_assignments(p, &op->groups[0], &arguments);
    tw_parse_format(p, op, ": SIGNATURE");
    tw_parse_region(p, op, arguments);
}

/* Regions */

static bool is_expression(const tw_translator *t, const tw_mlir_op *op) {
    if (!t->is_in_body && !op->is_scalar_work) return false;
    TW_EACH (operand, op->operands)
        if (tw_is_tensor_type(operand->type)) {
            if (t->is_in_body) tw_op_unsupported(t->ctx, op, "on tensors inside a scalar body");
            return false;
        }
    return true;
}

typedef tw_built *expression_rule(tw_translator *t, const tw_mlir_op *op);

/* An expression's regions are bodies even on the host, since they add no steps. There, what they assert is checked
 * afterwards, and the result of a loop is stored so that its users do not repeat it. */
static void give_expression(tw_translator *t, const tw_mlir_op *op, expression_rule *rule) {
    const bool is_on_host = !t->is_in_body;
    t->is_in_body = true;
    tw_built *results = rule(t, op);
    if (is_on_host) {
        t->is_in_body = false;
        TW_EACH (assertion, t->assertions) tw_build_require(t->b, assertion->holds, assertion->check->message, 0, NULL);
        t->assertions.count = 0;
        for (int i = 0; i < op->results.count; i++)
            if (tw_scalar_contains(results[i].scalar, TW_SCALAR_FOLD))
                results[i].scalar = tw_scalar_read(t->ctx, tw_as_tensor(t, results[i]), NULL);
    }
    tw_give(t, op, op->results.count, results);
}

static tw_built *run_and_yield(tw_translator *t, const tw_mlir_op *op, int region, int count, const tw_built *arguments,
                               tw_mlir_values like) {
    const tw_mlir_op *yield = tw_run_region(t, op, region, count, arguments);
    if (yield->kind != op->kind && strcmp(yield->kind->name, "scf.yield") != 0)
        tw_op_invalid(t->ctx, yield, "is out of place here");
    tw_require_types(t, yield, "yielded values", yield->operands, tw_types_of(t, like));
    return tw_built_list(t, yield->operands);
}

/* Makes a PASSED tensor in `list` for each of `like`, and returns the values that they stand for. */
static tw_built *receive(tw_translator *t, tw_tensor_list *list, tw_mlir_values like) {
    tw_built *values = TW_NEW(t->ctx, tw_built, like.count);
    for (int i = 0; i < like.count; i++) {
        TW_PUSH(t->ctx, *list, tw_new_input(t, TW_TENSOR_PASSED, like.items[i].type));
        values[i] = tw_from_tensor(t, list->items[i], like.items[i].type);
    }
    return values;
}

static tw_tensor_list send(tw_translator *t, int count, const tw_built *values) {
    tw_tensor_list list = {0};
    for (int i = 0; i < count; i++) TW_PUSH(t->ctx, list, tw_as_tensor(t, values[i]));
    return list;
}

/* Goes back to the `outer` block, which has the step. */
static void end_step(tw_translator *t, const tw_mlir_op *op, tw_block *outer, tw_step *step) {
    t->b->block = outer;
    tw_give(t, op, op->results.count, receive(t, &step->results, op->results));
}

static void require(tw_translator *t, const tw_scalar *holds, const char *message) {
    if (!t->is_in_body)
        tw_build_require(t->b, holds, message, 0, NULL);
    else if (!tw_is_true(holds))
        TW_PUSH(t->ctx, t->assertions, ((tw_assertion){holds, tw_build_check(t->b, message)}));
}

static void translate_assert(tw_translator *t, const tw_mlir_op *op) {
    const char *message = tw_need_attribute(t->ctx, op, "msg", TW_ATTRIBUTE_STRING)->text;
    require(t, tw_scalar_operand(t, op, 0), tw_format(t->ctx, "assertion failed: %s", message));
}

static void translate_execute_region(tw_translator *t, const tw_mlir_op *op) {
    tw_give(t, op, op->results.count, run_and_yield(t, op, 0, 0, NULL, op->results));
}

/* scf.if */

static const tw_built *run_branch(tw_translator *t, const tw_mlir_op *op, int branch) {
    if (branch == 1 && op->regions.count == 1 && !op->results.count) return NULL;
    return run_and_yield(t, op, branch, 0, NULL, op->results);
}

static tw_built *if_expression(tw_translator *t, const tw_mlir_op *op) {
    const tw_scalar *condition = tw_scalar_operand(t, op, 0);
    const tw_built *sides[2];
    for (int branch = 0; branch < 2; branch++) {
        const int earlier = t->assertions.count;
        sides[branch] = run_branch(t, op, branch);
        const tw_scalar *is_taken = branch ? tw_test_not(t->ctx, condition) : condition;
        for (int a = earlier; a < t->assertions.count; a++)
            t->assertions.items[a].holds =
                tw_scalar_if(t->ctx, is_taken, t->assertions.items[a].holds, tw_scalar_bool(t->ctx, true));
    }
    tw_built *results = TW_NEW(t->ctx, tw_built, op->results.count);
    for (int i = 0; i < op->results.count; i++)
        results[i].scalar = tw_scalar_if(t->ctx, condition, sides[0][i].scalar, sides[1][i].scalar);
    return results;
}

static void if_step(tw_translator *t, const tw_mlir_op *op, const tw_scalar *condition) {
    tw_block *outer = t->b->block;
    tw_step *step = tw_build_step(t->b, TW_STEP_IF);
    step->value = condition;
    for (int branch = 0; branch < 2; branch++) {
        t->b->block = &step->blocks[branch];
        step->blocks[branch].results = send(t, op->results.count, run_branch(t, op, branch));
    }
    end_step(t, op, outer, step);
}

static void translate_if(tw_translator *t, const tw_mlir_op *op) {
    const tw_scalar *condition = tw_scalar_operand(t, op, 0);
    if (condition->kind == TW_SCALAR_CONST)
        tw_give(t, op, op->results.count, run_branch(t, op, tw_is_false(condition)));
    else if (is_expression(t, op))
        give_expression(t, op, if_expression);
    else
        if_step(t, op, condition);
}

/* Folds */

typedef struct {
    const tw_ix *token;
    tw_scalar_list inits, updates;
    int earlier_assertions;
} open_fold;

static const tw_scalar *carry(tw_translator *t, open_fold *fold, const tw_scalar *init) {
    TW_PUSH(t->ctx, fold->inits, init);
    return tw_scalar_carried(t->ctx, init->type, fold->token, fold->inits.count - 1);
}

/* Sets `carried` to what stands for each of `inits` inside the fold. */
static open_fold begin_fold(tw_translator *t, tw_mlir_values inits, tw_built *carried) {
    open_fold fold = {tw_fold_token(t->ctx), .earlier_assertions = t->assertions.count};
    TW_EACH (init, inits) (carried++)->scalar = carry(t, &fold, tw_built_of(t, *init).scalar);
    return fold;
}

/* Returns the final values. Each assertion made since the beginning becomes one that it held at every step. */
static tw_built *end_fold(tw_translator *t, open_fold *open, const tw_built *yields, const tw_ix *loop,
                          const tw_scalar *condition) {
    const int count = open->inits.count;
    for (int i = 0; i < count; i++) TW_PUSH(t->ctx, open->updates, yields[i].scalar);
    for (int a = open->earlier_assertions; a < t->assertions.count; a++)
        TW_PUSH(t->ctx, open->updates,
                tw_test_and(t->ctx, carry(t, open, tw_scalar_bool(t->ctx, true)), t->assertions.items[a].holds));
    const tw_fold fold = {open->token, 1, open->inits.count, &loop, open->inits.items, open->updates.items, condition};
    for (int a = open->earlier_assertions; a < t->assertions.count; a++)
        t->assertions.items[a].holds = tw_scalar_fold(t->ctx, &fold, count + a - open->earlier_assertions);
    tw_built *finals = TW_NEW(t->ctx, tw_built, count);
    for (int i = 0; i < count; i++) finals[i].scalar = tw_scalar_fold(t->ctx, &fold, i);
    return finals;
}

static const tw_ix *endless_loop(tw_context *ctx) { return tw_ix_var(ctx, tw_ix_const(ctx, TW_MAX_SIZE)); }

/* scf.for and scf.forall */

typedef struct {
    const tw_ix *first, *step, *trips;
} range;

/* `stated` has the first value, the end and the step. */
static range make_range(tw_translator *t, const tw_scalar *const *stated) {
    tw_context *ctx = t->ctx;
    const tw_ix *bounds[3], *zero = tw_ix_const(ctx, 0);
    for (int i = 0; i < TW_COUNT(bounds); i++)
        bounds[i] = t->is_in_body ? tw_scalar_to_ix(ctx, stated[i]) : tw_build_host_index(t->b, stated[i]);
    const tw_ix *first = bounds[0], *step = bounds[2],
                *distance = tw_ix_max(ctx, tw_ix_sub(ctx, bounds[1], first), zero);
    require(t, tw_test_less(ctx, zero, step), "the step of a loop must be positive");
    return (range){first, step, tw_ix_ceil_div(ctx, distance, tw_ix_max(ctx, step, tw_ix_const(ctx, 1)))};
}

static tw_built induction_value(tw_context *ctx, range r, const tw_ix *trip, tw_type type) {
    const tw_scalar *value = tw_scalar_index(ctx, TW_INDEX, tw_ix_add(ctx, r.first, tw_ix_mul(ctx, trip, r.step)));
    return (tw_built){.scalar = tw_convert_scalar(ctx, value, type, false)};
}

static range for_range(tw_translator *t, const tw_mlir_op *op) {
    const tw_scalar *bounds[3];
    for (int i = 0; i < TW_COUNT(bounds); i++) {
        const tw_scalar *bound = tw_scalar_operand(t, op, i);
        if (tw_type_is_float(bound->type)) tw_op_invalid(t->ctx, op, "needs integers as its bounds and step");
        tw_require_type(t, op, tw_operand_type(op, i), tw_operand_type(op, 0));
        bounds[i] = tw_convert_scalar(t->ctx, bound, TW_INDEX, tw_find_attribute(op, "unsignedCmp"));
    }
    return make_range(t, bounds);
}

/* A count of trips that is not a constant ends the fold through its condition. */
static tw_built *for_expression(tw_translator *t, const tw_mlir_op *op) {
    tw_context *ctx = t->ctx;
    const range r = for_range(t, op);
    const bool is_counted = tw_ix_is_const(r.trips);
    const tw_ix *loop = is_counted ? tw_ix_var(ctx, r.trips) : endless_loop(ctx);
    const int count = op->results.count;
    tw_built *arguments = TW_NEW(ctx, tw_built, count + 1);
    open_fold fold = begin_fold(t, op->groups[3], arguments + 1);
    arguments[0] = induction_value(ctx, r, loop, tw_operand_type(op, 0)->element);
    const tw_built *yields = run_and_yield(t, op, 0, count + 1, arguments, op->results);
    return end_fold(t, &fold, yields, loop, is_counted ? NULL : tw_test_less(ctx, loop, r.trips));
}

typedef tw_built *loop_body(tw_translator *t, const tw_mlir_op *op, int count, tw_built *arguments);

/* One step for all the ranges, the last one fastest. */
static void for_step(tw_translator *t, const tw_mlir_op *op, int rank, const range *ranges, tw_type type,
                     loop_body *body) {
    tw_context *ctx = t->ctx;
    const int count = op->results.count;
    const tw_built *inits = tw_built_list(t, op->groups[3]);
    const tw_ix *extents[TW_MAX_LOOPS];
    for (int d = 0; d < rank; d++) extents[d] = ranges[d].trips;
    const tw_ix *trips = tw_ix_product(ctx, rank, extents);
    if (trips->hi < 1) {
        tw_give(t, op, count, inits);
        return;
    }
    const tw_tensor_list inputs = send(t, count, inits);
    tw_block *outer = t->b->block;
    tw_step *step = tw_build_step(t->b, TW_STEP_FOR);
    step->inputs = inputs;
    step->trips = trips;
    step->symbol = tw_build_symbol(t->b, 0, trips->hi == TW_IX_INFINITY ? trips->hi : trips->hi - 1);
    t->b->block = &step->blocks[0];
    tw_built *arguments = TW_NEW(ctx, tw_built, rank + count);
    const tw_ix **trip = tw_ix_delinearise(ctx, step->symbol, rank, extents);
    for (int d = 0; d < rank; d++) arguments[d] = induction_value(ctx, ranges[d], trip[d], type);
    memcpy(arguments + rank, receive(t, &step->blocks[0].parameters, op->results), (size_t)count * sizeof *arguments);
    step->blocks[0].results = send(t, count, body(t, op, rank + count, arguments));
    end_step(t, op, outer, step);
}

static tw_built *for_body(tw_translator *t, const tw_mlir_op *op, int count, tw_built *arguments) {
    return run_and_yield(t, op, 0, count, arguments, op->results);
}

static void translate_for(tw_translator *t, const tw_mlir_op *op) {
    tw_require_types(t, op, "results", op->results, tw_types_of(t, op->groups[3]));
    if (is_expression(t, op))
        give_expression(t, op, for_expression);
    else
        for_step(t, op, 1, (range[]){for_range(t, op)}, tw_operand_type(op, 0)->element, for_body);
}

/* The trips run one after another, which is one of the orders that scf.forall allows. */
static tw_built *forall_body(tw_translator *t, const tw_mlir_op *op, int count, tw_built *arguments) {
    const tw_mlir_op *end = tw_run_region(t, op, 0, count, arguments);
    if (strcmp(end->kind->name, "scf.forall.in_parallel") != 0)
        tw_op_invalid(t->ctx, op, "must end in 'scf.forall.in_parallel'");
    const int first_shared = count - op->results.count;
    const tw_mlir_values declared = op->regions.items[0].arguments;
    TW_EACH (insert, tw_need_region(t, end, 0)->ops) {
        if (strcmp((*insert)->kind->name, "tensor.parallel_insert_slice") != 0)
            tw_op_invalid(t->ctx, *insert, "is out of place here");
        const int i = declared.count ? (*insert)->groups[1].items[0].slot - declared.items[0].slot : -1;
        if (i < first_shared || i >= count)
            tw_op_invalid(t->ctx, *insert, "must insert into one of the loop's shared_outs");
        t->b->loc = (*insert)->loc;
        t->b->name = (*insert)->kind->name;
        arguments[i].tensor = tw_insert_slice(t, *insert, arguments[i].tensor);
    }
    return arguments + first_shared;
}

static void translate_forall(tw_translator *t, const tw_mlir_op *op) {
    if (t->is_in_body) tw_op_unsupported(t->ctx, op, "inside a scalar body");
    tw_require_types(t, op, "results", op->results, tw_types_of(t, op->groups[3]));
    const tw_scalar_list firsts = tw_need_mixed(t, op, "staticLowerBound", 0),
                         ends = tw_need_mixed(t, op, "staticUpperBound", 1),
                         steps = tw_need_mixed(t, op, "staticStep", 2);
    tw_require_count(t, op, "upper bounds", ends.count, firsts.count);
    tw_require_count(t, op, "steps", steps.count, firsts.count);
    range ranges[TW_MAX_LOOPS];
    for (int d = 0; d < firsts.count; d++)
        ranges[d] = make_range(t, (const tw_scalar *[]){firsts.items[d], ends.items[d], steps.items[d]});
    for_step(t, op, firsts.count, ranges, TW_INDEX, forall_body);
}

/* scf.while */

/* Translates the first region; returns what it passes on. */
static tw_built *run_test(tw_translator *t, const tw_mlir_op *op, const tw_built *arguments,
                          const tw_scalar **condition) {
    const tw_mlir_op *end = tw_run_region(t, op, 0, op->operands.count, arguments);
    if (strcmp(end->kind->name, "scf.condition") != 0) tw_op_invalid(t->ctx, op, "must test with 'scf.condition'");
    tw_require_types(t, end, "values", end->groups[1], tw_types_of(t, op->results));
    *condition = tw_scalar_operand(t, end, 0);
    return tw_built_list(t, end->groups[1]);
}

/* The fold carries the first region's arguments, so the results are that region once more, on their final values. */
static tw_built *while_expression(tw_translator *t, const tw_mlir_op *op) {
    tw_built *carried = TW_NEW(t->ctx, tw_built, op->operands.count);
    open_fold fold = begin_fold(t, op->operands, carried);
    const tw_scalar *condition;
    const tw_built *passed = run_test(t, op, carried, &condition);
    const tw_built *yields = run_and_yield(t, op, 1, op->results.count, passed, op->operands);
    const tw_built *finals = end_fold(t, &fold, yields, endless_loop(t->ctx), condition);
    return run_test(t, op, finals, &condition);
}

static void while_step(tw_translator *t, const tw_mlir_op *op) {
    const tw_tensor_list inputs = send(t, op->operands.count, tw_built_list(t, op->operands));
    tw_block *outer = t->b->block;
    tw_step *step = tw_build_step(t->b, TW_STEP_WHILE);
    step->inputs = inputs;
    tw_block *test = t->b->block = &step->blocks[0];
    test->results =
        send(t, op->results.count, run_test(t, op, receive(t, &test->parameters, op->operands), &step->value));
    tw_block *body = t->b->block = &step->blocks[1];
    const tw_built *passed = receive(t, &body->parameters, op->results);
    body->results = send(t, op->operands.count, run_and_yield(t, op, 1, op->results.count, passed, op->operands));
    end_step(t, op, outer, step);
}

static void translate_while(tw_translator *t, const tw_mlir_op *op) {
    if (is_expression(t, op))
        give_expression(t, op, while_expression);
    else
        while_step(t, op);
}

const tw_op_kind tw_scf_ops[] = {
    {"cf.assert", "b>", "%0 , ATTR:msg ATTRS", translate_assert, TW_ROLE_EFFECT},
    {"scf.condition", "bA>", "( %0 ) ATTRS %1 IF : TYPES:1 END", NULL, TW_ROLE_TERMINATOR},
    {"scf.execute_region", ">A", "IF -> RESULTS END IF no_inline END REGION ATTRS", translate_execute_region},
    {"scf.for", "sssA>A", "PARSE ATTRS", translate_for, .parse = parse_for},
    {"scf.forall", "IIIT>T", "PARSE ATTRS", translate_forall, .parse = parse_forall},
    {"scf.forall.in_parallel", ">", "REGION ATTRS", NULL, TW_ROLE_TERMINATOR},
    {"scf.if", "b>A", "%0 IF -> RESULTS END REGION IF else REGION END ATTRS", translate_if},
    {"scf.while", "A>A", "PARSE do REGION IF attributes ATTRS END", translate_while, .parse = parse_while},
    {"scf.yield", "A>", tw_yield_format, NULL, TW_ROLE_TERMINATOR},
    {0},
};
