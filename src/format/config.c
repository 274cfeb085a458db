#include "format/config.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

typedef struct found {
    json_object *value;
    const char *key; /* within the list of spellings, so not terminated */
    int key_length;
} found;

static bool follow(const json_object *object, const char *path, size_t length, json_object **value)
{
    char steps[128];
    if (length >= sizeof steps)
        return false;
    memcpy(steps, path, length);
    steps[length] = '\0';
    char *step = steps;
    for (char *dot; (dot = strchr(step, '.')); step = dot + 1) {
        *dot = '\0';
        object = sm_json_get(object, step);
    }
    return json_object_object_get_ex(object, step, value);
}

static found find(const sm_config *config, const char *keys)
{
    bool is_null = false;
    for (size_t i = 0; i < SM_CONFIG_SOURCES && !is_null; i++) {
        for (const char *key = keys; config->sources[i] && *key; key += *key == ' ') {
            size_t length = strcspn(key, " ");
            json_object *value = NULL;
            is_null |= follow(config->sources[i], key, length, &value);
            if (value)
                return (found){value, key, (int)length};
            key += length;
        }
    }
    return (found){0};
}

sm_config sm_config_of(const sm_config *config, const json_object *object)
{
    return (sm_config){.sources = {object}, .place = config->place, .fault = config->fault};
}

sm_config sm_config_with(const sm_config *config, const json_object *object)
{
    sm_config wider = sm_config_of(config, object);
    for (size_t i = 1; i < SM_CONFIG_SOURCES; i++)
        wider.sources[i] = config->sources[i - 1];
    return wider;
}

void sm_config_reject(const sm_config *config, const char *format, ...)
{
    if (config->fault->status != SM_OK)
        return;
    char problem[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    sm_error_set(config->fault, SM_ERROR_INPUT, "%s: %s", config->place, problem);
}

json_object *sm_config_value(const sm_config *config, const char *keys)
{
    return find(config, keys).value;
}

json_object *sm_config_object(const sm_config *config, const char *keys)
{
    json_object *value = sm_config_value(config, keys);
    return json_object_is_type(value, json_type_object) ? value : NULL;
}

json_object *sm_config_list(const sm_config *config, const char *keys)
{
    found entry = find(config, keys);
    if (sm_json_length(entry.value) > SM_CONFIG_MAX_LIST) {
        sm_config_reject(config, "%.*s has more than %d items", entry.key_length, entry.key, SM_CONFIG_MAX_LIST);
        return NULL;
    }
    return json_object_is_type(entry.value, json_type_array) ? entry.value : NULL;
}

const char *sm_config_text(const sm_config *config, const char *keys)
{
    const char *text = sm_json_as_string(sm_config_value(config, keys));
    return text ? text : "";
}

bool sm_config_flag(const sm_config *config, const char *keys, bool fallback)
{
    found entry = find(config, keys);
    if (json_object_is_type(entry.value, json_type_boolean) || json_object_is_type(entry.value, json_type_int))
        return json_object_get_boolean(entry.value);
    if (entry.value)
        sm_config_reject(config, "%.*s must be true or false", entry.key_length, entry.key);
    return fallback;
}

double sm_config_real(const sm_config *config, const char *keys, double fallback)
{
    found entry = find(config, keys);
    double number;
    if (sm_json_as_real(entry.value, &number) && number >= 0 && number <= (double)SM_CONFIG_MAX_SIZE)
        return number;
    if (entry.value)
        sm_config_reject(config, "%.*s must be a number from 0 to %" PRIu64, entry.key_length, entry.key,
                         SM_CONFIG_MAX_SIZE);
    return fallback;
}

uint64_t sm_config_size_at(const sm_config *config, const char *keys, size_t index, uint64_t fallback)
{
    found entry = find(config, keys);
    size_t length = sm_json_length(entry.value);
    const json_object *value =
        length ? json_object_array_get_idx(entry.value, index < length ? index : length - 1) : entry.value;
    uint64_t number;
    if (sm_json_as_u64(value, &number) && number <= SM_CONFIG_MAX_SIZE)
        return number;
    if (value)
        sm_config_reject(config, "%.*s must be a whole number from 0 to %" PRIu64, entry.key_length, entry.key,
                         SM_CONFIG_MAX_SIZE);
    return fallback;
}

uint64_t sm_config_size(const sm_config *config, const char *keys, uint64_t fallback)
{
    return sm_config_size_at(config, keys, 0, fallback);
}

uint64_t sm_config_limit(const sm_config *config, const char *keys)
{
    double number;
    if (sm_json_as_real(sm_config_value(config, keys), &number) &&
        (number == -1 || number > (double)SM_CONFIG_MAX_SIZE))
        return 0;
    return sm_config_size(config, keys, 0);
}

bool sm_config_list_has(const json_object *list, uint64_t number)
{
    size_t length = sm_json_length(list);
    for (size_t i = 0; i < length; i++) {
        uint64_t item;
        if (sm_json_as_u64(json_object_array_get_idx(list, i), &item) && item == number)
            return true;
    }
    return false;
}
