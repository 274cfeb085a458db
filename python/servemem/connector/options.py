"""The connector's settings, from `kv_connector_extra_config`."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..store import Store

_SIZE = ((int, str), 'a number of bytes or a size such as "20GiB"')
_KINDS: dict[str, tuple[tuple[type, ...], str]] = {
    "path": ((str,), "a folder"),
    "disk_bytes": _SIZE,
    "ram_bytes": _SIZE,
    "remote": ((str,), 'an address such as "valkey://host:6379", or "env:NAME"'),
    "compress": ((bool,), "true or false"),
    "queue_bytes": _SIZE,
    "threads": ((int,), "a whole number"),
    "timeout": ((int, float), "a number of seconds above 0"),
    "weights_id": ((str,), "a name"),
}


@dataclass(frozen=True)
class Options:
    """All but `weights_id` are the arguments of `servemem.Store`."""

    path: str | None = None
    disk_bytes: int | str | None = None
    ram_bytes: int | str | None = None
    remote: str | None = None
    compress: bool = False
    queue_bytes: int | str | None = None
    threads: int | None = None
    timeout: float = 1.0
    weights_id: str | None = None

    @classmethod
    def parse(cls, settings: Mapping[str, Any]) -> Options:
        given = {name: value for name, value in settings.items() if value is not None}
        for name, value in given.items():
            if name not in _KINDS:
                raise _mistake(f"{name!r} is unknown; the settings are {', '.join(_KINDS)}")
            types, meaning = _KINDS[name]
            # The value is left out of the message, as it may hold a password.
            if type(value) not in types or value == "":
                raise _mistake(f"{name!r} must be {meaning}")
        options = cls(**given)
        if not 0 < options.timeout < math.inf:
            raise _mistake(f"'timeout' must be {_KINDS['timeout'][1]}")
        if not (options.path or options.ram_bytes or options.remote):
            raise _mistake("there is nowhere to keep blocks; give 'path', 'ram_bytes' or 'remote'")
        if options.disk_bytes is not None and options.path is None:
            raise _mistake("'disk_bytes' needs a 'path'")
        return options

    def open_store(self) -> Store:
        return Store(
            self.path,
            self.disk_bytes,
            self.ram_bytes,
            self._remote_address(),
            compress=self.compress,
            queue_bytes=self.queue_bytes,
            threads=self.threads,
            timeout=self.timeout,
        )

    def _remote_address(self) -> str | None:
        # vLLM logs its arguments, so an address with a password belongs in the environment.
        if self.remote is None or not self.remote.startswith("env:"):
            return self.remote
        name = self.remote.removeprefix("env:")
        if not os.environ.get(name):
            raise _mistake(f"'remote' names the variable {name}, which is not set")
        return os.environ[name]


def _mistake(text: str) -> ValueError:
    return ValueError(f"servemem: in kv_connector_extra_config, {text}")
