/* Pairing the words of --input or --expect with the function's arguments or results. */
#ifndef CLI_SESSION_INPUTS_H
#define CLI_SESSION_INPUTS_H

#include "cli/session/session.h"

/* One array for each parameter, in order: an archive gives several. Literals have no data yet: see fill_literal. */
array *pair_arrays(const session *s, text_list words, const char *option, const char *noun, int count,
                   const tw_parameter *const *parameters);

#endif
