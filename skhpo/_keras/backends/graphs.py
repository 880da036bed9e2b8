"""Trace a loop over batches once, and run it for every model of the same structure.

A traced graph reaches variables through handles that are its arguments. Two models whose
fingerprints agree in all but the values of their variables trace to the same graph, so the second
can run the first one's with its own handles. Nothing is carried from one fit to the next.
"""

from __future__ import annotations

import math
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from types import FunctionType
from typing import Any, Literal, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from skhpo._keras.backends import keras_internals
from skhpo._keras.backends.base import Outputs, overrides
from skhpo._keras.backends.open_values import OpenValues
from skhpo._keras.backends.runtime import garbage, has_accelerator
from skhpo._keras.backends.tensorflow_internals import TABLES, GraphRunner, default_of
from skhpo._keras.config import KerasConfig
from skhpo.fingerprint import Reader, digest_tokens, walk

Kind = Literal["train", "test", "predict", "forward"]
"""A "forward" step is a prediction that keeps the logits which a loss would get."""

_INFERENCE = "predict", "forward"
_MOST_GRAPHS = 18
_BYTES_PER_GRAPH = 2**21
_MOST_PINNED_BYTES = 2**28  # a graph keeps alive the variables that it was traced with
_MOST_WEIGHTS_FOR_ONE_THREAD = 250_000
_ONE_THREAD = "SINGLE_THREADED_EXECUTOR"
# These wait for another thread of the pool that the one-thread executor blocks: a deadlock.
_WAITING_OPS = ("If", "Case", "Call", "For")
# The stateful ops that keep all their state in a model's variables and tables.
_SHAREABLE_OPS = (
    *("ReadVariable", "AssignVariable", "AssignAddVariable", "AssignSubVariable", "VariableShape"),
    *("ResourceGather", "ResourceScatter", "ResourceStridedSlice", "LookupTableFind"),
    *("LookupTableSize", "While", "If", "Case", "StatefulPartitionedCall", "Assert"),
)
_KNOWN_PACKAGES = {"keras", "tensorflow", "numpy", "skhpo", "ml_dtypes", *sys.stdlib_module_names}


class Untraceable(Exception):
    """The model's step cannot run in our loop. Nothing has been trained."""


class Structure:
    """All of a model that tracing can see, and the handles of the state that it cannot."""

    def __init__(self, model: keras.Model, kind: Kind, is_exact: bool = False) -> None:
        """Raise `Opaque` if some part cannot be read."""
        resources: list[tf.Tensor] = []
        self._model, self._kind = model, kind
        is_open = not is_exact and _is_light(model) and OpenValues.is_proven(model)
        self.open = OpenValues(model) if is_open else None

        def variable(found: tf.Variable) -> list[Any]:
            resources.append(found.handle)
            shape = self.open.shape(found.shape) if self.open else found.shape
            return [f"{shape} {found.dtype.name} {found.trainable}"]

        def table(found: Any) -> list[Any]:
            resources.append(found.resource_handle)
            return [found.key_dtype.name, found.value_dtype.name, default_of(found)]

        special: dict[type, Reader] = {tf.Variable: variable, **dict.fromkeys(TABLES, table)}
        if self.open:
            special |= self.open.readers()
        if kind in _INFERENCE:
            special |= dict.fromkeys((keras.Optimizer, keras.Metric, keras.Loss), lambda unused: [])
        settings = KerasConfig.capture().numerics(), tf.config.optimizer.get_jit()
        self._found = list(
            walk((model, keras_internals.global_seed_generator(), settings), special)
        )
        self._types = {type(obj) for obj, _ in self._found}
        self.resources = resources

    @cached_property
    def exact(self) -> Structure:
        """The same with no value left open."""
        return Structure(self._model, self._kind, is_exact=True) if self.open else self

    def left_open(self) -> AbstractContextManager[None]:
        return self.open.hidden(self._all(keras.Variable)) if self.open else nullcontext()

    @cached_property
    def own_code(self) -> frozenset[Hashable]:
        """What it holds of code that is not Keras's."""
        functions = (f for f in self._all(FunctionType) if _is_own(f.__globals__.get("__name__")))
        classes = (cls for cls in self._all(type) if _is_own(cls.__module__))
        return frozenset(
            [*(f.__code__ for f in functions), *((c.__module__, c.__qualname__) for c in classes)]
        )

    @cached_property
    def digest(self) -> str:
        # A dict of inputs may go by automatic names, so their order counts.
        names = [
            (type(layer).__name__, keras_internals.automatic_number(layer) or 0)
            for layer in self._all(keras.Layer)
        ]
        order = sorted(range(len(names)), key=names.__getitem__)
        # Keras's own layers call no initializer once they are built.
        callable_ones = self._all(keras_internals.RandomInitializer) if self.own_code else []
        seeds = [each.seed for each in callable_ones if type(each.seed) is int]
        return digest_tokens(iter([*(token for _, token in self._found), repr((order, seeds))]))

    def _all(self, base: type) -> list[Any]:
        types = {cls for cls in self._types if issubclass(cls, base)}
        return [obj for obj, _ in self._found if type(obj) in types]


class BatchSpec(NamedTuple):
    """The arrays of a batch, and how to nest them for a step."""

    specs: tuple[tf.TensorSpec, ...]
    nest: Callable[[list[Any]], Any]


@dataclass
class Graph:
    """A traced loop, and how to find its captured inputs in another model."""

    function: Any
    places: list[int | None]
    """For each captured input, its place among a model's resources, or `None` for a constant."""
    options: Any
    pinned_bytes: int
    steps_per_call: int = 4


class Bound:
    """A graph with one model's variables."""

    def __init__(self, graph: Graph, resources: list[tf.Tensor]) -> None:
        self.graph, self._runner = graph, GraphRunner()
        own = zip(graph.places, graph.function.captured_inputs, strict=True)
        self._captures = [tensor if place is None else resources[place] for place, tensor in own]

    def __call__(self, arrays: Sequence[np.ndarray], sizes: Sequence[int], first: bool) -> Any:
        """Run over batches of `sizes` rows of each array. The `first` call resets the metrics."""
        inputs = [*map(tf.constant, arrays), tf.constant(sizes, tf.int32), tf.constant(first)]
        outputs = self._runner.call(self.graph.function, inputs, self._captures, self.graph.options)
        return tf.nest.map_structure(lambda tensor: tensor.numpy(), outputs)


_cache: OrderedDict[Hashable, Graph] = OrderedDict()
_cache_lock = threading.Lock()
_needing_values: set[str] = set()


def bind(model: keras.Model, structure: Structure, kind: Kind, batch: BatchSpec) -> Bound:
    """Give the loop of `model`'s train, test or predict step."""
    if structure.open and not (structure.own_code or structure.digest in _needing_values):
        try:
            return _bind(model, structure, kind, batch)
        except Untraceable:  # as with a few optimizers and activations
            _needing_values.add(structure.digest)
    return _bind(model, structure.exact, kind, batch)


def _bind(model: keras.Model, structure: Structure, kind: Kind, batch: BatchSpec) -> Bound:
    key = kind, structure.digest, batch.specs, repr(batch.nest([0] * len(batch.specs)))
    with _cache_lock:
        if (graph := _cache.get(key)) is not None:
            _cache.move_to_end(key)
            return Bound(graph, structure.resources)
    garbage.add(_BYTES_PER_GRAPH)
    try:
        is_light = _is_light(model)
        with structure.left_open():
            graph = _trace(model, kind, batch, structure.resources, is_light)
    except Exception as error:
        raise Untraceable from error
    captured = zip(graph.places, graph.function.captured_inputs, strict=True)
    if not any(place is None and t.dtype in (tf.resource, tf.variant) for place, t in captured):
        with _cache_lock:
            _cache[key] = graph
            while len(_cache) > _MOST_GRAPHS or (
                len(_cache) > 3
                and sum(g.pinned_bytes for g in _cache.values()) > _MOST_PINNED_BYTES
            ):
                _cache.popitem(last=False)
    return Bound(graph, structure.resources)


def release() -> None:
    """Free the graphs, and with them the models that they were traced with."""
    with _cache_lock:
        _cache.clear()
        _needing_values.clear()


def _trace(
    model: keras.Model, kind: Kind, batch: BatchSpec, resources: list[tf.Tensor], is_light: bool
) -> Graph:
    def forward(data: Any) -> Outputs:
        outputs = Outputs.of(model, keras.utils.unpack_x_y_sample_weight(data)[0])
        return outputs if kind == "forward" else outputs.without_logits()

    step = forward if kind in _INFERENCE else getattr(model, f"{kind}_step")
    if model.jit_compile:
        step = tf.function(step, jit_compile=True, autograph=False)

    def over_batches(*inputs: tf.Tensor) -> Any:
        *arrays, packed, first = inputs
        sizes = tf.unstack(packed)
        n_batches = (tf.shape(arrays[0])[0] + sizes[0] - 1) // sizes[0]

        def run_batch(i: tf.Tensor) -> Any:
            slices = [a[i * size : (i + 1) * size] for a, size in zip(arrays, sizes, strict=True)]
            return step(batch.nest(slices))

        if kind in _INFERENCE:
            return _predictions(run_batch, n_batches)
        return _logs(model, kind, run_batch, n_batches, first)

    specs = [*batch.specs, tf.TensorSpec([len(batch.specs)], tf.int32), tf.TensorSpec((), tf.bool)]
    runner = GraphRunner()
    for executor in (_ONE_THREAD, None) if is_light and kind not in _INFERENCE else (None,):
        with tf.experimental.function_executor_type(executor):
            function = tf.function(over_batches, autograph=False).get_concrete_function(*specs)
        ops = _ops(function)
        if odd := [
            op for op in ops if runner.is_stateful(op) and not op.startswith(_SHAREABLE_OPS)
        ]:
            raise ValueError(f"The op {odd[0]} keeps state of its own.")
        if not any(word in op for op in ops for word in _WAITING_OPS):
            break
    place_of = {id(handle): place for place, handle in enumerate(resources)}
    places = [place_of.get(id(tensor)) for tensor in function.captured_inputs]
    pinned = sum(4 * (v.shape.num_elements() or 0) for v in function.graph.variables)
    # Rewriting a light graph takes longer than a whole fit, and makes it no faster.
    as_traced = is_light and (executor or kind in _INFERENCE)
    return Graph(
        function, places, runner.without_rewriting(executor) if as_traced else None, pinned
    )


def _logs(
    model: keras.Model, kind: Kind, run_batch: Callable[..., Any], n_batches: Any, first: Any
) -> dict[str, tf.Tensor]:
    """Run the steps, and give the logs that `keras.fit` would at the end of an epoch."""

    def reset(pending: tf.Tensor) -> list[bool]:
        model.reset_metrics()
        return [False]

    tf.while_loop(lambda pending: pending, reset, [first])  # tf.cond is among the waiting ops
    # The stock steps log the metrics, and those need computing only once, after the loop.
    has_own_logs = overrides(model, f"{kind}_step", "compute_metrics")
    shapes: dict[str, tf.TensorShape] = {}

    def body(index: tf.Tensor, packed: tf.Tensor) -> list[tf.Tensor]:
        logs = run_batch(index)
        if has_own_logs and logs:
            values = {name: tf.cast(value, tf.float64) for name, value in logs.items()}
            shapes.update({name: value.shape for name, value in values.items()})
            packed = tf.concat([tf.reshape(value, [-1]) for value in values.values()], 0)
        return [index + 1, packed]

    _, packed = tf.while_loop(
        lambda index, _: index < n_batches,
        body,
        [0, tf.zeros([0], tf.float64)],
        shape_invariants=[tf.TensorShape([]), tf.TensorShape([None])],
        parallel_iterations=1,
    )
    metrics = model.get_metrics_result()
    if not shapes or shapes.keys() == metrics.keys():
        return dict(metrics)
    pieces = tf.split(packed, [shape.num_elements() for shape in shapes.values()])
    return {name: tf.reshape(p, shapes[name]) for name, p in zip(shapes, pieces, strict=True)}


def _predictions(run_batch: Callable[..., Any], n_batches: Any) -> Any:
    # Traced on its own, since the loop must know the outputs' types before it starts.
    predict = tf.function(run_batch, autograph=False).get_concrete_function(
        tf.TensorSpec((), tf.int32)
    )
    outputs = tf.nest.flatten(predict.structured_outputs)

    def body(index: tf.Tensor, stores: list[tf.TensorArray]) -> list[Any]:
        batch = tf.nest.flatten(predict(index))
        return [index + 1, [s.write(index, out) for s, out in zip(stores, batch, strict=True)]]

    empty = [
        tf.TensorArray(out.dtype, n_batches, infer_shape=False, element_shape=out.shape)
        for out in outputs
    ]
    _, stores = tf.while_loop(lambda i, _: i < n_batches, body, [0, empty], parallel_iterations=1)
    return tf.nest.pack_sequence_as(predict.structured_outputs, [s.concat() for s in stores])


def _is_light(model: keras.Model) -> bool:
    """Small dense and recurrent models spend more on scheduling ops than on running them."""
    weights = model.weights
    size = sum(math.prod(w.shape) for w in weights if "embeddings" not in w.name)
    if size > _MOST_WEIGHTS_FOR_ONE_THREAD or any(w.ndim > 2 for w in weights):
        return False
    return not (model.jit_compile or has_accelerator())


def _is_own(module: Any) -> bool:
    package = str(module).partition(".")[0]
    return package not in _KNOWN_PACKAGES and not package.startswith("namedtuple_")


def _ops(function: Any) -> set[str]:
    definition = function.graph.as_graph_def()
    bodies = [definition.node, *(function.node_def for function in definition.library.function)]
    return {node.op for body in bodies for node in body}
