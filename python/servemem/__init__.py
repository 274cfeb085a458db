"""Plan, measure and reuse the memory of vLLM, SGLang and llama.cpp."""

from ._native import AccessError, Error, InputError, NetworkError, NotFoundError

__all__ = ["AccessError", "Error", "InputError", "NetworkError", "NotFoundError"]
