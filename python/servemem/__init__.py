"""Plan, measure and reuse the memory of vLLM, SGLang and llama.cpp."""

from ._native import AccessError, Error, InputError, NetworkError, NotFoundError
from .documents import Fit, Plan
from .estimates import Estimate, KvCache, Listing, Result
from .inspection import arun, inspect, run
from .planning import fit, plan
from .store import Store

__all__ = [
    "AccessError",
    "Error",
    "Estimate",
    "Fit",
    "InputError",
    "KvCache",
    "Listing",
    "NetworkError",
    "NotFoundError",
    "Plan",
    "Result",
    "Store",
    "arun",
    "fit",
    "inspect",
    "plan",
    "run",
]
