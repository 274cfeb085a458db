"""GGUF files for tests: sparse ones in the layouts of real architectures, and one that serves."""

from __future__ import annotations

import array
import math
import random
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# name: (ggml's number, elements in a block, bytes in a block)
TYPES = {
    "F32": (0, 1, 4),
    "F16": (1, 1, 2),
    "Q4_0": (2, 32, 18),
    "Q8_0": (8, 32, 34),
    "IQ2_XXS": (16, 256, 66),
}


def _string(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def _value(value: Any) -> bytes:
    many = isinstance(value, list)
    items = value if many else [value]
    kinds = {bool: (7, "?"), int: (5, "i") if many else (4, "I"), float: (6, "f"), str: (8, "")}
    kind, code = kinds[type(items[0])]
    body = struct.pack(f"<{len(items)}{code}", *items) if code else b"".join(map(_string, items))
    return (struct.pack("<IIQ", 9, kind, len(items)) if many else struct.pack("<I", kind)) + body


@dataclass
class Gguf:
    """Metadata and a tensor table. Shapes are in ggml's order, the row first."""

    keys: dict[str, Any] = field(default_factory=dict)
    tensors: dict[str, tuple[tuple[int, ...], str]] = field(default_factory=dict)

    def tensor_bytes(self, name: str) -> int:
        shape, kind = self.tensors[name]
        return math.prod(shape) // TYPES[kind][1] * TYPES[kind][2]

    def header(self) -> tuple[bytes, int]:
        """The padded header, and the size of the data after it."""
        parts = [b"GGUF", struct.pack("<IQQ", 3, len(self.tensors), len(self.keys))]
        parts += [_string(key) + _value(value) for key, value in self.keys.items()]
        offset = 0
        for name, (shape, kind) in self.tensors.items():
            layout = f"<I{len(shape)}QIQ"
            parts += [_string(name), struct.pack(layout, len(shape), *shape, TYPES[kind][0], offset)]
            offset += -(-self.tensor_bytes(name) // 32) * 32
        header = b"".join(parts)
        return header + bytes(-len(header) % 32), offset

    def write(self, path: Path) -> Path:
        """The weights are a hole, so the file takes no room."""
        header, data_bytes = self.header()
        with open(path, "wb") as out:
            out.write(header)
            out.truncate(len(header) + data_bytes)
        return path

    def write_split(self, stem: Path, count: int) -> list[Path]:
        names, paths = list(self.tensors), []
        for i in range(count):
            keys = {"split.no": i, "split.count": count, "split.tensors.count": len(names)}
            own = names[i * len(names) // count : (i + 1) * len(names) // count]
            part = Gguf((self.keys if i == 0 else {}) | keys, {n: self.tensors[n] for n in own})
            paths.append(part.write(Path(f"{stem}-{i + 1:05}-of-{count:05}.gguf")))
        return paths


def vocabulary(size: int, merges: bool = False) -> dict[str, Any]:
    """Three special tokens, the 256 bytes, then numbers as words. With `merges` it is BPE."""
    words = [str(n) for n in range(10, 10 + size - 259)]
    keys: dict[str, Any] = {"bos_token_id": 1, "eos_token_id": 2}
    if merges:
        shown = [c for c in range(33, 256) if not 127 <= c <= 160 and c != 173]
        octets = [chr(c) for c in [*shown, *range(256, 512 - len(shown))]]
        keys |= {"model": "gpt2", "pre": "qwen2", "merges": [f"{w[:-1]} {w[-1]}" for w in words]}
    else:
        octets = [f"<0x{c:02X}>" for c in range(256)]
        keys |= {"model": "llama", "scores": [0.0] * size}
    keys["tokens"] = ["<unk>", "<s>", "</s>", *octets, *words]
    keys["token_type"] = [2, 3, 3] + [1 if merges else 6] * 256 + [1] * len(words)
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}


class Model(Gguf):
    """A language model under construction; each architecture's recipe adds its layers."""

    def __init__(self, arch, *, layers=8, width=1024, mlp=3072, heads=16, kv_heads=4, head=64,
                 vocab=8192, context=32768, tied=False, quant="Q8_0", merges=False):  # fmt: skip
        super().__init__({"general.architecture": arch, **vocabulary(vocab, merges)})
        self.arch, self.layers, self.width, self.mlp = arch, layers, width, mlp
        self.heads, self.kv_heads, self.head = heads, kv_heads, head
        self.vocab, self.context, self.quant = vocab, context, quant
        self.set(block_count=layers, context_length=context, embedding_length=width)
        self.set(feed_forward_length=mlp)
        self.set("attention", head_count=heads, head_count_kv=kv_heads, layer_norm_rms_epsilon=1e-5)
        self.set("attention", key_length=head, value_length=head)
        self.add(None, token_embd=(width, vocab), output_norm=width)
        if not tied:
            self.add(None, output=(width, vocab))

    def set(self, group: str = "", **keys: Any) -> None:
        prefix = f"{self.arch}.{group}." if group else f"{self.arch}."
        self.keys |= {prefix + key: value for key, value in keys.items()}

    def drop(self, *names: str) -> None:
        for name in names:
            self.tensors.pop(name, None)

    def add(self, layer: int | None, suffix: str = ".weight", plain: bool = False, **shapes) -> None:
        """A double underscore in a name stands for a dot."""
        for name, size in shapes.items():
            shape = size if isinstance(size, tuple) else (size,)
            exact = plain or len(shape) == 1 or suffix != ".weight" or shape[0] % 32
            prefix = "" if layer is None else f"blk.{layer}."
            full = prefix + name.replace("__", ".") + suffix
            self.tensors[full] = (shape, "F32" if exact else self.quant)

    def norms(self, layer: int, *names: str) -> None:
        self.add(layer, **dict.fromkeys(names, self.width))

    def attention(self, i, *, head=0, bias=False, head_norms=False, gated=False, fused=False):
        head, e = head or self.head, self.width
        q, kv = self.heads * head, self.kv_heads * head
        if fused:
            self.add(i, attn_qkv=(e, q + 2 * kv))
        else:
            self.add(i, attn_q=(e, 2 * q if gated else q), attn_k=(e, kv), attn_v=(e, kv))
        self.add(i, attn_output=(q, e))
        if bias:
            self.add(i, ".bias", attn_q=q, attn_k=kv, attn_v=kv)
        if head_norms:
            self.add(i, attn_q_norm=head, attn_k_norm=head)

    def dense(self, i, size=0, kind="", gated=True, count=()):
        size, e = size or self.mlp, self.width
        shapes = {"ffn_up": (e, size), "ffn_down": (size, e)}
        shapes |= {"ffn_gate": (e, size)} if gated else {}
        self.add(i, **{name + kind: shape + count for name, shape in shapes.items()})

    def experts(self, i, size=512, *, count=16, used=4, shared=0, gated=True, bias=False):
        self.set(expert_count=count, expert_used_count=used, expert_feed_forward_length=size)
        self.add(i, plain=True, ffn_gate_inp=(self.width, count))
        self.dense(i, size, "_exps", gated, (count,))
        if shared:
            self.set(expert_shared_feed_forward_length=shared)
            self.dense(i, shared, "_shexp", gated)
        if bias:
            self.add(i, ".bias", exp_probs_b=count)

    def mamba(self, i, state=16, rank=64):
        e, inner = self.width, 2 * self.width
        self.set("ssm", conv_kernel=4, inner_size=inner, state_size=state, time_step_rank=rank)
        self.add(i, ssm_in=(e, 2 * inner), ssm_conv1d=(4, inner), ssm_out=(inner, e))
        self.add(i, ssm_x=(inner, rank + 2 * state), ssm_dt=(rank, inner))
        self.add(i, ".bias", ssm_conv1d=inner, ssm_dt=inner)
        self.add(i, "", ssm_a=(state, inner), ssm_d=inner)

    def mamba2(self, i, state=128, groups=1):
        e, inner = self.width, 2 * self.width
        heads, conv = inner // 64, inner + 2 * groups * state
        self.set("ssm", conv_kernel=4, inner_size=inner, state_size=state, time_step_rank=heads)
        self.set("ssm", group_count=groups)
        self.add(i, ssm_in=(e, inner + conv + heads), ssm_conv1d=(4, conv), ssm_out=(inner, e))
        self.add(i, plain=True, ssm_norm=(inner // groups, groups))
        self.add(i, ".bias", ssm_conv1d=conv, ssm_dt=heads)
        self.add(i, "", ssm_a=(1, heads), ssm_d=(1, heads))

    def delta_net(self, i, size=128, key_heads=8, heads=16):
        e, inner, conv = self.width, size * heads, size * (heads + 2 * key_heads)
        self.set("ssm", conv_kernel=4, inner_size=inner, state_size=size, time_step_rank=heads)
        self.set("ssm", group_count=key_heads)
        self.add(i, attn_qkv=(e, conv), attn_gate=(e, inner), ssm_conv1d=(4, conv))
        self.add(i, ssm_norm=size, ssm_out=(inner, e))
        self.add(i, ".bias", ssm_dt=heads)
        self.add(i, "", ssm_a=heads)
        if self.arch == "qwen3next":
            self.add(i, ssm_ba=(e, 2 * heads))
        else:
            self.add(i, ssm_alpha=(e, heads), ssm_beta=(e, heads))

    def attend_every(self, period: int) -> list[bool]:
        """A hybrid marks its other layers with no KV heads."""
        attends = [i % period == period - 1 for i in range(self.layers)]
        self.set("attention", head_count_kv=[self.kv_heads * a for a in attends])
        return attends


RECIPES: dict[str, Callable[..., None]] = {}


def recipe(*architectures: str):
    def register(function):
        RECIPES.update(dict.fromkeys(architectures, function))
        return function

    return register


@recipe("llama", "mistral3", "smollm3", "granite", "granitemoe", "qwen2", "qwen2vl", "qwen3", "qwen3vl", "gemma")
def _dense(m: Model, experts: bool = False) -> None:
    if m.arch.endswith("vl"):
        m.set("rope", dimension_sections=[m.head // 4, m.head // 8, m.head // 8, 0])
    if m.arch == "qwen3vl":
        m.set(n_deepstack_layers=3)
    if m.arch.startswith("granite"):
        m.set(logit_scale=8.0, residual_scale=0.2, embedding_scale=12.0)
        m.set("attention", scale=0.01)
    if m.arch == "gemma":
        m.drop("output.weight")
    for i in range(m.layers):
        m.norms(i, "attn_norm", "ffn_norm")
        m.attention(i, bias=m.arch.startswith("qwen2"), head_norms=m.arch.startswith("qwen3"))
        if experts or m.arch == "granitemoe":
            m.experts(i, m.mlp, count=8, used=2)
        else:
            m.dense(i)


@recipe("qwen2moe", "qwen3moe", "qwen3vlmoe")
def _qwen_experts(m: Model) -> None:
    old = m.arch == "qwen2moe"
    if m.arch == "qwen3vlmoe":
        m.set("rope", dimension_sections=[m.head // 4, m.head // 8, m.head // 8, 0])
        m.set(n_deepstack_layers=3)
    for i in range(m.layers):
        m.norms(i, "attn_norm", "ffn_norm", *["ffn_gate_inp_shexp"] * old)
        m.attention(i, bias=old, head_norms=not old)
        m.experts(i, shared=m.mlp * old)


@recipe("qwen3next", "qwen35", "qwen35moe")
def _qwen_hybrid(m: Model, mtp: int = 0) -> None:
    m.set(full_attention_interval=4, block_count=m.layers + mtp, nextn_predict_layers=mtp)
    m.set("rope", dimension_count=32, dimension_sections=[6, 5, 5, 0])
    for i in range(m.layers + mtp):
        m.norms(i, "attn_norm", "post_attention_norm")
        if i % 4 == 3 or i >= m.layers:
            m.attention(i, head_norms=True, gated=True)
        else:
            m.delta_net(i)
        if m.arch == "qwen35":
            m.dense(i)
        else:
            m.experts(i, shared=512)
            m.norms(i, "ffn_gate_inp_shexp")
        if i >= m.layers:
            m.add(i, nextn__eh_proj=(2 * m.width, m.width))
            m.norms(i, "nextn__enorm", "nextn__hnorm")


@recipe("gemma2", "gemma3")
def _gemma(m: Model, window: int = 1024) -> None:
    m.drop("output.weight")
    m.set("attention", sliding_window=window)
    for i in range(m.layers):
        m.norms(i, "attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")
        m.attention(i, head_norms=m.arch == "gemma3")
        m.dense(i)


def _layer_inputs(m: Model, size: int = 256) -> None:
    m.add(None, per_layer_token_embd=(size * m.layers, m.vocab), per_layer_proj_norm=size)
    m.add(None, per_layer_model_proj=(m.width, size * m.layers))
    for i in range(m.layers):
        m.add(i, inp_gate=(m.width, size), proj=(size, m.width), post_norm=m.width)


@recipe("gemma3n")
def _gemma3n(m: Model) -> None:
    m.layers, e = 25, m.width  # the engine shares the cache of every layer after the twentieth
    m.set(block_count=m.layers)
    m.set("attention", sliding_window=512)
    m.add(None, altup_proj=(e, e, 3), altup_unembd_proj=(e, e, 3))
    _layer_inputs(m)
    for i in range(m.layers):
        m.norms(i, "attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")
        m.norms(i, "altup_correct_scale", "altup_router_norm", "laurel_post_norm")
        m.add(i, altup_correct_coef=(4, 4), altup_predict_coef=(4, 16), altup_router=(e, 4))
        m.add(i, laurel_l=(e, 64), laurel_r=(64, e))
        m.attention(i, head_norms=True)
        m.dense(i)


@recipe("gemma4")
def _gemma4(m: Model, experts: bool = False) -> None:
    slides = [i % 3 != 2 for i in range(m.layers)]
    m.set("attention", sliding_window=512, sliding_window_pattern=slides)
    m.set("attention", key_length=2 * m.head, value_length=2 * m.head)
    m.set("attention", key_length_swa=m.head, value_length_swa=m.head)
    m.set("attention", shared_kv_layers=0 if experts else m.layers - 6)
    m.set("rope", dimension_count=2 * m.head, dimension_count_swa=m.head)
    m.set(embedding_length_per_layer_input=0 if experts else 256)
    m.add(None, rope_freqs=m.head)
    if not experts:
        _layer_inputs(m)
    for i in range(m.layers):
        m.norms(i, "attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")
        m.add(i, layer_output_scale=1)
        m.attention(i, head=m.head if slides[i] else 2 * m.head, head_norms=True)
        m.dense(i)
        if experts:
            m.experts(i)
            m.drop(f"blk.{i}.ffn_up_exps.weight", f"blk.{i}.ffn_gate_exps.weight")
            m.drop(*[f"blk.{i}.attn_v.weight"] * (not slides[i]))
            m.add(i, ffn_gate_up_exps=(m.width, 1024, 16))
            m.add(i, ".scale", ffn_gate_inp=m.width, ffn_down_exps=16)
            m.norms(i, "pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2")


@recipe("phi3", "glm4")
def _fused(m: Model) -> None:
    m.set("attention", sliding_window=2047)  # which the engine ignores in both
    for i in range(m.layers):
        m.norms(i, "attn_norm", "ffn_norm")
        m.norms(i, *["post_attention_norm", "post_ffw_norm"] * (m.arch == "glm4"))
        m.attention(i, fused=m.arch == "phi3")
        m.add(i, ffn_up=(m.width, 2 * m.mlp), ffn_down=(m.mlp, m.width))


@recipe("gpt-oss")
def _gpt_oss(m: Model) -> None:
    m.set("attention", sliding_window=128)
    for i in range(m.layers):
        m.norms(i, "attn_norm", "post_attention_norm")
        m.attention(i, bias=True)
        m.add(i, attn_sinks=m.heads)
        m.experts(i, 1024)
        m.add(i, ".bias", attn_output=m.width, ffn_gate_inp=16, ffn_down_exps=(m.width, 16))
        m.add(i, ".bias", ffn_gate_exps=(1024, 16), ffn_up_exps=(1024, 16))


@recipe("deepseek2")
def _deepseek(m: Model, whole_heads: bool = False) -> None:
    e, heads = m.width, m.heads
    m.set(leading_dense_block_count=1, expert_shared_count=1, expert_gating_func=2)
    m.set(expert_weights_norm=True, expert_weights_scale=2.5)
    m.set(expert_group_count=4, expert_group_used_count=2)
    m.set("rope", dimension_count=64)
    m.set("attention", q_lora_rank=768, kv_lora_rank=512)
    if not whole_heads:
        m.set("attention", head_count_kv=1, key_length=576, value_length=512)
        m.set("attention", key_length_mla=192, value_length_mla=128)
    else:
        m.set("attention", head_count_kv=heads, key_length=192, value_length=128)
    for i in range(m.layers):
        m.norms(i, "attn_norm", "ffn_norm")
        m.add(i, attn_q_a=(e, 768), attn_q_a_norm=768, attn_q_b=(768, heads * 192))
        m.add(i, attn_kv_a_mqa=(e, 576), attn_kv_a_norm=512, attn_output=(heads * 128, e))
        if not whole_heads:
            m.add(i, attn_k_b=(128, 512, heads), attn_v_b=(512, 128, heads))
        else:
            m.add(i, attn_kv_b=(512, heads * 256))
        if i:
            m.experts(i, shared=512, bias=True)
        else:
            m.dense(i)


@recipe("glm4moe")
def _glm_experts(m: Model) -> None:
    m.set(block_count=m.layers + 1, nextn_predict_layers=1, leading_dense_block_count=1)
    m.set(expert_shared_count=1, expert_weights_norm=True)
    for i in range(m.layers + 1):
        m.norms(i, "attn_norm", "post_attention_norm")
        m.attention(i, bias=True)
        if i:
            m.experts(i, shared=512, bias=True)
        else:
            m.dense(i)
    m.add(m.layers, nextn__eh_proj=(2 * m.width, m.width))
    m.norms(m.layers, "nextn__enorm", "nextn__hnorm")


@recipe("llama4")
def _llama4(m: Model) -> None:
    m.set(interleave_moe_layer_step=2)
    for i in range(m.layers):
        m.norms(i, "attn_norm", "ffn_norm")
        m.attention(i)
        if i % 2:
            m.experts(i, 1024, used=1, shared=1024)
        else:
            m.dense(i)


@recipe("olmo2", "olmoe", "minimax-m2")
def _wide_norms(m: Model) -> None:
    if m.arch == "olmoe":
        m.kv_heads = m.heads
        m.set("attention", head_count_kv=m.heads)
    if m.arch == "olmo2":
        m.set("attention", sliding_window=4096)
    for i in range(m.layers):
        m.attention(i)
        m.add(i, attn_q_norm=m.heads * m.head, attn_k_norm=m.kv_heads * m.head)
        if m.arch == "olmo2":
            m.norms(i, "post_attention_norm", "post_ffw_norm")
            m.dense(i)
        else:
            m.norms(i, "attn_norm", "ffn_norm")
            m.set(feed_forward_length=512, expert_gating_func=2)
            m.experts(i, bias=m.arch == "minimax-m2")


def _layer_norms(m: Model) -> None:
    del m.keys[f"{m.arch}.attention.layer_norm_rms_epsilon"]
    m.set("attention", layer_norm_epsilon=1e-5)


@recipe("command-r", "cohere2")
def _cohere(m: Model) -> None:
    _layer_norms(m)
    m.drop("output.weight")
    m.set(logit_scale=0.25)
    m.set("attention", sliding_window=4096)
    for i in range(m.layers):
        m.norms(i, "attn_norm")
        m.attention(i)
        m.dense(i)


@recipe("bert", "nomic-bert")
def _bert(m: Model) -> None:
    _layer_norms(m)
    m.kv_heads, e, classic = m.heads, m.width, m.arch == "bert"
    m.keys["tokenizer.ggml.token_type_count"] = 2
    m.set("attention", causal=False, head_count_kv=m.heads)
    m.set(pooling_type=2 if classic else 1)
    m.drop("output.weight", "output_norm.weight")
    m.add(None, plain=True, token_types=(e, 2), token_embd_norm=e)
    m.add(None, ".bias", token_embd_norm=e)
    if classic:
        m.add(None, plain=True, position_embd=(e, m.context))
    for i in range(m.layers):
        m.attention(i, bias=classic, fused=not classic)
        m.dense(i, gated=not classic)
        m.norms(i, "attn_output_norm", "layer_output_norm")
        m.add(i, ".bias", attn_output_norm=e, layer_output_norm=e)


@recipe("mamba", "mamba2")
def _mamba(m: Model) -> None:
    m.set(feed_forward_length=0)
    # b9222 takes Mamba 2's heads from the attention's key.
    m.set("attention", head_count=m.width // 32 * (m.arch == "mamba2"), head_count_kv=0)
    for i in range(m.layers):
        m.norms(i, "attn_norm")
        getattr(m, m.arch)(i)


@recipe("jamba")
def _jamba(m: Model) -> None:
    for i, attends in enumerate(m.attend_every(4)):
        m.norms(i, "attn_norm", "ffn_norm")
        if attends:
            m.attention(i)
        else:
            m.mamba(i)
            m.add(i, ssm_dt_norm=64, ssm_b_norm=16, ssm_c_norm=16)
        if i % 2:
            m.experts(i, m.mlp, count=4, used=2)
        else:
            m.dense(i)


@recipe("granitehybrid")
def _granite_hybrid(m: Model) -> None:
    m.set(feed_forward_length=512, residual_scale=0.2, embedding_scale=12.0)
    m.set("rope.scaling", finetuned=False)
    for i, attends in enumerate(m.attend_every(3)):
        m.norms(i, "attn_norm", "ffn_norm")
        (m.attention if attends else m.mamba2)(i)
        m.experts(i, shared=1024)


@recipe("falcon-h1")
def _falcon_h1(m: Model) -> None:
    for i in range(m.layers):
        m.norms(i, "attn_norm")
        m.add(i, "", ffn_norm=m.width)
        m.attention(i)
        m.mamba2(i)
        m.dense(i)


@recipe("nemotron_h", "nemotron_h_moe")
def _nemotron(m: Model) -> None:
    kinds = ["M-M*-"[i % 5] for i in range(m.layers)]
    m.set(feed_forward_length=[m.mlp * (kind == "-") for kind in kinds])
    m.set("attention", head_count_kv=[m.kv_heads * (kind == "*") for kind in kinds])
    for i, kind in enumerate(kinds):
        m.norms(i, "attn_norm")
        if kind == "M":
            m.mamba2(i, groups=8)
        elif kind == "*":
            m.attention(i)
        elif m.arch == "nemotron_h":
            m.dense(i, gated=False)
        else:
            m.set(expert_weights_norm=True, expert_weights_scale=2.5)
            m.experts(i, shared=1024, gated=False, bias=True)


@recipe("lfm2", "lfm2moe")
def _lfm2(m: Model) -> None:
    e = m.width
    m.set("shortconv", l_cache=3)
    m.drop("output_norm.weight")
    m.add(None, token_embd_norm=e)
    for i, attends in enumerate(m.attend_every(3)):
        m.norms(i, "attn_norm", "ffn_norm")
        if attends:
            m.attention(i, head_norms=True)
        else:
            m.add(i, shortconv__conv=(3, e), shortconv__in_proj=(e, 3 * e))
            m.add(i, shortconv__out_proj=(e, e))
        if m.arch == "lfm2moe" and i >= 2:
            m.set(leading_dense_block_count=2, expert_gating_func=2)
            m.experts(i, bias=True)
        else:
            m.dense(i)


def build(arch: str, options: dict[str, Any] | None = None, **sizes: Any) -> Model:
    """A model of `arch`: `sizes` go to Model, `options` to the architecture's recipe."""
    model = Model(arch, **sizes)
    RECIPES[arch](model, **(options or {}))
    return model


def projector(kind: str, text_width: int, *, layers=27, width=1152, mlp=4304, heads=16) -> Gguf:
    """A vision tower of the kind "gemma3" or "qwen3vl_merger"; the defaults are both families'."""
    image, patch = (896, 14) if kind == "gemma3" else (768, 16)
    vision = {
        "image_size": image,
        "patch_size": patch,
        "embedding_length": width,
        "feed_forward_length": mlp,
        "projection_dim": text_width,
        "block_count": layers,
        "attention.head_count": heads,
        "attention.layer_norm_epsilon": 1e-6,
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
    }
    keys = {"general.architecture": "clip", "clip.projector_type": kind, "clip.use_gelu": True}
    keys |= {"clip.has_vision_encoder": True} | {f"clip.vision.{k}": v for k, v in vision.items()}
    out = Gguf(keys)

    def linear(name: str, *shape: int) -> None:
        out.tensors[f"{name}.weight"] = (shape, "F16" if len(shape) > 1 else "F32")
        out.tensors[f"{name}.bias"] = (shape[-1:], "F32")

    linear("v.patch_embd", patch, patch, 3, width)
    linear("v.post_ln", width)
    out.tensors["v.position_embd.weight"] = ((width, (image // patch) ** 2), "F32")
    for i in range(layers):
        for name in ("attn_q", "attn_k", "attn_v") if kind == "gemma3" else ("attn_qkv",):
            linear(f"v.blk.{i}.{name}", width, 3 * width if name == "attn_qkv" else width)
        linear(f"v.blk.{i}.attn_out", width, width)
        linear(f"v.blk.{i}.ffn_up", width, mlp)
        linear(f"v.blk.{i}.ffn_down", mlp, width)
        linear(f"v.blk.{i}.ln1", width)
        linear(f"v.blk.{i}.ln2", width)
    if kind == "gemma3":
        out.tensors["mm.input_projection.weight"] = ((text_width, width), "F16")
        out.tensors["mm.soft_emb_norm.weight"] = ((width,), "F32")
    else:
        out.keys["clip.vision.spatial_merge_size"] = 2
        out.tensors["v.patch_embd.weight.1"] = out.tensors["v.patch_embd.weight"]
        linear("mm.0", 4 * width, 4 * width)
        linear("mm.2", 4 * width, text_width)
    return out


def write_servable(path: Path) -> Path:
    """A Llama of 2 MB with random weights, from which llama-server makes completions."""
    model = build("llama", layers=2, width=128, mlp=256, heads=2, kv_heads=1, vocab=1024,
                  context=8192, quant="F32")  # fmt: skip
    draw = random.Random(0)
    with open(path, "wb") as out:
        out.write(model.header()[0])
        for name, (shape, _) in model.tensors.items():
            count = math.prod(shape)
            values = [1.0] * count if len(shape) == 1 else [draw.gauss(0, 0.1) for _ in range(count)]
            if name == "output.weight":
                # Only words get a logit above zero: stray bytes would not be valid UTF-8.
                values[: 259 * shape[0]] = [0.0] * (259 * shape[0])
            out.write(array.array("f", values).tobytes())
    return path
