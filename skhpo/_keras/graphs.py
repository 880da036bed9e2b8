"""Trace a loop over batches once, and run it for every model of the same structure.

A traced graph reaches variables through handles that are its arguments. Two models whose
fingerprints agree in all but the values of their variables trace to the same graph, so the second
can run the first one's with its own handles. Nothing is carried from one fit to the next.
"""

from __future__ import annotations

import gc
import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf
from keras.src.random.seed_generator import global_seed_generator
from tensorflow.python.eager import context

from skhpo._keras.objects import TABLES
from skhpo._keras.rows import Rows
from skhpo.fingerprint import Opaque, Reader, fingerprint

Kind = Literal["train", "test", "predict"]

_MOST_GRAPHS = 18
_BYTES_PER_GRAPH, _BYTES_PER_MODEL, _MOST_GARBAGE_BYTES = 2**21, 2**18, 2**26
_MOST_PINNED_BYTES = 2**28  # a graph keeps alive the variables that it was traced with
_MOST_WEIGHTS_FOR_ONE_THREAD = 250_000
_ONE_THREAD = "SINGLE_THREADED_EXECUTOR"
# These wait for another thread of the pool that the one-thread executor blocks: a deadlock.
_WAITING_OPS = ("If", "Case", "Call", "For", "Iterator", "Dataset", "Queue", "Py", "Collective")
# Ops that keep state or Python objects of their own, which another model must not inherit.
_PRIVATE_OPS = ("Random", "TruncatedNormal", "Multinomial", "Parameterized", "PyFunc", "EagerPy")


@dataclass
class Graph:
    """A traced loop, and how to find its captured inputs in another model."""

    function: Any
    places: list[int | None]
    """For each captured input, its place among a model's resources, or `None` for a constant."""
    options: context.FunctionCallOptions | None
    pinned_bytes: int
    shareable: bool
    steps_per_call: int = 4


class Bound:
    """A graph with one model's variables."""

    def __init__(self, graph: Graph, resources: list[tf.Tensor]) -> None:
        self.graph = graph
        own = zip(graph.places, graph.function.captured_inputs, strict=True)
        self._captures = [tensor if place is None else resources[place] for place, tensor in own]

    def __call__(self, arrays: list[np.ndarray], batch_size: tf.Tensor, first: bool) -> Any:
        inputs = [*map(tf.constant, arrays), batch_size, tf.constant(first)]
        with _run_as(self.graph):
            outputs = self.graph.function._call_flat(inputs, self._captures)
        return tf.nest.map_structure(lambda tensor: tensor.numpy(), outputs)


@contextmanager
def _run_as(graph: Graph) -> Iterator[None]:
    """Set, for this thread alone, how TensorFlow runs a function."""
    eager = context.context()
    usual = eager.function_call_options
    eager.function_call_options = graph.options or usual
    try:
        yield
    finally:
        eager.function_call_options = usual


class _Garbage:
    """Models and graphs are reference cycles, and Python's collector cannot see their size."""

    def __init__(self) -> None:
        self._n_bytes = 0

    def add(self, n_bytes: int) -> None:
        """Note something that will soon be dropped."""
        self._n_bytes += n_bytes
        if self._n_bytes > _MOST_GARBAGE_BYTES:
            self._n_bytes = 0
            gc.collect()
            context.context().clear_kernel_cache()  # it keeps a kernel for every shape ever seen


_garbage = _Garbage()
_cache: OrderedDict[Hashable, Graph] = OrderedDict()
_cache_lock = threading.Lock()


def bind(model: keras.Model, kind: Kind, rows: Rows) -> Bound:
    """Give the loop of `model`'s train, test or predict step over data such as `rows`."""
    structure, resources = _read(model, kind)
    if kind == "train":
        _garbage.add(_BYTES_PER_MODEL + 12 * sum(math.prod(w.shape) for w in model.weights))
    key = kind, structure, tuple(rows.specs), repr(rows.nest([0] * len(rows.specs)))
    with _cache_lock:
        if (graph := _cache.get(key)) is not None:
            _cache.move_to_end(key)
            return Bound(graph, resources)
    _garbage.add(_BYTES_PER_GRAPH)
    graph = _trace(model, kind, rows, resources)
    if structure is not None and graph.shareable:
        with _cache_lock:
            _cache[key] = graph
            while len(_cache) > _MOST_GRAPHS or (
                len(_cache) > 3
                and sum(g.pinned_bytes for g in _cache.values()) > _MOST_PINNED_BYTES
            ):
                _cache.popitem(last=False)
    return Bound(graph, resources)


def release() -> None:
    """Free the graphs, and with them the models that they were traced with."""
    with _cache_lock:
        _cache.clear()


def _read(model: keras.Model, kind: Kind) -> tuple[str | None, list[tf.Tensor]]:
    """Digest all that tracing can see, and list the handles of the state that it cannot."""
    resources: list[tf.Tensor] = []

    def variable(found: tf.Variable) -> list[Any]:
        resources.append(found.handle)
        return [f"{found.shape} {found.dtype.name} {found.trainable}"]

    def table(found: Any) -> list[Any]:
        resources.append(found.resource_handle)
        return [found.key_dtype.name, found.value_dtype.name, found._default_value]

    special: dict[type, Reader] = {tf.Variable: variable, **dict.fromkeys(TABLES, table)}
    if kind == "predict":
        special |= dict.fromkeys((keras.Optimizer, keras.Metric, keras.Loss), lambda unused: [])
    config = keras.config.floatx(), keras.config.epsilon(), tf.config.optimizer.get_jit()
    try:
        return fingerprint((model, global_seed_generator(), config), special), resources
    except Opaque:
        return None, []


def _trace(model: keras.Model, kind: Kind, rows: Rows, resources: list[tf.Tensor]) -> Graph:
    step = getattr(model, f"{kind}_step")
    if model.jit_compile:
        step = tf.function(step, jit_compile=True, autograph=False)

    def over_batches(*inputs: tf.Tensor) -> Any:
        *arrays, size, first = inputs
        n_batches = (tf.shape(arrays[0])[0] + size - 1) // size

        def run_batch(index: tf.Tensor) -> Any:
            start = index * size
            return step(rows.nest([array[start : start + size] for array in arrays]))

        if kind == "predict":
            return _predictions(run_batch, n_batches)
        return _logs(model, kind, run_batch, n_batches, first)

    specs = [*rows.specs, tf.TensorSpec((), tf.int32), tf.TensorSpec((), tf.bool)]
    is_light = _is_light(model)
    for executor in (_ONE_THREAD, None) if is_light and kind != "predict" else (None,):
        with tf.experimental.function_executor_type(executor):
            function = tf.function(over_batches, autograph=False).get_concrete_function(*specs)
        ops = _ops(function)
        if not any(word in op for op in ops for word in _WAITING_OPS):
            break
    place_of = {id(handle): place for place, handle in enumerate(resources)}
    places = [place_of.get(id(tensor)) for tensor in function.captured_inputs]
    pinned = sum(4 * (v.shape.num_elements() or 0) for v in function.graph.variables)
    loose = (t for t, place in zip(function.captured_inputs, places, strict=True) if place is None)
    is_private = any(tensor.dtype in (tf.resource, tf.variant) for tensor in loose) or any(
        op.startswith(_PRIVATE_OPS) for op in ops
    )
    options = _unoptimised(executor) if is_light and (executor or kind == "predict") else None
    return Graph(function, places, options, pinned, shareable=not is_private)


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
    size = sum(int(np.prod(w.shape)) for w in weights if "embeddings" not in w.name)
    if size > _MOST_WEIGHTS_FOR_ONE_THREAD or any(w.ndim > 2 for w in weights):
        return False
    return not (model.jit_compile or has_accelerator())


def _unoptimised(executor: str | None) -> context.FunctionCallOptions:
    """Rewriting a light graph takes longer than a whole fit, and makes it no faster."""
    config = context.context().config
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return context.FunctionCallOptions(executor, config)


def _ops(function: Any) -> set[str]:
    definition = function.graph.as_graph_def()
    bodies = [definition.node, *(function.node_def for function in definition.library.function)]
    return {node.op for body in bodies for node in body}


def has_accelerator() -> bool:
    return any(device.device_type != "CPU" for device in tf.config.get_visible_devices())


def overrides(model: keras.Model, *methods: str) -> bool:
    """Say whether the user has replaced any of these methods of `keras.Model`."""
    homes = [getattr(model, name).__module__ for name in methods]
    return not all(home.startswith(("keras.", "skhpo.")) for home in homes)
