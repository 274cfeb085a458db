#include "store/valkey/slots.h"

#include <errno.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"

/* CRC-16/XMODEM, a byte at a time. */
uint16_t sm_slot_of(const char *name)
{
    unsigned crc = 0;
    for (; *name; name++) {
        unsigned top = (crc >> 8 ^ (unsigned char)*name) & 0xff;
        top ^= top >> 4;
        crc = (crc << 8 ^ top << 12 ^ top << 5 ^ top) & 0xffff;
    }
    return (uint16_t)(crc % SM_SLOTS);
}

/* No host means that of the node asked. A node whose name is unknown is called "?", which is refused here. */
static bool set_endpoint(sm_endpoint *endpoint, const char *host, size_t size, int64_t port, const sm_endpoint *asked)
{
    return size ? sm_endpoint_set(endpoint, host, size, port)
                : sm_endpoint_set(endpoint, asked->host, strlen(asked->host), port);
}

static int64_t expect(sm_link *link, sm_resp_type type, int64_t least, int64_t most)
{
    sm_resp reply = sm_link_reply(link);
    if (reply.type != type || reply.number < least || reply.number > most)
        sm_link_fail(link, EPROTO);
    return link->failure ? 0 : reply.number;
}

/* [host, port, and more that we do not need] */
static bool read_node(sm_link *link, const sm_endpoint *asked, sm_endpoint *endpoint)
{
    char host[sizeof endpoint->host];
    int64_t fields = expect(link, SM_RESP_ARRAY, 2, INT64_MAX);
    int64_t length = expect(link, SM_RESP_BULK, -1, sizeof host);
    size_t host_bytes = length > 0 ? (size_t)length : 0;
    if (length >= 0 && sm_link_read(link, &(struct iovec){host, host_bytes}, 1))
        sm_link_end_bulk(link, 0);
    int64_t port = expect(link, SM_RESP_INTEGER, 0, UINT16_MAX);
    sm_link_skip(link, &(sm_resp){.type = SM_RESP_ARRAY, .number = fields - 2});
    return !link->failure && set_endpoint(endpoint, host, host_bytes, port, asked);
}

void sm_slots_read(sm_link *link, int64_t count, const sm_endpoint *asked,
                   void (*found)(void *context, const sm_slot_range *range), void *context)
{
    enum { MOST_FIELDS = 1024 };
    for (; count > 0 && !link->failure; count--) {
        /* [first slot, last slot, the primary, its replicas...] */
        int64_t fields = expect(link, SM_RESP_ARRAY, 3, MOST_FIELDS);
        sm_slot_range range = {.first = (uint16_t)expect(link, SM_RESP_INTEGER, 0, SM_SLOTS - 1)};
        range.last = (uint16_t)expect(link, SM_RESP_INTEGER, range.first, SM_SLOTS - 1);
        for (; fields > 2 && !link->failure; fields--, range.replica = true)
            if (read_node(link, asked, &range.endpoint))
                found(context, &range);
    }
}

/* "MOVED 3999 HOST:PORT", where an IPv6 host has no brackets. */
sm_redirect sm_redirect_read(const char *text, const sm_endpoint *asked, sm_endpoint *to)
{
    bool moved = sm_starts_with(text, "MOVED ");
    if (!moved && !sm_starts_with(text, "ASK "))
        return SM_REDIRECT_NONE;
    const char *host = strrchr(text, ' ') + 1;
    const char *colon = strrchr(host, ':');
    int64_t port;
    if (!colon || !sm_parse_i64(colon + 1, &port) || !set_endpoint(to, host, (size_t)(colon - host), port, asked))
        return SM_REDIRECT_NONE;
    return moved ? SM_REDIRECT_MOVED : SM_REDIRECT_ASK;
}
