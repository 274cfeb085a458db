/* hf-mem 0.5's JSON (src/hf_mem/run.py, Result). Weights are as stored, and a GGUF projector is left out. */
#include <string.h>

#include "base/arith.h"
#include "base/file.h"
#include "inspect/shapes.h"

typedef struct shape {
    sm_json *json;
    const sm_findings *findings;
    bool details;
} shape;

static size_t piece_count(const shape *in, const sm_variant *variant)
{
    return in->findings->contents->container == SM_CONTAINER_GGUF ? 1 : variant->piece_count;
}

static void count_stored(const shape *in, const sm_variant *variant, sm_census *stored)
{
    *stored = (sm_census){0};
    for (size_t i = 0; i < piece_count(in, variant); i++)
        sm_census_merge(stored, &variant->pieces[i].weights);
}

static json_object *add_amount(const shape *in, json_object *parent, const char *key, const sm_amount *amount)
{
    json_object *out = sm_json_add_object(in->json, parent, key);
    sm_json_add_u64(in->json, out, "bytes", amount->bytes);
    sm_json_add_u64(in->json, out, "param_count", amount->parameters);
    return out;
}

static void add_component(const shape *in, json_object *parent, const char *key, const sm_census *weights)
{
    json_object *out = add_amount(in, parent, key, &weights->total);
    json_object *dtypes = in->details ? sm_json_add_object(in->json, out, "dtypes") : NULL;
    for (size_t i = 0; in->details && i < weights->type_count; i++)
        add_amount(in, dtypes, weights->types[i].dtype, &weights->types[i]);
}

static uint64_t add_memory(const shape *in, json_object *parent, const char *key, const sm_variant *variant)
{
    sm_census stored;
    count_stored(in, variant, &stored);
    if (!in->details) {
        sm_json_add_u64(in->json, parent, key, stored.total.bytes);
        return stored.total.bytes;
    }
    json_object *out = sm_json_add_object(in->json, parent, key);
    sm_json_add_u64(in->json, out, "bytes", stored.total.bytes);
    json_object *components = sm_json_add_object(in->json, out, "components");
    bool is_safetensors = in->findings->contents->container == SM_CONTAINER_SAFETENSORS;
    for (size_t i = 0; i < piece_count(in, variant); i++)
        add_component(in, components, is_safetensors ? variant->pieces[i].name : "Transformer",
                      &variant->pieces[i].weights);
    return stored.total.bytes;
}

static bool has_cache(const shape *in, const sm_estimate *estimate)
{
    return in->findings->options->experimental && estimate->stored_cache.present;
}

static void add_cache(const shape *in, json_object *parent, const char *key, const sm_workload_cache *cache)
{
    if (!in->details) {
        sm_json_add_u64(in->json, parent, key, cache->bytes);
        return;
    }
    json_object *out = sm_json_add_object(in->json, parent, key);
    sm_json_add_u64(in->json, out, "bytes", cache->bytes);
    sm_json_add_string(in->json, out, "dtype", cache->type.name);
    sm_json_add_u64(in->json, out, "max_model_len", cache->context_tokens);
    sm_json_add_u64(in->json, out, "batch_size", in->findings->options->batch_size);
}

static void add_moe(const shape *in, json_object *parent, const sm_estimate *estimate)
{
    const sm_variant *variant = estimate->variant;
    sm_census stored;
    sm_census part;
    if (!has_cache(in, estimate) || !variant->experts_numbered)
        return;
    json_object *out = sm_json_add_object(in->json, parent, "moe");
    count_stored(in, variant, &stored);
    sm_census_subtract(&stored, &variant->experts, &part);
    add_component(in, out, "base_model", &part);
    sm_json_add_u64(in->json, out, "expert_count", variant->expert_count);
    add_amount(in, out, "experts_total", &variant->experts.total);
    sm_census_divide(&variant->experts, variant->expert_count, &part);
    add_component(in, out, "experts", &part);
    if (estimate->weights.active_experts)
        sm_json_add_u64(in->json, out, "active_expert_count", estimate->weights.active_experts);
    else
        sm_json_add_null(in->json, out, "active_expert_count");
}

static void add_one(const shape *in, json_object *out, const sm_estimate *estimate)
{
    if (in->findings->contents->container != SM_CONTAINER_SAFETENSORS)
        sm_json_add_string(in->json, out, "filename", estimate->variant->file);
    uint64_t bytes = add_memory(in, out, "memory", estimate->variant);
    if (has_cache(in, estimate)) {
        add_cache(in, out, "kv_cache", &estimate->stored_cache);
        bytes = sm_add(bytes, estimate->stored_cache.bytes);
    } else {
        sm_json_add_null(in->json, out, "kv_cache");
    }
    if (in->details)
        add_moe(in, out, estimate);
    sm_json_add_u64(in->json, out, "total_memory", bytes);
    if (!in->details)
        add_moe(in, out, estimate);
}

static void add_each(const shape *in, json_object *out)
{
    json_object *memory = sm_json_add_object(in->json, out, "memory");
    json_object *caches = NULL;
    for (size_t i = 0; i < in->findings->contents->count; i++) {
        const sm_estimate *estimate = &in->findings->estimates[i];
        add_memory(in, memory, estimate->variant->file, estimate->variant);
        if (!has_cache(in, estimate))
            continue;
        caches = caches ? caches : sm_json_add_object(in->json, out, "kv_cache");
        add_cache(in, caches, estimate->variant->file, &estimate->stored_cache);
    }
    if (!caches)
        sm_json_add_null(in->json, out, "kv_cache");
    sm_json_add_null(in->json, out, "total_memory");
}

/* Unless a file is picked, GGUF files are listed by name, even when there is only one. */
static bool is_listing(const sm_findings *findings)
{
    const sm_inspect_options *options = findings->options;
    const char *name = sm_base_name(options->model);
    bool is_picked = options->file || strchr(name, ':') || strstr(name, ".gguf") || sm_is_file(options->model);
    return findings->contents->count > 1 || (findings->contents->container == SM_CONTAINER_GGUF && !is_picked);
}

void sm_shape_legacy(sm_json *json, json_object *out, const sm_findings *findings, bool details)
{
    const shape in = {json, findings, details};
    sm_json_add_string(json, out, "model_id", findings->contents->id);
    if (is_listing(findings))
        add_each(&in, out);
    else
        add_one(&in, out, findings->estimates);
}
