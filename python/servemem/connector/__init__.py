"""A vLLM KV connector that keeps prefixes in a servemem store; docs/connector.md is its manual.

The scheduler's half decides what to look up, load and save, and never opens the store. Each
worker's half owns a store and does that work in the background. Only `plugin`, `metrics` and
`staging` import vLLM or torch.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .plugin import ServememConnector

__all__ = ["ServememConnector"]


def __getattr__(name: str) -> Any:
    if name == "ServememConnector":
        from .plugin import ServememConnector

        return ServememConnector
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
