/* The inside of an sm_store, shared by the files that make it up:
 *
 *   store.c   opens, closes and counts
 *   tiers.c   finds and takes one block: RAM, then the disk, then Valkey
 *   jobs.c    runs batches on worker threads
 *   queue.c   holds saves until the writer threads have written them
 *
 * One mutex guards all that changes. Nobody copies a block or waits for a disk or a socket while holding it. */
#ifndef SM_STORE_STATE_H
#define SM_STORE_STATE_H

#include "store/disk.h"
#include "store/ram.h"
#include "store/remote.h"
#include "store/threads.h"

enum { SM_STORE_MAX_THREADS = 64 };

typedef enum sm_lane_name { SM_LANE_DISK, SM_LANE_REMOTE, SM_LANES } sm_lane_name;

/* The saves that wait for one tier, oldest first. */
typedef struct sm_lane {
    struct sm_queued *first, *last;
    uint64_t added, finished;
    pthread_cond_t wake;
} sm_lane;

typedef struct sm_disk_notes {
    sm_disk_note *items;
    size_t count, capacity;
} sm_disk_notes;

/* Jobs in order of arrival. */
typedef struct sm_job_list {
    sm_store_job *first, *last;
} sm_job_list;

typedef struct sm_counters {
    uint64_t hits[SM_STORE_REMOTE + 1]; /* by tier; the first counts misses */
    uint64_t loaded_bytes, saves, saved_bytes, dropped, damaged, evictions;
    uint64_t written_bytes[SM_LANES], write_errors, read_errors, remote_errors;
    sm_error last_error;
} sm_counters;

struct sm_store {
    /* Fixed once it is open. */
    sm_store_options options; /* with the defaults filled in, and no strings */
    bool has_disk;
    sm_remote *remote;
    sm_disk disk; /* but for its folder, the disk writer's alone */
    pthread_t threads[2 * SM_STORE_MAX_THREADS + SM_LANES];
    size_t thread_count;

    pthread_mutex_t mutex;
    pthread_cond_t work, remote_work; /* a job has blocks to claim */
    pthread_cond_t progress;          /* a job has ended, or a writer has finished something */
    bool closing;
    uint64_t last_used; /* the latest time of use given out */
    uint64_t puts;
    sm_ram ram;
    sm_counters counters;

    sm_job_list loads, fetches, saves;
    uint64_t jobs_started;

    sm_ram queued;         /* the blocks in the lanes, by key */
    uint64_t queued_bytes; /* of those, and of the ones that room is kept for */
    sm_lane lanes[SM_LANES];
    sm_disk_notes notes;
    uint64_t notes_added, notes_finished, notes_awaited;
    sm_error write_error; /* the first since the last flush */
};

/* ---- store.c ---- */

/* A time of use, later than any that this store gave before. Needs the mutex. */
uint64_t sm_store_now(sm_store *store);

/* Counts a failure and keeps its message. Takes the mutex. */
void sm_store_trouble(sm_store *store, uint64_t *counter, const sm_error *error);

/* ---- tiers.c; these take the mutex ---- */

/* Tries RAM and the disk. It counts a hit, and leaves a miss for the caller to count. */
sm_store_tier sm_tiers_load(sm_store *store, sm_codec *codec, const sm_key *key, sm_block_target *target);

/* The same for Valkey. The sink's `took` hears of hits only. */
void sm_tiers_fetch(sm_store *store, sm_codec *codec, const sm_key *keys, size_t count, sm_remote_sink sink);

/* Takes a block that room is kept for in the queue, and uses up that room. False when memory is short. */
bool sm_tiers_save(sm_store *store, sm_codec *codec, const sm_key *key, const sm_key *parent, sm_span from,
                   size_t element_bytes);

/* ---- jobs.c ---- */

void *sm_jobs_work(void *store);
void *sm_jobs_fetch(void *store);

/* Waits until the saves started so far have been copied into the queue. Needs the mutex. */
void sm_jobs_await_saves(sm_store *store);

/* ---- queue.c; but for the writers, these need the mutex ---- */

/* Keeps room for one block of `data_bytes`, if there is any. An empty queue has room for a block of any size. */
bool sm_queue_reserve(sm_store *store, uint64_t data_bytes);
void sm_queue_release(sm_store *store, uint64_t data_bytes);

/* Uses up the block's room, whatever comes of it. Unless it is to `replace`, Valkey is asked before it is sent. */
bool sm_queue_add(sm_store *store, sm_block *block, bool to_disk, bool to_remote, bool replace);

void sm_queue_note(sm_store *store, const sm_key *key, uint64_t used);

/* Waits until all that was added so far is finished. */
void sm_queue_drain(sm_store *store);

void *sm_queue_write_disk(void *argument); /* the store */
void *sm_queue_write_remote(void *argument);

#endif
