"""The scheduler's half: what to look up, load and save.

A request waits for its lookup outside the running batch, so a slow store delays nobody else. Loads
are asynchronous, because vLLM recovers rightly only from those (vllm-project/vllm#49250). A save
holds a reference to its blocks in vLLM's pool until every worker has read them, so that neither
preemption, nor the request's end, nor a moving window can hand them to another request.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..store import Tier
from .groups import Group, longest_hit
from .keys import Chain
from .messages import Answers, Blocks, Orders

# After a failed load the store has forgotten the bad block, so a second load gets the blocks before
# it. There is no third, whatever the store claims.
_MOST_LOADS = 2


@dataclass(frozen=True)
class Keying:
    """How a request's chain is made."""

    # None for a request that must not use the store.
    root: Callable[[Any], bytes | None]
    lookahead_tokens: int = 0
    hashed_media: bool = True


@dataclass
class _Lookup:
    unanswered: int
    # By group and block, the slowest Tier among the workers that have answered; a miss if any lacks it.
    stored: dict[int, bytes]


@dataclass
class _Request:
    request: Any
    root: bytes
    chain: Chain
    prompt_tokens: int
    lookup: _Lookup | None = None
    held_tokens: int = 0
    failed_loads: int = 0
    # The tokens being loaded; None unless a load is under way or waits for its request's turn.
    loading: range | None = None
    # By group: what the last lookup found, and the first block not yet considered for saving.
    stored: dict[int, bytes] = field(default_factory=dict)
    next_block: dict[int, int] = field(default_factory=dict)


@dataclass
class _Save:
    pinned: list[Any]
    unanswered: int


class Scheduler:
    """`pool` is vLLM's BlockPool, and a request is vLLM's Request."""

    def __init__(
        self,
        groups: Sequence[Group],
        pool: Any,
        workers: int,
        keying: Keying,
        *,
        loads: bool = True,
        saves: bool = True,
    ) -> None:
        self._groups = groups
        self._pool = pool
        self._workers = workers
        self._keying = keying
        self._may_load = loads
        self._may_save = saves
        self._unit_tokens = math.gcd(*(group.block_tokens for group in groups))
        self._step_tokens = math.lcm(*(group.block_tokens for group in groups))
        self._numbers = itertools.count()
        self._requests: dict[str, _Request] = {}
        self._lookups: dict[int, _Lookup] = {}
        self._saves: dict[int, _Save] = {}
        self._pins: Counter[int] = Counter()
        self._orders = Orders()
        self._counts: Counter[str] = Counter()

    def match(self, request: Any, held_tokens: int) -> int | None:
        """The tokens that the store adds to those vLLM holds; None until the workers have said."""
        state = self._state(request)
        if state is None:
            return 0
        state.held_tokens = held_tokens
        state.loading = None
        # A request for the likelihoods of its prompt must compute all of it.
        if not self._may_load or request.skip_reading_prefix_cache:
            return 0
        # The last token is always computed, for its logits.
        most_tokens = state.chain.extend(request, request.num_tokens - 1)
        most_tokens -= most_tokens % self._step_tokens
        if most_tokens <= held_tokens or state.failed_loads >= _MOST_LOADS:
            return 0
        if state.lookup is None:
            state.lookup = self._look_up(state, most_tokens)
        if state.lookup.unanswered:
            return None
        hit_tokens = longest_hit(self._groups, state.lookup.stored, held_tokens, most_tokens)
        return hit_tokens - held_tokens

    def admit(self, request: Any, pages: Sequence[Sequence[int]], load_tokens: int) -> None:
        """vLLM has given the request its blocks: before a load, and before it starts to run."""
        state = self._requests.get(request.request_id)
        if state is None:
            return
        if state.loading is not None:
            self._count(request, state.loading.stop, len(state.loading))
            state.loading = None
            return
        self._start_from(state)
        if not load_tokens:
            self._count(request, state.held_tokens, 0)
            return
        state.loading = range(state.held_tokens, state.held_tokens + load_tokens)
        self._orders.loads[request.request_id] = [
            self._blocks(state, group, needed, pages[group.index])
            for group in self._groups
            if (needed := group.needed(state.loading.start, state.loading.stop))
        ]

    def loading_tiers(self, request_id: str) -> Counter[int]:
        """The tokens of the load just admitted, by the slowest Tier that they wait for."""
        state, step = self._requests[request_id], self._step_tokens
        assert state.loading is not None
        tiers = dict.fromkeys(state.loading[::step], int(Tier.RAM))
        for group in self._groups:
            for place in group.needed(state.loading.start, state.loading.stop):
                start = place * group.block_tokens // step * step
                tiers[start] = max(tiers.get(start, 0), state.stored[group.index][place])
        return Counter({tier: count * step for tier, count in Counter(tiers.values()).items()})

    def step(self, output: Any) -> Orders:
        """The orders that go with vLLM's SchedulerOutput. Saves start after its forward pass."""
        if self._may_save:
            self._save_step(output)
        orders, self._orders = self._orders, Orders()
        orders.idle = not output.num_scheduled_tokens
        return orders

    def hear(self, answers: Answers | None, failed_loads: set[str]) -> None:
        for request_id in failed_loads:
            if (state := self._requests.get(request_id)) is not None:
                state.failed_loads += 1
                self._counts["failed_loads"] += 1
        if answers is None:
            return
        for number, stored in answers.lookups:
            self._hear_lookup(number, stored)
        for number in answers.saves:
            self._hear_save(number)

    def forget(self, request_id: str) -> None:
        self._requests.pop(request_id, None)

    def take_counts(self) -> dict[str, int]:
        """What has happened since the last call."""
        counts, self._counts = self._counts, Counter()
        return {name: count for name, count in counts.items() if count}

    def is_busy(self) -> bool:
        """Whether answers are due, which only come while the engine keeps stepping."""
        return bool(self._saves or self._lookups)

    def will_free_blocks(self) -> bool:
        """Whether a save is all that keeps some block from the free list."""
        return any(self._pool.blocks[page].ref_cnt == pins for page, pins in self._pins.items())

    def _state(self, request: Any) -> _Request | None:
        root = self._keying.root(request)
        state = self._requests.pop(request.request_id, None)
        if root is None:
            return None
        # A streaming session goes on with a longer prompt, in place of its last sampled token.
        if state is None or state.root != root or state.prompt_tokens != request.num_prompt_tokens:
            keying = self._keying
            chain = Chain(root, self._unit_tokens, keying.lookahead_tokens, keying.hashed_media)
            state = _Request(request, root, chain, request.num_prompt_tokens)
        self._requests[request.request_id] = state
        return state

    def _look_up(self, state: _Request, tokens: int) -> _Lookup:
        number = next(self._numbers)
        asked = [self._blocks(state, g, range(tokens // g.block_tokens)) for g in self._groups]
        self._orders.lookups[number] = asked
        stored = {blocks.group: bytes([Tier.RAM]) * len(blocks.digests) for blocks in asked}
        self._lookups[number] = _Lookup(self._workers, stored)
        return self._lookups[number]

    def _hear_lookup(self, number: int, stored: dict[int, bytes]) -> None:
        lookup = self._lookups[number]
        for group, tiers in stored.items():
            known = lookup.stored[group]
            if tiers != known:
                lookup.stored[group] = bytes(a and b and max(a, b) for a, b in zip(tiers, known))
        lookup.unanswered -= 1
        if not lookup.unanswered:
            del self._lookups[number]

    def _start_from(self, state: _Request) -> None:
        """A lookup serves one admission: after a preemption or a failure it is out of date."""
        lookup, state.lookup = state.lookup, None
        answered = lookup is not None and not lookup.unanswered
        state.stored = lookup.stored if lookup is not None and answered else {}
        # Without an answer, what vLLM held is taken to have been saved when it was computed.
        tokens = 0 if answered else state.held_tokens
        state.next_block = {group.index: tokens // group.block_tokens for group in self._groups}

    def _count(self, request: Any, known_tokens: int, hit_tokens: int) -> None:
        self._counts["hit_tokens"] += hit_tokens
        self._counts["miss_tokens"] += request.num_tokens - known_tokens

    def _blocks(self, state: _Request, group: Group, places: range, pages: Sequence[int] = ()) -> Blocks:
        size = group.block_tokens
        chained = not group.skipped_tokens(places.stop * size)
        return Blocks(
            group.index,
            [state.chain.digest((place + 1) * size) for place in places],
            list(pages[places.start : places.stop]),
            chained,
            state.chain.digest(places.start * size) if chained and places.start else None,
        )

    def _save_step(self, output: Any) -> None:
        tables = output.kv_connector_block_state
        for request_id, scheduled_tokens in output.num_scheduled_tokens.items():
            state = self._requests.get(request_id)
            if state is None or state.prompt_tokens != state.request.num_prompt_tokens:
                continue
            # A draft model of several modules writes its last positions again (v1/core/kv_cache_coordinator.py).
            final = state.request.num_computed_tokens + scheduled_tokens - max(0, self._keying.lookahead_tokens - 1)
            # The chain stops at the last known token, which leaves out unverified drafts.
            tokens = state.chain.extend(state.request, final)
            offers = tables.boundary_state_offloads.get(request_id, ())
            batches = [
                *self._full_blocks(state, tokens, tables),
                *self._states(state, tokens, offers),
            ]
            # An adapter's files, or the weights, may have changed under a running request.
            if batches and self._keying.root(state.request) == state.root:
                self._pin(batches)

    def _full_blocks(self, state: _Request, tokens: int, tables: Any) -> Iterator[Blocks]:
        for group in self._groups:
            fresh = range(state.next_block[group.index], tokens // group.block_tokens)
            if group.recurrent or not fresh:
                continue
            state.next_block[group.index] = fresh.stop
            pages = tables.get_block_ids(state.request.request_id)[group.index]
            stored = state.stored.get(group.index, b"")
            wanted = [
                place
                for place in fresh
                if not (place < len(stored) and stored[place]) and not self._pool.blocks[pages[place]].is_null
            ]
            for places in _ranges(wanted):
                yield self._blocks(state, group, places, pages)

    def _states(self, state: _Request, tokens: int, offers: Sequence[tuple[int, int, int]]) -> Iterator[Blocks]:
        """A recurrent state is overwritten as it runs; vLLM offers the blocks that keep one."""
        sizes = {group.index: group.block_tokens for group in self._groups if group.recurrent}
        for index, page, boundary in offers:
            # While decoding, the offered block is the running state itself.
            if index not in sizes or boundary > min(tokens, state.prompt_tokens):
                continue
            place, inside = divmod(boundary, sizes[index])
            if not inside and not any(state.stored.get(index, b"")[place - 1 : place]):
                yield Blocks(index, [state.chain.digest(boundary)], [page])

    def _pin(self, batches: list[Blocks]) -> None:
        pages = [page for blocks in batches for page in blocks.pages]
        pinned = [self._pool.blocks[page] for page in pages]
        self._pool.touch(pinned)
        self._pins.update(pages)
        number = next(self._numbers)
        self._saves[number] = _Save(pinned, self._workers)
        self._orders.saves[number] = batches

    def _hear_save(self, number: int) -> None:
        save = self._saves[number]
        save.unanswered -= 1
        if save.unanswered:
            return
        del self._saves[number]
        self._pins -= Counter(block.block_id for block in save.pinned)
        # Tails first, the order in which vLLM itself wants to evict.
        self._pool.free_blocks(reversed(save.pinned))


def _ranges(places: Sequence[int]) -> Iterator[range]:
    """Rising numbers as runs of consecutive ones."""
    for _, run in itertools.groupby(enumerate(places), lambda pair: pair[1] - pair[0]):
        members = [place for _, place in run]
        yield range(members[0], members[-1] + 1)
