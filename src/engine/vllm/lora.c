/* LoRA slots. Every linear layer gets room for `--max-loras` adapters of the largest rank, loaded or not
 * (lora/layers/). */
#include "engine/vllm/vllm.h"

sm_status sm_vllm_read_lora(sm_vllm *vllm, sm_error *error)
{
    const sm_args *args = vllm->input->args;
    const char *rank = "16";
    uint64_t slots = 1;
    SM_TRY(sm_args_count(args, "--max-loras", 1, 1 << 20, &slots, error));
    SM_TRY(sm_args_choice(args, "--max-lora-rank", "1 8 16 32 64 128 256 320 512", &rank, error));
    if (sm_args_switch(args, "--enable-lora", false) && sm_parse_u64(rank, &vllm->options.lora_rank))
        vllm->options.lora_slots = slots;
    vllm->options.lora_sharded = sm_args_switch(args, "--fully-sharded-loras", false);
    return SM_OK;
}

/* An adapter of rank 1 has a vector on each side of a matrix. One side is split as the base layer is, to `local_size`;
 * the other, as wide as the hidden state, is split only with --fully-sharded-loras. */
static uint64_t adapter_elements(const sm_vllm *vllm, uint64_t matrices, uint64_t local_size)
{
    uint64_t hidden = vllm->model->hidden_size;
    return sm_mul(matrices, sm_add(local_size, vllm->options.lora_sharded ? sm_vllm_shard(vllm, hidden) : hidden));
}

static uint64_t attention_elements(const sm_vllm *vllm, const sm_attention *attention)
{
    if (!attention->heads)
        return 0;
    uint64_t kv_heads = sm_max(1, attention->kv_heads / vllm->options.tensor_parallel);
    uint64_t head_size = attention->key_size;
    if (attention->kind == SM_CACHE_LATENT)
        head_size = sm_add(vllm->model->latent.nope_size, vllm->model->latent.rope_size);
    return sm_add(adapter_elements(vllm, 2, sm_mul(sm_vllm_shard(vllm, attention->heads), head_size)),
                  adapter_elements(vllm, 2, sm_mul(kv_heads, attention->key_size)));
}

static uint64_t layer_elements(const sm_vllm *vllm, const sm_layer *layer)
{
    uint64_t matrices = vllm->model->gated_mlp ? 3 : 2;
    uint64_t elements = sm_add(attention_elements(vllm, &layer->attention), attention_elements(vllm, &layer->cross));
    if (layer->state.kind != SM_STATE_NONE)
        elements = sm_add(elements, adapter_elements(vllm, 3, sm_vllm_shard(vllm, layer->state.conv_width)));
    if (layer->mlp_size)
        elements = sm_add(elements, adapter_elements(vllm, matrices, sm_vllm_shard(vllm, layer->mlp_size)));
    uint64_t expert_matrices = sm_mul(matrices, sm_vllm_local_experts(vllm, layer));
    return sm_add(elements, adapter_elements(vllm, expert_matrices, sm_vllm_local_expert_size(vllm, layer)));
}

uint64_t sm_vllm_lora_bytes(const sm_vllm *vllm, size_t stage)
{
    const sm_vllm_options *options = &vllm->options;
    uint64_t vocabulary = vllm->model->vocab_size, elements = 0;
    if (!options->lora_slots)
        return 0;
    if (stage == 0)
        elements = adapter_elements(vllm, 1, vocabulary);
    if (sm_vllm_is_last(vllm, stage) && !options->pooling)
        elements = sm_add(elements, adapter_elements(vllm, 1, vocabulary));
    for (size_t i = options->first_layer[stage]; i < options->first_layer[stage + 1]; i++)
        elements = sm_add(elements, layer_elements(vllm, &vllm->model->layers[i]));
    return sm_mul(sm_mul3(elements, options->lora_slots, options->lora_rank), options->element_bytes);
}
