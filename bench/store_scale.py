"""Times opening, lookups and writes in a store of 100,000 blocks and in one of a million.

    .venv/bin/python bench/store_scale.py

It takes some minutes, and 5 GiB of disk in build/. Exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "python"), str(ROOT / "tests")]

from servemem import Store  # noqa: E402
from support.blocks import key  # noqa: E402

MOST_GROWTH = 2.0
CHAIN_BLOCKS = 100
ROUNDS = 201
TARGETS = ("open", "look up 100 hits", "look up 100 misses")


def put_chain(store: Store, first: int) -> None:
    for number in range(first, first + CHAIN_BLOCKS):
        store.put(key(number), b"block", parent=key(number - 1) if number > first else None)


def visit(folder: Path, blocks: int, turn: int) -> Iterator[tuple[str, float]]:
    """Each round has keys of its own, so that none is in the processor's caches."""
    first = random.Random(turn).randrange(blocks // CHAIN_BLOCKS) * CHAIN_BLOCKS
    present = b"".join(key(first + place) for place in range(CHAIN_BLOCKS))
    absent = b"".join(key(("absent", turn, place)) for place in range(CHAIN_BLOCKS))
    times = [time.perf_counter()]
    with Store(folder) as store:
        times.append(time.perf_counter())
        hits = store.lookup(present)
        times.append(time.perf_counter())
        misses = store.lookup(absent)
        times.append(time.perf_counter())
        put_chain(store, blocks + turn * CHAIN_BLOCKS)
        written = store.flush()
        times.append(time.perf_counter())
    if not all(hits) or any(misses) or not written:
        raise RuntimeError("the store gave a wrong answer")
    return zip((*TARGETS, "write the first 100"), (end - start for start, end in zip(times, times[1:])))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--blocks", type=int, nargs=2, default=(100_000, 1_000_000))
    sizes = parser.parse_args().blocks
    seconds: dict[str, dict[int, list[float]]] = {}
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as folder:
        for blocks in sizes:
            start = time.perf_counter()
            with Store(Path(folder, str(blocks)), "100GiB", queue_bytes="8MiB") as store:
                for first in range(0, blocks, CHAIN_BLOCKS):
                    put_chain(store, first)
            print(f"wrote {blocks:,} blocks in {time.perf_counter() - start:.0f} s", file=sys.stderr)
        for turn in range(ROUNDS):
            for blocks in sizes[:: -1 if turn % 2 else 1]:
                for name, taken in visit(Path(folder, str(blocks)), blocks, turn):
                    seconds.setdefault(name, {}).setdefault(blocks, []).append(taken)

    print(f"{'ms':22}{sizes[0]:>10,}{sizes[1]:>11,}{'ratio':>8}")
    met = True
    for name, by_size in seconds.items():
        small, large = (median(by_size[blocks]) * 1000 for blocks in sizes)
        good = large <= MOST_GROWTH * small
        verdict = f"  {'met' if good else 'MISSED'}: at most {MOST_GROWTH}" if name in TARGETS else ""
        print(f"{name:22}{small:10.3f}{large:11.3f}{large / small:8.2f}{verdict}")
        met &= good or name not in TARGETS
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
