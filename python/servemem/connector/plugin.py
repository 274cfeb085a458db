"""vLLM's connector interface (0.32 to 0.35, kv_connector/v1/base.py) over the two halves."""

from __future__ import annotations

import logging
import platform
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
import vllm
from vllm.distributed import get_pp_group, get_tp_group
from vllm.distributed.kv_transfer.kv_connector.v1 import base

from ..store import Store, Tier
from . import caches, identity
from .messages import Answers, Orders
from .metrics import PrometheusMetrics, Stats
from .options import Options
from .roots import Roots
from .scheduler import Keying, Scheduler
from .staging import StagedMover
from .transfer import DirectMover, Layout, Mover
from .worker import Worker

if not hasattr(base.KVConnectorBase_V1, "get_loaded_kv_cache_group_ids"):
    raise ImportError(f"servemem: the connector needs vLLM 0.32 or later, not {vllm.__version__}")

_logger = logging.getLogger("vllm.servemem.connector")
# vLLM's names for the tiers, in its own metrics (v1/metrics/cache_hit_source.py).
_SOURCES = {Tier.RAM: "host", Tier.DISK: "disk", Tier.REMOTE: "external_unspecified"}


@dataclass
class _ToWorkers(base.KVConnectorMetadata):
    orders: Orders


@dataclass
class _ToScheduler(base.KVConnectorWorkerMetadata):
    answers: Answers

    def aggregate(self, other: _ToScheduler) -> _ToScheduler:
        self.answers.lookups += other.answers.lookups
        self.answers.saves += other.answers.saves
        return self


class ServememConnector(base.KVConnectorBase_V1, base.SupportsHMA):
    """vLLM makes one in its scheduler and one in each worker."""

    _scheduler: Scheduler
    _worker: Worker | None = None

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        self._options = Options.parse(self._kv_transfer_config.kv_connector_extra_config)
        self._answers = Answers()
        caches.check_supported(vllm_config, kv_cache_config)
        if role == base.KVConnectorRole.SCHEDULER:
            engine = identity.engine_identity(vllm_config, vllm.__version__, self._options.weights_id)
            self._roots = Roots(engine, identity.lora_identity(vllm_config))
            # vLLM's default fails the request, which suits a transfer but never a cache. The
            # scheduler reads the policy just after it has made its connector.
            self._kv_transfer_config.kv_load_failure_policy = "recompute"

    @property
    def requires_kv_delivery(self) -> bool:
        return False

    # In the scheduler.

    def bind_kv_cache_manager(self, kv_cache_manager: Any) -> None:
        super().bind_kv_cache_manager(kv_cache_manager)
        config = self._vllm_config
        self._scheduler = Scheduler(
            caches.scheduler_groups(self._kv_cache_config, kv_cache_manager),
            kv_cache_manager.block_pool,
            config.parallel_config.world_size,
            Keying(self._roots.of, config.num_prefill_lookahead_tokens, identity.hashes_media(config)),
            loads=self._kv_transfer_config.is_kv_consumer,
            saves=self._kv_transfer_config.is_kv_producer,
        )

    def get_num_new_matched_tokens(self, request: Any, num_computed_tokens: int) -> tuple[int | None, bool]:
        tokens = self._scheduler.match(request, num_computed_tokens)
        return tokens, bool(tokens)

    def may_load_async(self, request: Any) -> bool:
        return bool(self._kv_transfer_config.is_kv_consumer)

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        pages = blocks.get_block_ids() if num_external_tokens else ()
        self._scheduler.admit(request, pages, num_external_tokens)

    def get_external_cache_hit_sources(self, request: Any, num_external_tokens: int) -> dict[Any, int]:
        tiers = self._scheduler.loading_tiers(request.request_id) if num_external_tokens else {}
        return {base.CacheHitSource(_SOURCES[Tier(tier)]): tokens for tier, tokens in tiers.items()}

    def build_connector_meta(self, scheduler_output: Any) -> _ToWorkers:
        return _ToWorkers(self._scheduler.step(scheduler_output))

    def update_connector_output(self, connector_output: Any) -> None:
        message = connector_output.kv_connector_worker_meta
        self._scheduler.hear(message and message.answers, connector_output.failed_recving)

    def request_finished(self, request: Any, block_ids: Any) -> tuple[bool, None]:
        # Its saves hold their own references, so vLLM need not delay anything.
        self._scheduler.forget(request.request_id)
        return False, None

    def request_finished_all_groups(self, request: Any, block_ids: Any) -> tuple[bool, None]:
        return self.request_finished(request, block_ids)

    def has_pending_push_work(self) -> bool:
        return self._scheduler.is_busy()

    def has_pending_block_frees(self) -> bool:
        return self._scheduler.will_free_blocks()

    def reset_cache(self) -> bool:
        _logger.info("servemem: the cache was reset; from now on blocks serve this run alone")
        self._roots.start_afresh()
        return True

    # In a worker.

    def register_kv_caches(self, kv_caches: dict[str, torch.Tensor]) -> None:
        self.shutdown()
        layers = self._vllm_config.compilation_config.static_forward_context
        kernels = {name: _kernel(layers.get(name)) for name in kv_caches}
        device = next(iter(kv_caches.values())).device if kv_caches else torch.device("cpu")
        place = {
            "tp_rank": get_tp_group().rank_in_group,
            "pp_rank": get_pp_group().rank_in_group,
            "device": _instruction_set(device),
        }
        layouts = caches.worker_layouts(self._kv_cache_config, kv_caches, kernels, place)
        store = self._options.open_store()
        mover = self._make_mover(store, layouts, device)
        self._worker = Worker(store, layouts, mover, self._options.timeout)
        sizes = ", ".join(f"{layout.block_bytes:,}" for layout in layouts.values())
        _logger.info("servemem: the store is open; bytes in a block, by cache group: %s", sizes)

    def bind_connector_metadata(self, connector_metadata: _ToWorkers) -> None:
        super().bind_connector_metadata(connector_metadata)
        self._working().begin_step(connector_metadata.orders)

    def start_load_kv(self, forward_context: Any, **kwargs: Any) -> None:
        self._working().start_loads()

    # Whole blocks move between steps. Full CUDA graphs would skip the two hooks of a layer anyway.
    def wait_for_layer_load(self, layer_name: str) -> None:
        pass

    def save_kv_layer(self, layer_name: str, *args: Any, **kwargs: Any) -> None:
        pass

    def wait_for_save(self) -> None:
        self._working().start_saves()

    def get_transfer_results(self, finished_req_ids: set[str]) -> Any:
        self._working().linger()
        loads = self._working().finished_loads()
        # Taken here, so that the saves that have ended are in this step's statistics.
        self._answers = self._working().answers()
        return base.KVConnectorTransferResults(
            finished_recving=set(loads),
            failed_recving={request_id for request_id, whole in loads.items() if not whole},
        )

    def build_connector_worker_meta(self) -> _ToScheduler | None:
        answers, self._answers = self._answers, Answers()
        return _ToScheduler(answers) if answers.lookups or answers.saves else None

    def shutdown(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.close()

    # In both, and in the API server.

    def get_kv_connector_stats(self) -> Stats | None:
        if self.role == base.KVConnectorRole.SCHEDULER:
            counts = self._scheduler.take_counts()
        else:
            counts = self._working().take_counts()
        return Stats(counts) if counts else None

    @classmethod
    def build_kv_connector_stats(cls, data: dict[str, Any] | None = None) -> Stats:
        return Stats(dict(data or {}))

    @classmethod
    def build_prom_metrics(cls, *args: Any, **kwargs: Any) -> PrometheusMetrics:
        return PrometheusMetrics(*args, **kwargs)

    def _make_mover(self, store: Store, layouts: Mapping[int, Layout], device: Any) -> Mover:
        if device.type == "cuda" and layouts:
            return StagedMover(store, layouts)
        return DirectMover(store, layouts)

    def _working(self) -> Worker:
        assert self._worker is not None, "vLLM registers its caches before its first step"
        return self._worker


def _kernel(layer: Any) -> str | None:
    backend = layer.get_attn_backend() if hasattr(layer, "get_attn_backend") else None
    return None if backend is None else f"{backend.__module__}.{backend.__qualname__}"


def _instruction_set(device: Any) -> list[Any]:
    """It picks the kernels, and on the CPU how they pack a page (backends/cpu_attn.py)."""
    if device.type == "cuda":
        return ["cuda", torch.version.hip is not None, torch.cuda.get_device_capability(device)]
    if device.type == "cpu":
        capability = torch.backends.cpu.get_cpu_capability()
        return [platform.machine(), capability, torch.cpu._is_amx_tile_supported()]
    raise ValueError(f"servemem: the connector supports CPU and CUDA tensors, not {device.type}")
