"""Every private name of Keras's that is used.

The second half teaches `skhpo.pickling` and `skhpo.fingerprint` to read Keras objects by their
attributes. Keras's own way goes through `get_config`, which loses the globals of a `Lambda` and
needs every custom class to be registered.
"""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import keras
import numpy as np
from keras.src import backend
from keras.src.backend.common import global_state, masking
from keras.src.initializers.random_initializers import RandomInitializer
from keras.src.layers.preprocessing.index_lookup import IndexLookup
from keras.src.losses.losses import LossFunctionWrapper
from keras.src.ops.function import Function, make_node_key
from keras.src.ops.node import Node
from keras.src.random import seed_generator
from keras.src.saving.keras_saveable import KerasSaveable
from keras.src.trainers.compile_utils import CompileLoss, get_metric
from keras.src.utils import tracking
from keras.src.utils.backend_utils import DynamicBackend
from keras.src.utils.naming import auto_name, to_snake_case
from keras.src.utils.rng_utils import GLOBAL_RANDOM_SEED

from skhpo import fingerprint, pickling

__all__ = ["GLOBAL_RANDOM_SEED", "CompileLoss", "IndexLookup", "LossFunctionWrapper"]
__all__ += ["RandomInitializer"]
__all__ += ["auto_name", "get_metric", "to_snake_case"]

STATEFUL = (KerasSaveable, keras.Variable, keras.random.SeedGenerator, tracking.Tracker)
SEED_ATTRIBUTES = seed_generator.GLOBAL_SEED_GENERATOR, GLOBAL_RANDOM_SEED
THREAD_SETTINGS = "dtype_policy", "custom_objects_scope_dict", "safe_mode_saving", "flash_attention"

thread_attribute = global_state.get_global_attribute
set_thread_attribute = global_state.set_global_attribute
global_seed_generator = seed_generator.global_seed_generator
draw_seed = seed_generator.make_default_seed
trace_only = backend.compute_output_spec


def draw_seeds_from(source: Any) -> None:
    """Replace the module `random` as the source of the seeds of initializers and dropout."""
    seed_generator.python_random = source


def name_counts() -> dict[str, int]:
    """Give this thread's counters behind names such as ``dense_3``."""
    return thread_attribute("object_name_uids", default=defaultdict(int), set_to_default=True)


def reseed(value: Any) -> Any:
    """Give an unseeded initializer or seed generator a new seed; the first is copied for that."""
    if isinstance(value, keras.random.SeedGenerator) and value._initial_seed is None:
        value.state.assign([draw_seed(), 0])
    elif isinstance(value, RandomInitializer) and value._init_seed is None:
        value = pickling.deep_copy(value)
        value.seed = draw_seed()
    return value


@contextmanager
def counted_as_seeded(model: keras.Model) -> Iterator[None]:
    """On PyTorch, dropout uses its layer's own generator only if that was given a seed."""
    generators = [g for layer in all_layers(model) for g in layer._seed_generators]
    unseeded = [g for g in generators if g._initial_seed is None]
    for generator in unseeded:
        generator._initial_seed = 0  # the stream is in its state, which stays as it is
    try:
        yield
    finally:
        for generator in unseeded:
            generator._initial_seed = None


def all_layers(layer: keras.Layer) -> list[keras.Layer]:
    """List `layer` and every layer within it."""
    return layer._flatten_layers()


def stack_of(model: keras.Sequential) -> list[keras.Layer]:
    """List a model's layers with its `Input`, if it has one."""
    return list(model._layers)


def build_stack(model: keras.Sequential, shape: tuple[int | None, ...]) -> None:
    """Build a model that has no `Input`, or leave it as it was for a call to explain why not."""
    layers = stack_of(model)
    try:
        model.build(shape)
    except (ValueError, TypeError):
        model._layers = layers


def graph_of(model: keras.Model) -> tuple[Any, Any] | None:
    """Give the nested symbolic inputs and outputs of a Functional or built Sequential model."""
    graph = getattr(model, "_functional", None) or model
    return (graph._inputs_struct, graph._outputs_struct) if isinstance(graph, Function) else None


def calls_of(layer: keras.Layer) -> list[tuple[Sequence[Any], Sequence[Any]]]:
    """Give the symbolic inputs and outputs of each call of a layer."""
    return [(node.input_tensors, node.outputs) for node in layer._inbound_nodes]


def origin_of(tensor: Any) -> tuple[Any, Sequence[Any]] | None:
    """Give the operation that made a symbolic tensor, and that call's inputs."""
    if not hasattr(tensor, "_keras_history"):
        return None
    operation, node, _ = tensor._keras_history
    return operation, operation._inbound_nodes[node].input_tensors


def keep_arguments(model: keras.Model, args: Any, kwargs: Any) -> None:
    """Make a subclassed model save with these constructor arguments, not with its defaults."""
    if config := keras.Operation.__new__(type(model), *args, **kwargs)._auto_config:
        vars(model)["_auto_config"] = config


def compile_arguments(model: keras.Model) -> dict[str, Any]:
    return dict(model._compile_config.config)


def rate_of(optimizer: Any) -> Any:
    """Give the variable or the schedule behind an optimizer's learning rate."""
    return getattr(optimizer, "_learning_rate", None)


def optimizer_config(optimizer: keras.Optimizer) -> dict[str, Any]:
    """Give an optimizer's arguments. A schedule is left as it is: it may have no `get_config`."""
    rate, vars(optimizer)["_learning_rate"] = optimizer._learning_rate, None
    config = optimizer.get_config() | {"learning_rate": rate}
    vars(optimizer)["_learning_rate"] = rate
    return config


def decay_exclusions(optimizer: keras.Optimizer) -> dict[str, Any]:
    return {k: v for k, v in vars(optimizer).items() if k.startswith("_exclude_from_weight")}


def wrapped_function(measure: Any) -> tuple[Any, dict[str, Any]]:
    """Give the function inside a loss or a metric, if there is one, and its arguments."""
    function = getattr(measure, "fn", None) or getattr(measure, "_fn", None)
    return function, getattr(measure, "_fn_kwargs", {})


def direction_of(metric: Any) -> str | None:
    return getattr(metric, "_direction", None)


def weight_penalties(model: keras.Model) -> float:
    return sum(float(keras.ops.convert_to_numpy(p)) for p in model._get_regularization_losses())


def call_for_inference(model: keras.Model, x: Any) -> Any:
    """Call the model as its stock `test_step` does."""
    return model(x, training=False) if model._call_has_training_arg else model(x)


def attachments(output: Any) -> dict[str, Any]:
    """Give the mask and the logits that an output carries for losses and metrics to use."""
    found = {
        "mask": masking.get_keras_mask(output),
        "logits": getattr(output, "_keras_logits", None),
    }
    return {name: value for name, value in found.items() if value is not None}


def attach(values: Any, mask: Any = None, logits: Any = None) -> Any:
    """Undo `attachments`, on a tensor that is made of `values`."""
    output = keras.ops.convert_to_tensor(values)
    if mask is not None:
        masking.set_keras_mask(output, keras.ops.convert_to_tensor(mask))
    if logits is not None:
        output._keras_logits = keras.ops.convert_to_tensor(logits)
    return output


def lookup_of(layer: keras.Layer) -> Any:
    """Give the layer that holds the vocabulary of `layer`, or `None` if it has none."""
    inner = getattr(layer, "_lookup_layer", layer)
    return inner if isinstance(inner, IndexLookup) else None


def lacks_vocabulary(lookup: Any) -> bool:
    return not lookup._has_input_vocabulary and int(lookup.lookup_table.size()) == 0


def is_adapted(features: keras.utils.FeatureSpace) -> bool:
    return bool(features._is_adapted)


def mark_adapted(features: keras.utils.FeatureSpace) -> None:
    features._is_adapted = True


class TrainerState:
    """What the fast trainer needs of a model. Making one fails if Keras no longer has it."""

    def __init__(self, model: keras.Model) -> None:
        self.is_distributed = model._distribute_strategy is not None
        self.metrics, self.loss = model._compile_metrics, model._compile_loss
        self.initial_epoch: int | None = model._initial_epoch
        self.validates: Callable[[int, Any], bool] = model._should_eval
        self.epoch_logs: Callable[[Any], Any] = model._get_metrics_result_or_logs
        self.epoch_iterator = import_module("keras.src.backend.tensorflow.trainer").TFEpochIterator
        adapters = import_module("keras.src.trainers.data_adapters.array_data_adapter")
        self._shuffle = adapters.ArrayDataAdapter(np.zeros(1))._tf_shuffle

    def shuffled(self, n_rows: int) -> np.ndarray:
        """Give the order in which `keras.fit` takes shuffled rows, the same in every epoch."""
        return self._shuffle(np.arange(n_rows, dtype=np.int64)).numpy()

    def has_unbuilt_metric(self) -> bool:
        """Say whether some compiled metric makes its variables only as it is first updated."""
        return not all(getattr(m, "_built", m.variables) for m in self.metrics.metrics)


def value_of(variable: keras.Variable) -> Any:
    """Give the back end's own variable, or `None` while it has not been made."""
    return variable._value


@contextmanager
def declared_as(variable: keras.Variable, shape: tuple[int | None, ...]) -> Iterator[None]:
    usual, variable._shape = variable._shape, shape
    try:
        yield
    finally:
        variable._shape = usual


def tracked_containers(obj: Any) -> tuple[Any, list[Any]]:
    """Give the tracker of an object's layers and variables, and the lists and sets in it."""
    if (tracker := vars(obj).get("_tracker")) is None:
        return None, []
    return tracker, [*tracker.stored_ids.values(), *(store for _, store in tracker.config.values())]


# Caches of one model in one process.
_TRANSIENT = ("train_function", "test_function", "predict_function", "_eval_epoch_iterator")
# Ids, traces of past calls, and second copies of what other attributes say, by who keeps them.
_BOOKKEEPING: dict[type, tuple[str, ...]] = {
    keras.Operation: ("_inbound_nodes", "_outbound_nodes", "_auto_config", "_lock"),
    keras.Layer: (
        *("_path", "_parent_path", "_tracker", "_tracked", "build", "_call_signature", "_called"),
        *("call_signature_parameters", "_build_shapes_dict", "_losses", "_loss_ids"),
        *("_saved_model_inputs_spec", "_saved_model_arg_spec"),
    ),
    keras.Model: (
        *_TRANSIENT,
        *("history", "_compile_config", "_compiled_trainable_state"),
        *("stop_training", "stop_evaluating", "stop_predicting"),
    ),
    Function: ("_nodes", "_operations_by_depth", "output_names"),
    keras.Optimizer: ("_tracker", "_trainable_variables_indices", "_weight_decay_by_var_key"),
    keras.Metric: ("_tracker",),
    keras.Variable: ("_path", "_former_keys", "_trained_on"),
    keras.KerasTensor: ("_keras_history", "name"),
    keras.callbacks.Callback: ("_model",),
    CompileLoss: ("_tracker", "output_names"),
    import_module(CompileLoss.__module__).CompileMetrics: (
        "output_names",
        "_resolved_output_names",
    ),
}
_PLAIN = (type(None), bool, int, float, str)


def is_stock(cls: type) -> bool:
    """Say whether a class is Keras's own, and not a subclass of one."""
    return cls.__module__.startswith("keras.")


def automatic_number(obj: Any) -> int | None:
    """Give the number in a name that Keras has made up, such as ``dense_3``."""
    match = _automatic_name(type(obj).__name__).fullmatch(str(vars(obj).get("name")))
    return int(match[1] or 0) if match else None


@functools.cache
def _automatic_name(class_name: str) -> re.Pattern[str]:
    # Bidirectional puts a direction before the names of its two copies of a layer.
    return re.compile(rf"(?:forward_|backward_)?{re.escape(to_snake_case(class_name))}(?:_(\d+))?")


@functools.cache
def _bookkeeping(cls: type) -> frozenset[str]:
    return frozenset(
        n for base, names in _BOOKKEEPING.items() if issubclass(cls, base) for n in names
    )


def _attributes(obj: Any, *also_left_out: str) -> list[Any]:
    """List the class of `obj`, and the names and values of the attributes that matter."""
    cls: type = type(obj)
    skipped, plain, is_own = _bookkeeping(cls), [], not is_stock(cls)
    others: list[Any] = []
    for name, value in vars(obj).items():
        if name in skipped or name.startswith("_self_"):
            # Keras keeps no number under these names, so one that is there is the user's.
            if not (is_own and type(value) in (int, float) and name[:6] != "_self_"):
                continue
        elif name in also_left_out:
            continue
        if type(value) in _PLAIN:
            plain.append((name, value))
        else:
            others += name, value
    # One string for all the plain values: a layer has dozens, and this runs for every fit.
    return [type(obj), repr(plain), *others]


def read_without(obj: Any, *left_out: str) -> list[Any]:
    """A name that Keras has made up differs from one build to the next, and says nothing."""
    return _attributes(obj, *left_out, *["name"] * (automatic_number(obj) is not None))


def _read_optimizer(optimizer: keras.Optimizer) -> list[Any]:
    decayed = list(getattr(optimizer, "_weight_decay_by_var_key", {}).values())
    return [*read_without(optimizer, *["_exclude_from_weight_decay"] * optimizer.built), decayed]


def _read_variable(variable: keras.Variable, *left_out: str) -> list[Any]:
    is_automatic = re.fullmatch(r"variable(_\d+)?", variable.name) or "_" in variable.name
    return _attributes(variable, *left_out, *["_name"] * bool(is_automatic))


def _read_initializer(initializer: RandomInitializer) -> list[Any]:
    """Each fit draws anew a seed that the user has not set."""
    return _attributes(initializer, *["seed"] * (initializer._init_seed is None))


WITHOUT_WIDTHS: dict[type, fingerprint.Reader] = {
    keras.layers.Dense: lambda layer: read_without(layer, "units", "kernel_shape"),
    keras.KerasTensor: lambda tensor: read_without(tensor, "_shape"),
    keras.InputSpec: lambda spec: _attributes(spec, "name", "axes"),
    keras.Variable: lambda variable: _read_variable(variable, "_shape"),
}
"""Readers that leave out each place where Keras notes a layer's width, but does not compute."""


def _state(obj: Any) -> dict[str, Any]:
    return vars(obj) | {name: None for name in _TRANSIENT if name in vars(obj)}


def _layer_state(layer: keras.Layer) -> dict[str, Any]:
    return _state(layer) | {"_losses": [], "_loss_ids": set()}


def _leave(obj: Any, rebuilt: Sequence[Any]) -> None:
    pass


def _relink_tracker(tracker: tracking.Tracker, rebuilt: Sequence[Any]) -> None:
    tracker.stored_ids = {name: set(map(id, store)) for name, (_, store) in tracker.config.items()}


def _relink_graph(graph: Function, rebuilt: Sequence[Any]) -> None:
    vars(graph)["_nodes"] = {
        make_node_key(node.operation, node.operation._inbound_nodes.index(node))
        for nodes in graph._nodes_by_depth.values()
        for node in nodes
    }


def _keys(variable: keras.Variable) -> Iterator[Any]:
    """Yield the keys under which an optimizer may have filed a variable."""
    value = variable._value
    yield id(variable)
    yield getattr(value, "_unique_id", None)
    yield getattr(value, "_shared_name", None)


def _variable_state(variable: keras.Variable) -> dict[str, Any]:
    return vars(variable) | {"_former_keys": list(_keys(variable))}


def _relink_optimizer(optimizer: keras.Optimizer, rebuilt: Sequence[Any]) -> None:
    """An optimizer files its slots under keys that the copied variables no longer have."""
    variables = (v for v in rebuilt if isinstance(v, keras.Variable))
    pairs = (pair for v in variables for pair in zip(v._former_keys, _keys(v), strict=True))
    keys = {old: new for old, new in pairs if old is not None}
    for name, held in vars(optimizer).items():
        is_table = type(held) in (dict, set, tracking.TrackedDict, tracking.TrackedSet)
        if is_table and not keys.keys().isdisjoint(held):
            vars(optimizer)[name] = (
                {keys.get(key, key): value for key, value in held.items()}
                if isinstance(held, dict)
                else {keys.get(key, key) for key in held}
            )


def _tracked(cls: type, items: Any, tracker: tracking.Tracker | None) -> Any:
    container = cls(items)
    container.tracker = tracker
    return container


_TRACKED_DICTS = tracking.TrackedDict, tracking.TrackedOrderedDict
pickling.recipes.update(
    {
        **dict.fromkeys((*STATEFUL, Node, keras.KerasTensor), pickling.Recipe(_state, _leave)),
        keras.Variable: pickling.Recipe(_variable_state, _leave),
        keras.Layer: pickling.Recipe(_layer_state, _leave),
        Function: pickling.Recipe(_layer_state, _relink_graph),
        keras.Optimizer: pickling.Recipe(_state, _relink_optimizer),
        tracking.Tracker: pickling.Recipe(_state, _relink_tracker),
        keras.callbacks.Callback: pickling.Recipe(lambda c: vars(c) | {"_model": None}, _leave),
    }
)
pickling.reducers.update(
    {
        tracking.TrackedList: lambda c: (_tracked, (type(c), list(c), c.tracker)),
        tracking.TrackedSet: lambda c: (_tracked, (type(c), set(c), c.tracker)),
        **dict.fromkeys(_TRACKED_DICTS, lambda c: (_tracked, (type(c), dict(c), c.tracker))),
        DynamicBackend: lambda unused: (DynamicBackend, ()),
    }
)
fingerprint.readers.update(
    {
        **dict.fromkeys(
            (KerasSaveable, keras.random.SeedGenerator, keras.KerasTensor, Node), read_without
        ),
        keras.InputSpec: lambda spec: _attributes(spec, "name"),
        keras.Metric: _attributes,  # its name is the key of its log
        # Its name is the last layer's, which Keras numbers anew at each build.
        CompileLoss.Loss: lambda part: [part.path, part.loss, part.loss_weights],
        keras.Optimizer: _read_optimizer,
        RandomInitializer: _read_initializer,
        keras.Variable: _read_variable,
        keras.callbacks.Callback: _attributes,
        tracking.TrackedList: list,
        tracking.TrackedSet: lambda tracked: [set(tracked)],
        **dict.fromkeys(_TRACKED_DICTS, lambda tracked: list(tracked.items())),
        DynamicBackend: lambda unused: [],
    }
)
