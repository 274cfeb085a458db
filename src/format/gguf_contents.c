#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/error.h"
#include "format/gguf.h"

static bool copy_text(const char *text, char **copy)
{
    *copy = text ? strdup(text) : NULL;
    return !text || *copy;
}

static bool copy_fact(const sm_gguf_fact *fact, sm_gguf_fact *copy)
{
    if (!copy_text(fact->key, &copy->key) || !copy_text(fact->text, &copy->text))
        return false;
    if (!fact->value_count)
        return true;
    if (!(copy->values = calloc(fact->value_count, sizeof *copy->values)))
        return false;
    memcpy(copy->values, fact->values, fact->value_count * sizeof *copy->values);
    copy->value_count = fact->value_count;
    return true;
}

sm_status sm_gguf_contents_copy(const sm_gguf_contents *contents, sm_gguf_contents *copy, sm_error *error)
{
    copy->tensors = calloc(contents->tensor_count + 1, sizeof *copy->tensors);
    copy->facts = calloc(contents->fact_count + 1, sizeof *copy->facts);
    bool whole = copy->tensors && copy->facts && copy_text(contents->file, &copy->file);
    for (size_t i = 0; whole && i < contents->tensor_count; i++) {
        copy->tensors[copy->tensor_count++] = contents->tensors[i];
        whole = copy_text(contents->tensors[i].name, &copy->tensors[i].name);
    }
    for (size_t i = 0; whole && i < contents->fact_count; i++)
        whole = copy_fact(&contents->facts[i], &copy->facts[copy->fact_count++]);
    return whole ? SM_OK : sm_fail_memory(error);
}

void sm_gguf_contents_clear(sm_gguf_contents *contents)
{
    for (size_t i = 0; i < contents->tensor_count; i++)
        free(contents->tensors[i].name);
    for (size_t i = 0; i < contents->fact_count; i++) {
        free(contents->facts[i].key);
        free(contents->facts[i].text);
        free(contents->facts[i].values);
    }
    free(contents->file);
    free(contents->tensors);
    free(contents->facts);
    *contents = (sm_gguf_contents){0};
}

const sm_gguf_fact *sm_gguf_find(const sm_gguf_contents *contents, const char *prefix, const char *key)
{
    size_t length = prefix ? strlen(prefix) : 0;
    for (size_t i = 0; i < contents->fact_count; i++) {
        const char *own = contents->facts[i].key;
        if (!own || (prefix && (strncmp(own, prefix, length) != 0 || own[length] != '.')))
            continue;
        if (strcmp(prefix ? own + length + 1 : own, key) == 0)
            return &contents->facts[i];
    }
    return NULL;
}

const char *sm_gguf_text(const sm_gguf_contents *contents, const char *prefix, const char *key)
{
    const sm_gguf_fact *fact = sm_gguf_find(contents, prefix, key);
    return fact && fact->text ? fact->text : "";
}

uint64_t sm_gguf_count(const sm_gguf_fact *fact, size_t index, uint64_t fallback)
{
    size_t at = fact && fact->value_count == 1 ? 0 : index;
    if (!fact || at >= fact->value_count || !(fact->values[at] >= 0))
        return fallback;
    return sm_from_real(fact->values[at]);
}

uint64_t sm_gguf_tensor_elements(const sm_gguf_tensor *tensor)
{
    return sm_mul(sm_mul(tensor->shape[0], tensor->shape[1]), sm_mul(tensor->shape[2], tensor->shape[3]));
}
