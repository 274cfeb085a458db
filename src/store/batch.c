#include "store/batch.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/buf.h"

static sm_status check_regions(sm_batch *batch, const sm_store_batch *given, sm_error *error)
{
    uint64_t block_bytes = 0;
    uint64_t fewest_pages = UINT64_MAX;
    for (size_t i = 0; i < given->region_count; i++) {
        const sm_store_region *region = &given->regions[i];
        uint64_t extent = sm_add(sm_mul(sm_sub(region->page_count, 1), region->stride_bytes), region->page_bytes);
        if (!region->base || !region->page_bytes || sm_add((uintptr_t)region->base, extent) == SM_OVERFLOW)
            return sm_fail(error, SM_ERROR_USAGE, "region %zu has no address, no bytes or no end", i);
        if (region->page_count > 1 && region->stride_bytes < region->page_bytes)
            return sm_fail(error, SM_ERROR_USAGE, "the pages of region %zu overlap: its stride is under its page size",
                           i);
        block_bytes = sm_add(block_bytes, sm_mul(region->page_bytes, batch->pages_per_block));
        fewest_pages = sm_min(fewest_pages, region->page_count);
    }
    if (block_bytes > SM_STORE_MAX_BLOCK_BYTES)
        return sm_fail(error, SM_ERROR_USAGE, "a block of %s is over the limit of %s; split it",
                       sm_size_text(block_bytes).text, sm_size_text(SM_STORE_MAX_BLOCK_BYTES).text);
    batch->block_bytes = block_bytes;
    for (size_t i = 0; i < given->count * batch->pages_per_block; i++)
        if (given->pages[i] >= fewest_pages)
            return sm_fail(error, SM_ERROR_USAGE, "page %" PRIu64 " is beyond a region of %" PRIu64 " pages",
                           given->pages[i], fewest_pages);
    return SM_OK;
}

static void *copy_of(const void *items, size_t count, size_t item_bytes)
{
    void *copy = calloc(count, item_bytes);
    return copy ? memcpy(copy, items, count * item_bytes) : NULL;
}

sm_status sm_batch_copy(sm_batch *batch, const sm_store_batch *given, sm_error *error)
{
    if (!given || given->struct_bytes < sizeof *given)
        return sm_fail(error, SM_ERROR_USAGE, "set struct_bytes to sizeof(sm_store_batch)");
    if (!given->count)
        return SM_OK;
    batch->count = given->count;
    batch->region_count = given->region_count;
    batch->pages_per_block = sm_max(given->pages_per_block, 1);
    batch->element_bytes = given->element_bytes ? given->element_bytes : 2;
    if (!given->keys || !given->regions || !given->region_count || !given->pages ||
        sm_mul(batch->count, batch->pages_per_block) == SM_OVERFLOW)
        return sm_fail(error, SM_ERROR_USAGE, "a batch needs keys, regions and page numbers");
    if (!sm_planes_allow(batch->element_bytes))
        return sm_fail(error, SM_ERROR_USAGE, "element_bytes must be 1, 2 or 4, not %zu", batch->element_bytes);
    SM_TRY(check_regions(batch, given, error));
    batch->keys = copy_of(given->keys, batch->count, sizeof *batch->keys);
    batch->parents = given->parents ? copy_of(given->parents, batch->count, sizeof *batch->parents) : NULL;
    batch->regions = copy_of(given->regions, batch->region_count, sizeof *batch->regions);
    batch->pages = copy_of(given->pages, batch->count * batch->pages_per_block, sizeof *batch->pages);
    if (!batch->keys || (given->parents && !batch->parents) || !batch->regions || !batch->pages)
        return sm_fail_memory(error);
    return SM_OK;
}

void sm_batch_clear(sm_batch *batch)
{
    free(batch->keys);
    free(batch->parents);
    free(batch->regions);
    free(batch->pages);
}

bool sm_batch_prepare(const sm_batch *batch, sm_segments *segments)
{
    size_t count = batch->region_count * batch->pages_per_block;
    struct iovec *items = sm_grow(segments->items, &segments->capacity, count, sizeof *items);
    if (items)
        segments->items = items;
    return items;
}

sm_span sm_batch_span(const sm_batch *batch, size_t block, sm_segments *segments)
{
    const uint64_t *pages = batch->pages + block * batch->pages_per_block;
    struct iovec *last = NULL;
    for (const sm_store_region *region = batch->regions; region < batch->regions + batch->region_count; region++) {
        for (size_t i = 0; i < batch->pages_per_block; i++) {
            uint8_t *page = (uint8_t *)region->base + pages[i] * region->stride_bytes;
            if (!last || (uint8_t *)last->iov_base + last->iov_len != page) {
                last = last ? last + 1 : segments->items;
                *last = (struct iovec){page, 0};
            }
            last->iov_len += region->page_bytes;
        }
    }
    return (sm_span){segments->items, 0, batch->block_bytes};
}
