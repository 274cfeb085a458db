#include "source/feed.h"

#include <string.h>

#include "base/arith.h"
#include "base/error.h"

#define LFS_POINTER "version https://git-lfs"

static bool has_failed(const sm_reader *reader)
{
    return reader->failure && reader->failure->status != SM_OK;
}

uint64_t sm_reader_wants(sm_reader *reader)
{
    uint64_t wanted = has_failed(reader) ? 0 : reader->wants(reader);
    return sm_min(wanted, sm_sub(reader->file_bytes, reader->offset));
}

/* Passes on what went wrong with the file, under its name. */
static sm_status report(const sm_reader *reader, sm_status status, const sm_error *fault, sm_error *error)
{
    if (status == SM_OK)
        return SM_OK;
    if (status == SM_ERROR_MEMORY)
        return sm_fail_memory(error);
    sm_error_set(reader->failure ? reader->failure : error, status, "%s: %s", reader->path, fault->message);
    return reader->failure ? SM_OK : status;
}

/* A reader's first piece may be no more than its format's first field. */
static bool is_lfs_pointer(const char *bytes, size_t size)
{
    return size >= strlen("version ") && memcmp(bytes, LFS_POINTER, sm_min(size, strlen(LFS_POINTER))) == 0;
}

sm_status sm_reader_feed(sm_reader *reader, uint64_t position, const char *bytes, size_t size, sm_error *error)
{
    sm_error fault;
    if (position > reader->offset)
        return sm_fail(error, SM_ERROR_NETWORK, "%s: the server sent another range than was asked for", reader->path);
    if (reader->offset - position >= size || has_failed(reader))
        return SM_OK;
    size_t had = reader->offset - position;
    sm_status status =
        position == 0 && is_lfs_pointer(bytes, size)
            ? sm_fail(&fault, SM_ERROR_INPUT, "a Git LFS pointer, not the file itself; run `git lfs pull`")
            : reader->take(reader, bytes + had, size - had, &fault);
    reader->offset += size - had;
    return report(reader, status, &fault, error);
}

sm_status sm_reader_finish(sm_reader *reader, sm_error *error)
{
    sm_error fault;
    return has_failed(reader) ? SM_OK : report(reader, reader->finish(reader, &fault), &fault, error);
}
