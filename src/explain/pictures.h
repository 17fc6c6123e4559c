/* The pictures of an explanation's page, each one <svg> element. They hold numbers and escaped text alone. */
#ifndef TW_EXPLAIN_PICTURES_H
#define TW_EXPLAIN_PICTURES_H

#include "explain/explanation.h"

const char *tw_escape_html(tw_context *ctx, const char *text);

/* Each is NULL where there is nothing to draw. */
const char *tw_draw_tile_grid(tw_context *ctx, const tw_kernel_facts *kernel);
const char *tw_draw_region(tw_context *ctx, const tw_operand_facts *operand);
const char *tw_draw_roofline(tw_context *ctx, const tw_explanation *explanation);
const char *tw_draw_history(tw_context *ctx, tw_trial_list history);

#endif
