"""Llama checkpoints of any size that vLLM serves. The weights are a hole in the file: zeros that take no room."""

from __future__ import annotations

import itertools
import json
import math
import string
import struct
from pathlib import Path


def _tokenizer(size: int) -> dict[str, object]:
    """Byte-level BPE whose merges spell every word of one letter more than the last."""
    shown = [c for c in range(33, 256) if not 127 <= c <= 160 and c != 173]
    octets = [chr(c) for c in [*shown, *range(256, 512 - len(shown))]]
    spellings = (itertools.product(string.ascii_lowercase, repeat=length) for length in itertools.count(2))
    words = ["".join(letters) for letters in itertools.islice(itertools.chain.from_iterable(spellings), size - 256)]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    model = {
        "type": "BPE",
        "vocab": {token: number for number, token in enumerate(octets + words)},
        "merges": [f"{word[:-1]} {word[-1]}" for word in words],
    }
    return {"version": "1.0", "added_tokens": [], "pre_tokenizer": byte_level, "decoder": byte_level, "model": model}


def _write_weights(path: Path, shapes: dict[str, list[int]]) -> None:
    table, offset = {}, 0
    for name, shape in shapes.items():
        end = offset + 2 * math.prod(shape)
        table[f"{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": [offset, end]}
        offset = end
    header = json.dumps(table).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as out:
        out.write(struct.pack("<Q", len(header)) + header)
        out.truncate(out.tell() + offset)


def write(folder: Path, *, layers: int, width: int, mlp: int, vocab: int, tied: bool, kv_heads: int = 2) -> Path:
    head = 64
    shapes = {"model.embed_tokens": [vocab, width], "model.norm": [width]}
    if not tied:
        shapes["lm_head"] = [vocab, width]
    layer = {
        "input_layernorm": [width],
        "post_attention_layernorm": [width],
        "self_attn.q_proj": [width, width],
        "self_attn.k_proj": [kv_heads * head, width],
        "self_attn.v_proj": [kv_heads * head, width],
        "self_attn.o_proj": [width, width],
        "mlp.gate_proj": [mlp, width],
        "mlp.up_proj": [mlp, width],
        "mlp.down_proj": [width, mlp],
    }
    shapes |= {f"model.layers.{i}.{name}": shape for i in range(layers) for name, shape in layer.items()}
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "torch_dtype": "bfloat16",
        "hidden_size": width,
        "intermediate_size": mlp,
        "num_hidden_layers": layers,
        "num_attention_heads": width // head,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocab,
        "max_position_embeddings": 8192,
        "tie_word_embeddings": tied,
    }
    folder.mkdir(parents=True, exist_ok=True)
    _write_weights(folder / "model.safetensors", shapes)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(_tokenizer(vocab)))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"}))
    return folder
