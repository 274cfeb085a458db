"""A vLLM plugin that lets a warm start on the CPU load its compiled model.

vLLM saves the compiled model and reads it back at the next start. It then calls
`finalize_loading` on the result, a method that only its own piecewise wrapper has. The CPU backend
compiles with plain Inductor, so the call raises, and vLLM traces the model all over again
(vLLM 0.19 to 0.33, `_try_load_aot_compiled_fn` in compilation/decorators.py).

A plain Inductor function has nothing left to load, so the plugin gives it a method that does
nothing. vLLM's own checks of the configuration and of the traced sources still decide whether the
saved model may be used.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

__all__ = ["register"]

# Under vLLM's logger, so that the lines appear in its log.
_logger = logging.getLogger("vllm.servemem.warm_start")

_MARK = "_servemem_warm_start"


def register() -> None:
    """The `vllm.general_plugins` entry point, which vLLM calls in each of its processes."""
    switch = os.environ.get("SERVEMEM_WARM_START", "")
    if switch != "1":
        if switch not in ("", "0"):
            _logger.warning("SERVEMEM_WARM_START is %r, not 1 or 0; it stays off", switch)
        return
    if not _vllm_finalizes_loads():
        return
    compiler: Any = importlib.import_module("torch.compiler")
    load = getattr(compiler, "load_compiled_function", None)
    if load is not None and not hasattr(load, _MARK):
        compiler.load_compiled_function = _with_finalizer(load)


def _vllm_finalizes_loads() -> bool:
    """Whether this vLLM makes the call. Read as text: importing the module would take seconds."""
    spec = importlib.util.find_spec("vllm")
    if spec is None or spec.origin is None:
        return False
    try:
        source = (Path(spec.origin).parent / "compilation" / "decorators.py").read_bytes()
    except OSError:
        return False
    return b".finalize_loading(" in source


def _with_finalizer(load: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(load)
    def load_compiled_function(*args: Any, **kwargs: Any) -> Any:
        loaded = load(*args, **kwargs)
        _add_finalizer(getattr(getattr(loaded, "_artifacts", None), "compiled_fn", None))
        return loaded

    setattr(load_compiled_function, _MARK, True)
    return load_compiled_function


def _add_finalizer(function: Any) -> None:
    if function is None or hasattr(function, "finalize_loading"):
        return
    try:
        function.finalize_loading = _nothing_to_finalize
    except (AttributeError, TypeError) as error:
        _logger.warning("servemem warm start: vLLM will compile again: %s", error)


def _nothing_to_finalize(*_args: Any, **_kwargs: Any) -> None:
    _logger.info("servemem warm start: keeping the compiled model that was loaded")
