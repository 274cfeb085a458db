"""What the scheduler's half and the workers' halves tell each other, once a step."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple


class Blocks(NamedTuple):
    """Consecutive blocks of a request in one cache group."""

    group: int
    digests: list[bytes]
    # Their places in vLLM's pool. A lookup has none.
    pages: list[int]
    # Whether each is of no use without the one before, and the digest of that for the first.
    chained: bool = False
    parent: bytes | None = None


@dataclass
class Orders:
    """From the scheduler to every worker. Lookups and saves go by number, loads by request id."""

    lookups: dict[int, list[Blocks]] = field(default_factory=dict)
    loads: dict[str, list[Blocks]] = field(default_factory=dict)
    saves: dict[int, list[Blocks]] = field(default_factory=dict)
    # The step runs no model, so a worker may as well wait a moment for its answers.
    idle: bool = False


@dataclass
class Answers:
    """From the workers. Each answers each lookup and save once, in a step of its own choosing."""

    # The number of a lookup and, by group, the store's Tier for each block.
    lookups: list[tuple[int, dict[int, bytes]]] = field(default_factory=list)
    # The saves whose pages are no longer read, whether or not they were stored.
    saves: list[int] = field(default_factory=list)
