"""What `inspect`, `run` and `arun` return: the objects of hf-mem 1.0 and 0.5, under their names."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .documents import Document

# ---- hf-mem 1.0: attributes are the keys of its JSON ----


class Amount(Document):
    bytes: int
    params: int | None


class Weights(Amount):
    dtypes: Mapping[str, Amount]


class Cache(Document):
    bytes: int
    dtype: str
    max_model_len: int
    batch_size: int
    layers: Mapping[str, int]


class Overhead(Document):
    bytes: int
    activations: int
    encoder: int
    graphs: int
    runtime: int
    buffers: int
    loading: int
    max_num_seqs: int | None
    reference_engine: str


class Experts(Document):
    experts: int
    active: int | None
    base: Weights
    expert: Weights
    experts_total: Amount


class Verdict(Document):
    gpu_memory: int
    usable: int
    required: int
    gpus: int | None
    needed: int | None
    fits: bool
    max_model_len: int


class _Report(Document):
    version: str
    generator: str
    model: str
    revision: str | None
    format: str
    warnings: list[str]

    def __init__(self, inspection: dict[str, Any]) -> None:
        super().__init__(inspection["estimate"])
        self.url: str = inspection["url"]


class Estimate(_Report):
    """One model."""

    file: str | None
    total: int
    recommended_gpu_memory: int | None
    gpu_memory_utilization: float
    weights: Weights
    offloaded: Weights | None
    components: Mapping[str, Weights] | None
    kv_cache: Cache | None
    overhead: Overhead | None
    moe: Experts | None
    fit: Verdict | None


class Listing(_Report):
    """Several GGUF or ONNX models. `files` has every key of each, where the JSON has the totals."""

    def __init__(self, inspection: dict[str, Any]) -> None:
        super().__init__(inspection)
        self.files = [Estimate({**inspection, "estimate": file}) for file in inspection["files"]]


def estimate_of(inspection: dict[str, Any]) -> Estimate | Listing:
    return Listing(inspection) if "files" in inspection["estimate"] else Estimate(inspection)


# ---- hf-mem 0.5 ----


@dataclass
class DtypeMetadata:
    param_count: int
    bytes_count: int


@dataclass
class ComponentMetadata:
    dtypes: dict[str, DtypeMetadata]
    param_count: int
    bytes_count: int


@dataclass
class KvCache:
    max_model_len: int
    cache_size: int
    batch_size: int
    cache_dtype: str | None = None


@dataclass
class Metadata:
    """A safetensors checkpoint, or a GGUF model with its cache."""

    components: dict[str, ComponentMetadata]
    param_count: int
    bytes_count: int
    kv_cache: KvCache | None = None


@dataclass
class MoEMetadata:
    base_model: ComponentMetadata
    experts: dict[int, ComponentMetadata]
    expert_count: int
    active_expert_count: int | None
    expert_param_count: int
    expert_bytes_count: int
    expert_template: ComponentMetadata


def _component(part: dict[str, Any]) -> ComponentMetadata:
    dtypes = {name: DtypeMetadata(each["param_count"], each["bytes"]) for name, each in part["dtypes"].items()}
    return ComponentMetadata(dtypes, part["param_count"], part["bytes"])


def _cache(cache: dict[str, Any] | None) -> KvCache | None:
    return KvCache(cache["max_model_len"], cache["bytes"], cache["batch_size"], cache["dtype"]) if cache else None


def _metadata(memory: dict[str, Any], cache: dict[str, Any] | None = None) -> Metadata:
    components = {name: _component(part) for name, part in memory["components"].items()}
    return Metadata(components, sum(part.param_count for part in components.values()), memory["bytes"], _cache(cache))


def _moe(moe: dict[str, Any]) -> MoEMetadata:
    expert, count, total = _component(moe["experts"]), moe["expert_count"], moe["experts_total"]
    return MoEMetadata(
        base_model=_component(moe["base_model"]),
        experts=dict.fromkeys(range(count), expert),
        expert_count=count,
        active_expert_count=moe["active_expert_count"],
        expert_param_count=total["param_count"],
        expert_bytes_count=total["bytes"],
        expert_template=expert,
    )


class Result:
    """hf-mem 0.5's result. It also has `to_dict()` and the attributes of 1.0's, since one call may be either's."""

    def __init__(self, inspection: dict[str, Any], details: bool) -> None:
        self._json = inspection["result"]
        self._estimate = estimate_of(inspection)
        full = inspection["details"]
        memory, cache = full["memory"], full["kv_cache"]

        self.model_id: str = full["model_id"]
        self.revision = self._estimate.revision
        self.filename: str | None = full.get("filename")
        self.total_memory: int | None = full["total_memory"]
        self.details = details
        self.moe_metadata = _moe(full["moe"]) if "moe" in full else None
        self.safetensors: Metadata | None = None
        self.gguf_files: dict[str, Metadata] | None = None
        self.kv_cache_metadata: KvCache | None = None
        self.memory: int | dict[str, int]
        self.kv_cache: int | dict[str, int] | Cache | None
        if self.total_memory is None:
            self.memory = {name: each["bytes"] for name, each in memory.items()}
            self.kv_cache = cache and {name: each["bytes"] for name, each in cache.items()}
            self.gguf_files = {name: _metadata(each, (cache or {}).get(name)) for name, each in memory.items()}
            return
        self.memory = memory["bytes"]
        self.kv_cache = cache and cache["bytes"]
        if self.filename:
            self.gguf_files = {self.filename: _metadata(memory, cache)}
        else:
            self.safetensors, self.kv_cache_metadata = _metadata(memory), _cache(cache)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._estimate, name)

    def __repr__(self) -> str:
        names = ("model_id", "revision", "filename", "memory", "kv_cache", "total_memory", "details")
        return f"Result({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"

    def to_json(self) -> dict[str, Any]:
        """Plain values, as `--json-output` prints them."""
        return copy.deepcopy(dict(self._json))

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as `-o json` prints them."""
        return self._estimate.to_dict()
