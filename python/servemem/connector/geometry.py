"""Where the bytes of a block lie in vLLM's cache tensors.

A layer's cache is a strided view whose first dimension counts blocks (vLLM 0.32,
`create_kv_cache_views` in v1/kv_cache_interface.py). The other dimensions mislead: the CPU kernels
keep a head's keys transposed, whatever the shape says. So a page is taken as opaque runs of bytes,
and only the strides are believed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Run(NamedTuple):
    """Block `b` owns the `length` bytes at `address + b * stride`."""

    address: int
    stride: int
    length: int


def layer_runs(
    address: int, shape: Sequence[int], strides: Sequence[int], element_bytes: int, blocks: int
) -> list[Run]:
    """The runs of one layer, in the order of their addresses. `strides` count elements."""
    if not shape or blocks <= 0 or shape[0] % blocks or min(shape) <= 0:
        raise ValueError(f"a cache of shape {tuple(shape)} does not hold {blocks} blocks")
    # The kernel may split each of the scheduler's blocks into several of its own.
    split = shape[0] // blocks
    dimensions = zip(strides, (split, *shape[1:]), strict=True)
    length, offsets = 1, [0]
    for stride, size in sorted(pair for pair in dimensions if pair[1] > 1):
        if stride == length and len(offsets) == 1:
            length *= size
        elif stride >= offsets[-1] + length:
            offsets = [step * stride + offset for step in range(size) for offset in offsets]
        else:
            raise ValueError(f"a cache with strides {tuple(strides)} overlaps itself")
    block_stride = strides[0] * split
    if blocks > 1 and block_stride < length:
        raise ValueError(f"the blocks of a cache with strides {tuple(strides)} overlap")
    return [
        Run(address + offset * element_bytes, block_stride * element_bytes, length * element_bytes)
        for offset in offsets
    ]


def merge_runs(runs: Sequence[Run]) -> list[Run]:
    """The same bytes in the same order, in fewer runs.

    Layers that share a cache appear once, and the neighbours of a block-major layout are joined.
    """
    merged: list[Run] = []
    for run in dict.fromkeys(runs):
        last = merged[-1] if merged else None
        if (
            last is not None
            and (run.address, run.stride) == (last.address + last.length, last.stride)
            and last.length + run.length <= run.stride
        ):
            merged[-1] = last._replace(length=last.length + run.length)
        else:
            merged.append(run)
    return merged
