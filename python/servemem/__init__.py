"""Plan, measure and reuse the memory of vLLM, SGLang and llama.cpp."""

from ._native import AccessError, Error, InputError, NetworkError, NotFoundError
from .documents import Fit, Plan
from .planning import fit, plan
from .store import Store

__all__ = ["AccessError", "Error", "Fit", "InputError", "NetworkError", "NotFoundError", "Plan", "Store", "fit", "plan"]
