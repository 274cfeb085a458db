#include <stdlib.h>

#include "base/buf.h"
#include "base/clock.h"
#include "store/state.h"

/* A batch holds the folder's lock, so it is kept to some milliseconds of writing. Times of use may wait a little for a
 * batch to ride with, and are dropped if the writer is far behind. */
enum { BATCH_BYTES = 16 << 20, NOTE_DELAY_MS = 200, MOST_NOTES = 65536 };

typedef struct sm_queued {
    sm_block *block;
    struct sm_queued *next[SM_LANES];
    int lanes_left;
    bool replace;
} queued;

typedef struct batch {
    queued *items[SM_DISK_BATCH_BLOCKS];
    size_t count;
    uint64_t written_bytes, failures;
    sm_error error;
} batch;

bool sm_queue_reserve(sm_store *store, uint64_t data_bytes)
{
    uint64_t after = store->queued_bytes + data_bytes + SM_RAM_OVERHEAD_BYTES;
    bool has_lanes = store->has_disk || store->remote;
    if (has_lanes && store->queued_bytes && after > store->options.queue_bytes)
        return false;
    store->queued_bytes = after;
    return true;
}

void sm_queue_release(sm_store *store, uint64_t data_bytes)
{
    store->queued_bytes -= data_bytes + SM_RAM_OVERHEAD_BYTES;
    pthread_cond_broadcast(&store->progress);
}

static void append(sm_store *store, sm_lane_name name, queued *item)
{
    sm_lane *lane = &store->lanes[name];
    *(lane->first ? &lane->last->next[name] : &lane->first) = item;
    lane->last = item;
    lane->added++;
    item->lanes_left++;
    pthread_cond_signal(&lane->wake);
}

bool sm_queue_add(sm_store *store, sm_block *block, bool to_disk, bool to_remote, bool replace)
{
    queued *item = to_disk || to_remote ? calloc(1, sizeof *item) : NULL;
    if (!item || !sm_ram_insert(&store->queued, block)) {
        free(item);
        sm_queue_release(store, block->header.data_bytes);
        return !to_disk && !to_remote;
    }
    *item = (queued){.block = sm_block_retain(block), .replace = replace};
    if (to_disk)
        append(store, SM_LANE_DISK, item);
    if (to_remote)
        append(store, SM_LANE_REMOTE, item);
    return true;
}

void sm_queue_note(sm_store *store, const sm_key *key, uint64_t used)
{
    sm_disk_notes *notes = &store->notes;
    if (!store->has_disk || notes->count == MOST_NOTES)
        return;
    sm_disk_note *items = sm_grow(notes->items, &notes->capacity, notes->count + 1, sizeof *items);
    if (!items)
        return;
    notes->items = items;
    items[notes->count++] = (sm_disk_note){*key, used};
    store->notes_added++;
    if (notes->count == 1 || notes->count == MOST_NOTES / 4)
        pthread_cond_signal(&store->lanes[SM_LANE_DISK].wake);
}

void sm_queue_drain(sm_store *store)
{
    const sm_lane *disk = &store->lanes[SM_LANE_DISK];
    const sm_lane *remote = &store->lanes[SM_LANE_REMOTE];
    uint64_t for_disk = disk->added;
    uint64_t for_remote = remote->added;
    uint64_t notes = store->notes_awaited = store->notes_added;
    pthread_cond_signal(&store->lanes[SM_LANE_DISK].wake);
    while (disk->finished < for_disk || remote->finished < for_remote || store->notes_finished < notes)
        pthread_cond_wait(&store->progress, &store->mutex);
}

static void take_batch(sm_store *store, sm_lane_name name, batch *taken)
{
    sm_lane *lane = &store->lanes[name];
    taken->count = taken->written_bytes = taken->failures = 0;
    taken->error.status = SM_OK;
    for (uint64_t bytes = 0; lane->first && taken->count < SM_COUNT(taken->items) && bytes < BATCH_BYTES;) {
        taken->items[taken->count++] = lane->first;
        bytes += lane->first->block->header.data_bytes;
        lane->first = lane->first->next[name];
    }
}

/* Takes the mutex. Freeing a large block is a system call, so that is done outside it. */
static void finish_batch(sm_store *store, sm_lane_name name, batch *done)
{
    pthread_mutex_lock(&store->mutex);
    for (size_t i = 0; i < done->count; i++) {
        queued *item = done->items[i];
        if (--item->lanes_left) {
            done->items[i] = NULL;
            continue;
        }
        sm_ram_remove(&store->queued, item->block);
        sm_queue_release(store, item->block->header.data_bytes);
    }
    store->lanes[name].finished += done->count;
    store->counters.written_bytes[name] += done->written_bytes;
    store->counters.write_errors += done->failures;
    if (done->error.status != SM_OK) {
        store->counters.last_error = done->error;
        store->counters.remote_errors += name == SM_LANE_REMOTE;
        if (done->failures && store->write_error.status == SM_OK)
            store->write_error = done->error;
    }
    if (name == SM_LANE_DISK)
        store->counters.evictions = store->disk.evictions;
    pthread_cond_broadcast(&store->progress);
    pthread_mutex_unlock(&store->mutex);
    for (size_t i = 0; i < done->count; i++) {
        if (done->items[i])
            sm_block_release(done->items[i]->block);
        free(done->items[i]);
    }
}

static void write_to_disk(sm_store *store, sm_codec *codec, batch *work, const sm_disk_notes *notes)
{
    sm_disk_save saves[SM_DISK_BATCH_BLOCKS];
    for (size_t i = 0; i < work->count; i++) {
        saves[i] = (sm_disk_save){0};
        sm_block_pack(codec, work->items[i]->block, store->options.compress, &saves[i].packed);
    }
    work->error.status = sm_disk_write(&store->disk, saves, work->count, notes->items, notes->count, &work->error);
    for (size_t i = 0; i < work->count; i++) {
        work->failures += saves[i].failed;
        work->written_bytes += saves[i].written ? SM_BLOCK_HEADER_BYTES + saves[i].packed.payload_bytes : 0;
        sm_packed_clear(&saves[i].packed);
    }
}

/* False when the store closes. */
static bool await_disk_work(sm_store *store)
{
    sm_lane *lane = &store->lanes[SM_LANE_DISK];
    while (!lane->first && !store->notes.count && !store->closing)
        pthread_cond_wait(&lane->wake, &store->mutex);
    uint64_t deadline_ns = sm_clock_ns() + NOTE_DELAY_MS * (uint64_t)1000000;
    while (!lane->first && !store->closing && store->notes.count < MOST_NOTES / 4 &&
           store->notes_awaited <= store->notes_finished && sm_cond_wait_until(&lane->wake, &store->mutex, deadline_ns))
        continue;
    return !store->closing;
}

void *sm_queue_write_disk(void *argument)
{
    sm_store *store = argument;
    sm_codec codec = {0};
    sm_disk_notes notes = {0};
    batch work;
    pthread_mutex_lock(&store->mutex);
    while (await_disk_work(store)) {
        take_batch(store, SM_LANE_DISK, &work);
        sm_disk_notes spare = {notes.items, 0, notes.capacity};
        notes = store->notes;
        store->notes = spare;
        pthread_mutex_unlock(&store->mutex);
        write_to_disk(store, &codec, &work, &notes);
        finish_batch(store, SM_LANE_DISK, &work);
        pthread_mutex_lock(&store->mutex);
        store->notes_finished += notes.count;
        pthread_cond_broadcast(&store->progress);
    }
    pthread_mutex_unlock(&store->mutex);
    free(notes.items);
    sm_codec_clear(&codec);
    return NULL;
}

static void write_to_remote(sm_store *store, sm_codec *codec, batch *work)
{
    sm_key keys[SM_DISK_BATCH_BLOCKS];
    bool found[SM_DISK_BATCH_BLOCKS] = {0};
    size_t asked = 0;
    for (size_t i = 0; i < work->count; i++)
        if (!work->items[i]->replace)
            keys[asked++] = work->items[i]->block->header.key;
    /* If this fails then so will the sending, which says why. */
    sm_remote_find(store->remote, keys, asked, 0, found, NULL);

    sm_packed blocks[SM_DISK_BATCH_BLOCKS];
    bool stored[SM_DISK_BATCH_BLOCKS] = {0};
    size_t count = 0;
    for (size_t i = 0, answer = 0; i < work->count; i++)
        if (work->items[i]->replace || !found[answer++])
            sm_block_pack(codec, work->items[i]->block, store->options.compress, &blocks[count++]);
    work->error.status = sm_remote_store(store->remote, blocks, count, stored, &work->error);
    for (size_t i = 0; i < count; i++) {
        work->failures += !stored[i];
        work->written_bytes += stored[i] ? SM_BLOCK_HEADER_BYTES + blocks[i].payload_bytes : 0;
        sm_packed_clear(&blocks[i]);
    }
}

void *sm_queue_write_remote(void *argument)
{
    sm_store *store = argument;
    sm_lane *lane = &store->lanes[SM_LANE_REMOTE];
    sm_codec codec = {0};
    batch work;
    pthread_mutex_lock(&store->mutex);
    while (!store->closing) {
        if (!lane->first) {
            pthread_cond_wait(&lane->wake, &store->mutex);
            continue;
        }
        take_batch(store, SM_LANE_REMOTE, &work);
        pthread_mutex_unlock(&store->mutex);
        write_to_remote(store, &codec, &work);
        finish_batch(store, SM_LANE_REMOTE, &work);
        pthread_mutex_lock(&store->mutex);
    }
    pthread_mutex_unlock(&store->mutex);
    sm_codec_clear(&codec);
    return NULL;
}
