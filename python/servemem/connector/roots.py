"""The root of each request's chain of keys."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from . import identity, weights
from .keys import digest_of


class Roots:
    def __init__(self, engine: Mapping[str, Any], lora_settings: Any) -> None:
        self._engine = digest_of(engine).hex()
        self._lora_settings = lora_settings
        self._adapters = weights.Adapters(weights.process_start_ns())

    def of(self, request: Any) -> bytes | None:
        """None for a request whose adapter cannot be told from another."""
        fields: dict[str, Any] = {"engine": self._engine, "salt": request.cache_salt or None}
        lora = request.lora_request
        if lora is not None:
            content = self._adapters.content_id(lora.lora_int_id, identity.locate(lora.lora_path))
            if content is None:
                return None
            fields["adapter"] = [content, lora.is_3d_lora_weight, self._lora_settings]
        return digest_of(fields)

    def start_afresh(self) -> None:
        """vLLM resets its caches when weights change in memory, where no file tells of it."""
        self._engine = weights.unique_id()
