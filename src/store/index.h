/* The index of a folder, in SQLite: what each block costs, and which goes next. It can be made again from the files.
 * Use it only under the folder's lock. After a failure every call does nothing, so check once, at sm_index_commit.
 * Start with {0}. */
#ifndef SM_STORE_INDEX_H
#define SM_STORE_INDEX_H

#include <sys/types.h>

#include "store/bytes.h"
#include "store/folder.h"

typedef struct sm_index_row {
    sm_key key;
    int64_t id, parent; /* sm_key_id and sm_parent_id */
    uint64_t bytes;     /* on the disk */
    uint64_t used;      /* nanoseconds since 1970 */
} sm_index_row;

typedef struct sm_index_totals {
    uint64_t blocks, bytes, evictions;
    uint64_t limit_bytes; /* a copy, for when the limit's file is lost */
    uint64_t boot;        /* names the boot in which the index last agreed with the files */
} sm_index_totals;

typedef struct sm_index {
    struct sqlite3 *db;
    struct sqlite3_stmt *statements[16];
    dev_t device;
    ino_t inode;
    int failure;      /* SQLite's code */
    bool unjournaled; /* for the next transactions, which must work on a full disk */
    sm_index_totals totals;
} sm_index;

/* Both start a transaction. The second removes whatever index there is first. */
void sm_index_begin(sm_index *index, const sm_folder *folder);
void sm_index_begin_anew(sm_index *index, const sm_folder *folder);

sm_status sm_index_commit(sm_index *index, const sm_folder *folder, sm_error *error);

/* Undoes a transaction that is open. */
void sm_index_close(sm_index *index);

/* Whether the failure lies in the index itself, which is absent or garbled, and not in the disk or memory. */
bool sm_index_is_damaged(const sm_index *index);
void sm_index_set_damaged(sm_index *index);
sm_status sm_index_status(const sm_index *index, const sm_folder *folder, sm_error *error);

/* Reads every page and fails the index if they do not agree. */
void sm_index_check(sm_index *index);

bool sm_index_find(sm_index *index, int64_t id, sm_index_row *row);

/* The row after `id` in rising order. Ids are odd, so INT64_MIN gives the first. */
bool sm_index_next(sm_index *index, int64_t id, sm_index_row *row);

/* The least recently used of the blocks that have no children here. */
bool sm_index_victim(sm_index *index, sm_index_row *row);

/* Both keep the totals. The id must be new to the first, and the row as it was found for the second. */
void sm_index_add(sm_index *index, const sm_index_row *row);
void sm_index_remove(sm_index *index, const sm_index_row *row);

void sm_index_touch(sm_index *index, int64_t id, uint64_t used);

/* The most that the index and its journal can take once this transaction is committed. */
uint64_t sm_index_most_bytes(sm_index *index);

#endif
