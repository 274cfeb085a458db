#include "store/remote.h"

#include <stdlib.h>

#include "base/text.h"
#include "store/valkey/pipeline.h"

/* A transfer that is slower than 4 MB/s runs out of patience. */
enum { PATIENCE_NS_PER_BYTE = 250 };

struct sm_remote {
    sm_nodes *nodes;
    uint32_t timeout_ms;
};

static sm_patience patience_of(uint32_t timeout_ms, uint64_t ns_per_byte)
{
    uint64_t most_ns = (uint64_t)timeout_ms * 1000000U;
    return (sm_patience){.left_ns = most_ns, .most_ns = most_ns, .ns_per_byte = ns_per_byte};
}

sm_status sm_remote_create(const char *address, uint32_t timeout_ms, sm_remote **remote, sm_error *error)
{
    sm_address parsed;
    SM_TRY(sm_address_parse(address, &parsed, error));
    sm_remote *made = malloc(sizeof *made);
    if (!made || !(made->nodes = sm_nodes_create(&parsed, timeout_ms))) {
        free(made);
        return sm_fail_memory(error);
    }
    made->timeout_ms = timeout_ms;
    *remote = made;
    return SM_OK;
}

void sm_remote_free(sm_remote *remote)
{
    if (remote)
        sm_nodes_free(remote->nodes);
    free(remote);
}

/* The context is an array of flags, or NULL. */
static bool take_count(void *context, size_t index, const sm_resp *reply, sm_link *link)
{
    (void)link;
    if (context && reply->type == SM_RESP_INTEGER && reply->number > 0)
        ((bool *)context)[index] = true;
    return reply->type == SM_RESP_INTEGER;
}

sm_status sm_remote_find(sm_remote *remote, const sm_key *keys, size_t count, uint32_t timeout_ms, bool *found,
                         sm_error *error)
{
    sm_patience patience = patience_of(timeout_ms ? timeout_ms : remote->timeout_ms, 0);
    sm_pipeline pipeline = {"EXISTS", count, keys, NULL, take_count, found};
    return sm_pipeline_run(&pipeline, remote->nodes, &patience, error);
}

sm_status sm_remote_greet(sm_remote *remote, sm_error *error)
{
    return sm_remote_find(remote, &(sm_key){{0}}, 1, 0, NULL, error);
}

typedef struct fetching {
    sm_codec *codec;
    const sm_key *keys;
    sm_remote_sink sink;
    sm_key damaged[SM_REMOTE_MOST_FETCHED];
    size_t damaged_count;
} fetching;

typedef struct bulk {
    sm_link *link;
    uint64_t unread;
} bulk;

static bool read_bulk(void *context, struct iovec *parts, int count)
{
    bulk *value = context;
    for (int i = 0; i < count; i++)
        value->unread -= parts[i].iov_len;
    return sm_link_read(value->link, parts, count);
}

static bool take_block(void *context, size_t index, const sm_resp *reply, sm_link *link)
{
    fetching *fetch = context;
    sm_block_target target = {0};
    /* A list or a set under our name would be found by every lookup, and never load. */
    sm_block_result result = SM_BLOCK_DAMAGED;
    if (reply->type == SM_RESP_BULK && reply->number < 0)
        return true;
    if (reply->type == SM_RESP_BULK) {
        bulk value = {link, (uint64_t)reply->number};
        target = fetch->sink.aim(fetch->sink.context, index);
        result = sm_block_read(fetch->codec, (sm_block_source){read_bulk, &value, value.unread}, &fetch->keys[index],
                               &target);
        sm_link_end_bulk(link, value.unread);
    } else if (reply->type != SM_RESP_ERROR || !sm_starts_with(reply->text, "WRONGTYPE")) {
        return false;
    }
    if (link->failure) {
        free(target.allocated.iov_base);
        return true;
    }
    if (result == SM_BLOCK_DAMAGED)
        fetch->damaged[fetch->damaged_count++] = fetch->keys[index];
    fetch->sink.took(fetch->sink.context, index, result, &target);
    return true;
}

sm_status sm_remote_fetch(sm_remote *remote, sm_codec *codec, const sm_key *keys, size_t count, sm_remote_sink sink,
                          sm_error *error)
{
    sm_patience patience = patience_of(remote->timeout_ms, PATIENCE_NS_PER_BYTE);
    fetching fetch = {.codec = codec, .keys = keys, .sink = sink};
    sm_pipeline get = {"GET", count, keys, NULL, take_block, &fetch};
    sm_status status = sm_pipeline_run(&get, remote->nodes, &patience, error);
    sm_pipeline discard = {"DEL", fetch.damaged_count, fetch.damaged, NULL, take_count, NULL};
    sm_status discarded = sm_pipeline_run(&discard, remote->nodes, &patience, status == SM_OK ? error : NULL);
    return status == SM_OK ? discarded : status;
}

static bool take_status(void *context, size_t index, const sm_resp *reply, sm_link *link)
{
    (void)link;
    return ((bool *)context)[index] = reply->type == SM_RESP_STATUS;
}

sm_status sm_remote_store(sm_remote *remote, const sm_packed *blocks, size_t count, bool *stored, sm_error *error)
{
    sm_patience patience = patience_of(remote->timeout_ms, PATIENCE_NS_PER_BYTE);
    sm_pipeline pipeline = {"SET", count, NULL, blocks, take_status, stored};
    return sm_pipeline_run(&pipeline, remote->nodes, &patience, error);
}
