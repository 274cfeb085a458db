"""Faults and variants of the connector, put into a fork of support.vllm_driver before its engine starts."""

import ctypes
import os
import signal
import threading
import time
from concurrent import futures
from pathlib import Path

from servemem.connector import plugin, scheduler, staging, transfer, worker


def _before_first_load(damage):
    """Calls `damage(store, keys)` between the lookup that promises some blocks and their load."""
    start_loads = worker.Worker.start_loads

    def damage_and_start(self):
        if self._orders.loads:
            worker.Worker.start_loads = start_loads
            blocks = next(iter(self._orders.loads.values()))[-1]
            damage(self._store, self._keys(blocks))
        start_loads(self)

    worker.Worker.start_loads = damage_and_start


def damage_before_first_load(folder, place):
    """Flips a bit on disk in one block of the next load."""
    _before_first_load(lambda store, keys: _flip(folder, store.get(keys[place])))


def delete_before_first_load(folder):
    """Deletes every block's file, as a cleaner of old files would."""
    _before_first_load(lambda store, keys: [path.unlink() for path in _block_files(folder)])


def stall_before_first_load(pid):
    """Stops a server that the test started."""
    _before_first_load(lambda store, keys: os.kill(pid, signal.SIGSTOP))


def _block_files(folder):
    return list(Path(folder, "kv-blocks").iterdir())


def _flip(folder, block):
    sample = block[256:512]
    ((path, offset),) = [
        (path, offset) for path in _block_files(folder) if (offset := path.read_bytes().find(sample)) >= 0
    ]
    with path.open("r+b") as stream:
        stream.seek(offset)
        stream.write(bytes([sample[0] ^ 0x40]))


def fail_every_load():
    """A store that promises blocks for ever and never delivers: its loads fill the pages with NaN and miss."""
    load = transfer.DirectMover.load

    def load_nothing(self, group, keys, pages):
        for run in self._layouts[group].runs:
            for page in pages:
                ctypes.memset(run.address + page * run.stride, 0xFF, run.length)
        return load(self, group, [bytes(reversed(key)) for key in keys], pages)

    transfer.DirectMover.load = load_nothing


class _Late:
    def __init__(self, start, count, delay_s):
        self._cancelled = threading.Event()
        self._future = futures.ThreadPoolExecutor(1).submit(
            lambda: bytes(count) if self._cancelled.wait(delay_s) else start().results()
        )

    def wait(self, timeout=None):
        return bool(futures.wait([self._future], timeout).done)

    def cancel(self):
        self._cancelled.set()
        self.wait()

    def results(self):
        return self._future.result()


def delay_saves(delay_s):
    """Each save reads its pages this much later."""
    save = transfer.DirectMover.save
    transfer.DirectMover.save = lambda self, group, keys, *rest: _Late(
        lambda: save(self, group, keys, *rest), len(keys), delay_s
    )


def hold_no_blocks():
    """The fault itself: saves go ahead without a reference to their blocks."""
    pin = scheduler.Scheduler._pin

    def pin_and_let_go(self, batches):
        pin(self, batches)
        save = self._saves[max(self._saves)]
        self._pool.free_blocks(save.pinned)
        save.pinned = []
        self._pins.clear()

    scheduler.Scheduler._pin = pin_and_let_go


def never_tell_to_save():
    """What vLLM does to all but the last pipeline stage when there is a draft model."""
    plugin.ServememConnector.wait_for_save = lambda self: None


def hang_lookups():
    worker.Worker._look_up = lambda self, asked: time.sleep(3)


def stage_in_chunks(chunk_bytes):
    """The GPU's path, on host tensors."""
    plugin.ServememConnector._make_mover = lambda self, store, layouts, device: staging.StagedMover(
        store, layouts, chunk_bytes
    )


def schedule_ahead():
    """Asynchronous scheduling, the default on a GPU, which the CPU backend switches off as needless."""
    from vllm.platforms.cpu import CpuPlatform

    update = CpuPlatform.check_and_update_config

    def update_but_stay_ahead(config):
        update(config)
        config.scheduler_config.async_scheduling = True

    CpuPlatform.check_and_update_config = staticmethod(update_but_stay_ahead)
