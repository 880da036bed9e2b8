"""Every private name of joblib's that is used."""

from typing import Any

import joblib
from joblib._utils import eval_expr
from joblib.parallel import BatchedCalls, LokyBackend, MultiprocessingBackend, get_active_backend

__all__ = [
    "BatchedCalls",
    "LokyBackend",
    "MultiprocessingBackend",
    "backend_of",
    "eval_expr",
    "get_active_backend",
]


def backend_of(parallel: joblib.Parallel) -> Any:
    return parallel._backend
