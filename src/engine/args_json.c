/* Flags that take a JSON object, in the forms that vLLM's parser accepts (vLLM 0.33, utils/argparse_utils.py). */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "engine/args.h"

static void merge(sm_json *json, json_object *into, const json_object *from)
{
    for (struct lh_entry *entry = json_object_get_object(from)->head; entry; entry = entry->next) {
        json_object *old = sm_json_get(into, lh_entry_k(entry));
        if (json_object_is_type(old, json_type_object) && json_object_is_type(lh_entry_v(entry), json_type_object))
            merge(json, old, lh_entry_v(entry));
        else
            sm_json_add_shared(json, into, lh_entry_k(entry), lh_entry_v(entry));
    }
}

/* JSON where it is JSON, else a count such as 32k, else a string. */
static void add_value(sm_json *json, json_object *parent, const char *key, const char *text)
{
    json_object *value = NULL;
    uint64_t count;
    sm_status status = sm_json_parse(text, strlen(text), "", &value, NULL);
    json->failed |= status == SM_ERROR_MEMORY;
    if (status == SM_OK)
        sm_json_add_shared(json, parent, key, value);
    else if (sm_parse_count(text, &count))
        sm_json_add_u64(json, parent, key, count);
    else
        sm_json_add_string(json, parent, key, text);
    json_object_put(value);
}

/* `path` is "a.b.c", or "a.b.c+" to append comma-separated items to a list. Both texts are cut up. */
static void add_at_path(sm_json *json, char *path, char *text)
{
    json_object *parent = json->root;
    char *key = strsep(&path, ".");
    for (int depth = 0; path && depth < SM_JSON_MAX_DEPTH; key = strsep(&path, "."), depth++) {
        json_object *child = sm_json_get(parent, key);
        parent = json_object_is_type(child, json_type_object) ? child : sm_json_add_object(json, parent, key);
    }
    if (!sm_ends_with(key, "+")) {
        add_value(json, parent, key, text);
        return;
    }
    key[strlen(key) - 1] = '\0';
    json_object *list =
        sm_json_length(sm_json_get(parent, key)) ? sm_json_get(parent, key) : sm_json_add_array(json, parent, key);
    while (text)
        add_value(json, list, NULL, strsep(&text, ","));
}

static sm_status add_object(sm_json *json, const sm_arg *arg, sm_error *error)
{
    const char *text = arg->values.items[0];
    json_object *value;
    SM_TRY(sm_json_parse(text, strlen(text), arg->spelling, &value, error));
    merge(json, json->root, value);
    json_object_put(value);
    return SM_OK;
}

static sm_status add_pairs(sm_json *json, const sm_arg *arg, char *pairs, sm_error *error)
{
    while (pairs) {
        char *value = strsep(&pairs, ",");
        char *key = strsep(&value, "=");
        if (!value)
            return sm_fail(error, SM_ERROR_USAGE, "%s is '%.64s'; it takes a JSON object, in single quotes",
                           arg->spelling, arg->values.items[0]);
        add_at_path(json, sm_trim(key), value);
    }
    return SM_OK;
}

static sm_status add_use(sm_json *json, const sm_arg *arg, sm_error *error)
{
    const char *dot = strchr(arg->spelling, '.');
    char *path = strdup(dot ? dot + 1 : "");
    char *text = strdup(arg->values.items[0]);
    sm_status status = SM_OK;
    if (!path || !text)
        status = sm_fail_memory(error);
    else if (dot)
        add_at_path(json, path, text);
    else if (text[strspn(text, " \t\r\n")] == '{')
        status = add_object(json, arg, error);
    else
        status = add_pairs(json, arg, text, error);
    free(path);
    free(text);
    return status;
}

sm_status sm_args_json(const sm_args *args, const char *name, json_object **value, sm_error *error)
{
    *value = NULL;
    if (!sm_args_find(args, name))
        return SM_OK;
    sm_json json = sm_json_begin();
    sm_status status = SM_OK;
    for (size_t i = 0; i < args->count && status == SM_OK && !json.failed; i++)
        if (sm_arg_is(&args->items[i], name) && args->items[i].values.count)
            status = add_use(&json, &args->items[i], error);
    if (status == SM_OK && json.failed)
        status = sm_fail_memory(error);
    if (status == SM_OK)
        *value = json.root;
    else
        sm_json_discard(&json);
    return status;
}
