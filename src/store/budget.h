/* What a block costs under a folder's limit. */
#ifndef SM_STORE_BUDGET_H
#define SM_STORE_BUDGET_H

#include "base/arith.h"
#include "servemem/store.h"

enum {
    SM_BLOCK_HEADER_BYTES = 128,
    SM_DISK_UNIT_BYTES = 4096, /* file systems allocate whole units */
    /* The folder itself, its two small files, and a unit or two of growth for the index, its journal and the list of
     * blocks. */
    SM_DISK_FIXED_BYTES = 8 * SM_DISK_UNIT_BYTES,
    SM_DISK_LEAST_LIMIT_BYTES = 2 * SM_DISK_FIXED_BYTES,
    /* A name among the blocks, where the file system's pages are half full. */
    SM_DISK_NAME_BYTES = 160,
    /* A block's share of the index and of the room kept for its journal, as measured. */
    SM_DISK_ROW_BYTES = 280,
    /* One ext4 folder holds about nine million such names. */
    SM_DISK_MAX_BLOCKS = 5000000,
};

static inline uint64_t sm_disk_file_bytes(uint64_t size)
{
    return sm_round_up(size, SM_DISK_UNIT_BYTES);
}

/* How many uncompressed blocks of one size a limit keeps. */
static inline uint64_t sm_store_blocks_kept(uint64_t limit_bytes, uint64_t block_bytes)
{
    if (block_bytes > SM_STORE_MAX_BLOCK_BYTES)
        return 0;
    uint64_t each = sm_disk_file_bytes(SM_BLOCK_HEADER_BYTES + block_bytes) + SM_DISK_NAME_BYTES + SM_DISK_ROW_BYTES;
    return sm_min(sm_sub(limit_bytes, SM_DISK_LEAST_LIMIT_BYTES) / each, SM_DISK_MAX_BLOCKS);
}

#endif
