"""Keep rows safe from steps that write to them, and see whether an object has changed."""

from __future__ import annotations

import hashlib
import io
import pickle
from types import FunctionType
from typing import Any

import numpy as np


class Contents:
    """All that an object holds, read by pickling it. Arrays are looked at, not copied.

    It raises whatever the object raises if it cannot be pickled.
    """

    def __init__(self, obj: object, pickler_type: type[pickle.Pickler] = pickle.Pickler) -> None:
        buffers: list[pickle.PickleBuffer] = []
        stream = io.BytesIO()
        self._pickler = pickler_type(stream, protocol=5, buffer_callback=buffers.append)
        self._pickler.dump(obj)
        self.stream = stream.getvalue()
        self.arrays = [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]
        self.n_bytes = len(self.stream) + sum(array.nbytes for array in self.arrays)

    def digest(self) -> bytes:
        digest = hashlib.sha1(self.stream, usedforsecurity=False)
        for array in self.arrays:
            digest.update(array.data)
        return digest.digest()

    def overlaps(self, other: Contents) -> bool:
        """Say whether writing to one of the objects could change the other."""
        shares_arrays = any(np.may_share_memory(a, b) for a in self.arrays for b in other.arrays)
        return shares_arrays or not self._containers().isdisjoint(other._containers())

    def _containers(self) -> set[int]:
        seen = self._pickler.memo.copy().items()
        return {key for key, (_, held) in seen if isinstance(held, list | dict | set | np.ndarray)}


class Snapshot:
    """Gives out copies that share nothing. `copy.deepcopy` would share a dataframe's cells."""

    def __init__(self, contents: Contents) -> None:
        self._stream = contents.stream
        self._arrays = [array.copy() for array in contents.arrays]
        self.n_bytes = contents.n_bytes
        self.load()  # some objects can be pickled, but not unpickled

    def load(self) -> Any:
        return pickle.loads(self._stream, buffers=[array.copy().data for array in self._arrays])


def state_of(obj: object) -> Contents:
    """Read an object that is only to be compared, so it may hold lambdas and local classes."""
    return Contents(obj, _CodeByIdentity)


class _CodeByIdentity(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        is_code = isinstance(obj, FunctionType | type) and obj is not int
        return (int, (id(obj),)) if is_code else NotImplemented
