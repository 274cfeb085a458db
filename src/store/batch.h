/* A batch, checked and copied: its keys, and where each block lies in the caller's pages. */
#ifndef SM_STORE_BATCH_H
#define SM_STORE_BATCH_H

#include "base/error.h"
#include "store/block.h"

typedef struct sm_batch {
    size_t count, region_count, pages_per_block, element_bytes, block_bytes;
    sm_key *keys, *parents; /* the second may be NULL */
    sm_store_region *regions;
    uint64_t *pages;
} sm_batch;

/* One thread's list of segments. Start with {0}, and free the items. */
typedef struct sm_segments {
    struct iovec *items;
    size_t capacity;
} sm_segments;

/* Start with {0}, and clear it after a failure too. */
sm_status sm_batch_copy(sm_batch *batch, const sm_store_batch *given, sm_error *error);
void sm_batch_clear(sm_batch *batch);

/* False when memory is short. After it, sm_batch_span cannot fail. */
bool sm_batch_prepare(const sm_batch *batch, sm_segments *segments);

/* Lasts until `segments` is used again. */
sm_span sm_batch_span(const sm_batch *batch, size_t block, sm_segments *segments);

#endif
