"""Where each of a wrapper's parameters goes: the builder, `compile`, `fit` or `predict`."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import keras
from scikeras._utils import accepts_kwargs, route_params
from scikeras.wrappers import BaseWrapper

from skhpo._keras import compiling
from skhpo._keras.building import build_privately, copy_model
from skhpo._keras.inline import blame
from skhpo._keras.sources import InlineSource, ModelSource, TunerSource, as_source
from skhpo._sklearn.keys import UnknownKeyError
from skhpo.pickling import deep_copy

_SUPPLIED = ("meta", "compile_kwargs", "params")  # what scikeras itself passes to a builder
_DEFAULTS = {"optimizer": "rmsprop", "loss": None, "metrics": None, "run_eagerly": False}
_ROUTES = {
    "fit": set(inspect.signature(keras.Model.fit).parameters) - {"self", "x", "y"},
    "predict": set(inspect.signature(keras.Model.predict).parameters) - {"self", "x"},
    "compile": set(inspect.signature(keras.Model.compile).parameters) - {"self"},
}


def builder_of(wrapper: BaseWrapper) -> Callable[..., Any] | keras.Model:
    given = wrapper.model if wrapper.model is not None else wrapper.build_fn
    builder = as_source(getattr(wrapper, "_keras_build_fn", None) if given is None else given)
    if not callable(builder):
        raise TypeError(
            f"The wrapper's model must be a Keras model or a function that returns one, got "
            f"{given!r}."
        )
    return builder


def builder_arguments(wrapper: BaseWrapper) -> dict[str, inspect.Parameter]:
    """Give the arguments that the builder takes by name."""
    builder = builder_of(wrapper)
    if isinstance(builder, keras.Model):
        return {}
    if isinstance(builder, ModelSource):
        return builder.arguments
    parameters = inspect.signature(builder).parameters
    return {
        n: p for n, p in parameters.items() if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
    }


def own_parameters() -> set[str]:
    """Name the parameters that act through the wrapper, whatever a builder does with them."""
    return {*inspect.signature(BaseWrapper).parameters, "class_weight", *_SUPPLIED}


def takes_any(wrapper: BaseWrapper) -> bool:
    builder = builder_of(wrapper)
    if isinstance(builder, keras.Model | ModelSource):
        return isinstance(builder, TunerSource) and not builder.variables
    return bool(accepts_kwargs(builder))


def plain_name(key: str) -> str:
    """Give the one name that all spellings of a parameter share."""
    if key == "optimizer__learning_rate":
        return "learning_rate"
    route, _, name = key.partition("__")
    is_alias = route in ("model", "fit", "compile") and "__" not in name
    return name if is_alias and name not in ("", "callbacks") else key  # both lists of those run


def set_parameter(wrapper: BaseWrapper, key: str, value: Any) -> None:
    """Set one parameter so that it takes effect, or raise."""
    route, _, name = key.partition("__")
    has_builder = wrapper.model is not None or wrapper.build_fn is not None
    has_builder = has_builder or hasattr(wrapper, "_keras_build_fn")
    own = builder_arguments(wrapper).keys() - set(_SUPPLIED) if has_builder else set()
    present = wrapper.get_params(deep=False)
    if not name:
        is_known = key in {*own, *present, "learning_rate"} or (has_builder and takes_any(wrapper))
    elif route == "model":
        is_known = name in own or not has_builder or takes_any(wrapper)
    elif route in _ROUTES:
        is_known = name.partition("__")[0] in _ROUTES[route]
    elif route in ("metrics", "callbacks"):
        is_known = present.get(route) is not None
    else:
        is_known = route in ("optimizer", "loss", "score")
    if not is_known:
        routed = [
            f"{route}__{n}" for route, names in {**_ROUTES, "model": own}.items() for n in names
        ]
        known = {
            *own,
            *present,
            "learning_rate",
            *(["optimizer__learning_rate", *routed] * bool(name)),
        }
        raise UnknownKeyError(key, f"estimator {type(wrapper).__name__}", known)
    # scikeras prefers one spelling to another, so an older one must not linger.
    for other in [key, *(k for k in present if plain_name(k) == plain_name(key))]:
        setattr(wrapper, other, value)
    if not name and (key in own or key not in present):
        wrapper._user_params = {*getattr(wrapper, "_user_params", ()), key}
    wrapper._named = {*getattr(wrapper, "_named", ()), key}


def check_fit_arguments(prefix: str, keys: Iterable[str]) -> None:
    known = [prefix + name for name in _ROUTES["fit"]]
    for key in keys:
        if key.startswith(prefix) and key not in known:
            raise UnknownKeyError(key, "Keras's fit", known)


def make_model(wrapper: BaseWrapper) -> keras.Model:
    """Give a fresh compiled model to which every parameter has been applied."""
    builder, params = builder_of(wrapper), wrapper.get_params(deep=False)
    optimizer = route_params(params, "optimizer", pass_filter={"learning_rate"}, strict=True)
    arguments = _arguments(wrapper, params, optimizer.get("learning_rate"))
    if isinstance(builder, keras.Model):
        if arguments:
            raise UnknownKeyError(min(arguments), "a model instance, which has no builder", params)
        model = copy_model(builder)
    else:
        wanted = builder_arguments(wrapper).items()
        missing = [n for n, p in wanted if p.default is p.empty and n not in arguments]
        # An inline model knows for itself which of its variables a candidate needs.
        if missing and not isinstance(builder, ModelSource):
            raise TypeError(
                f"The function that builds the model needs {missing[0]!r}. Add it to the search "
                "space, or give it a default."
            )
        is_private = isinstance(builder, InlineSource)
        model = builder(**arguments) if is_private else build_privately(builder, arguments)
    if not model.compiled:
        _compile(wrapper, model)
    elif "compile_kwargs" not in builder_arguments(wrapper):
        changes = _changes(wrapper, model, arguments)
        if changes:
            compiling.recompile(model, changes)
        if wrapper.loss is None and (loss := route_params(params, "loss", pass_filter=())):
            compiling.tune_loss(model, loss)
        if "learning_rate" in arguments and "optimizer" not in changes:
            optimizer.pop("learning_rate", None)
        elif "learning_rate" in arguments:
            optimizer["learning_rate"] = arguments["learning_rate"]
    if optimizer := {k: v for k, v in optimizer.items() if v is not None or k != "learning_rate"}:
        compiling.tune_optimizer(model, optimizer)
    return model


def tuner_arguments(wrapper: BaseWrapper) -> dict[str, Any]:
    """Give the arguments that a `HyperModel`'s own `fit` passes to Keras."""
    if not isinstance(builder := builder_of(wrapper), TunerSource):
        return {}
    return builder.fit_arguments(
        route_params(vars(wrapper), "model", getattr(wrapper, "_user_params", ()))
    )


def explaining(wrapper: BaseWrapper) -> AbstractContextManager[None]:
    """Blame an error on the layer of an inline model that raised it."""
    return (
        blame.pointing_at(None) if isinstance(builder_of(wrapper), InlineSource) else nullcontext()
    )


def _arguments(wrapper: BaseWrapper, params: dict[str, Any], rate: Any) -> dict[str, Any]:
    names = builder_arguments(wrapper)
    arguments = route_params(params, "model", getattr(wrapper, "_user_params", ()), strict=True)
    is_open_to_any = isinstance(builder_of(wrapper), TunerSource) and not names
    if ("learning_rate" in names or is_open_to_any) and rate is not None:
        arguments["learning_rate"] = rate
    elif "learning_rate" not in names and "model__learning_rate" not in params:
        arguments.pop("learning_rate", None)
    supplied = wrapper._get_metadata, lambda: _compile_kwargs(wrapper), wrapper.get_params
    for name, supply in zip(_SUPPLIED, supplied, strict=True):
        if name in names or (takes_any(wrapper) and not is_open_to_any):
            arguments[name] = supply()
    return arguments


def _compile_kwargs(wrapper: BaseWrapper) -> dict[str, Any]:
    """Give scikeras's arguments for `compile`, with copies of any objects among them."""
    twin = copy.copy(wrapper)
    for key in vars(wrapper):
        # `make_model` applies these afterwards, to objects as well as to classes.
        is_ours = key.startswith("optimizer__") and key.count("__") == 1
        if (is_ours and not inspect.isclass(getattr(wrapper, key))) or (
            key.startswith("loss__") and wrapper.loss is None
        ):
            delattr(twin, key)
    return deep_copy(twin._get_compile_kwargs())


def _compile(wrapper: BaseWrapper, model: keras.Model) -> None:
    arguments = _compile_kwargs(wrapper)
    if arguments["loss"] is None:
        raise compiling.UncompiledError
    model.compile(**arguments)


def _changes(wrapper: BaseWrapper, model: keras.Model, passed: dict[str, Any]) -> dict[str, Any]:
    """Find what the wrapper sets that a model which compiled itself has not taken up."""
    named = getattr(wrapper, "_named", ())
    wanted = {n for n, usual in _DEFAULTS.items() if n in named or getattr(wrapper, n) != usual}
    wanted |= {key.split("__")[1] for key in vars(wrapper) if key.startswith("compile__")}
    wanted -= passed.keys()
    if not wanted:
        return {}
    changes = {name: value for name, value in _compile_kwargs(wrapper).items() if name in wanted}
    # Naming the kind that the builder has set up must not undo its settings.
    same_optimizer = type(changes.get("optimizer")) is type(compiling.inner_optimizer(model))
    if isinstance(wrapper.optimizer, str) and same_optimizer:
        del changes["optimizer"]
    loss = getattr(changes.get("loss"), "__name__", None)
    if isinstance(wrapper.loss, str) and loss and loss == compiling.stock_loss_name(model.loss):
        del changes["loss"]
    return changes
