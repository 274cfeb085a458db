/* The refusals that need no memory figure, in the engine's order. */
#include <string.h>

#include "base/text.h"
#include "engine/vllm/vllm.h"

static void check_length(const sm_vllm *vllm)
{
    const sm_vllm_options *options = &vllm->options;
    const sm_context *context = &vllm->model->context;
    if (options->max_model_len <= options->longest_context)
        return;
    sm_short_text asked = sm_count_text(options->max_model_len), allowed = sm_count_text(options->longest_context);
    if (sm_vllm_variable_switch(vllm, "VLLM_ALLOW_LONG_MAX_MODEL_LEN", false)) {
        sm_notes_add(&vllm->outcome->warnings, "beyond_model_length",
                     "The context of %s tokens is beyond the model's %s: vLLM starts, but longer requests may give "
                     "nonsense or crash it.",
                     asked.text, allowed.text);
        return;
    }
    bool unscaled_yarn = strcmp(context->rope_type, "yarn") == 0 && sm_vllm_since(vllm, 30) &&
                         options->max_model_len <= sm_scale(context->rope_original_positions, context->rope_factor);
    sm_notes_add(
        &vllm->outcome->refusals, "beyond_model_length",
        "--max-model-len is %s, but the model's config allows %s tokens%s.", asked.text, allowed.text,
        unscaled_yarn ? "; from 0.30 a YaRN factor no longer extends it, so override max_position_embeddings too" : "");
    if (unscaled_yarn)
        sm_outcome_suggest(vllm->outcome, "allow_long_context", "Let YaRN extend the context",
                           "VLLM_ALLOW_LONG_MAX_MODEL_LEN=1");
}

static void check_dtype(const sm_vllm *vllm)
{
    sm_notes *refusals = &vllm->outcome->refusals;
    bool before_ampere = sm_vllm_generation(vllm) && sm_vllm_generation(vllm) < 8;
    if (vllm->options.dtype == SM_DTYPE_F16 && sm_word_in(vllm->model->family, "gemma2 gemma3 gemma3_text plamo2 glm4"))
        sm_notes_add(refusals, "unsupported_dtype", "%s overflows in float16; use --dtype bfloat16 or float32.",
                     vllm->model->family);
    if (vllm->options.dtype == SM_DTYPE_BF16 && before_ampere)
        sm_notes_add(refusals, "unsupported_dtype", "The %s has no bfloat16; use --dtype half.", vllm->gpu->name);
    if (vllm->model->quantization.method == SM_QUANT_MXFP4 && before_ampere)
        sm_notes_add(refusals, "unsupported_quantization", "MXFP4 needs an Ampere GPU or later, and the %s is older.",
                     vllm->gpu->name);
    if (sm_vllm_generation(vllm) && vllm->gpu->capability < 75)
        sm_notes_add(&vllm->outcome->warnings, "old_gpu", "vLLM's recent wheels have no kernels for the %s.",
                     vllm->gpu->name);
}

static void check_batch(const sm_vllm *vllm)
{
    const sm_vllm_options *options = &vllm->options;
    sm_outcome *outcome = vllm->outcome;
    uint64_t least = options->max_num_seqs;
    const char *reason = "--max-num-seqs";
    if (!options->chunked_prefill && options->max_model_len > least) {
        least = options->max_model_len;
        reason = "the context, which without chunked prefill is one batch";
    }
    bool whole_items = sm_vllm_has_image_prefix(vllm) || vllm->model->task == SM_TASK_ENCODER_DECODER ||
                       sm_args_switch(vllm->input->args, "--disable-chunked-mm-input", false);
    uint64_t item_tokens = whole_items ? sm_vllm_media_of(vllm).item_tokens : 0;
    if (item_tokens > least) {
        least = item_tokens;
        reason = "the largest image or clip, which cannot be split";
    }
    if (options->max_num_batched_tokens >= least)
        return;
    sm_notes_add(&outcome->refusals, "batch_too_small", "--max-num-batched-tokens is %s, less than %s (%s).",
                 sm_count_text(options->max_num_batched_tokens).text, reason, sm_count_text(least).text);
    sm_outcome_suggest(outcome, "larger_batch", "Allow a larger batch", "--max-num-batched-tokens %llu",
                       (unsigned long long)least);
}

/* ---- Ranks ---- */

/* The first of the model's sizes that `ranks` does not divide, or NULL. */
static const char *indivisible(const sm_vllm *vllm, uint64_t ranks, uint64_t *size)
{
    const sm_model *model = vllm->model;
    for (const sm_layer *layer = model->layers; layer < model->layers + model->layer_count; layer++) {
        if ((*size = layer->attention.heads) % ranks)
            return "number of attention heads";
    }
    if ((*size = sm_round_up(model->vocab_size, 64)) % ranks)
        return "padded vocabulary";
    for (const sm_layer *layer = model->layers; layer < model->layers + model->layer_count; layer++) {
        *size = layer->attention.kv_heads;
        if (*size % ranks && ranks % *size)
            return "number of KV heads";
        if ((*size = layer->state.heads) % ranks)
            return "number of recurrent heads";
        if ((*size = layer->mlp_size) % ranks)
            return "MLP width";
        if ((*size = layer->expert_size) % ranks && !vllm->options.expert_parallel)
            return "expert width";
    }
    return NULL;
}

/* A rank's slice of a quantised matrix must hold whole groups of scales. */
static void check_scale_groups(const sm_vllm *vllm)
{
    const sm_quantization *quantization = &vllm->model->quantization;
    const sm_layer *experts = sm_vllm_traits_of(vllm->model).experts;
    uint64_t group = quantization->group_size, whole = 0, slice = 0;
    if (experts && quantization->block_size && quantization->weight_bits == 8) {
        whole = experts->expert_size;
        slice = sm_vllm_local_expert_size(vllm, experts);
    } else if (!experts && vllm->model->layer_count &&
               (quantization->method == SM_QUANT_AWQ || quantization->block_size)) {
        whole = vllm->model->layers[0].mlp_size;
        slice = sm_vllm_shard(vllm, whole);
    }
    if (!group || slice == whole || slice % group == 0)
        return;
    sm_notes_add(&vllm->outcome->refusals, "not_divisible",
                 "A rank's share of the %s width, %s of %s, is not a multiple of the quantisation's groups of %s.",
                 experts ? "expert" : "MLP", sm_count_text(slice).text, sm_count_text(whole).text,
                 sm_count_text(group).text);
    if (experts)
        sm_outcome_suggest(vllm->outcome, "expert_parallel", "Give each GPU whole experts", "--enable-expert-parallel");
}

static void check_tensor_parallel(const sm_vllm *vllm)
{
    uint64_t ranks = vllm->options.tensor_parallel, size;
    const char *what = indivisible(vllm, ranks, &size);
    if (!what) {
        check_scale_groups(vllm);
        return;
    }
    sm_notes_add(&vllm->outcome->refusals, "not_divisible",
                 "The model's %s, %s, is not divisible by --tensor-parallel-size %s.", what, sm_count_text(size).text,
                 sm_count_text(ranks).text);
    uint64_t fewer = ranks - 1;
    while (fewer > 1 && indivisible(vllm, fewer, &size))
        fewer--;
    sm_outcome_suggest(vllm->outcome, "fewer_gpus", "Split over a number of GPUs that divides the model",
                       "--tensor-parallel-size %llu", (unsigned long long)fewer);
    sm_outcome_suggest(vllm->outcome, "pipeline_parallel", "Split by layers instead",
                       "--tensor-parallel-size 1 --pipeline-parallel-size %llu",
                       (unsigned long long)sm_mul(ranks, vllm->options.pipeline_parallel));
}

static void check_other_parallel(const sm_vllm *vllm)
{
    const sm_vllm_options *options = &vllm->options;
    sm_notes *refusals = &vllm->outcome->refusals;
    sm_vllm_traits traits = sm_vllm_traits_of(vllm->model);
    if (options->expert_parallel && !traits.experts)
        sm_notes_add(refusals, "no_experts", "--enable-expert-parallel needs a mixture of experts, and this is none.");
    if (options->pipeline_parallel > 1 && vllm->model->task != SM_TASK_DECODER)
        sm_notes_add(refusals, "unsupported_parallelism",
                     "vLLM has no pipeline parallelism for models with an encoder.");
    else if (options->pipeline_parallel > sm_max(1, vllm->model->layer_count))
        sm_notes_add(refusals, "unsupported_parallelism", "--pipeline-parallel-size exceeds the model's %zu layers.",
                     vllm->model->layer_count);
    /* Only ranks that would hold copies of a KV head can share out its tokens. */
    uint64_t copies = traits.attention ? sm_div(options->tensor_parallel, traits.attention->kv_heads) : 0;
    if (options->context_parallel > 1 && (!copies || copies % options->context_parallel))
        sm_notes_add(refusals, "unsupported_parallelism",
                     "--decode-context-parallel-size must divide the number of ranks that share a KV head, here %s.",
                     sm_count_text(sm_max(1, copies)).text);
}

static void check_speculation(const sm_vllm *vllm)
{
    const sm_vllm_options *options = &vllm->options;
    sm_notes *refusals = &vllm->outcome->refusals;
    if (options->drafter == SM_VLLM_DRAFT_MTP && !vllm->model->draft_layers)
        sm_notes_add(refusals, "no_draft_layers",
                     "Speculation by MTP needs prediction layers, and the model has none.");
    if (options->drafter == SM_VLLM_DRAFT_MODEL && options->draft->vocab_size != vllm->model->vocab_size)
        sm_notes_add(refusals, "draft_vocabulary", "The draft model's vocabulary, %s, differs from the model's, %s.",
                     sm_count_text(options->draft->vocab_size).text, sm_count_text(vllm->model->vocab_size).text);
}

void sm_vllm_check(const sm_vllm *vllm)
{
    check_dtype(vllm);
    check_length(vllm);
    check_speculation(vllm);
    check_batch(vllm);
    check_tensor_parallel(vllm);
    check_other_parallel(vllm);
    if (vllm->model->text_encoder.present)
        sm_notes_add(&vllm->outcome->warnings, "needs_plugin",
                     "vLLM runs text encoder-decoders such as %s only through a plugin.", vllm->model->family);
}
