#include "measure/scrub.h"

#include <string.h>
#include <strings.h>

#include "base/arith.h"
#include "base/text.h"

#define HIDDEN "REDACTED"
#define NAME_BYTES "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-."
#define VALUE_ENDS " \t\n\"'"

enum {
    SHORTEST_SECRET = 8, /* a shorter value is hidden beside its name alone, since it may be a common word */
    SHORTEST_HUB_TOKEN = 30,
};

static bool ends_with(const char *name, size_t size, const char *suffix)
{
    size_t length = strlen(suffix);
    return size >= length && strncasecmp(name + size - length, suffix, length) == 0;
}

bool sm_scrub_names_secret(const char *name, size_t size)
{
    static const char *const endings[] = {"key",     "keys",       "key_id",      "token",         "secret",
                                          "secrets", "password",   "passwd",      "_pass",         "_auth",
                                          "-hft",    "credential", "credentials", "authorization", "headers"};
    if (ends_with(name, size, "per-token") || ends_with(name, size, "per_token"))
        return false;
    for (size_t i = 0; i < SM_COUNT(endings); i++)
        if (ends_with(name, size, endings[i]))
            return true;
    return false;
}

/* vLLM's --api-key takes every word up to the next flag; the others take one, which may start with a dash. */
typedef struct {
    bool one, more;
} secret_words;

static bool next_is_secret(secret_words *expected, const char *word)
{
    bool flag = word[0] == '-';
    bool secret = expected->one ? !sm_starts_with(word, "--") : expected->more && !flag;
    expected->one = !secret && flag && !strchr(word, '=') && sm_scrub_names_secret(word, strlen(word));
    expected->more = expected->one ? strstr(word, "api") != NULL : expected->more && secret;
    return secret;
}

/* llama.cpp takes its keys as one list with commas. */
void sm_scrub_learn_value(sm_scrubber *scrubber, const char *value)
{
    while (*value) {
        size_t length = strcspn(value, ",");
        if (length >= SHORTEST_SECRET)
            sm_words_addf(&scrubber->secrets, "%.*s", (int)length, value);
        value += length + (value[length] == ',');
    }
}

void sm_scrub_learn(sm_scrubber *scrubber, const sm_words *words)
{
    secret_words expected = {0};
    for (size_t i = 0; i < words->count; i++) {
        const char *word = words->items[i];
        size_t name = strspn(word, NAME_BYTES);
        if (next_is_secret(&expected, word))
            sm_scrub_learn_value(scrubber, word);
        else if (word[name] == '=' && sm_scrub_names_secret(word, name))
            sm_scrub_learn_value(scrubber, word + name + 1);
    }
}

/* Each hide_ function looks at the start of `at`. It appends what stands for it and returns the bytes taken, or 0. */
static size_t hide_known(const sm_scrubber *scrubber, const char *at, sm_buf *out)
{
    size_t longest = 0;
    for (size_t i = 0; i < scrubber->secrets.count; i++)
        if (sm_starts_with(at, scrubber->secrets.items[i]))
            longest = (size_t)sm_max(longest, strlen(scrubber->secrets.items[i]));
    if (longest)
        sm_buf_puts(out, HIDDEN);
    return longest;
}

static bool is_name_byte(char byte)
{
    return byte && strchr(NAME_BYTES, byte);
}

static size_t folder_length(const char *at, const char *folder)
{
    size_t length = strlen(folder);
    while (length > 0 && folder[length - 1] == '/')
        length--;
    bool ends_sentence = strncmp(at, folder, length) == 0 && at[length] == '.' && !is_name_byte(at[length + 1]);
    return ends_sentence || (strncmp(at, folder, length) == 0 && !is_name_byte(at[length])) ? length : 0;
}

/* The user's own home becomes "~", which `validate` follows. Of another, only the name goes. */
static size_t hide_home(const sm_scrubber *scrubber, const char *at, sm_buf *out)
{
    static const char *const parents[] = {"/home/", "/Users/"};
    size_t length = scrubber->home ? folder_length(at, scrubber->home) : 0;
    if (length) {
        sm_buf_putc(out, '~');
        return length;
    }
    for (size_t i = 0; i < SM_COUNT(parents); i++) {
        length = strlen(parents[i]);
        if (sm_starts_with(at, parents[i]) && is_name_byte(at[length])) {
            sm_buf_puts(out, "~USER");
            return length + strcspn(at + length, "/:," VALUE_ENDS);
        }
    }
    return 0;
}

/* The user and password of an address, and its query, which may hold a signature. */
static size_t hide_address(bool in_address, const char *at, sm_buf *out)
{
    const char *sign = sm_starts_with(at, "://") ? memrchr(at, '@', 3 + strcspn(at + 3, "/" VALUE_ENDS)) : NULL;
    if (sign) {
        sm_buf_puts(out, "://" HIDDEN);
        return (size_t)(sign - at);
    }
    if (*at != '?' || !in_address || !at[1] || strchr(VALUE_ENDS, at[1]))
        return 0;
    sm_buf_puts(out, "?" HIDDEN);
    return strcspn(at, VALUE_ENDS);
}

static size_t quoted_length(const char *value, char quote)
{
    size_t length = 0;
    while (value[length] && value[length] != quote)
        length += value[length] == '\\' && value[length + 1] ? 2 : 1;
    return length;
}

/* NAME=value, --name value, "name": "value" and 'name': ['value'], as in a shell line, JSON or Python's repr. */
static size_t hide_named(const char *at, sm_buf *out)
{
    size_t name = strspn(at, NAME_BYTES);
    if (sm_starts_with(at, "hf_") && strspn(at + 3, NAME_BYTES) >= SHORTEST_HUB_TOKEN &&
        !memchr(at + 3, '_', name - 3)) {
        sm_buf_puts(out, HIDDEN);
        return name;
    }
    if (!sm_scrub_names_secret(at, name))
        return 0;
    const char *value = at + name;
    if (*value == '=' || (*value == ' ' && *at == '-'))
        value++;
    else if ((*value == '"' || *value == '\'') && value[1] == ':')
        value += 2;
    else
        return 0;
    value += strspn(value, " ");
    size_t length = strcspn(value, at[name] == '=' || at[name] == ' ' ? VALUE_ENDS : ",}" VALUE_ENDS);
    if (*value == '"' || *value == '\'' || *value == '[') {
        length = quoted_length(value + 1, (char)(*value == '[' ? ']' : *value));
        value++;
    }
    if (length == 0 || (at[name] == ' ' && sm_starts_with(value, "--")))
        return 0;
    sm_buf_append(out, at, (size_t)(value - at));
    sm_buf_puts(out, HIDDEN);
    return (size_t)(value - at) + length;
}

void sm_scrub_text(const sm_scrubber *scrubber, const char *text, sm_buf *out)
{
    const char *address = strstr(text, "://");
    sm_buf_puts(out, "");
    for (const char *at = text; *at;) {
        bool starts_word = at == text || !is_name_byte(at[-1]);
        size_t taken = hide_known(scrubber, at, out);
        if (!taken && *at == '/' && starts_word)
            taken = hide_home(scrubber, at, out);
        if (!taken && (*at == ':' || *at == '?'))
            taken = hide_address(address && address < at, at, out);
        if (!taken && starts_word)
            taken = hide_named(at, out);
        if (!taken)
            sm_buf_putc(out, *at);
        at += taken ? taken : 1;
    }
}

static bool scrub_value(const sm_scrubber *scrubber, json_object *value, bool secret);

static bool scrub_string(const sm_scrubber *scrubber, json_object *value, bool secret)
{
    const char *text = json_object_get_string(value);
    size_t name = strspn(text, NAME_BYTES);
    sm_buf clean = {0};
    if (secret)
        sm_buf_puts(&clean, HIDDEN);
    else if (text[name] == '=' && text[name + 1] && sm_scrub_names_secret(text, name))
        sm_buf_printf(&clean, "%.*s=" HIDDEN, (int)name, text); /* one word, whatever spaces it holds */
    else
        sm_scrub_text(scrubber, text, &clean);
    bool done =
        !clean.failed && (strcmp(text, sm_buf_text(&clean)) == 0 || json_object_set_string(value, sm_buf_text(&clean)));
    sm_buf_free(&clean);
    return done;
}

static bool scrub_array(const sm_scrubber *scrubber, json_object *array, bool secret)
{
    secret_words expected = {0};
    for (size_t i = 0; i < sm_json_length(array); i++) {
        json_object *item = json_object_array_get_idx(array, i);
        const char *word = sm_json_as_string(item);
        if (!scrub_value(scrubber, item, secret || (word && next_is_secret(&expected, word))))
            return false;
    }
    return true;
}

static bool scrub_value(const sm_scrubber *scrubber, json_object *value, bool secret)
{
    if (json_object_is_type(value, json_type_string))
        return scrub_string(scrubber, value, secret);
    if (!json_object_is_type(value, json_type_object))
        return scrub_array(scrubber, value, secret);
    json_object_iter member;
    json_object_object_foreachC(value, member)
    {
        if (!scrub_value(scrubber, member.val, secret || sm_scrub_names_secret(member.key, strlen(member.key))))
            return false;
    }
    return true;
}

sm_status sm_scrub_json(const sm_scrubber *scrubber, json_object *value, sm_error *error)
{
    return !scrubber->secrets.failed && scrub_value(scrubber, value, false) ? SM_OK : sm_fail_memory(error);
}

void sm_scrub_free(sm_scrubber *scrubber)
{
    sm_words_free(&scrubber->secrets);
}
