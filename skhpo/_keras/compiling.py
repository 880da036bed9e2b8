"""Read what `compile()` was given, and apply searched parameters to a compiled model."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import keras

from skhpo._keras.backends import keras_internals
from skhpo._keras.backends.keras_internals import LossFunctionWrapper, compile_arguments
from skhpo._sklearn.keys import UnknownKeyError
from skhpo.pickling import deep_copy


class UncompiledError(ValueError):
    def __init__(self, *unused: Any) -> None:
        super().__init__(
            "The Keras model is not compiled, so it has no loss to train on. Call "
            "model.compile(optimizer=..., loss=..., metrics=...) on it, or give the wrapper a loss."
        )


def inner_optimizer(model: keras.Model) -> keras.Optimizer:
    """Look through the wrapper that mixed precision adds."""
    return getattr(model.optimizer, "inner_optimizer", model.optimizer)


def learning_rate(model: keras.Model) -> float | None:
    """Give the optimizer's rate, or `None` if it follows a schedule."""
    rate = keras_internals.rate_of(inner_optimizer(model))
    # float32 holds 0.001 as 0.0010000000475.
    return float(str(rate.numpy())) if isinstance(rate, keras.Variable) else None


def as_loss(given: Any) -> keras.Loss | None:
    """Give one loss in any form that `compile` takes as an object, or `None` for anything else."""
    losses = [loss for loss in keras.tree.flatten(given) if loss is not None]
    if len(losses) != 1 or losses[0] in ("crossentropy", "ce"):
        return None
    loss = keras.losses.get(losses[0])
    return loss if isinstance(loss, keras.Loss) else LossFunctionWrapper(loss, name=_name(loss))


def stock_loss_name(given: Any) -> str | None:
    """Name the function behind a loss, such as ``"binary_crossentropy"``, if it is Keras's."""
    if given in ("crossentropy", "ce"):
        return "crossentropy"
    loss = as_loss(given)
    function = keras_internals.wrapped_function(loss)[0]
    is_stock = str(getattr(function, "__module__", "")).startswith("keras.")
    return _name(function) if is_stock and keras_internals.is_stock(type(loss)) else None


def is_class_loss(given: Any) -> bool:
    return any(word in str(stock_loss_name(given)) for word in ("crossentropy", "hinge"))


def takes_logits(given: Any) -> bool:
    loss = as_loss(given)
    arguments = keras_internals.wrapped_function(loss)[1]
    return bool(getattr(loss, "from_logits", False) or arguments.get("from_logits"))


def compiled_loss(model: keras.Model, with_weights: bool = True) -> keras.Loss:
    """Give a fresh copy of the loss over all outputs, which leaves out the model's penalties."""
    weights = compile_arguments(model)["loss_weights"] if with_weights else None
    names = getattr(model, "output_names", None)
    return keras_internals.CompileLoss(deep_copy(model.loss), weights, output_names=names)


def for_output(model: keras.Model, structure: Any, key: str | int) -> Any:
    """Pick from losses or outputs the one that goes with a key or a place in `y`."""
    names = list(getattr(model, "output_names", None) or ())
    if isinstance(structure, Mapping):
        return structure.get(names[key] if isinstance(key, int) and key < len(names) else key)
    if isinstance(structure, list | tuple):
        place = names.index(key) if key in names else key
        return structure[place] if isinstance(place, int) and place < len(structure) else None
    return structure


def recompile(model: keras.Model, changes: Mapping[str, Any]) -> None:
    """Compile again with some arguments changed, past any `compile` of the user's own."""
    keras.Model.compile(model, **compile_arguments(model) | dict(changes))


def tune_optimizer(model: keras.Model, settings: Mapping[str, Any]) -> None:
    """Change arguments of the compiled optimizer."""
    old = inner_optimizer(model)
    settings = with_float_rates(settings)
    rate = settings.get("learning_rate")
    if len(settings) == 1 and isinstance(rate, float) and learning_rate(model) is not None:
        old.learning_rate = rate
        return
    config = keras_internals.optimizer_config(old)
    if isinstance(config["learning_rate"], keras.Variable):
        config["learning_rate"] = learning_rate(model)
    _check_names("optimizer", type(old), settings, config)
    new = type(old)(**_own_arguments(old, config | settings))
    vars(new).update(keras_internals.decay_exclusions(old))
    recompile(model, {"optimizer": new})


def tune_loss(model: keras.Model, settings: Mapping[str, Any]) -> None:
    """Change arguments of the compiled loss."""
    if (loss := as_loss(model.loss)) is None:
        raise UnknownKeyError(f"loss__{next(iter(settings))}", "a model without one loss", [])
    function, arguments = keras_internals.wrapped_function(loss)
    if type(loss) is LossFunctionWrapper:
        _check_names("loss", function, settings, {})
        loss = LossFunctionWrapper(
            function, loss.reduction, loss.name, **arguments | dict(settings)
        )
    else:
        _check_names("loss", type(loss), settings, {})
        config = {key: value for key, value in loss.get_config().items() if key != "fn"}
        loss = type(loss)(**_own_arguments(loss, config | dict(settings)))
    recompile(model, {"loss": loss})


def _own_arguments(obj: Any, known: Mapping[str, Any]) -> dict[str, Any]:
    """Complete the `known` arguments of a constructor, as `get_config` may leave some out."""
    parameters = inspect.signature(type(obj)).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    arguments = {name: value for name, value in known.items() if takes_any or name in parameters}
    for name, parameter in parameters.items():
        if name in known or parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            continue
        held = [vars(obj)[kept] for kept in (name, f"_{name}") if kept in vars(obj)]
        held += [
            value for key, value in keras_internals.wrapped_function(obj)[1].items() if key == name
        ]
        if held:
            arguments[name] = deep_copy(held[0])
        elif not keras_internals.is_stock(type(obj)):
            raise ValueError(
                f"{type(obj).__name__} cannot be made anew with other arguments, as its {name!r} "
                f"is unknown. Keep it as self.{name}, or return it from get_config()."
            )
    return arguments


def _check_names(
    prefix: str, owner: Callable[..., Any], settings: Mapping[str, Any], config: Mapping[str, Any]
) -> None:
    known = {*inspect.signature(owner).parameters, *config} - {"kwargs", "y_true", "y_pred"}
    if unknown := sorted(settings.keys() - known):
        routed = [f"{prefix}__{name}" for name in known]
        raise UnknownKeyError(f"{prefix}__{unknown[0]}", f"the {prefix} {_name(owner)}", routed)


def with_float_rates(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Keras refuses ``learning_rate=1`` and NumPy's float32."""
    return {
        name: float(v) if name in ("learning_rate", "momentum") and isinstance(v, Real) else v
        for name, v in arguments.items()
    }


def _name(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))
