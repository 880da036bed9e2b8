"""Teach `skhpo.pickling` and `skhpo.fingerprint` to read Keras objects by their attributes.

Keras's own way goes through `get_config`, which loses the globals of a `Lambda` and needs every
custom class to be registered. All knowledge of Keras's private attributes for that is here.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf
from keras.src.ops.function import Function, make_node_key
from keras.src.ops.node import Node
from keras.src.saving.keras_saveable import KerasSaveable
from keras.src.utils import tracking
from keras.src.utils.backend_utils import DynamicBackend
from tensorflow.python.distribute.distribute_lib import _DefaultDistributionStrategy
from tensorflow.python.framework.ops import EagerTensor, SymbolicTensor
from tensorflow.python.ops.lookup_ops import MutableHashTable, StaticHashTable
from tensorflow.python.trackable.data_structures import ListWrapper, _DictWrapper

from skhpo import fingerprint, pickling

STATEFUL = (KerasSaveable, keras.Variable, keras.random.SeedGenerator, tracking.Tracker)
TABLES = (StaticHashTable, MutableHashTable)

# Caches of one model in one process.
_TRANSIENT = ("train_function", "test_function", "predict_function", "_eval_epoch_iterator")
# Names, ids, traces of past calls, and second copies of what other attributes say.
_BOOKKEEPING = {
    *_TRANSIENT,
    *("_path", "_parent_path", "_name", "_tracker", "_tracked", "_lock", "_auto_config", "build"),
    *("_inbound_nodes", "_outbound_nodes", "_nodes", "_operations_by_depth", "_keras_history"),
    *("_call_signature", "call_signature_parameters", "_build_shapes_dict", "_called", "history"),
    *("_compile_config", "_compiled_trainable_state", "output_names", "_resolved_output_names"),
    *("stop_training", "stop_evaluating", "stop_predicting", "_losses", "_loss_ids"),
    *("_trainable_variables_indices", "_saved_model_inputs_spec", "_saved_model_arg_spec"),
}


def _state(obj: Any) -> dict[str, Any]:
    return vars(obj) | {name: None for name in _TRANSIENT if name in vars(obj)}


def _layer_state(layer: keras.Layer) -> dict[str, Any]:
    return _state(layer) | {"_losses": [], "_loss_ids": set()}


def _leave(obj: Any, rebuilt: Sequence[Any]) -> None:
    pass


def _mend_tracker(tracker: tracking.Tracker, rebuilt: Sequence[Any]) -> None:
    tracker.stored_ids = {name: set(map(id, store)) for name, (_, store) in tracker.config.items()}


def _mend_graph(graph: Function, rebuilt: Sequence[Any]) -> None:
    vars(graph)["_nodes"] = {
        make_node_key(node.operation, node.operation._inbound_nodes.index(node))
        for nodes in graph._nodes_by_depth.values()
        for node in nodes
    }


def _mend_optimizer(optimizer: keras.Optimizer, rebuilt: Sequence[Any]) -> None:
    """An optimizer files its slots under ids that the copied variables no longer have."""
    values = [v._value for v in rebuilt if isinstance(v, keras.Variable)]
    ids = {v.copied_from: v._unique_id for v in values if hasattr(v, "copied_from")}
    for name, held in vars(optimizer).items():
        if type(held) in (dict, set, tracking.TrackedDict, tracking.TrackedSet) and any(
            isinstance(key, str) and key in ids for key in held
        ):
            vars(optimizer)[name] = (
                {ids.get(key, key): value for key, value in held.items()}
                if isinstance(held, dict)
                else {ids.get(key, key) for key in held}
            )


def _variable(value: Any, trainable: bool, name: str, former_id: str) -> tf.Variable:
    variable = tf.Variable(value, trainable=trainable, name=name.partition(":")[0])
    variable.copied_from = former_id
    return variable


def _tracked(cls: type, items: Any, tracker: tracking.Tracker | None) -> Any:
    container = cls(items)
    container.tracker = tracker
    return container


def _table(mutable: bool, keys: tf.Tensor, values: tf.Tensor, default: tf.Tensor) -> Any:
    if not mutable:
        return StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)
    table = MutableHashTable(keys.dtype, values.dtype, default)
    table.insert(keys, values)
    return table


def _reduce_table(table: Any) -> Any:
    if isinstance(table, MutableHashTable):
        return _table, (True, *table.export(), table._default_value)
    return _table, (False, *table.export(), table.default_value)


pickling.recipes.update(
    {
        **dict.fromkeys((*STATEFUL, Node, keras.KerasTensor), pickling.Recipe(_state, _leave)),
        keras.Layer: pickling.Recipe(_layer_state, _leave),
        Function: pickling.Recipe(_layer_state, _mend_graph),
        keras.Optimizer: pickling.Recipe(_state, _mend_optimizer),
        tracking.Tracker: pickling.Recipe(_state, _mend_tracker),
        keras.callbacks.Callback: pickling.Recipe(lambda c: vars(c) | {"_model": None}, _leave),
    }
)
pickling.reducers.update(
    {
        tf.Variable: lambda v: (_variable, (v.read_value(), v.trainable, v.name, v._unique_id)),
        tracking.TrackedList: lambda c: (_tracked, (type(c), list(c), c.tracker)),
        tracking.TrackedSet: lambda c: (_tracked, (type(c), set(c), c.tracker)),
        tracking.TrackedDict: lambda c: (_tracked, (type(c), dict(c), c.tracker)),
        tracking.TrackedOrderedDict: lambda c: (_tracked, (type(c), dict(c), c.tracker)),
        ListWrapper: lambda wrapped: (list, (list(wrapped),)),
        _DictWrapper: lambda wrapped: (dict, (list(wrapped.items()),)),
        EagerTensor: lambda tensor: (tf.constant, (tensor.numpy(), tensor.dtype)),
        SymbolicTensor: lambda tensor: (type(None), ()),  # left on a layer by an old trace
        DynamicBackend: lambda backend: (DynamicBackend, ()),
        _DefaultDistributionStrategy: lambda strategy: (tf.distribute.get_strategy, ()),
        **dict.fromkeys(TABLES, _reduce_table),
    }
)


def attributes(obj: Any, *also_left_out: str) -> list[Any]:
    """List the class of `obj`, and the names and values of the attributes that matter."""
    plain = []
    others: list[Any] = []
    for name, value in vars(obj).items():
        if name not in _BOOKKEEPING and name not in also_left_out and name[:6] != "_self_":
            if value is None or type(value) in (bool, int, float, str):
                plain.append((name, value))
            else:
                others += name, value
    # One string for all the plain values: a layer has dozens, and this runs for every fit.
    return [type(obj), repr(plain), *others]


def _read_nameless(obj: Any) -> list[Any]:
    return attributes(obj, "name")


def _read_optimizer(optimizer: keras.Optimizer) -> list[Any]:
    decayed = list(getattr(optimizer, "_weight_decay_by_var_key", {}).values())
    by_id = ["_weight_decay_by_var_key", *["_exclude_from_weight_decay"] * optimizer.built]
    return [*attributes(optimizer, "name", *by_id), decayed]


def _read_table(table: Any) -> list[Any]:
    keys, values = (tensor.numpy() for tensor in table.export())
    return [keys[keys.argsort()], values[keys.argsort()]]


fingerprint.readers.update(
    {
        **dict.fromkeys(
            (KerasSaveable, keras.random.SeedGenerator, keras.KerasTensor, keras.InputSpec, Node),
            _read_nameless,
        ),
        keras.Metric: attributes,  # its name is the key of its log
        keras.Optimizer: _read_optimizer,
        keras.Variable: attributes,
        keras.callbacks.Callback: lambda callback: attributes(callback, "_model"),
        tf.Variable: lambda variable: [variable.trainable, variable.read_value()],
        EagerTensor: lambda tensor: [tensor.numpy()],
        SymbolicTensor: lambda tensor: [],
        tracking.TrackedList: list,
        ListWrapper: list,
        tracking.TrackedSet: lambda tracked: [set(tracked)],
        **dict.fromkeys(
            (tracking.TrackedDict, tracking.TrackedOrderedDict, _DictWrapper),
            lambda tracked: list(tracked.items()),
        ),
        DynamicBackend: lambda backend: [],
        _DefaultDistributionStrategy: lambda strategy: [],
        tf.types.experimental.PolymorphicFunction: lambda traced: [traced.python_function],
        **dict.fromkeys(TABLES, _read_table),
    }
)
