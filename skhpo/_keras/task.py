"""Tell classification from regression before any data is seen."""

from __future__ import annotations

import contextlib
import copy
import warnings
from typing import Any, Literal

import keras
import numpy as np
import scipy.sparse
from sklearn.utils.multiclass import type_of_target

from skhpo._keras import routing
from skhpo._keras.adapting import Adaptation
from skhpo._keras.backends.keras_internals import compile_arguments, graph_of, origin_of
from skhpo._keras.compiling import is_class_loss, stock_loss_name
from skhpo._keras.metrics import resolve
from skhpo._keras.seeding import seeded
from skhpo._keras.sources import InlineSource, as_source
from skhpo._keras.wrappers import KerasRegressor, KerasWrapper

Task = Literal["classification", "regression"]

_EITHER_LOSSES = (None, "kl_divergence", "dice", "tversky", "circle")
_CLASS_METRICS = ("accuracy", "confusion", "f_score", "hinge", "iou")
_ROW_SHAPES = [(32,), (32, 32, 3), (32, 32)]
_CLASS_META = {"target_type_": "multiclass", "n_classes_": 3, "classes_": np.arange(3)}


def task_of_model(model: keras.Model) -> Task | None:
    """Read the loss, and where that is the user's own, the metrics and the output."""
    if not model.compiled:
        return None
    if len(keras.tree.flatten(model.loss)) > 1:
        return None
    if stock_loss_name(model.loss) not in _EITHER_LOSSES:
        return "classification" if is_class_loss(model.loss) else "regression"
    arguments = compile_arguments(model)
    for given in keras.tree.flatten([arguments["metrics"], arguments["weighted_metrics"]]):
        metric = None if given is None else resolve(given)
        home = metric if isinstance(metric, str) else type(metric).__module__.rpartition(".")[2]
        if home.startswith(_CLASS_METRICS):
            return "classification"
    return "classification" if _ends_in_softmax(model) else None


def _ends_in_softmax(last: Any) -> bool:
    if isinstance(last, keras.Model):
        if (graph := graph_of(last)) is not None:
            origins = [origin_of(output) for output in keras.tree.flatten(graph[1])]
            return len(origins) == 1 and origins[0] is not None and _ends_in_softmax(origins[0][0])
        return (
            type(last) is keras.Sequential
            and bool(last.layers)
            and _ends_in_softmax(last.layers[-1])
        )
    return (
        type(last).__name__ == "Softmax"
        or getattr(last, "activation", None) is keras.activations.softmax
    )


def task_of_builder(builder: Any, params: dict[str, Any]) -> Task | None:
    """Build once to see; `params` has values for any arguments without a default."""
    if isinstance(source := as_source(builder), InlineSource):
        with seeded(0):
            return task_of_model(
                Adaptation().build(lambda: source.blueprint.first(source.blueprint.build)[1])
            )
    if isinstance(source, keras.Model):
        return task_of_model(source)
    return _probe(KerasRegressor(source, random_state=0), params)


def kind_of_target(y: Any) -> str:
    """Give scikit-learn's name for one array of targets, and "unknown" for anything else."""
    with contextlib.suppress(ValueError, TypeError), warnings.catch_warnings(action="ignore"):
        return str(type_of_target(y))
    return "unknown"


def looks_like_classes(y: Any, model: keras.Model) -> bool:
    """Say whether a model of unknown task is being used to classify."""
    kind = kind_of_target(y)
    outputs = getattr(model, "output_shape", (None, 1)) if graph_of(model) else (None, 1)
    if not isinstance(outputs, tuple) or len(keras.tree.flatten(model.loss)) > 1:
        return False
    return (kind == "multiclass" and (outputs[-1] or 0) > 1) or kind in (
        "binary",
        "multilabel-indicator",
    )


def predicts_quantities(model: keras.Model, y: Any) -> bool:
    """Tell real regression from a classifier that is trained with a loss such as "mse"."""
    values = y.tocsr().data if scipy.sparse.issparse(y) else y
    return task_of_model(model) == "regression" and not np.isin(values, (0, 1)).all()


def _probe(wrapper: KerasWrapper, params: dict[str, Any]) -> Task | None:
    arguments = routing.builder_arguments(wrapper)
    required = {name for name, argument in arguments.items() if argument.default is argument.empty}
    needed = {key: value for key, value in params.items() if routing.plain_name(key) in required}
    if "meta" not in arguments and not routing.takes_any(wrapper):
        return _try(wrapper, needed, {})
    for shape in _ROW_SHAPES:
        meta = {"n_features_in_": shape[0], "X_shape_": (256, *shape), "X_dtype_": np.dtype(float)}
        meta |= {"n_outputs_": 1, "n_outputs_expected_": 1, "y_ndim_": 1}
        # A builder that picks its loss by the kind of target could be either.
        kinds = _CLASS_META, {"target_type_": "continuous"}
        if tasks := {_try(wrapper, needed, meta | kind) for kind in kinds} - {None}:
            return tasks.pop() if len(tasks) == 1 else None
    return None


def _try(wrapper: KerasWrapper, params: dict[str, Any], meta: dict[str, Any]) -> Task | None:
    twin = copy.copy(wrapper)
    twin.__dict__.update(meta)
    with contextlib.suppress(Exception):  # `fit` builds it again, and reports what is wrong
        return task_of_model(Adaptation().build(twin.set_params(**params)._build_keras_model))
    return None
