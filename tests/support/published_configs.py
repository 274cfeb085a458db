"""Configs written from the published dimensions of models that were measured but have no folder in ../shared."""

import json


def _decoder(model_type, layers, hidden, mlp, heads, kv_heads, vocab, positions, **more):
    return {
        "model_type": model_type,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": mlp,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocab,
        "max_position_embeddings": positions,
        "torch_dtype": "bfloat16",
        "tie_word_embeddings": False,
        **more,
    }


def _compressed(config, form, weights, activations=None):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": activations}
    scheme = {"quant_method": "compressed-tensors", "format": form, "ignore": ["lm_head"]}
    return {**config, "quantization_config": {**scheme, "config_groups": {"group_0": group}}}


def _eight_bit(config, kind):
    weights = {"num_bits": 8, "type": kind, "strategy": "channel", "symmetric": True}
    return _compressed(config, f"{kind}-quantized", weights, {**weights, "strategy": "token", "dynamic": True})


def _grouped(config, method, **more):
    return {**config, "quantization_config": {"quant_method": method, "bits": 4, "group_size": 128, **more}}


_TIED = {"tie_word_embeddings": True}
_GEMMA_2 = {"sliding_window": 4096, "final_logit_softcapping": 30.0, **_TIED}
_INT4 = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 128, "symmetric": True, "actorder": "group"}
LLAMA_8B = _decoder("llama", 32, 4096, 14336, 32, 8, 128256, 131072)
LLAMA_70B = _decoder("llama", 80, 8192, 28672, 64, 8, 128256, 131072)
QWEN_7B = _decoder("qwen2", 28, 3584, 18944, 28, 4, 152064, 32768)
QWEN_72B = _decoder("qwen2", 80, 8192, 29568, 64, 8, 152064, 32768)
QWEN3_4B = _decoder("qwen3", 36, 2560, 9728, 32, 8, 151936, 40960, head_dim=128, **_TIED)
_DELTA = {
    "head_dim": 256,
    "full_attention_interval": 4,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_num_key_heads": 16,
    "mamba_ssm_dtype": "float32",
    "partial_rotary_factor": 0.25,
}

_SIGLIP = {
    "model_type": "siglip_vision_model",
    "hidden_size": 1152,
    "intermediate_size": 4304,
    "num_hidden_layers": 27,
    "num_attention_heads": 16,
    "patch_size": 14,
}
_GRANITE_2B = _decoder("granite", 40, 2048, 8192, 32, 8, 49155, 131072, **_TIED)


def _with_vision(model_type, text, vision, **more):
    return {"model_type": model_type, "torch_dtype": "bfloat16", "text_config": text, "vision_config": vision, **more}


CONFIGS = {
    "google/gemma-3-27b-it": _with_vision(
        "gemma3",
        _decoder("gemma3_text", 62, 5376, 21504, 32, 16, 262208, 131072, head_dim=128, sliding_window=1024, **_TIED),
        {**_SIGLIP, "image_size": 896},
        mm_tokens_per_image=256,
    ),
    "ibm-granite/granite-vision-3.3-2b": _with_vision(
        "llava_next",
        {**_GRANITE_2B, "vocab_size": 49156},
        {**_SIGLIP, "image_size": 384},
        image_grid_pinpoints=[[384, 3840], [1152, 1152], [3840, 384]],
        **_TIED,
    ),
    "moonshotai/Kimi-VL-A3B-Instruct": _with_vision(
        "kimi_vl",
        _decoder(
            *("deepseek_v3", 27, 2048, 11264, 16, 16, 163840, 131072),
            n_routed_experts=64,
            n_shared_experts=2,
            num_experts_per_tok=6,
            moe_intermediate_size=1408,
            first_k_dense_replace=1,
            kv_lora_rank=512,
            q_lora_rank=None,
            qk_rope_head_dim=64,
            qk_nope_head_dim=128,
            v_head_dim=128,
            num_nextn_predict_layers=0,
        ),
        {**_SIGLIP, "model_type": "moonvit", "merge_kernel_size": [2, 2]},
    ),
    "codellama/CodeLlama-7b-hf": _decoder("llama", 32, 4096, 11008, 32, 32, 32016, 16384),
    "google/gemma-7b": _decoder("gemma", 28, 3072, 24576, 16, 16, 256000, 8192, head_dim=256, **_TIED),
    "google/gemma-2-2b-it": _decoder("gemma2", 26, 2304, 9216, 8, 4, 256000, 8192, head_dim=256, **_GEMMA_2),
    "google/gemma-2-27b-it": _decoder("gemma2", 46, 4608, 36864, 32, 16, 256000, 8192, head_dim=128, **_GEMMA_2),
    "ibm-granite/granite-3.1-2b-instruct": _GRANITE_2B,
    "ibm-granite/granite-3.1-8b-instruct": _decoder("granite", 40, 4096, 12800, 32, 8, 49155, 131072, **_TIED),
    "ibm-granite/granite-3.3-8b-instruct": _decoder("granite", 40, 4096, 12800, 32, 8, 49159, 131072, **_TIED),
    "microsoft/phi-2": _decoder("phi", 32, 2560, 10240, 32, 32, 51200, 2048, partial_rotary_factor=0.4),
    "microsoft/phi-4": _decoder("phi3", 40, 5120, 17920, 40, 10, 100352, 16384),
    "moonshotai/Kimi-Dev-72B": {**QWEN_72B, "max_position_embeddings": 131072},
    "Qwen/Qwen2.5-72B-Instruct": QWEN_72B,
    "Qwen/Qwen2.5-0.5B-Instruct": _decoder("qwen2", 24, 896, 4864, 14, 2, 151936, 32768, **_TIED),
    "Qwen/Qwen2.5-7B-Instruct-AWQ": _grouped(QWEN_7B, "awq", zero_point=True, version="gemm"),
    "Qwen/Qwen1.5-MoE-A2.7B": _decoder(
        *("qwen2_moe", 24, 2048, 5632, 16, 16, 151936, 8192),
        num_experts=60,
        num_experts_per_tok=4,
        moe_intermediate_size=1408,
        shared_expert_intermediate_size=5632,
    ),
    "Qwen/Qwen3-1.7B": _decoder("qwen3", 28, 2048, 6144, 16, 8, 151936, 40960, head_dim=128, **_TIED),
    "Qwen/Qwen3-4B": QWEN3_4B,
    "Qwen/Qwen3-14B": _decoder("qwen3", 40, 5120, 17408, 40, 8, 151936, 40960, head_dim=128),
    "Qwen/Qwen3.5-27B": _decoder(
        *("qwen3_5_text", 64, 5120, 17408, 24, 4, 248320, 262144), linear_num_value_heads=48, **_DELTA
    ),
    "Qwen/Qwen3.5-9B": _decoder(
        *("qwen3_5_text", 32, 4096, 12288, 16, 4, 248320, 262144), linear_num_value_heads=32, **_DELTA
    ),
    "RedHatAI/Llama-3.3-70B-Instruct-fp8-dynamic": _eight_bit(LLAMA_70B, "float"),
    "redhatai/Llama-3.3-70B-Instruct-quantized.w8a8": _eight_bit(LLAMA_70B, "int"),
    "RedHatAI/Meta-Llama-3.1-8B-Instruct-quantized.w8a8": _eight_bit(LLAMA_8B, "int"),
    "RedHatAI/Meta-Llama-3.1-8B-Instruct-quantized.w4a16": _compressed(LLAMA_8B, "pack-quantized", _INT4),
    "RedHatAI/Qwen2.5-7B-Instruct-fp8-dynamic": _eight_bit(QWEN_7B, "float"),
    "RedHatAI/Qwen2.5-7B-Instruct-quantized.w8a8": _eight_bit(QWEN_7B, "int"),
}


def write_config(folder, config):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def write_all(root):
    for name, config in CONFIGS.items():
        write_config(root / name, config)
    return root
