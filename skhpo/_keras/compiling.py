"""Read what `compile()` was given, and apply searched parameters to a compiled model."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import keras
from keras.src.losses.losses import LossFunctionWrapper

from skhpo._sklearn.keys import UnknownKeyError


class UncompiledError(ValueError):
    def __init__(self, *unused: Any) -> None:
        super().__init__(
            "The Keras model is not compiled, so it has no loss to train on. Call "
            "model.compile(optimizer=..., loss=..., metrics=...) on it, or give the wrapper a loss."
        )


def compile_arguments(model: keras.Model) -> dict[str, Any]:
    return dict(model._compile_config.config)


def inner_optimizer(model: keras.Model) -> keras.Optimizer:
    """Look through the wrapper that mixed precision adds."""
    return getattr(model.optimizer, "inner_optimizer", model.optimizer)


def learning_rate(model: keras.Model) -> float | None:
    """Give the optimizer's rate, or `None` if it follows a schedule."""
    rate = getattr(inner_optimizer(model), "_learning_rate", None)
    # float32 holds 0.001 as 0.0010000000475.
    return float(str(rate.numpy())) if isinstance(rate, keras.Variable) else None


def single_loss(model: keras.Model) -> keras.Loss | None:
    """Give the loss of a model with one, as an object."""
    losses = [loss for loss in keras.tree.flatten(model.loss) if loss is not None]
    if len(losses) != 1 or losses[0] in ("crossentropy", "ce"):
        return None
    loss = keras.losses.get(losses[0])
    return loss if isinstance(loss, keras.Loss) else LossFunctionWrapper(loss, name=_name(loss))


def stock_loss_name(model: keras.Model) -> str | None:
    """Name the function behind the loss, such as ``"binary_crossentropy"``, if it is Keras's."""
    if model.loss in ("crossentropy", "ce"):
        return "crossentropy"
    function = getattr(single_loss(model), "fn", None)
    is_stock = str(getattr(function, "__module__", "")).startswith("keras.")
    return _name(function) if is_stock else None


def takes_logits(model: keras.Model) -> bool:
    loss = single_loss(model)
    arguments = getattr(loss, "_fn_kwargs", {})
    return bool(getattr(loss, "from_logits", False) or arguments.get("from_logits"))


def last_activation(model: keras.Model) -> str | None:
    layer = model
    while isinstance(layer, keras.Model) and layer.layers:
        layer = layer.layers[-1]
    if isinstance(layer, keras.layers.Softmax):
        return "softmax"
    return getattr(getattr(layer, "activation", None), "__name__", None)


def recompile(model: keras.Model, changes: Mapping[str, Any]) -> None:
    """Compile again with some arguments changed, past any `compile` of the user's own."""
    keras.Model.compile(model, **compile_arguments(model) | dict(changes))


def tune_optimizer(model: keras.Model, settings: Mapping[str, Any]) -> None:
    """Change arguments of the compiled optimizer."""
    old = inner_optimizer(model)
    settings = {k: float(v) if _must_be_float(k, v) else v for k, v in settings.items()}
    rate = settings.get("learning_rate")
    if len(settings) == 1 and isinstance(rate, float) and learning_rate(model) is not None:
        old.learning_rate = rate
        return
    # A schedule is handed on as it is, since it may have no get_config.
    schedule, vars(old)["_learning_rate"] = old._learning_rate, None
    config = old.get_config() | {"learning_rate": schedule}
    vars(old)["_learning_rate"] = schedule
    if isinstance(schedule, keras.Variable):
        config["learning_rate"] = learning_rate(model)
    _check_names("optimizer", type(old), settings, config)
    new = type(old)(**config | settings)
    vars(new).update({k: v for k, v in vars(old).items() if k.startswith("_exclude_from_weight")})
    recompile(model, {"optimizer": new})


def tune_loss(model: keras.Model, settings: Mapping[str, Any]) -> None:
    """Change arguments of the compiled loss."""
    loss = single_loss(model)
    if loss is None:
        raise UnknownKeyError(f"loss__{next(iter(settings))}", "a model without one loss", [])
    if type(loss) is LossFunctionWrapper:
        _check_names("loss", loss.fn, settings, {})
        recompile(model, {"loss": LossFunctionWrapper(loss.fn, name=loss.name, **settings)})
    else:
        _check_names("loss", type(loss), settings, {})
        recompile(model, {"loss": type(loss).from_config(loss.get_config() | dict(settings))})


def _check_names(
    prefix: str, owner: Callable[..., Any], settings: Mapping[str, Any], config: Mapping[str, Any]
) -> None:
    known = {*inspect.signature(owner).parameters, *config} - {"kwargs", "y_true", "y_pred"}
    if unknown := sorted(settings.keys() - known):
        routed = [f"{prefix}__{name}" for name in known]
        raise UnknownKeyError(f"{prefix}__{unknown[0]}", f"the {prefix} {_name(owner)}", routed)


def _must_be_float(name: str, value: Any) -> bool:
    """Keras refuses ``learning_rate=1`` and NumPy's float32."""
    return name in ("learning_rate", "momentum") and isinstance(value, Real)


def _name(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))
