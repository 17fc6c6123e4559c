/* The variants that a bundle holds, chosen with no run to ask for them: the general one, and those of the classes that
 * sample sizes fall into. */
#include "runtime/program/batch.h"

#include <string.h>

enum { TYPICAL_SIZE = 512, LARGEST_SAMPLE = 1 << 20, MOST_COMBINATIONS = 16, MOST_VARIANTS = 32 };

typedef TW_LIST(int64_t) size_list;

typedef struct {
    tw_batch *batch;
    int dispatch, first_request;
    tw_int_list slots;
    int64_t *symbols;
    uint8_t *classes;
} sampler;

static void classify(const sampler *s) {
    const tw_instance *instance = s->batch->instance;
    tw_classify_symbols(instance->dispatches[s->dispatch].source, instance->lowering.target, s->symbols, s->classes);
}

static void set_all(const sampler *s, int64_t size) {
    TW_EACH (slot, s->slots) s->symbols[*slot] = size;
}

static void request_sample(const sampler *s) {
    classify(s);
    const tw_request *requests = s->batch->requests.items + s->first_request;
    const int count = s->batch->requests.count - s->first_request;
    for (int i = 0; i < count; i++)
        if (!memcmp(requests[i].classes, s->classes, (size_t)s->slots.count)) return;
    if (count < MOST_VARIANTS) tw_batch_request(s->batch, s->dispatch, s->classes);
}

/* One size from each class of the symbol at `position`. */
static size_list find_samples(const sampler *s, int position) {
    size_list sizes = {0};
    bool is_seen[UINT8_MAX + 1] = {0};
    for (int64_t power = 1; power <= LARGEST_SAMPLE; power *= 2)
        for (int64_t size = power; size <= power + 1; size++) {
            set_all(s, size);
            classify(s);
            if (!is_seen[s->classes[position]]) TW_PUSH(s->batch->ctx, sizes, size);
            is_seen[s->classes[position]] = true;
        }
    return sizes;
}

static void request_every_combination(const sampler *s, const size_list *samples, int64_t combinations) {
    for (int64_t combination = 0; combination < combinations; combination++) {
        int64_t rest = combination;
        for (int i = 0; i < s->slots.count; rest /= samples[i++].count)
            s->symbols[s->slots.items[i]] = samples[i].items[rest % samples[i].count];
        request_sample(s);
    }
}

/* All sizes alike, and then each in turn apart from the others. */
static void request_some_combinations(const sampler *s, const size_list *samples) {
    TW_EACH (size, samples[0]) {
        set_all(s, *size);
        request_sample(s);
    }
    for (int i = 0; i < s->slots.count; i++)
        TW_EACH (size, samples[i]) {
            set_all(s, TYPICAL_SIZE);
            s->symbols[s->slots.items[i]] = *size;
            request_sample(s);
        }
}

void tw_request_likely(tw_batch *batch, void *unused) {
    (void)unused;
    const tw_host_plan *plan = &batch->instance->plan;
    int64_t *symbols = TW_NEW(batch->ctx, int64_t, plan->symbol_count);
    for (int dispatch = 0; dispatch < plan->dispatches.count; dispatch++) {
        const tw_int_list slots = plan->dispatches.items[dispatch].symbols;
        const sampler s = {.batch = batch,
                           .dispatch = dispatch,
                           .first_request = batch->requests.count,
                           .slots = slots,
                           .symbols = symbols,
                           .classes = TW_NEW(batch->ctx, uint8_t, slots.count)};
        tw_batch_request(batch, dispatch, NULL);
        size_list *samples = TW_NEW(batch->ctx, size_list, slots.count);
        int64_t combinations = 1;
        for (int i = 0; i < slots.count; i++) {
            samples[i] = find_samples(&s, i);
            combinations = tw_min(combinations * samples[i].count, MOST_COMBINATIONS + 1);
        }
        if (combinations <= MOST_COMBINATIONS)
            request_every_combination(&s, samples, combinations);
        else
            request_some_combinations(&s, samples);
    }
}
