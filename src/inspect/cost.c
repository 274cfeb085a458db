#include "inspect/cost.h"

#include <string.h>

#include "base/arith.h"
#include "base/text.h"
#include "base/units.h"

/* ---- The engine's flags ---- */

static void add_count(sm_words *words, const char *flag, uint64_t value)
{
    if (value)
        sm_words_addf(words, "%s=%llu", flag, (unsigned long long)value);
}

static void add_fraction(sm_words *words, const char *flag, double value)
{
    if (value > 0)
        sm_words_addf(words, "%s=%s", flag, sm_real_text(value).text);
}

static void add_text(sm_words *words, const char *flag, const char *value)
{
    if (value)
        sm_words_addf(words, "%s=%s", flag, value);
}

static void add_vllm_flags(const sm_inspect_options *options, sm_words *words)
{
    add_text(words, "--kv-cache-dtype", options->kv_cache_dtype);
    add_text(words, "--dtype", options->dtype);
    add_count(words, "--max-num-batched-tokens", options->max_num_batched_tokens);
    add_count(words, "--max-num-seqs", options->max_num_seqs);
    add_fraction(words, "--gpu-memory-utilization", options->utilization);
    if (options->full_window)
        sm_words_add(words, "--disable-hybrid-kv-cache-manager");
    if (options->language_model_only)
        sm_words_add(words, "--language-model-only");
    else if (options->text_only)
        sm_words_add(words, "--skip-mm-profiling");
}

static void add_sglang_flags(const sm_inspect_options *options, const sm_cache_type *type, sm_words *words)
{
    if (options->kv_cache_dtype && type->element_bytes < 2)
        add_text(words, "--kv-cache-dtype", strcmp(type->name, "F8_E5M2") == 0 ? "fp8_e5m2" : "fp8_e4m3");
    add_text(words, "--dtype", options->dtype);
    add_count(words, "--chunked-prefill-size", options->max_num_batched_tokens);
    add_count(words, "--max-running-requests", options->max_num_seqs);
    add_fraction(words, "--mem-fraction-static", options->mem_fraction_static);
    add_fraction(words, "--swa-full-tokens-ratio", options->swa_full_tokens_ratio);
    if (options->full_window)
        sm_words_add(words, "--disable-hybrid-swa-memory");
}

static void add_llamacpp_flags(const sm_costing *costing, sm_words *words)
{
    char type[sizeof costing->cache->type.name];
    for (size_t i = 0; i < sizeof type; i++) {
        char letter = costing->cache->type.name[i];
        type[i] = (char)(letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter);
    }
    add_text(words, "--cache-type-k", type);
    add_text(words, "--cache-type-v", type);
    if (costing->options->full_window)
        sm_words_add(words, "--swa-full");
    if (!costing->cache->present)
        sm_words_add(words, "--embeddings");
}

static bool uses(const sm_costing *costing, const sm_engine *engine)
{
    return costing->subject.engine == engine;
}

sm_status sm_costing_open(sm_costing *costing, sm_error *error)
{
    const sm_inspect_options *options = costing->options;
    const sm_model *model = costing->variant->model;
    const sm_engine *engine = model->format == SM_FORMAT_GGUF ? &sm_engine_llamacpp : sm_engine_find(options->engine);
    SM_TRY(sm_request_create(&costing->request, error));
    sm_request_use_model(costing->request, model);
    sm_words *words = &costing->request->words;
    add_text(words, "--engine", engine->name);
    add_text(words, "--engine-version", options->engine_version);
    if (engine == &sm_engine_llamacpp)
        add_llamacpp_flags(costing, words);
    else if (engine == &sm_engine_sglang)
        add_sglang_flags(options, &costing->cache->type, words);
    else
        add_vllm_flags(options, words);
    SM_TRY(sm_subject_read(costing->request, &costing->subject, error));
    return sm_subject_open(&costing->subject, error);
}

void sm_costing_close(sm_costing *costing)
{
    sm_trial_free(&costing->trial);
    sm_subject_free(&costing->subject);
    sm_request_free(costing->request);
}

/* ---- From an outcome to a cost ---- */

/* llama.cpp allocates the cache that it is told to, and deals its layers to the GPUs unevenly. */
static void sum_devices(const sm_outcome *outcome, sm_cost *cost)
{
    for (const sm_breakdown *device = outcome->devices; device < outcome->devices + outcome->device_count; device++) {
        cost->weights_bytes = sm_add(cost->weights_bytes, device->weights_bytes);
        cost->cache_bytes = sm_add(cost->cache_bytes, sm_add(device->kv_pool_bytes, device->recurrent_state_bytes));
        cost->activations_bytes = sm_add(cost->activations_bytes, device->activations_bytes);
        cost->encoder_bytes = sm_add(cost->encoder_bytes, device->encoder_bytes);
        cost->graphs_bytes = sm_add(cost->graphs_bytes, device->graphs_bytes);
        cost->runtime_bytes = sm_add(cost->runtime_bytes, device->runtime_bytes);
    }
    cost->scratch_bytes = sm_sub(outcome->memory.peak_bytes, outcome->memory.ready_bytes);
}

/* The part of one rank's pool that the workload takes. */
static uint64_t pool_bytes(const sm_costing *costing, const sm_setup *setup)
{
    const sm_outcome *outcome = &costing->trial.outcome;
    const sm_workload_cache *cache = costing->cache;
    uint64_t requests_bytes = sm_mul(outcome->kv.request_bytes, setup->concurrency);
    if (!cache->sliding_layers || costing->options->full_window)
        return requests_bytes;
    /* SGLang gives the windows a fixed share of the tokens, whatever they use. */
    double window_share = sm_doc_real(sm_doc_of(outcome->settings.root), "swa_full_tokens_ratio");
    uint64_t sequence_bytes = sm_div(sm_sequence_cache_bytes(costing->variant, &cache->type, setup->context_tokens,
                                                             window_share, setup->tensor_parallel),
                                     setup->pipeline_parallel);
    if (uses(costing, &sm_engine_sglang))
        return sm_max(requests_bytes, sm_mul(sequence_bytes, setup->concurrency));
    /* vLLM's request includes the batches in flight, of which there is one set for all requests. */
    return sm_add(outcome->kv.request_bytes, sm_mul(sequence_bytes, setup->concurrency - 1));
}

static uint64_t media_weights_bytes(const sm_model *model)
{
    return sm_add(sm_model_component_bytes(model, SM_COMPONENT_VISION),
                  sm_model_component_bytes(model, SM_COMPONENT_AUDIO));
}

/* Every rank is taken to be as full as the fullest, which decides whether the engine starts. */
static void scale_fullest(const sm_costing *costing, const sm_setup *setup, sm_cost *cost)
{
    const sm_outcome *outcome = &costing->trial.outcome;
    const sm_inspect_options *options = costing->options;
    uint64_t ranks = outcome->device_count;
    cost->weights_bytes = sm_mul(outcome->memory.weights_bytes, ranks);
    cost->cache_bytes = sm_mul(pool_bytes(costing, setup), ranks);
    cost->activations_bytes = sm_mul(outcome->memory.activations_bytes, ranks);
    cost->graphs_bytes = sm_mul(outcome->memory.graphs_bytes, ranks);
    cost->runtime_bytes = sm_mul(outcome->memory.runtime_bytes, ranks);
    if (!options->language_model_only && !options->text_only)
        cost->encoder_bytes = sm_mul(outcome->memory.encoder_bytes, ranks);
    if (uses(costing, &sm_engine_vllm)) { /* whose profiling peak covers the encoders' */
        cost->encoder_bytes = sm_min(cost->encoder_bytes, cost->activations_bytes);
        cost->activations_bytes -= cost->encoder_bytes;
    } else if (options->language_model_only && costing->variant->model->task == SM_TASK_DECODER) {
        cost->weights_bytes = sm_sub(cost->weights_bytes, media_weights_bytes(costing->variant->model));
    }
}

static bool refuses_split(const sm_outcome *outcome)
{
    for (size_t i = 0; i < outcome->refusals.count; i++)
        if (sm_word_in(outcome->refusals.items[i].code, "not_divisible indivisible unsupported_parallelism"))
            return true;
    return false;
}

sm_status sm_costing_run(sm_costing *costing, const sm_gpu *gpu, uint64_t gpu_count, uint64_t context_tokens,
                         sm_cost *cost, sm_error *error)
{
    const sm_model *model = costing->variant->model;
    const sm_outcome *outcome = &costing->trial.outcome;
    sm_bench bench = {&costing->subject, model, model->id, {.gpus = gpu, .count = 1, .open_ended = true}};
    sm_setup setup = {.context_tokens = context_tokens, .concurrency = costing->options->batch_size};
    *cost = (sm_cost){0};
    for (size_t way = 0; !cost->can_split && sm_setup_split(&setup, gpu_count, way); way++) {
        SM_TRY(sm_trial_run(&bench, &setup, NULL, &costing->trial, error));
        cost->can_split = gpu_count == 1 || !refuses_split(outcome);
    }
    if (uses(costing, &sm_engine_llamacpp))
        sum_devices(outcome, cost);
    else
        scale_fullest(costing, &setup, cost);
    cost->sequences = outcome->max_requests;
    return SM_OK;
}

uint64_t sm_cost_overhead_bytes(const sm_cost *cost)
{
    return sm_add(sm_add(cost->activations_bytes, cost->encoder_bytes),
                  sm_add(sm_add(cost->graphs_bytes, cost->runtime_bytes), cost->scratch_bytes));
}

uint64_t sm_cost_bytes(const sm_cost *cost)
{
    return sm_add(sm_add(cost->weights_bytes, cost->cache_bytes), sm_cost_overhead_bytes(cost));
}
