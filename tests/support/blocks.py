"""Keys, contents and pages for the store's tests."""

import hashlib
import random
import subprocess

import numpy as np

from servemem.store import Pages, Region


def key(name):
    return hashlib.sha256(str(name).encode()).digest()


def noise(name, size=10_000):
    return random.Random(str(name)).randbytes(size)


def bf16(name, size=10_000):
    """Bytes that compress as a KV cache does."""
    values = np.random.default_rng(list(key(name))).standard_normal(size // 2, dtype=np.float32)
    return (values.view("<u4") >> 16).astype("<u2").tobytes()


def fill(store, names, content=noise):
    for name in names:
        store.put(key(name), content(name))
    assert store.flush()


def held(store, names, content=noise):
    """The names that hit, each with the right bytes."""
    found = {name: store.get(key(name)) for name in names}
    assert all(data in (None, content(name)) for name, data in found.items())
    return [name for name, data in found.items() if data is not None]


def pages_of(layers):
    """For an array of layers, pages and bytes."""
    regions = [Region(layer.ctypes.data, len(layer), layer.shape[1], layer.strides[0]) for layer in layers]
    return Pages(regions, owner=layers)


def random_layers(layers=3, pages=16, page_bytes=4096):
    return np.random.default_rng(0).integers(0, 256, (layers, pages, page_bytes), dtype=np.uint8)


def block_file(folder, name):
    return folder / "kv-blocks" / key(name).hex()


def flip_bit(path, offset, bit=0):
    with path.open("r+b") as stream:
        stream.seek(offset)
        byte = stream.read(1)
        stream.seek(offset)
        stream.write(bytes(value ^ 1 << bit for value in byte))


def disk_usage(folder):
    """The larger of what du gives for space allocated and for the sizes of the files."""
    lines = [subprocess.check_output(["du", "-sB1", *flags, folder]) for flags in ([], ["--apparent-size"])]
    return max(int(line.split()[0]) for line in lines)


def snapshot(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
