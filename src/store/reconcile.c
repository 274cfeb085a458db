#include "store/reconcile.h"

#include <stdlib.h>

#include "store/files.h"

static sm_status adopt(const sm_folder *folder, sm_index *index, const sm_file_entry *file, sm_error *error)
{
    sm_block_header header;
    sm_index_row row = {.key = file->key, .id = file->id};
    sm_block_result result = sm_files_read_header(folder, &file->key, &header, &row.used);
    if (result == SM_BLOCK_FAILED)
        return sm_fail_errno(error, "cannot read %s", sm_block_path(folder, &file->key).text);
    sm_index_row same_id;
    if (result != SM_BLOCK_FOUND || sm_index_find(index, file->id, &same_id))
        return sm_files_remove(folder, &file->key, error);
    row.parent = sm_parent_id(&header.parent);
    row.bytes = sm_disk_file_bytes(SM_BLOCK_HEADER_BYTES + header.stored_bytes);
    sm_index_add(index, &row);
    return SM_OK;
}

/* Walks the rows beside the files, both by id, and clears the id of each file that has its row. */
static void match_rows(sm_index *index, sm_file_list *files, bool repair, sm_mismatch *found)
{
    sm_index_totals stated = index->totals;
    uint64_t blocks = 0;
    uint64_t bytes = 0;
    size_t at = 0;
    for (sm_index_row row = {.id = INT64_MIN}; sm_index_next(index, row.id, &row);) {
        blocks++;
        bytes += row.bytes;
        while (at < files->count && files->items[at].id < row.id)
            at++;
        bool present = at < files->count && sm_key_equal(&files->items[at].key, &row.key);
        found->missing += !present;
        if (present && files->items[at].size <= row.bytes)
            files->items[at++].id = 0;
        else if (repair)
            sm_index_remove(index, &row);
    }
    if (blocks != stated.blocks || bytes != stated.bytes)
        sm_index_set_damaged(index);
}

sm_status sm_reconcile(const sm_folder *folder, sm_index *index, sm_reconcile_mode mode, sm_mismatch *found,
                       sm_error *error)
{
    bool repair = mode != SM_RECONCILE_REPORT;
    *found = (sm_mismatch){0};
    sm_index_check(index);
    SM_TRY(sm_index_status(index, folder, error));
    sm_file_list files = {0};
    sm_status status = sm_files_list(folder, mode != SM_RECONCILE_NAMES, &files, error);
    if (status == SM_OK)
        match_rows(index, &files, repair, found);
    for (size_t i = 0; i < files.count && status == SM_OK && !index->failure; i++) {
        found->unindexed += files.items[i].id != 0;
        if (files.items[i].id && repair)
            status = adopt(folder, index, &files.items[i], error);
    }
    free(files.items);
    return status == SM_OK ? sm_index_status(index, folder, error) : status;
}
