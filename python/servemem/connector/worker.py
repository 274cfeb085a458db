"""A worker's half: carries out the scheduler's orders in the background, and reports on them."""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Mapping
from concurrent import futures
from typing import NamedTuple

from ..store import Store
from .keys import block_keys
from .messages import Answers, Blocks, Orders
from .transfer import Layout, Mover, Transfer

_logger = logging.getLogger("vllm.servemem.connector")

# In a step that runs no model, waiting this long for an answer spares the engine another round.
_IDLE_WAIT_S = 0.005
# The store's own deadline covers Valkey. The worker's, a multiple of it, covers a disk that hangs.
_PATIENCE = 2


class _Lookup(NamedTuple):
    asked: list[Blocks]
    future: futures.Future[dict[int, bytes]]
    deadline: float


class _Part(NamedTuple):
    blocks: Blocks
    transfer: Transfer


class Worker:
    """`layouts` leaves out the groups that have no layer in this worker's pipeline stage."""

    def __init__(self, store: Store, layouts: Mapping[int, Layout], mover: Mover, timeout_s: float) -> None:
        self._store = store
        self._layouts = layouts
        self._mover = mover
        self._timeout_s = timeout_s
        self._lookup_thread = futures.ThreadPoolExecutor(1, "servemem-lookup")
        self._orders = Orders()
        self._lookups: dict[int, _Lookup] = {}
        self._loads: dict[str, list[_Part]] = {}
        self._saves: dict[int, tuple[list[_Part], float]] = {}
        self._counts: Counter[str] = Counter()
        self._evictions = 0
        self._last_error: str | None = None
        self._next_report = 0.0

    def begin_step(self, orders: Orders) -> None:
        """Starts the lookups. Loads and saves wait to be started, each once."""
        # With a draft model, only the last pipeline stage is told when to save (vLLM 0.33, gpu_model_runner.py).
        self.start_saves()
        self._orders = orders
        for number, asked in orders.lookups.items():
            future = self._lookup_thread.submit(self._look_up, asked)
            self._lookups[number] = _Lookup(asked, future, self._deadline())

    def start_loads(self) -> None:
        loads, self._orders.loads = self._orders.loads, {}
        for request_id, batches in loads.items():
            self._loads[request_id] = [
                _Part(blocks, self._mover.load(blocks.group, self._keys(blocks), blocks.pages))
                for blocks in batches
                if blocks.group in self._layouts
            ]

    def start_saves(self) -> None:
        """Call it once the step's forward pass has been launched."""
        saves, self._orders.saves = self._orders.saves, {}
        for number, batches in saves.items():
            parts = [self._save(blocks) for blocks in batches if blocks.group in self._layouts]
            self._saves[number] = (parts, self._deadline())

    def linger(self) -> None:
        """In a step that runs no model, waits a moment for the oldest thing that a request is waiting for."""
        if not self._orders.idle:
            return
        if self._lookups:
            futures.wait([next(iter(self._lookups.values())).future], _IDLE_WAIT_S)
        elif self._loads:
            parts = (part for parts in self._loads.values() for part in parts)
            if waiting := next((part for part in parts if not part.transfer.wait(0)), None):
                waiting.transfer.wait(_IDLE_WAIT_S)

    def finished_loads(self) -> dict[str, bool]:
        """The requests whose loads have ended, and whether each was whole."""
        ended = [request_id for request_id, parts in self._loads.items() if _done(parts)]
        return {request_id: self._end_load(self._loads.pop(request_id)) for request_id in ended}

    def answers(self) -> Answers:
        answers, now = Answers(), time.monotonic()
        for number, lookup in list(self._lookups.items()):
            if lookup.future.done() or now > lookup.deadline:
                answers.lookups.append((number, self._end_lookup(self._lookups.pop(number))))
        for number, (parts, deadline) in list(self._saves.items()):
            if now > deadline or _done(parts):
                self._end_save(self._saves.pop(number)[0])
                answers.saves.append(number)
        return answers

    def take_counts(self) -> dict[str, int]:
        """What has happened since the last call."""
        now = time.monotonic()
        # Evictions come with writes, in the background. Reading them is too slow for every step.
        if self._counts or now >= self._next_report:
            self._next_report = now + 1
            self._read_store_counters()
        counts, self._counts = self._counts, Counter()
        return {name: count for name, count in counts.items() if count}

    def close(self) -> None:
        self._lookup_thread.shutdown(cancel_futures=True)
        self._mover.close()
        self._store.close()

    def _deadline(self) -> float:
        return time.monotonic() + _PATIENCE * self._timeout_s

    def _keys(self, blocks: Blocks) -> list[bytes]:
        return block_keys(self._layouts[blocks.group].namespace, blocks.digests)

    def _look_up(self, asked: list[Blocks]) -> dict[int, bytes]:
        held = [blocks for blocks in asked if blocks.group in self._layouts]
        keys = [key for blocks in held for key in self._keys(blocks)]
        flags = self._store.lookup(keys)
        # Blocks that vLLM holds itself are in use too, though they will not be loaded.
        self._store.touch([key for key, flag in zip(keys, flags, strict=True) if flag])
        stored, start = {}, 0
        for blocks in held:
            stored[blocks.group] = flags[start : start + len(blocks.digests)]
            start += len(blocks.digests)
        return stored

    def _end_lookup(self, lookup: _Lookup) -> dict[int, bytes]:
        try:
            return lookup.future.result(0)
        except futures.TimeoutError:
            lookup.future.cancel()
        except Exception:
            _logger.exception("servemem: a lookup failed")
        return {blocks.group: bytes(len(blocks.digests)) for blocks in lookup.asked}

    def _save(self, blocks: Blocks) -> _Part:
        keys = self._keys(blocks)
        namespace = self._layouts[blocks.group].namespace
        parents: list[bytes | None] = [None] * len(keys)
        if blocks.chained:
            parents[1:] = keys[:-1]
            if blocks.parent is not None:
                parents[:1] = block_keys(namespace, [blocks.parent])
        return _Part(blocks, self._mover.save(blocks.group, keys, blocks.pages, parents))

    def _end_load(self, parts: list[_Part]) -> bool:
        whole = True
        for blocks, transfer in parts:
            for page, tier in zip(blocks.pages, transfer.results(), strict=True):
                if not tier:
                    whole = False
                    self._mover.discard(blocks.group, page)
        if whole:
            self._counts["loaded_bytes"] += sum(
                len(blocks.pages) * self._layouts[blocks.group].block_bytes for blocks, _ in parts
            )
        return whole

    def _end_save(self, parts: list[_Part]) -> None:
        for blocks, transfer in parts:
            # Past the deadline, vLLM needs its blocks back more than the store needs them.
            transfer.cancel()
            dropped = transfer.results().count(0)
            block_bytes = self._layouts[blocks.group].block_bytes
            self._counts["dropped_blocks"] += dropped
            self._counts["saved_bytes"] += (len(blocks.pages) - dropped) * block_bytes

    def _read_store_counters(self) -> None:
        counters = self._store.counters()
        evictions = counters["evictions"] + counters["ram_evictions"]
        self._counts["evicted_blocks"] += evictions - self._evictions
        self._evictions = evictions
        if counters["last_error"] != self._last_error:
            self._last_error = counters["last_error"]
            _logger.warning("servemem: %s", self._last_error)


def _done(parts: list[_Part]) -> bool:
    return all(part.transfer.wait(0) for part in parts)
