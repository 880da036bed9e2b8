"""Tell classification from regression before any data is seen."""

from __future__ import annotations

import contextlib
import copy
import weakref
from typing import Any, Literal

import keras
import numpy as np
import scipy.sparse
from sklearn.utils.multiclass import type_of_target

from skhpo._keras import routing
from skhpo._keras.compiling import compile_arguments, last_activation, stock_loss_name
from skhpo._keras.inline.builder import Builder, as_builder
from skhpo._keras.metrics import resolve
from skhpo._keras.wrappers import KerasRegressor, Mended

Task = Literal["classification", "regression"]

_CLASS_LOSSES = ("crossentropy", "cross_entropy", "hinge")
_EITHER_LOSSES = (None, "kl_divergence", "dice", "tversky", "circle")
_CLASS_METRICS = ("accuracy", "confusion", "f_score", "hinge", "iou")
_ROW_SHAPES = [(32,), (32, 32, 3), (32, 32)]
_CLASS_META = {"target_type_": "multiclass", "n_classes_": 3, "classes_": np.arange(3)}

_probed: weakref.WeakKeyDictionary[Any, Task | None] = weakref.WeakKeyDictionary()


def task_of_model(model: keras.Model) -> Task | None:
    """Read the loss, and where that is the user's own, the metrics and the last layer."""
    if not model.compiled:
        return None
    if (loss := stock_loss_name(model)) not in _EITHER_LOSSES:
        return "classification" if any(w in str(loss) for w in _CLASS_LOSSES) else "regression"
    arguments = compile_arguments(model)
    for given in keras.tree.flatten([arguments["metrics"], arguments["weighted_metrics"]]):
        metric = None if given is None else resolve(given)
        home = metric if isinstance(metric, str) else type(metric).__module__.rpartition(".")[2]
        if home.startswith(_CLASS_METRICS):
            return "classification"
    return "classification" if last_activation(model) == "softmax" else None


def task_of_builder(builder: Any, params: dict[str, Any]) -> Task | None:
    """Build once to see; `params` has values for any arguments without a default."""
    if isinstance(inline := as_builder(builder), Builder):
        return task_of_model(inline.example())
    if isinstance(builder, keras.Model):
        return task_of_model(builder)
    if builder not in _probed:
        _probed[builder] = _probe(KerasRegressor(builder, random_state=0), params)
    return _probed[builder]


def forget(builder: Any) -> None:
    _probed.pop(builder, None)


def looks_like_classes(y: Any, model: keras.Model) -> bool:
    """Say whether a model of unknown task is being used to classify."""
    kind = type_of_target(y)
    outputs = getattr(model, "output_shape", (None, 1)) if model.built else (None, 1)
    one_per_class = kind == "multiclass" and outputs[-1] > 1
    return one_per_class or kind in ("binary", "multilabel-indicator")


def predicts_quantities(model: keras.Model, y: Any) -> bool:
    """Tell real regression from a classifier that is trained with a loss such as "mse"."""
    values = y.tocsr().data if scipy.sparse.issparse(y) else y
    return task_of_model(model) == "regression" and not np.isin(values, (0, 1)).all()


def _probe(wrapper: Mended, params: dict[str, Any]) -> Task | None:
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


def _try(wrapper: Mended, params: dict[str, Any], meta: dict[str, Any]) -> Task | None:
    twin = copy.copy(wrapper)
    twin.__dict__.update(meta)
    with contextlib.suppress(Exception):  # `fit` builds it again, and reports what is wrong
        return task_of_model(twin.set_params(**params)._build_keras_model())
    return None
