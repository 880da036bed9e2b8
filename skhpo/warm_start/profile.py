"""Describe a data set by a few numbers that say which settings may suit it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from skhpo.warm_start.blocks import blocks, is_numeric, width
from skhpo.warm_start.sketch import hash_rows, sketch

SPREADS = {
    "log_rows": 1.5,
    "log_features": 0.8,
    "log_classes": 0.8,
    "majority": 0.25,
    "log_scale": 1.5,
    "discrete": 0.6,
    "missing": 0.3,
    "skew": 1.5,
    "correlation": 0.25,
    "linear_fit": 0.3,
    "neighbour_fit": 0.3,
    "nonlinearity": 0.15,
}
"""Each meta-feature, with the difference in it that counts as a distance of 1."""

_SKETCHED_ROWS = 256
_SKETCHED_TARGETS = 32
_SAMPLE_ROWS = 500
_SAMPLE_COLUMNS = 100
_MOST_CLASSES = 100


@dataclass(frozen=True)
class Profile:
    stored: dict[str, Any]
    """What the history keeps."""
    rows: np.ndarray
    targets: np.ndarray
    """The hashes of the distinct rows and targets."""


def profile(X: Any, y: Any, task: str) -> Profile:
    nothing = np.empty(0, dtype=np.uint64)
    parts = _blocks(X)
    targets = _blocks(y)
    rows, labels = (hash_rows(found) if found else nothing for found in (parts, targets))
    stored = {
        "kind": _kind(parts) if parts else "none" if X is None else "objects",
        "n_rows": parts[0].shape[0] if parts else 0,
        "n_features": sum(map(width, parts)),
        "features": _meta_features(parts, targets, task == "classification") if parts else {},
        "rows": sketch(rows, _SKETCHED_ROWS),
        "targets": sketch(labels, _SKETCHED_TARGETS),
    }
    return Profile(stored, rows, labels)


def _blocks(data: Any) -> list[Any]:
    try:
        return [] if data is None else [block for block in blocks(data) if width(block)]
    except (TypeError, KeyError, IndexError):  # an estimator may take what has no rows to read
        return []


def _kind(parts: list[Any]) -> str:
    if any(map(sp.issparse, parts)):
        return "sparse"
    if len(parts) == 1 and not is_numeric(parts[0]):
        return "text" if isinstance(parts[0][0], str) else "objects"
    return {3: "sequence", 4: "image", 5: "volume"}.get(max(b.ndim for b in parts), "table")


def _meta_features(parts: list[Any], targets: list[Any], has_classes: bool) -> dict[str, float]:
    n_rows = parts[0].shape[0]
    rows = np.sort(np.random.default_rng(0).choice(n_rows, min(n_rows, _SAMPLE_ROWS), False))
    found = {"log_rows": np.log(n_rows), "log_features": np.log(sum(map(width, parts)))}
    with np.errstate(all="ignore"):
        X = _sample(parts, rows)
        found["missing"] = np.mean(~np.isfinite(X))
        found["discrete"] = np.mean([len(np.unique(column)) <= 10 for column in X.T])
        X, scales = _standardise(X)
        if X.shape[1]:
            found["log_scale"] = np.log(np.mean(scales**2)) / 2
            found["skew"] = np.median(np.abs((X**3).mean(axis=0)))
            found["correlation"] = (np.abs(X.T @ X).sum(axis=0) / len(X) - 1).mean() / X.shape[1]
        if targets and targets[0].shape[0] == n_rows:
            Y = _sample(targets, rows)
            if has_classes:
                _, codes, counts = np.unique(Y, axis=0, return_inverse=True, return_counts=True)
                found |= {"log_classes": np.log(len(counts)), "majority": counts.max() / len(Y)}
                Y = (codes.reshape(-1, 1) == np.argsort(-counts)[:_MOST_CLASSES]).astype(float)
            found |= _landmarks(X, _standardise(Y)[0])
    return {name: round(float(value), 4) for name, value in found.items() if np.isfinite(value)}


def _sample(parts: list[Any], rows: np.ndarray) -> np.ndarray:
    """Take some rows and evenly spread columns, with categories as their codes."""
    total = sum(map(width, parts))
    wanted = np.linspace(0, total - 1, min(total, _SAMPLE_COLUMNS)).astype(int)
    columns, first = [], 0
    for block in parts:
        own = wanted[(wanted >= first) & (wanted < first + width(block))] - first
        first += width(block)
        if sp.issparse(block):
            columns.append(block[rows][:, own].toarray())
        elif is_numeric(block):
            columns.append(block[rows].reshape(len(rows), -1)[:, own])
        elif len(own):
            names = [str(value)[:100] for value in block[rows]]
            columns.append(np.unique(names, return_inverse=True)[1][:, None])
    return np.hstack(columns).astype(float)


def _standardise(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fill the gaps with the mean, and drop constant columns. Also give the others' scales."""
    known = np.isfinite(X)
    centred = np.where(known, X - np.where(known, X, 0).sum(axis=0) / known.sum(axis=0), 0)
    scales = centred.std(axis=0)
    varies = np.isfinite(scales) & (scales > 0)
    return centred[:, varies] / scales[varies], scales[varies]


def _landmarks(X: np.ndarray, Y: np.ndarray) -> dict[str, float]:
    """Give the leave-one-out R² of ridge regression and of three nearest neighbours."""
    if len(X) < 10 or not X.size or not Y.size:
        return {}
    spread = np.linalg.solve(X.T @ X + 10 * np.eye(X.shape[1]), X.T)
    leverage = (X * spread.T).sum(axis=1, keepdims=True)
    linear = 1 - np.mean(((Y - X @ (spread @ Y)) / (1 - leverage)) ** 2)
    distances = (X**2).sum(axis=1) - 2 * X @ X.T
    np.fill_diagonal(distances, np.inf)
    neighbour = 1 - np.mean((Y - Y[np.argpartition(distances, 3)[:, :3]].mean(axis=1)) ** 2)
    linear, neighbour = np.clip([linear, neighbour], -0.5, 1)
    return {"linear_fit": linear, "neighbour_fit": neighbour, "nonlinearity": neighbour - linear}
