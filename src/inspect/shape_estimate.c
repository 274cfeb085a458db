/* hf-mem 1.0's JSON (src/hf_mem/estimate.py, Estimate and Listing). */
#include <string.h>

#include "inspect/shapes.h"
#include "servemem/inspect.h"

static void add_unless_zero(sm_json *json, json_object *parent, const char *key, uint64_t value)
{
    if (value)
        sm_json_add_u64(json, parent, key, value);
    else
        sm_json_add_null(json, parent, key);
}

/* An object to fill in, or a null in its place. */
static json_object *add_if(sm_json *json, json_object *parent, const char *key, bool present)
{
    if (present)
        return sm_json_add_object(json, parent, key);
    sm_json_add_null(json, parent, key);
    return NULL;
}

static json_object *add_total(sm_json *json, json_object *parent, const char *key, const sm_census *weights)
{
    json_object *out = sm_json_add_object(json, parent, key);
    sm_json_add_u64(json, out, "bytes", weights->total.bytes);
    add_unless_zero(json, out, "params", weights->total.parameters);
    return out;
}

static void add_weights(sm_json *json, json_object *parent, const char *key, const sm_census *weights)
{
    json_object *out = add_total(json, parent, key, weights);
    json_object *dtypes = weights->type_count ? sm_json_add_object(json, out, "dtypes") : NULL;
    for (const sm_amount *type = weights->types; type < weights->types + weights->type_count; type++) {
        json_object *entry = sm_json_add_object(json, dtypes, type->dtype);
        sm_json_add_u64(json, entry, "bytes", type->bytes);
        sm_json_add_u64(json, entry, "params", type->parameters);
    }
}

static void add_components(sm_json *json, json_object *parent, const sm_estimate *estimate)
{
    const sm_variant *variant = estimate->variant;
    json_object *out = add_if(json, parent, "components", variant->piece_count > 1);
    for (size_t i = 0; out && i < variant->piece_count; i++)
        add_weights(json, out, variant->pieces[i].name,
                    i ? &variant->pieces[i].weights : &estimate->weights.first_piece);
}

static void add_cache(sm_json *json, json_object *parent, const sm_inspect_options *options,
                      const sm_workload_cache *cache)
{
    static const char *const KINDS[] = {"full", "sliding", "state", "none"};
    const uint64_t counts[] = {cache->full_layers, cache->sliding_layers, cache->state_layers, cache->other_layers};
    json_object *out = add_if(json, parent, "kv_cache", cache->present);
    if (!out)
        return;
    sm_json_add_u64(json, out, "bytes", cache->bytes);
    sm_json_add_string(json, out, "dtype", cache->type.name);
    sm_json_add_u64(json, out, "max_model_len", cache->context_tokens);
    sm_json_add_u64(json, out, "batch_size", options->batch_size);
    json_object *layers = sm_json_add_object(json, out, "layers");
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++)
        if (counts[i])
            sm_json_add_u64(json, layers, KINDS[i], counts[i]);
    if (options->full_window)
        sm_json_add_bool(json, out, "full_sliding_window_cache", true);
    else if (options->swa_full_tokens_ratio > 0 && cache->sliding_layers)
        sm_json_add_real(json, out, "swa_full_tokens_ratio", options->swa_full_tokens_ratio);
}

static void add_overhead(sm_json *json, json_object *parent, const sm_overhead *overhead)
{
    json_object *out = add_if(json, parent, "overhead", overhead->engine);
    if (!out)
        return;
    sm_json_add_u64(json, out, "bytes", overhead->bytes);
    sm_json_add_u64(json, out, "activations", overhead->activations_bytes);
    sm_json_add_u64(json, out, "encoder", overhead->encoder_bytes);
    sm_json_add_u64(json, out, "graphs", overhead->graphs_bytes);
    sm_json_add_u64(json, out, "runtime", overhead->runtime_bytes);
    sm_json_add_u64(json, out, "buffers", overhead->buffers_bytes);
    sm_json_add_u64(json, out, "loading", overhead->loading_bytes);
    add_unless_zero(json, out, "max_num_seqs", overhead->sequences);
    sm_json_add_string(json, out, "reference_engine", overhead->engine);
}

static void add_moe(sm_json *json, json_object *parent, const sm_estimate *estimate)
{
    const sm_reported_weights *weights = &estimate->weights;
    uint64_t count = estimate->variant->expert_count;
    json_object *out = add_if(json, parent, "moe", count && weights->experts.total.bytes);
    sm_census part;
    if (!out)
        return;
    sm_json_add_u64(json, out, "experts", count);
    add_unless_zero(json, out, "active", weights->active_experts);
    sm_census_subtract(&weights->total, &weights->experts, &part);
    add_weights(json, out, "base", &part);
    sm_census_divide(&weights->experts, count, &part);
    add_weights(json, out, "expert", &part);
    add_total(json, out, "experts_total", &weights->experts);
}

static void add_fit(sm_json *json, json_object *parent, const sm_inspect_options *options, const sm_estimate *estimate)
{
    const sm_verdict *verdict = &estimate->verdict;
    json_object *out = add_if(json, parent, "fit", verdict->present);
    if (!out)
        return;
    sm_json_add_u64(json, out, "gpu_memory", options->gpu.total_bytes);
    sm_json_add_u64(json, out, "usable", verdict->usable_bytes);
    sm_json_add_u64(json, out, "required", verdict->required_bytes);
    add_unless_zero(json, out, "gpus", verdict->gpu_count);
    add_unless_zero(json, out, "needed", verdict->needed_gpus);
    sm_json_add_bool(json, out, "fits", verdict->fits);
    sm_json_add_u64(json, out, "max_model_len", verdict->longest_context);
    if (estimate->overhead.engine)
        sm_json_add_u64(json, out, "overhead_per_gpu", verdict->overhead_bytes);
}

static void add_opening(sm_json *json, json_object *out, const sm_findings *findings)
{
    sm_json_add_string(json, out, "version", "hf-mem@" SM_INSPECT_FORMAT_VERSION);
    sm_json_add_string(json, out, "model", findings->contents->id);
    sm_json_add_string(json, out, "revision", findings->contents->revision);
}

static void add_closing(sm_json *json, json_object *out, const sm_findings *findings)
{
    json_object *warnings = sm_json_add_array(json, out, "warnings");
    for (size_t i = 0; i < findings->warnings.count; i++)
        sm_json_add_string(json, warnings, NULL, findings->warnings.items[i].message);
    sm_json_add_string(json, out, "generator", "servemem@" SM_VERSION);
}

static void add_totals(sm_json *json, json_object *out, const sm_inspect_options *options, const sm_estimate *estimate)
{
    sm_json_add_u64(json, out, "total", estimate->total_bytes);
    add_unless_zero(json, out, "recommended_gpu_memory", estimate->recommended_bytes);
    sm_json_add_real(json, out, "gpu_memory_utilization", options->utilization);
}

void sm_shape_estimate(sm_json *json, json_object *out, const sm_findings *findings, const sm_estimate *estimate)
{
    const sm_inspect_options *options = findings->options;
    add_opening(json, out, findings);
    if (options->language_model_only || options->text_only)
        sm_json_add_string(json, out, "workload", options->language_model_only ? "language-model-only" : "text-only");
    sm_json_add_string(json, out, "file", estimate->variant->file);
    sm_json_add_string(json, out, "format", sm_container_name(findings->contents->container));
    add_totals(json, out, options, estimate);
    if (options->mem_fraction_static > 0)
        sm_json_add_real(json, out, "mem_fraction_static", options->mem_fraction_static);
    add_weights(json, out, "weights", &estimate->weights.total);
    if (estimate->weights.offloaded.total.bytes)
        add_weights(json, out, "offloaded", &estimate->weights.offloaded);
    else
        sm_json_add_null(json, out, "offloaded");
    add_components(json, out, estimate);
    add_cache(json, out, options, &estimate->cache);
    add_overhead(json, out, &estimate->overhead);
    add_moe(json, out, estimate);
    add_fit(json, out, options, estimate);
    add_closing(json, out, findings);
}

void sm_shape_listing(sm_json *json, json_object *out, const sm_findings *findings)
{
    add_opening(json, out, findings);
    sm_json_add_string(json, out, "format", sm_container_name(findings->contents->container));
    json_object *files = sm_json_add_array(json, out, "files");
    for (size_t i = 0; i < findings->contents->count; i++) {
        const sm_estimate *estimate = &findings->estimates[i];
        json_object *file = sm_json_add_object(json, files, NULL);
        sm_json_add_string(json, file, "file", estimate->variant->file);
        if (findings->options->language_model_only)
            sm_json_add_string(json, file, "workload", "language-model-only");
        add_totals(json, file, findings->options, estimate);
        add_total(json, file, "weights", &estimate->weights.total);
        add_cache(json, file, findings->options, &estimate->cache);
        add_overhead(json, file, &estimate->overhead);
    }
    add_closing(json, out, findings);
}
