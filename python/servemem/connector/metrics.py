"""The connector's figures in vLLM's log line and at /metrics."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.metrics import (
    KVConnectorPromMetrics,
    KVConnectorStats,
)

COUNTERS = {
    "hit_tokens": "Prompt tokens loaded from the store.",
    "miss_tokens": "Prompt tokens that neither vLLM's own cache nor the store had.",
    "loaded_bytes": "Bytes loaded into the KV cache, over all workers.",
    "saved_bytes": "Bytes handed to the store before compression, over all workers.",
    "evicted_blocks": "Blocks that this engine's workers evicted from the store.",
    "dropped_blocks": "Blocks not saved because the store was behind or failed.",
    "failed_loads": "Loads that met a missing or damaged block and were recomputed.",
}


@dataclass
class Stats(KVConnectorStats):
    """What each counter has gained since the last report."""

    def reset(self) -> None:
        self.data.clear()

    def aggregate(self, other: Any) -> Stats:
        for name, gain in other.data.items():
            self.data[name] = self.data.get(name, 0) + gain
        return self

    def reduce(self) -> dict[str, int | float]:
        return {name: self.data.get(name, 0) for name in COUNTERS}

    def is_empty(self) -> bool:
        return not any(self.data.values())


class PrometheusMetrics(KVConnectorPromMetrics):
    def __init__(
        self,
        vllm_config: Any,
        metric_types: dict[Any, Any],
        labelnames: list[str],
        per_engine_labelvalues: dict[int, list[object]],
    ) -> None:
        super().__init__(vllm_config, metric_types, labelnames, per_engine_labelvalues)
        self._counters = {}
        for name, meaning in COUNTERS.items():
            counter = self._counter_cls(name=f"vllm:servemem_{name}", documentation=meaning, labelnames=labelnames)
            for engine, labels in per_engine_labelvalues.items():
                self._counters[name, engine] = counter.labels(*labels)

    def observe(self, transfer_stats_data: dict[str, Any], engine_idx: int = 0) -> None:
        for name in COUNTERS:
            self._counters[name, engine_idx].inc(transfer_stats_data.get(name, 0))
