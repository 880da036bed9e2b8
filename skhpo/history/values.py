"""Parameter values and spaces as plain data, which holds neither code nor training rows."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from skhpo.domains import Categorical, Int, Real
from skhpo.strategies.axis import Axis
from skhpo.strategies.lattice import Lattice

Plain = Any
"""A scalar as it is, and anything else as ``{"label": ..., "digest": ...}``."""

SCALARS = (type(None), bool, int, float, str)
_MOST_ITEMS_SHOWN = 8
_LONGEST_LABEL = 200


def plain(value: Any, digest: Callable[[Any], str] | None = None) -> Plain:
    value = value.item() if isinstance(value, np.generic) else value
    if type(value) in SCALARS:
        return value
    return {"label": label(value)} | ({"digest": digest(value)} if digest else {})


def shown(value: Plain) -> Any:
    """Give a stored value as people read it."""
    return value["label"] if isinstance(value, dict) else value


def label(value: Any, depth: int = 3) -> str:
    """Name `value`. Unlike `repr`, this never prints an array or an address."""
    value = value.item() if isinstance(value, np.generic) else value
    kind = type(value).__name__
    if type(value) in SCALARS:
        text = repr(value)
    elif isinstance(name := getattr(value, "__name__", None), str):
        text = name
    elif not depth:
        text = kind
    elif hasattr(value, "get_params"):
        settings = (f"{name}={label(v, depth - 1)}" for name, v in _changed(value).items())
        text = f"{kind}({', '.join(settings)})"
    elif isinstance(value, list | tuple | dict) and len(value) <= _MOST_ITEMS_SHOWN:
        if isinstance(value, dict):
            items = [f"{label(k, 0)}: {label(v, depth - 1)}" for k, v in value.items()]
        else:
            items = [label(item, depth - 1) for item in value]
        brackets = "{}" if isinstance(value, dict) else "[]" if isinstance(value, list) else "()"
        comma = "," * (brackets == "()" and len(items) == 1)
        text = brackets[0] + ", ".join(items) + comma + brackets[1]
    else:
        text = f"{kind}{tuple(value.shape)}" if isinstance(value, np.ndarray) else kind
    return text[:_LONGEST_LABEL]


def describe_space(lattice: Lattice, store: Callable[[Any], Plain]) -> list[dict[str, Any]]:
    """Give each grid's variables with their distributions."""
    return [{name: _describe(axis, store) for name, axis in g.items()} for g in lattice.grids]


def _describe(axis: Axis, store: Callable[[Any], Plain]) -> dict[str, Any]:
    source = axis.source
    if not axis.is_range:
        kind = "categorical" if isinstance(source, Categorical) else "list"
        return {"kind": kind, "values": [store(value) for value in axis.values]}
    span: dict[str, Any] = {"low": axis.ends[0], "high": axis.ends[1], "n_nodes": axis.n_ordered}
    if axis.choices:
        span["choices"] = [store(value) for value in axis.choices]
    if isinstance(source, Real | Int):
        kind = "int" if isinstance(source, Int) else "real"
        return {"kind": kind, **span, "log": bool(source.log), "step": source.step}
    return {
        "kind": str(getattr(getattr(source, "dist", source), "name", "distribution")),
        **span,
        "args": [plain(value) for value in getattr(source, "args", ())],
        "kwds": {name: plain(value) for name, value in getattr(source, "kwds", {}).items()},
    }


def _changed(estimator: Any) -> Mapping[str, Any]:
    """Give the parameters that are not at their defaults."""
    signature = inspect.signature(type(estimator).__init__).parameters
    return {
        name: value
        for name, value in estimator.get_params(deep=False).items()
        if name not in signature or label(value, 1) != label(signature[name].default, 1)
    }
