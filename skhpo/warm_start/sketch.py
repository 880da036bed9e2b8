"""The smallest hashes of a set of rows, which tell whether it overlaps another set."""

from __future__ import annotations

from datetime import date, timedelta
from numbers import Number
from typing import Any

import numpy as np
import scipy.sparse as sp

from skhpo.fingerprint import digest_tokens, walk
from skhpo.warm_start.blocks import is_numeric, width

_CELLS_AT_ONCE = 2**17


def hash_rows(parts: list[Any]) -> np.ndarray:
    """Give the distinct hashes in rising order.

    A row has one hash whether it comes in a dataframe, a sparse matrix or an array, in single
    precision or double. These hashes are stored, so they must never change.
    """
    hashes = np.zeros(parts[0].shape[0], dtype=np.uint64)
    first = 1
    for block in parts:
        factors = _mix(np.arange(first, first + width(block), dtype=np.uint64)) | np.uint64(1)
        first += width(block)
        if sp.issparse(block):
            terms = _bits(block.data) * factors[block.indices]
            sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(terms)])
            hashes += np.diff(sums[block.indptr])
        elif is_numeric(block):
            step = max(1, _CELLS_AT_ONCE // max(1, width(block)))
            for start in range(0, len(block), step):
                rows = block[start : start + step]
                hashes[start : start + step] += _bits(rows.reshape(len(rows), -1)) @ factors
        else:
            for start in range(0, len(block), _CELLS_AT_ONCE):
                rows = block[start : start + _CELLS_AT_ONCE].astype(object)
                hashes[start : start + _CELLS_AT_ONCE] += _hash_objects(rows) * factors
    # On millions of rows, sorting is many times faster than `np.unique`.
    hashes = np.sort(_mix(hashes + np.uint64(1)))
    return hashes[np.r_[True, hashes[1:] != hashes[:-1]][: len(hashes)]]


def sketch(hashes: np.ndarray, size: int) -> dict[str, Any]:
    return {"n_distinct": len(hashes), "smallest": hashes[:size].astype(">u8").tobytes().hex()}


def share_within(hashes: np.ndarray, stored: dict[str, Any]) -> float | None:
    """Estimate the share of `hashes` that a sketched set holds, or give `None` if it can't tell."""
    smallest = np.frombuffer(bytes.fromhex(stored["smallest"]), ">u8").astype(np.uint64)
    if not len(smallest):
        return None
    if len(smallest) < stored["n_distinct"]:
        hashes = hashes[: np.searchsorted(hashes, smallest[-1], side="right")]
    if not len(hashes):
        return None
    nearest = hashes[np.searchsorted(hashes, smallest).clip(max=len(hashes) - 1)]
    return int((nearest == smallest).sum()) / len(hashes)


def _bits(numbers: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        single = numbers.astype(np.float32) + np.float32(0)  # adding zero makes -0.0 into 0.0
    single[np.isnan(single)] = np.nan
    return single.view(np.uint32).astype(np.uint64)


def _hash_objects(column: np.ndarray) -> np.ndarray:
    def text(value: Any) -> str:
        if isinstance(value, str | Number | date | timedelta | None):
            return str(value)
        return digest_tokens(token for _, token in walk(value, skip_opaque=True))

    texts = [value if type(value) is str else text(value) for value in column]
    known = {each: int(digest_tokens(iter([each]))[:16], 16) for each in set(texts)}
    return np.fromiter(map(known.__getitem__, texts), np.uint64, len(texts))


def _mix(numbers: np.ndarray) -> np.ndarray:
    """Spread 64-bit numbers evenly, as the SplitMix64 generator does."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        numbers = (numbers ^ (numbers >> np.uint64(shift))) * np.uint64(factor)
    return numbers
