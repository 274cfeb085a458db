/* The shard index: {"metadata": {...}, "weight_map": {"TENSOR": "FILE", ...}}. */
#include <stdlib.h>

#include "base/error.h"
#include "format/names.h"
#include "format/safetensors.h"
#include "format/scan.h"

#define MAX_SHARD_NAME_BYTES 1024

typedef enum stage { BEFORE_ROOT, IN_ROOT, IN_MAP, AFTER_ROOT } stage;

struct sm_shard_index {
    sm_shard_callback callback;
    void *context;
    sm_scan scan;
    stage stage;
    bool needs_comma;
    uint64_t fed_bytes;
    sm_names shards;
    size_t last_shard;
};

static bool stays_inside(const char *name, size_t length)
{
    if (!length || strlen(name) != length || name[0] == '/' || strchr(name, '\\'))
        return false;
    for (const char *step = name; *step; step += *step == '/') {
        size_t step_length = strcspn(step, "/");
        if (step_length == 2 && step[0] == '.' && step[1] == '.')
            return false;
        step += step_length;
    }
    return true;
}

/* Neighbouring tensors nearly always share a shard. */
static bool is_last_shard(const sm_shard_index *index, const sm_quoted *shard)
{
    const sm_name *last = index->shards.count ? &index->shards.items[index->last_shard] : NULL;
    return last && last->length == shard->length && memcmp(last->text, shard->start, shard->length) == 0;
}

static sm_status note_shard(sm_shard_index *index, const sm_quoted *shard, sm_error *error)
{
    char name[MAX_SHARD_NAME_BYTES + 1];
    size_t length;
    if (!sm_quoted_decode(shard, name, sizeof name, &length))
        return sm_fail(error, SM_ERROR_INPUT, "a shard's name is longer than %d bytes", MAX_SHARD_NAME_BYTES);
    size_t known = index->shards.count;
    if (!sm_names_intern(&index->shards, name, length, &index->last_shard))
        return sm_fail_memory(error);
    if (index->shards.count == known)
        return SM_OK;
    if (known == SM_SHARD_INDEX_MAX_SHARDS)
        return sm_fail(error, SM_ERROR_INPUT, "the index names more than %d shards", SM_SHARD_INDEX_MAX_SHARDS);
    if (!stays_inside(name, length))
        return sm_fail(error, SM_ERROR_INPUT, "the index names the shard \"%.120s\", which is outside the model", name);
    return index->callback(index->context, name, error);
}

static sm_status read_member(sm_shard_index *index, sm_cursor *cursor, sm_error *error)
{
    sm_quoted key;
    sm_quoted shard;
    if ((index->needs_comma && !sm_scan_expect(cursor, ',', "',' or '}'")) || !sm_scan_key(cursor, &key))
        return SM_OK;
    if (index->stage == IN_MAP) {
        if (!sm_scan_string(cursor, &shard))
            return SM_OK;
        index->needs_comma = true;
        return is_last_shard(index, &shard) ? SM_OK : note_shard(index, &shard, error);
    }
    if (sm_quoted_equals(&key, "weight_map")) {
        if (sm_scan_expect(cursor, '{', "an object of tensors and their files")) {
            index->stage = IN_MAP;
            index->needs_comma = false;
        }
    } else if (sm_scan_skip(cursor)) {
        /* A number may go on in the next piece, so the member ends only at its delimiter. */
        sm_scan_space(cursor);
        if (*cursor->at == ',' || *cursor->at == '}')
            index->needs_comma = true;
        else
            sm_scan_reject(cursor, "',' or '}'");
    }
    return SM_OK;
}

static void read_opening(sm_shard_index *index, sm_cursor *cursor)
{
    for (const char *mark = "\xEF\xBB\xBF"; *mark && *cursor->at == *mark; mark++)
        cursor->at++;
    if (sm_scan_expect(cursor, '{', "'{'"))
        index->stage = IN_ROOT;
}

static sm_status read_unit(void *context, sm_cursor *cursor, sm_error *error)
{
    sm_shard_index *index = context;
    if (index->stage == AFTER_ROOT) {
        sm_scan_reject(cursor, "nothing after the JSON");
    } else if (index->stage == BEFORE_ROOT) {
        read_opening(index, cursor);
    } else if (sm_scan_accept(cursor, '}')) {
        index->stage = index->stage == IN_MAP ? IN_ROOT : AFTER_ROOT;
        index->needs_comma = true;
    } else {
        return read_member(index, cursor, error);
    }
    return SM_OK;
}

sm_status sm_shard_index_new(sm_shard_callback callback, void *context, sm_shard_index **out, sm_error *error)
{
    sm_shard_index *index = calloc(1, sizeof *index);
    if (!index)
        return sm_fail_memory(error);
    index->callback = callback;
    index->context = context;
    index->scan = (sm_scan){.subject = "the index", .unit = read_unit, .context = index};
    *out = index;
    return SM_OK;
}

sm_status sm_shard_index_feed(sm_shard_index *index, const void *bytes, size_t size, sm_error *error)
{
    if (size > SM_SHARD_INDEX_MAX_BYTES - index->fed_bytes)
        return sm_fail(error, SM_ERROR_INPUT, "the index is larger than %d bytes", SM_SHARD_INDEX_MAX_BYTES);
    index->fed_bytes += size;
    return sm_scan_feed(&index->scan, bytes, size, error);
}

sm_status sm_shard_index_finish(sm_shard_index *index, sm_error *error)
{
    SM_TRY(sm_scan_end(&index->scan, error));
    if (index->stage != AFTER_ROOT)
        return sm_fail(error, SM_ERROR_INPUT, "the index is cut short; download it again");
    if (!index->shards.count)
        return sm_fail(error, SM_ERROR_INPUT, "the index has no weight_map, or an empty one");
    return SM_OK;
}

void sm_shard_index_free(sm_shard_index *index)
{
    if (!index)
        return;
    sm_scan_clear(&index->scan);
    sm_names_clear(&index->shards);
    free(index);
}
