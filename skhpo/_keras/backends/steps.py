"""One pass of a model's steps over some data, in as few graph calls as Ctrl-C and memory allow."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from skhpo._keras.backends import graphs
from skhpo._keras.backends.base import DEFAULT_BATCH_SIZE, FitOptions
from skhpo._keras.backends.keras_internals import TrainerState
from skhpo._keras.rows import Data, Rows

_SECONDS_PER_CALL = 0.25  # how soon Ctrl-C and the deadline are noticed; results don't depend on it
_BYTES_PER_CALL = 2**24

Chunk = tuple[list[np.ndarray], list[int]]
"""Several batches in a row: their arrays joined, and how many rows of each make one batch."""


class Steps:
    """Runs in a shared graph once it is bound to one, and until then as Keras does."""

    def __init__(self, model: keras.Model, kind: graphs.Kind, data: Data, options: FitOptions):
        self._model, self._kind, self._data, self._options = model, kind, data, options
        self.bound: graphs.Bound | None = None

    @property
    def n_batches(self) -> int | None:
        if isinstance(self._data, Rows):
            return -(-len(self._data) // (self._options.batch_size or DEFAULT_BATCH_SIZE))
        return self._iterator.num_batches

    @property
    def is_self_run(self) -> bool:
        """Whether a pass runs none of the user's Python code."""
        return self.bound is not None and isinstance(self._data, Rows)

    def bind(self, structure: graphs.Structure) -> None:
        self.bound = graphs.bind(self._model, structure, self._kind, self._spec())

    def logs(self) -> dict[str, Any]:
        """Run every step, and give the logs that Keras would at the end."""
        logs: dict[str, Any] = {}
        if self.bound is None:
            logs = self._keras_logs()
        else:
            for logs in self.calls():  # noqa: B007
                pass
        return {name: value if np.ndim(value) else float(value) for name, value in logs.items()}

    def calls(self) -> Iterator[Any]:
        """Yield what each call of the graph gives."""
        assert self.bound is not None
        chunks = self._slices(self._data) if isinstance(self._data, Rows) else self._batches()
        for number, (arrays, sizes) in enumerate(chunks):
            self._options.check()
            started = time.perf_counter()
            outputs = self.bound(arrays, sizes, number == 0)
            pace = len(arrays[0]) / sizes[0] / (time.perf_counter() - started)
            self.bound.graph.steps_per_call = max(1, int(pace * _SECONDS_PER_CALL))
            yield outputs

    def _spec(self) -> graphs.BatchSpec:
        if isinstance(self._data, Rows):
            pairs = zip(self._data.arrays, self._data.dtypes, strict=True)
            shapes = [(a.shape[1:], tf.string if dtype is object else dtype) for a, dtype in pairs]
            nest = self._data.nest
        else:
            element = self._iterator.data_adapter.get_tf_dataset().element_spec
            flat = tf.nest.flatten(element)
            if not all(type(spec) is tf.TensorSpec and spec.shape.rank for spec in flat):
                raise graphs.Untraceable
            shapes = [(spec.shape[1:], spec.dtype) for spec in flat]
            nest = partial(tf.nest.pack_sequence_as, element)

        return graphs.BatchSpec(tuple(tf.TensorSpec((None, *s), d) for s, d in shapes), nest)

    def _most_steps(self, bytes_per_batch: int) -> int:
        assert self.bound is not None
        return max(
            1, min(self.bound.graph.steps_per_call, _BYTES_PER_CALL // (bytes_per_batch or 1))
        )

    @cached_property
    def _order(self) -> np.ndarray:
        n_rows = len(self._data)
        return (
            TrainerState(self._model).shuffled(n_rows)
            if self._options.shuffle
            else np.arange(n_rows)
        )

    def _slices(self, rows: Rows) -> Iterator[Chunk]:
        size, start = min(self._options.batch_size or DEFAULT_BATCH_SIZE, len(rows)), 0
        while start < len(rows):
            end = start + size * self._most_steps(rows.bytes_per_row * size)
            yield rows.take(self._order[start:end]), [size] * len(rows.arrays)
            start = end

    def _batches(self) -> Iterator[Chunk]:
        """Join the batches of a data set for as long as they have one shape."""
        held: list[list[np.ndarray]] = []

        def joined() -> Chunk:
            return [np.concatenate(a) for a in zip(*held, strict=True)], list(map(len, held[0]))

        with self._iterator.catch_stop_iteration():
            for _, _, iterator in self._iterator:
                batch = [tensor.numpy() for tensor in tf.nest.flatten(next(iterator))]
                is_full = len(held) >= self._most_steps(sum(array.nbytes for array in batch))
                if held and (is_full or list(map(np.shape, batch)) != list(map(np.shape, held[0]))):
                    yield joined()
                    held = []
                held.append(batch)
        if held:
            yield joined()

    @cached_property
    def _iterator(self) -> Any:
        """Keras's own source of batches."""
        data, options = self._data, self._options
        arrays = data.whole() if isinstance(data, Rows) else (data,)
        iterator = TrainerState(self._model).epoch_iterator(
            **dict(zip(("x", "y", "sample_weight"), arrays, strict=False)),
            batch_size=options.batch_size,
            steps_per_epoch=options.steps_per_epoch,
            shuffle=isinstance(data, Rows | keras.utils.PyDataset) and options.shuffle,
            class_weight=options.class_weight,
            distribute_strategy=self._model.distribute_strategy,
            steps_per_execution=self._model.steps_per_execution,
        )
        iterator.reset()
        return iterator

    def _keras_logs(self) -> dict[str, Any]:
        model, logs = self._model, {}
        getattr(model, f"make_{self._kind}_function")()
        model.reset_metrics()
        with self._iterator.catch_stop_iteration():
            for _, _, iterator in self._iterator:
                self._options.check()
                logs = getattr(model, f"{self._kind}_function")(iterator)
                if self._kind == "train" and model.stop_training:
                    break
        return TrainerState(model).epoch_logs(logs)
