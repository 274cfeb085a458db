"""`inspect`, and hf-mem's `run` and `arun`. docs/inspect.md has the flags and the keys."""

from __future__ import annotations

import ctypes
import os
import warnings
from collections.abc import Sequence
from typing import Any

from . import _native
from .estimates import Estimate, Listing, Result, estimate_of

_POINTER = ctypes.c_void_p
_ABOUT_THE_OVERHEAD = ("loaded_weights", "no_overhead", "weights_only")  # which a Result does not show


def _inspect(model: str | os.PathLike[str], flags: Sequence[str], options: dict[str, Any]) -> Any:
    words = [f"--model={os.fspath(model)}", *flags]
    for name, value in options.items():
        if value is not None and value is not False:
            words.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}"))
    doc = _POINTER()
    types = (ctypes.c_size_t, _POINTER, _POINTER, _POINTER, _POINTER)
    _native.call("sm_inspect", types, len(words), _native.c_words(words), None, None, ctypes.byref(doc))
    return _native.take_document(doc)


def inspect(model: str | os.PathLike[str], *flags: str, **options: Any) -> Estimate | Listing:
    """The weights and what a workload needs, as `servemem inspect MODEL -o json` says it.

    Keywords are the command's flags: `max_model_len=32768`, `gpu_memory="8x80"`, `language_model_only=True`.
    `flags` are further words as typed.
    """
    return estimate_of(_inspect(model, flags, options))


def run(
    model_id: str | os.PathLike[str],
    revision: str | None = None,
    hf_token: str | None = None,
    experimental: bool | None = None,
    max_model_len: int | None = None,
    batch_size: int = 1,
    kv_cache_dtype: str = "auto",
    gguf_file: str | None = None,
    details: bool = False,
    **options: Any,
) -> Result | Estimate | Listing:
    """hf-mem's `run`. The named parameters are those of 0.5; a further keyword is 1.0's, and asks for its result."""
    shared = {
        "revision": revision,
        "hf_token": hf_token,
        "max_model_len": max_model_len,
        "batch_size": batch_size,
        "kv_cache_dtype": kv_cache_dtype,
        "gguf_file": gguf_file,
    }
    is_legacy = experimental is not None or gguf_file is not None or details
    if options and not is_legacy:
        return inspect(model_id, **shared, **options)
    own = {"experimental": bool(experimental), "details": bool(details), "json_output": bool(is_legacy)}
    inspection = _inspect(model_id, (), {**shared, **own, **options})
    for warning in inspection["warnings"]:
        if warning["code"] not in _ABOUT_THE_OVERHEAD:
            warnings.warn(warning["message"], stacklevel=2)
    result = Result(inspection, details)
    # Without `experimental`, only 1.0 has a use for a workload, and its `kv_cache` is an object.
    if not is_legacy and (max_model_len, batch_size, kv_cache_dtype) != (None, 1, "auto"):
        result.kv_cache = estimate_of(inspection).get("kv_cache")
    return result


async def arun(model_id: str | os.PathLike[str], *arguments: Any, **options: Any) -> Result | Estimate | Listing:
    """`run` in a thread, so that the event loop goes on."""
    import asyncio  # which takes longer to load than the rest of the package

    return await asyncio.to_thread(run, model_id, *arguments, **options)
