"""Sparse safetensors checkpoints in the layouts that the Hub has. They take no room but their headers'."""

import json
import math
import struct

BITS = {"BOOL": 8, "U8": 8, "I8": 8, "F8_E4M3": 8, "F16": 16, "BF16": 16, "I32": 32, "F32": 32, "I64": 64}
LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "torch_dtype": "bfloat16",
    "vocab_size": 32000,
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": 4,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": False,
}
MOE = LLAMA | {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "head_dim": 64,
    "num_experts": 8,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 512,
}


def tensor_bytes(dtype, shape):
    return math.prod(shape) * BITS[dtype] // 8


def total_bytes(tensors):
    return sum(tensor_bytes(*tensor) for tensor in tensors.values())


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=2))
    return path


def write_header(path, header, data_bytes):
    """A file of this header, which may be wrong, and that many bytes of data."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        file.truncate(8 + len(header) + data_bytes)
    return path


def write_tensors(path, tensors):
    """`tensors` maps a name to a dtype and a shape."""
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, (dtype, shape) in tensors.items():
        start, end = end, end + tensor_bytes(dtype, shape)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    return write_header(path, json.dumps(header, separators=(",", ":")).encode(), end)


def write_shards(folder, tensors, count, stem="model"):
    if count == 1:
        write_tensors(folder / f"{stem}.safetensors", tensors)
        return
    names, files = list(tensors), {}
    for index in range(count):
        file = f"{stem}-{index + 1:05}-of-{count:05}.safetensors"
        mine = names[index * len(names) // count : (index + 1) * len(names) // count]
        write_tensors(folder / file, {name: tensors[name] for name in mine})
        files |= dict.fromkeys(mine, file)
    index = {"metadata": {"total_size": total_bytes(tensors)}, "weight_map": files}
    write_json(folder / f"{stem}.safetensors.index.json", index)


def plain_matrix(name, rows, columns):
    return {f"{name}.weight": ("BF16", [rows, columns])}


def fp8_matrix(name, rows, columns):
    scales = [math.ceil(rows / 128), math.ceil(columns / 128)]
    return {f"{name}.weight": ("F8_E4M3", [rows, columns]), f"{name}.weight_scale_inv": ("F32", scales)}


def decoder_tensors(config, matrix=plain_matrix):
    """Those of a Llama, or with `num_experts` of a Qwen3 MoE. `matrix` gives the tensors of one projection."""
    hidden, heads = config["hidden_size"], config["num_attention_heads"]
    head_size = config.get("head_dim", hidden // heads)
    experts = config.get("num_experts", 0)
    inner = config["moe_intermediate_size" if experts else "intermediate_size"]
    tensors = plain_matrix("model.embed_tokens", config["vocab_size"], hidden)
    for number in range(config["num_hidden_layers"]):
        layer = f"model.layers.{number}"
        for norm in ("input_layernorm", "post_attention_layernorm"):
            tensors[f"{layer}.{norm}.weight"] = ("BF16", [hidden])
        for name, count in (("q", heads), ("k", config["num_key_value_heads"]), ("v", config["num_key_value_heads"])):
            tensors |= matrix(f"{layer}.self_attn.{name}_proj", count * head_size, hidden)
        tensors |= matrix(f"{layer}.self_attn.o_proj", hidden, heads * head_size)
        if experts:
            tensors |= plain_matrix(f"{layer}.mlp.gate", experts, hidden)
            tensors |= {f"{layer}.self_attn.{name}_norm.weight": ("BF16", [head_size]) for name in "qk"}
        for mlp in [f"{layer}.mlp.experts.{expert}" for expert in range(experts)] or [f"{layer}.mlp"]:
            tensors |= matrix(f"{mlp}.gate_proj", inner, hidden) | matrix(f"{mlp}.up_proj", inner, hidden)
            tensors |= matrix(f"{mlp}.down_proj", hidden, inner)
    tensors["model.norm.weight"] = ("BF16", [hidden])
    return tensors | plain_matrix("lm_head", config["vocab_size"], hidden)


def write_decoder(folder, config=LLAMA, shards=1, matrix=plain_matrix):
    write_json(folder / "config.json", config)
    write_shards(folder, decoder_tensors(config, matrix), shards)
    return folder


def write_pipeline(folder):
    """A diffusers pipeline: a sharded part, two whole ones, a variant that is not loaded, and a part of no weights."""
    parts = {name: ["diffusers", "Part"] for name in ("transformer", "vae", "text_encoder", "scheduler")}
    write_json(folder / "model_index.json", {"_class_name": "FluxPipeline", **parts})
    write_json(folder / "scheduler/scheduler_config.json", {})
    blocks = {f"blocks.{n}.weight": ("BF16", [3072, 3072]) for n in range(6)}
    write_shards(folder / "transformer", blocks, 3, "diffusion_pytorch_model")
    write_tensors(folder / "vae/diffusion_pytorch_model.safetensors", {"conv": ("F32", [128, 3, 3, 3])})
    write_tensors(folder / "vae/diffusion_pytorch_model.fp16.safetensors", {"conv": ("F16", [128, 3, 3, 3])})
    write_tensors(folder / "text_encoder/model.safetensors", {"table": ("F16", [49408, 768]), "ids": ("I64", [1, 77])})
    return folder


def write_sentence_model(folder):
    """A sentence-transformers model with a pooling and a dense module."""
    sizes = {"vocab_size": 30522, "hidden_size": 384, "intermediate_size": 1536, "num_attention_heads": 12}
    config = {"architectures": ["BertModel"], "model_type": "bert", "num_hidden_layers": 1, **sizes}
    write_json(folder / "config.json", config)
    write_json(folder / "config_sentence_transformers.json", {})
    paths = {"Transformer": "", "Pooling": "1_Pooling", "Dense": "2_Dense"}
    modules = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for kind, path in paths.items()]
    write_json(folder / "modules.json", modules)
    write_json(folder / "1_Pooling/config.json", {})
    tensors = {"embeddings.word_embeddings.weight": ("F32", [30522, 384])}
    tensors["encoder.layer.0.attention.self.query.weight"] = ("F32", [384, 384])
    write_tensors(folder / "model.safetensors", tensors)
    write_tensors(folder / "2_Dense/model.safetensors", {"linear.weight": ("F32", [128, 384])})
    return folder
