/* Shrinking a failed trial: try each simplification in turn, and keep those after which it still fails. */
#include "trial.h"

typedef struct {
    trial *best;
    outcome *failure;
} search;

static bool still_fails(const search *s, const trial *candidate) {
    const outcome o = run_trial(candidate);
    if (o.verdict != s->failure->verdict) return false;
    *s->best = *candidate;
    *s->failure = o;
    return true;
}

/* Tries the best trial with one of its members changed. */
#define TRY(s, member, simpler)                                                \
    do {                                                                       \
        trial candidate = *(s)->best;                                          \
        candidate.member = (simpler);                                          \
        if ((s)->best->member != candidate.member) still_fails(s, &candidate); \
    } while (0)

static void halve_batch(const search *s) {
    while (s->best->recipe_count > 1) {
        trial first = *s->best, second = *s->best;
        first.recipe_count /= 2;
        second.recipe_count -= first.recipe_count;
        for (int i = 0; i < second.recipe_count; i++) second.recipes[i] = first.recipes[first.recipe_count + i];
        if (!still_fails(s, &first) && !still_fails(s, &second)) return;
    }
}

static void shrink_options(const search *s) {
    TRY(s, schedule[0], '\0');
    TRY(s, specializes, false);
    TRY(s, order_count, 0);
    TRY(s, size_count, 0);
    for (int i = 0; i < s->best->size_count; i++) TRY(s, sizes[i], 0);
}

static void shrink_recipe(const search *s, int number) {
    const recipe *r = &s->best->recipes[number];
    for (int count = 1; count < r->step_count; count++) TRY(s, recipes[number].step_count, count);
    for (int i = 0; i < r->step_count; i++) {
        TRY(s, recipes[number].steps[i].state, STEP_CUT);
        if (r->steps[i].state != STEP_KEPT) continue;
        TRY(s, recipes[number].steps[i].state, STEP_SKIPPED);
        TRY(s, recipes[number].steps[i].is_result, false);
    }
    TRY(s, recipes[number].is_dynamic, false);
    TRY(s, recipes[number].has_special_values, false);
    TRY(s, recipes[number].has_many_types, false);
    static const int limits[] = {2, 3, 5, 9, 17, 33, 65};
    for (int i = 0; i < TW_COUNT(limits) && limits[i] < r->size_limit; i++)
        TRY(s, recipes[number].size_limit, limits[i]);
}

void shrink(trial *t, outcome *failure) {
    const search s = {t, failure};
    halve_batch(&s);
    if (t->recipe_count == 1) shrink_recipe(&s, 0);
    shrink_options(&s);
}
