#include "servemem/doc.h"

#include <string.h>

#include "base/arith.h"
#include "base/json.h"
#include "base/units.h"

static const json_object *find(const sm_doc *doc, const char *path)
{
    const json_object *node = sm_json_of(doc);
    while (node && path && *path) {
        char step[256];
        size_t size = strcspn(path, ".");
        if (size >= sizeof step)
            return NULL;
        memcpy(step, path, size);
        step[size] = '\0';
        path += size + (path[size] == '.');
        uint64_t index;
        bool indexed = sm_json_length(node) && sm_parse_u64(step, &index);
        node = indexed ? json_object_array_get_idx(node, index) : sm_json_get(node, step);
    }
    return node;
}

const sm_doc *sm_doc_at(const sm_doc *doc, const char *path)
{
    return sm_doc_of(find(doc, path));
}

sm_doc_type sm_doc_type_of(const sm_doc *node)
{
    static const sm_doc_type types[] = {
        [json_type_null] = SM_DOC_NULL,     [json_type_boolean] = SM_DOC_BOOL,  [json_type_double] = SM_DOC_REAL,
        [json_type_int] = SM_DOC_INTEGER,   [json_type_object] = SM_DOC_OBJECT, [json_type_array] = SM_DOC_ARRAY,
        [json_type_string] = SM_DOC_STRING,
    };
    return types[json_object_get_type(sm_json_of(node))];
}

bool sm_doc_bool(const sm_doc *doc, const char *path)
{
    const json_object *node = find(doc, path);
    return json_object_is_type(node, json_type_boolean) && json_object_get_boolean(node);
}

double sm_doc_real(const sm_doc *doc, const char *path)
{
    double number;
    return sm_json_as_real(find(doc, path), &number) ? number : 0;
}

uint64_t sm_doc_u64(const sm_doc *doc, const char *path)
{
    const json_object *node = find(doc, path);
    return json_object_is_type(node, json_type_int) ? json_object_get_uint64(node)
                                                    : sm_from_real(sm_doc_real(sm_doc_of(node), ""));
}

int64_t sm_doc_i64(const sm_doc *doc, const char *path)
{
    const json_object *node = find(doc, path);
    if (json_object_is_type(node, json_type_int))
        return json_object_get_int64(node);
    double number = sm_doc_real(sm_doc_of(node), "");
    return number > -0x1p63 && number < 0x1p63 ? (int64_t)number : 0;
}

const char *sm_doc_string(const sm_doc *doc, const char *path)
{
    return sm_json_as_string(find(doc, path));
}

size_t sm_doc_count(const sm_doc *node)
{
    if (sm_doc_type_of(node) == SM_DOC_OBJECT)
        return (size_t)json_object_object_length(sm_json_of(node));
    return sm_json_length(sm_json_of(node));
}

static const struct lh_entry *member(const sm_doc *node, size_t index)
{
    if (sm_doc_type_of(node) != SM_DOC_OBJECT)
        return NULL;
    const struct lh_entry *entry = json_object_get_object(sm_json_of(node))->head;
    for (; entry && index; index--)
        entry = entry->next;
    return entry;
}

const sm_doc *sm_doc_item(const sm_doc *node, size_t index)
{
    if (sm_doc_type_of(node) == SM_DOC_ARRAY)
        return sm_doc_of(json_object_array_get_idx(sm_json_of(node), index));
    const struct lh_entry *entry = member(node, index);
    return entry ? entry->v : NULL;
}

const char *sm_doc_key(const sm_doc *node, size_t index)
{
    const struct lh_entry *entry = member(node, index);
    return entry ? entry->k : NULL;
}

sm_status sm_doc_json(const sm_doc *node, sm_doc_style style, char **text, sm_error *error)
{
    sm_buf out = {0};
    sm_json_write(&out, sm_json_of(node), style);
    return sm_buf_take(&out, text, error);
}

void sm_doc_free(sm_doc *doc)
{
    json_object_put((json_object *)doc);
}
