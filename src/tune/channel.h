/* Messages between the tuner and its worker process, which are of one version and on one machine. */
#ifndef TW_TUNE_CHANNEL_H
#define TW_TUNE_CHANNEL_H

#include "support/containers.h"

/* A request is one of these and then what is listed. A reply is a tw_status, a time in nanoseconds and a message. */
typedef enum {
    TW_ASK_OPEN,   /* the version, the device's id, its threads, and whether runs find cold caches */
    TW_ASK_FORGET, /* nothing; drops the tensors and the candidates */
    TW_ASK_TENSOR, /* adds one: its type, the bits that must agree, its bytes, and its elements unless it is written */
    TW_ASK_LOAD,   /* a slot and a candidate for it: see tw_put_candidate */
    TW_ASK_CHECK,  /* a slot. What slot 0 writes is the standard for the others. */
    TW_ASK_TIME,   /* a slot and a number of runs; the reply has the time of them all */
    TW_ASK_COUNT
} tw_question;

enum { TW_WORKER_SLOTS = 5 };

/* A sequence of integers and blocks of bytes. Start from (tw_message){ctx}. Taking more than there is raises. */
typedef struct {
    tw_context *ctx;
    tw_text bytes;
    size_t taken;
} tw_message;

void tw_put_integer(tw_message *message, int64_t value);
void tw_put_bytes(tw_message *message, const void *bytes, size_t size);
void tw_put_text(tw_message *message, const char *text);
int64_t tw_take_integer(tw_message *message);
int tw_take_below(tw_message *message, int limit);
void *tw_take_bytes(tw_message *message, size_t *size); /* aligned to 8 bytes */
const char *tw_take_text(tw_message *message);

typedef enum { TW_CHANNEL_FINE, TW_CHANNEL_CLOSED, TW_CHANNEL_LATE } tw_channel_state;

tw_channel_state tw_send(int socket, const tw_message *message);
/* Waits this long for it to begin, or for ever if `seconds` is negative. */
tw_channel_state tw_receive(int socket, double seconds, tw_message *message);

/* Raises *error unless `status` is TW_OK. It stays the caller's to free. */
void tw_require(tw_context *ctx, tw_status status, tw_error *const *error);

#endif
