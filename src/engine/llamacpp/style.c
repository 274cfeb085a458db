/* Read from each architecture's graph in src/models/ (llama.cpp b9222). */
#include "engine/llamacpp/style.h"

#include "base/arith.h"
#include "base/text.h"

static const char checked[] =
    "llama mistral3 smollm3 granite granitemoe qwen2 qwen2vl qwen2moe qwen3 qwen3vl qwen3moe qwen3vlmoe qwen3next "
    "qwen35 qwen35moe "
    "gemma gemma2 gemma3 gemma3n gemma4 phi3 glm4 glm4moe gpt-oss deepseek2 llama4 olmo2 olmoe minimax-m2 command-r "
    "cohere2 bert nomic-bert mamba mamba2 jamba granitehybrid falcon-h1 nemotron_h nemotron_h_moe lfm2 lfm2moe";

static bool is(const sm_model *model, const char *families)
{
    return sm_word_in(model->family, families);
}

static double number(const sm_model *model, const char *key, double fallback)
{
    const sm_gguf_fact *fact = sm_gguf_find(&model->gguf, model->family, key);
    return fact && fact->value_count ? fact->values[0] : fallback;
}

static lc_rotary rotary_of(const sm_model *model)
{
    if (is(model,
           "bert jina-bert-v2 gpt2 bloom mpt starcoder refact jais jamba nemotron_h nemotron_h_moe kimi-linear") ||
        (sm_starts_with(model->family, "granite") && number(model, "rope.scaling.finetuned", 1) == 0))
        return LC_ROTARY_NEVER;
    if (is(model, "smollm3") || (is(model, "llama4") && model->context.sliding_window))
        return LC_ROTARY_NOT_FOURTH;
    return is(model, "cohere2 exaone4 exaone-moe") && model->context.sliding_window ? LC_ROTARY_SLIDING
                                                                                    : LC_ROTARY_ALWAYS;
}

lc_style lc_style_of(const sm_model *model)
{
    double routing_scale = number(model, "expert_weights_scale", 0);
    bool raw_routing = is(model, "qwen2moe olmoe jamba llama4 gpt-oss deepseek deepseek2 glm4moe nemotron_h_moe");
    return (lc_style){
        .checked = is(model, checked),
        .layer_norms = number(model, "attention.layer_norm_rms_epsilon", 0) == 0 &&
                       number(model, "attention.layer_norm_epsilon", 0) != 0,
        .scaled_embedding = sm_starts_with(model->family, "gemma") || number(model, "embedding_scale", 0) != 0,
        .deepstack_layers = sm_from_real(number(model, "n_deepstack_layers", 0)),
        .residual_first = is(model, "lfm2 lfm2moe jamba"),
        .mlp_residual_first = is(model, "lfm2 lfm2moe jamba phi3 phimoe"),
        .gathers_last = is(model, "qwen35 qwen35moe"),
        .rotary = rotary_of(model),
        .temperature = is(model, "llama4") || number(model, "attention.temperature_scale", 0) != 0,
        .normed_values = is(model, "gemma3n gemma4"),
        .reshaped_gate = is(model, "qwen3next"),
        .expert_groups = sm_from_real(number(model, "expert_group_count", 0)),
        .active_groups = sm_from_real(number(model, "expert_group_used_count", 0)),
        .normalises_routing = number(model, "expert_weights_norm", !raw_routing) != 0,
        .scales_routing = routing_scale != 0 && routing_scale != 1,
        .softmax_after_routing = is(model, "gpt-oss"),
        .routes_input = is(model, "llama4"),
        .repeats_state_keys = is(model, "qwen3next"),
        .mean_pooling = number(model, "pooling_type", 0) == 1,
    };
}
