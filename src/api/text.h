/* What the entry points that return text share. */
#ifndef TW_API_TEXT_H
#define TW_API_TEXT_H

#include "runtime/program/batch.h"

/* Runs `write` in a new child of `parent`, and leaves a copy of its text in *out for the caller to free. */
typedef const char *tw_text_writer(tw_context *ctx, void *data);
tw_status tw_write_text(const tw_context *parent, tw_text_writer *write, void *data, char **out, tw_error **error);

/* A program that is compiled to be looked at. */
typedef struct {
    tw_program *program;
    tw_instance *instance;
    int variety; /* of the text; the writer gives it a meaning */
} tw_viewed_program;

/* The same for a writer whose `data` is that program, for the architecture of `device` unless that is NULL. */
tw_status tw_write_program(tw_module *module, const tw_device *device, const char *target, const char *architecture,
                           const tw_options *options, tw_text_writer *write, int variety, char **out, tw_error **error);

/* The variant of a dispatch that serves every size. */
tw_scheduled tw_schedule_general(tw_context *ctx, const tw_viewed_program *subject, int dispatch);

#endif
