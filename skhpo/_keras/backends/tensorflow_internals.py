"""Every private name of TensorFlow's that is used, and how its objects are copied and read."""

from __future__ import annotations

import copy
import functools
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework.ops import EagerTensor, SymbolicTensor
from tensorflow.python.ops.lookup_ops import MutableHashTable, StaticHashTable
from tensorflow.python.trackable.data_structures import ListWrapper, _DictWrapper

from skhpo import fingerprint, pickling

TABLES = (StaticHashTable, MutableHashTable)
LEAVES = (tf.Variable, tf.Tensor, *TABLES)


class TensorLike(tf.__internal__.types.Tensor):
    """Passes for a scalar tensor, and reads `variable` for its value."""

    def __init__(self, variable: tf.Variable) -> None:
        self.variable, self.get_shape = variable, variable.get_shape

    @property
    def dtype(self) -> tf.DType:
        return self.variable.dtype

    def __tf_tensor__(self, dtype: Any = None, name: Any = None) -> tf.Tensor:
        return tf.convert_to_tensor(self.variable, dtype, name=name)


class GraphRunner:
    """What the fast trainer needs of TensorFlow. Making one fails if it no longer has that."""

    def __init__(self) -> None:
        self._call = import_module("tensorflow.python.eager.function").ConcreteFunction._call_flat
        self._op_def = import_module("tensorflow.python.framework.op_def_registry").get
        self._options = context.FunctionCallOptions
        self._usual = context.context().function_call_options

    def is_stateful(self, op: str) -> bool:
        return bool(getattr(self._op_def(op), "is_stateful", False))

    def without_rewriting(self, executor: str | None) -> Any:
        """Give options under which a graph runs as it was traced."""
        config = context.context().config
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        return self._options(executor, config)

    def call(self, function: Any, inputs: list[Any], captures: list[Any], options: Any) -> Any:
        """Run a graph on other captured inputs than its own, with options for this thread alone."""
        eager = context.context()
        usual = eager.function_call_options
        eager.function_call_options = options or usual
        try:
            return self._call(function, inputs, captures)
        finally:
            eager.function_call_options = usual


def clear_kernels() -> None:
    """TensorFlow keeps a kernel for every shape that it has seen, and random ops' counters."""
    context.context().clear_kernel_cache()


def seed_swapper(seed: int) -> Callable[[], None]:
    """Give a function that exchanges the global seed with one of its own, at each call."""
    # Not tf.random.set_seed, which throws away every compiled graph in the process.
    own = random.Random(seed)
    held: list[Any] = [seed, own]
    unused = own.getstate()

    def swap() -> None:
        eager = context.context()
        held[:], (eager._seed, eager._rng) = [eager._seed, getattr(eager, "_rng", None)], held[:]
        if held[1] is own and own.getstate() != unused:
            clear_kernels()

    return swap


def keep_variable(variable: Any) -> Callable[[], None]:
    """Give a function that puts back a variable's value, and whether it gets gradients."""
    value, trainable = variable.read_value(), variable.trainable

    def restore() -> None:
        variable.assign(value)
        variable._trainable = trainable

    return restore


@contextmanager
def declared_as(variable: Any, shape: tuple[int | None, ...]) -> Iterator[None]:
    """Have traces see less of a variable's shape. Its value keeps the whole."""
    usual = variable._shape, variable.handle._handle_data
    variable._shape, variable.handle._handle_data = tf.TensorShape(shape), copy.deepcopy(usual[1])
    variable.handle._handle_data.shape_and_type[0].shape.CopyFrom(variable._shape.as_proto())
    try:
        yield
    finally:
        variable._shape, variable.handle._handle_data = usual


def forget_traces() -> None:
    """TensorFlow counts the traces of all models together, and would warn at the user's next."""
    module = import_module("tensorflow.python.eager.polymorphic_function.polymorphic_function")
    module._frequent_tracing_detector_manager._detectors.clear()


def default_of(table: Any) -> tf.Tensor:
    return table._default_value


def _reduce_variable(variable: tf.Variable) -> Any:
    options = {name: getattr(variable, name) for name in ("trainable", "aggregation")}
    options |= {
        "name": variable.name.partition(":")[0],
        "synchronization": variable.synchronization,
    }
    return functools.partial(tf.Variable, **options), (variable.read_value(),)


class _NoEntries(tf.lookup.KeyValueTensorInitializer):
    """TensorFlow cannot fill a table with nothing, so an unadapted layer's stays uninitialized."""

    def initialize(self, table: Any) -> None:
        pass


def _entries(table: Any) -> tuple[tf.Tensor, tf.Tensor]:
    if isinstance(table, MutableHashTable) or int(table.size()):
        return table.export()
    return tf.zeros([0], table.key_dtype), tf.zeros([0], table.value_dtype)


def _table(mutable: bool, keys: tf.Tensor, values: tf.Tensor, default: tf.Tensor) -> Any:
    if not mutable:
        kind = tf.lookup.KeyValueTensorInitializer if len(keys) else _NoEntries
        return StaticHashTable(kind(keys, values), default)
    table = MutableHashTable(keys.dtype, values.dtype, default)
    table.insert(keys, values)
    return table


def _reduce_table(table: Any) -> Any:
    return _table, (isinstance(table, MutableHashTable), *_entries(table), default_of(table))


def _read_table(table: Any) -> list[Any]:
    keys, values = (tensor.numpy() for tensor in _entries(table))
    return [keys[keys.argsort()], values[keys.argsort()]]


_STRATEGY = next(c for c in tf.distribute.Strategy.__mro__ if c.__name__ == "StrategyBase")
pickling.reducers.update(
    {
        tf.Variable: _reduce_variable,
        ListWrapper: lambda wrapped: (list, (list(wrapped),)),
        _DictWrapper: lambda wrapped: (dict, (list(wrapped.items()),)),
        EagerTensor: lambda tensor: (tf.constant, (tensor.numpy(), tensor.dtype)),
        SymbolicTensor: lambda tensor: (type(None), ()),  # left on a layer by an old trace
        # A strategy stands for devices, so a copy gets the one under which it is made.
        _STRATEGY: lambda strategy: (tf.distribute.get_strategy, ()),
        **dict.fromkeys(TABLES, _reduce_table),
    }
)
fingerprint.readers.update(
    {
        tf.Variable: lambda variable: [variable.trainable, variable.read_value()],
        EagerTensor: lambda tensor: [tensor.numpy()],
        SymbolicTensor: lambda tensor: [],
        ListWrapper: list,
        _DictWrapper: lambda wrapped: list(wrapped.items()),
        _STRATEGY: lambda strategy: [strategy.num_replicas_in_sync],
        tf.types.experimental.PolymorphicFunction: lambda traced: [traced.python_function],
        **dict.fromkeys(TABLES, _read_table),
    }
)
