/* Blocks whose bytes follow from a number, so that any thread or process can check what it reads. */
#ifndef TESTS_STORE_BLOCKS_H
#define TESTS_STORE_BLOCKS_H

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "servemem/store.h"

/* A batch is one chain, and each of its blocks is a page of two layers. */
enum { LAYERS = 2, PAGE_BYTES = 6000, BLOCK_BYTES = LAYERS * PAGE_BYTES, CHAIN_BLOCKS = 8 };

typedef struct test_key {
    uint8_t bytes[SM_STORE_KEY_BYTES];
} test_key;

typedef struct test_chain {
    uint32_t first;
    test_key keys[CHAIN_BLOCKS], parents[CHAIN_BLOCKS];
    uint64_t pages[CHAIN_BLOCKS];
    uint8_t layers[LAYERS][CHAIN_BLOCKS][PAGE_BYTES];
    sm_store_region regions[LAYERS];
    sm_store_batch batch;
} test_chain;

static inline uint32_t next_random(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*state >> 33);
}

static inline test_key key_of(uint32_t number)
{
    test_key key = {{[sizeof number] = 1}};
    memcpy(key.bytes, &number, sizeof number);
    return key;
}

/* Every second byte takes few values, as in bf16, so that it compresses. */
static inline void write_content(uint32_t number, uint8_t block[BLOCK_BYTES])
{
    uint64_t state = number;
    for (size_t i = 0; i < BLOCK_BYTES; i += sizeof state) {
        next_random(&state);
        uint64_t bits = (state ^ state >> 32) & 0x07ff07ff07ff07ff;
        memcpy(block + i, &bits, sizeof bits);
    }
}

static inline bool is_content(uint32_t number, const void *bytes, size_t size)
{
    uint8_t expected[BLOCK_BYTES];
    write_content(number, expected);
    return size == sizeof expected && !memcmp(bytes, expected, size);
}

/* The chain that holds block `number`, with its pages filled or empty. */
static inline void make_chain(test_chain *chain, uint32_t number, bool filled)
{
    memset(chain, 0, sizeof *chain);
    chain->first = number - number % CHAIN_BLOCKS;
    for (uint32_t i = 0; i < CHAIN_BLOCKS; i++) {
        uint8_t block[BLOCK_BYTES];
        chain->keys[i] = key_of(chain->first + i);
        if (i)
            chain->parents[i] = chain->keys[i - 1];
        chain->pages[i] = CHAIN_BLOCKS - 1 - i;
        if (!filled)
            continue;
        write_content(chain->first + i, block);
        for (size_t layer = 0; layer < LAYERS; layer++)
            memcpy(chain->layers[layer][chain->pages[i]], block + layer * PAGE_BYTES, PAGE_BYTES);
    }
    for (size_t layer = 0; layer < LAYERS; layer++)
        chain->regions[layer] = (sm_store_region){chain->layers[layer], CHAIN_BLOCKS, PAGE_BYTES, PAGE_BYTES};
    chain->batch = (sm_store_batch){.struct_bytes = sizeof chain->batch,
                                    .count = CHAIN_BLOCKS,
                                    .keys = (const uint8_t *)chain->keys,
                                    .parents = (const uint8_t *)chain->parents,
                                    .regions = chain->regions,
                                    .region_count = LAYERS,
                                    .pages = chain->pages};
}

/* The hits of a load, or -1 if any has wrong bytes. */
static inline int checked_hits(const test_chain *chain, const uint8_t *results)
{
    int hits = 0;
    for (uint32_t i = 0; i < CHAIN_BLOCKS; i++) {
        uint8_t block[BLOCK_BYTES];
        for (size_t layer = 0; layer < LAYERS; layer++)
            memcpy(block + layer * PAGE_BYTES, chain->layers[layer][chain->pages[i]], PAGE_BYTES);
        if (results[i] && !is_content(chain->first + i, block, sizeof block))
            return -1;
        hits += results[i] != SM_STORE_MISS;
    }
    return hits;
}

/* One call of any kind on one of the first `blocks` blocks. Gives the hits, or -1 for wrong bytes or a failed call. */
static inline int use_at_random(sm_store *store, uint64_t *state, uint32_t blocks, test_chain *chain)
{
    enum { PUT, GET, SAVE, LOAD, CANCELLED_LOAD, LOOK_UP, FLUSH, KINDS };
    uint32_t kind = next_random(state) % KINDS;
    uint32_t number = next_random(state) % blocks;
    test_key key = key_of(number);
    uint8_t block[BLOCK_BYTES];
    sm_store_job *job = NULL;
    void *bytes = NULL;
    size_t size = 0;
    int hits = 0;
    sm_status status = SM_OK;
    make_chain(chain, number, kind == SAVE);
    if (kind == PUT) {
        write_content(number, block);
        status = sm_store_put(store, key.bytes, chain->parents[number % CHAIN_BLOCKS].bytes, block, sizeof block, NULL);
    } else if (kind == GET) {
        status = sm_store_get(store, key.bytes, &bytes, &size, NULL);
        hits = !bytes ? 0 : is_content(number, bytes, size) ? 1 : -1;
    } else if (kind == LOOK_UP) {
        status = sm_store_lookup(store, chain->batch.keys, CHAIN_BLOCKS, 0, block, NULL);
        sm_store_touch(store, chain->batch.keys, CHAIN_BLOCKS);
    } else if (kind == FLUSH) {
        sm_store_flush(store, NULL); /* it fails where faults are injected */
    } else {
        status = (kind == SAVE ? sm_store_save : sm_store_load)(store, &chain->batch, &job, NULL);
        if (job && kind == CANCELLED_LOAD)
            sm_store_job_cancel(job);
        const uint8_t *results = job ? sm_store_job_results(job) : NULL;
        hits = results && kind != SAVE ? checked_hits(chain, results) : 0;
    }
    sm_store_job_free(job);
    sm_free(bytes);
    return status == SM_OK ? hits : -1;
}

static inline int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place)
{
    (void)about, (void)kind, (void)place;
    return remove(path);
}

static inline void remove_tree(const char *path)
{
    nftw(path, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

#endif
