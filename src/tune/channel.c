#include "tune/channel.h"

#include "runtime/program/program.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

enum { WORD = sizeof(int64_t) };
static const uint64_t signature = 0x31656e7574777421; /* so that another program's output is not taken for a message */

void tw_put_integer(tw_message *m, int64_t value) { tw_text_append(m->ctx, &m->bytes, (const char *)&value, WORD); }

void tw_put_bytes(tw_message *m, const void *bytes, size_t size) {
    tw_put_integer(m, (int64_t)size);
    if (size) tw_text_append(m->ctx, &m->bytes, bytes, size);
    tw_text_append(m->ctx, &m->bytes, (const char[WORD]){0}, -size % WORD);
}

void tw_put_text(tw_message *m, const char *text) { tw_put_bytes(m, text, strlen(text) + 1); }

static void expect(const tw_message *m, bool holds) {
    if (!holds) tw_raise(m->ctx, TW_DEVICE_FAILED, TW_NOWHERE, "a message to or from the tuning worker is damaged");
}

static void *take(tw_message *m, size_t size) {
    expect(m, m->taken <= m->bytes.size && size <= m->bytes.size - m->taken);
    char *bytes = m->bytes.chars + m->taken;
    m->taken += size + -size % WORD;
    return bytes;
}

int64_t tw_take_integer(tw_message *m) { return *(const int64_t *)take(m, WORD); }

int tw_take_below(tw_message *m, int limit) {
    const int64_t value = tw_take_integer(m);
    expect(m, value >= 0 && value < limit);
    return (int)value;
}

void *tw_take_bytes(tw_message *m, size_t *size) { return take(m, *size = (size_t)tw_take_integer(m)); }

const char *tw_take_text(tw_message *m) {
    size_t size;
    const char *text = tw_take_bytes(m, &size);
    expect(m, size && !text[size - 1]);
    return text;
}

static bool transfer(int socket, void *bytes, size_t size, bool is_sending) {
    for (char *next = bytes; size;) {
        const ssize_t moved = is_sending ? send(socket, next, size, MSG_NOSIGNAL) : recv(socket, next, size, 0);
        if (moved < 0 && errno == EINTR) continue;
        if (moved <= 0) return false;
        next += moved;
        size -= (size_t)moved;
    }
    return true;
}

tw_channel_state tw_send(int socket, const tw_message *m) {
    uint64_t header[] = {signature, m->bytes.size};
    return transfer(socket, header, sizeof header, true) && transfer(socket, m->bytes.chars, m->bytes.size, true)
               ? TW_CHANNEL_FINE
               : TW_CHANNEL_CLOSED;
}

static bool arrives(int socket, double seconds) {
    const int64_t deadline = tw_nanoseconds() + (int64_t)(seconds * 1e9);
    for (int64_t left; (left = deadline - tw_nanoseconds()) > 0;)
        if (poll(&(struct pollfd){socket, POLLIN}, 1, (int)tw_min(left / 1000000 + 1, 60000)) > 0) return true;
    return false;
}

tw_channel_state tw_receive(int socket, double seconds, tw_message *m) {
    if (seconds >= 0 && !arrives(socket, seconds)) return TW_CHANNEL_LATE;
    uint64_t header[2];
    if (!transfer(socket, header, sizeof header, false) || header[0] != signature) return TW_CHANNEL_CLOSED;
    m->bytes = (tw_text){TW_NEW(m->ctx, char, header[1]), header[1]};
    return transfer(socket, m->bytes.chars, m->bytes.size, false) ? TW_CHANNEL_FINE : TW_CHANNEL_CLOSED;
}

void tw_require(tw_context *ctx, tw_status status, tw_error *const *error) {
    if (status)
        tw_raise(ctx, status, (tw_loc){tw_error_line(*error), tw_error_column(*error)}, "%s", tw_error_message(*error));
}
