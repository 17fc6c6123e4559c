/* Copying options and keeping their bindings. */
#include "runtime/program/options.h"

#include <stdlib.h>
#include <string.h>

const tw_binding *tw_options_find(const tw_options *options, int argument, const char *name) {
    for (int i = 0; i < options->binding_count; i++) {
        const tw_binding *binding = &options->bindings[i];
        if (name ? binding->name && !strcmp(binding->name, name) : !binding->name && binding->argument == argument)
            return binding;
    }
    return NULL;
}

static tw_binding *append(tw_options *options, tw_binding binding, const char *name) {
    const size_t count = (size_t)options->binding_count;
    if (!(count & (count - 1))) {
        tw_binding *larger = reallocarray(options->bindings, count ? 2 * count : 1, sizeof *larger);
        if (!larger) return NULL;
        options->bindings = larger;
    }
    binding.name = name ? strdup(name) : NULL;
    if (name && !binding.name) return NULL;
    options->bindings[count] = binding;
    return &options->bindings[options->binding_count++];
}

tw_binding *tw_options_bind(tw_options *options, int argument, const char *name) {
    const tw_binding *found = tw_options_find(options, argument, name);
    return found ? (tw_binding *)found : append(options, (tw_binding){.argument = argument}, name);
}

tw_status tw_options_copy(tw_options *to, const tw_options *from, tw_error **error) {
    *to = from ? *from : (tw_options){0};
    to->bindings = NULL;
    to->binding_count = 0;
    for (int i = 0; from && i < from->binding_count; i++)
        if (!append(to, from->bindings[i], from->bindings[i].name)) return tw_fail_no_memory(error);
    return TW_OK;
}

void tw_options_clear(tw_options *options) {
    for (int i = 0; i < options->binding_count; i++) free(options->bindings[i].name);
    free(options->bindings);
    *options = (tw_options){0};
}
