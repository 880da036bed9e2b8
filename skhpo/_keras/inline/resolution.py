"""Make the calls that an open object has been waiting with, for one value of each variable."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import keras

from skhpo._keras.backends import keras_internals
from skhpo._keras.compiling import with_float_rates
from skhpo._keras.inline import blame
from skhpo._keras.inline.deferred import (
    UNSETTLED,
    Deferred,
    OpenChoicesError,
    Plan,
    is_open,
    is_space,
    leaves,
    substitute,
    title,
)

Adopt = Callable[[Deferred, Any], Any]
"""Takes each open object with its result, and gives what others are to use in its place."""


def resolve(root: Any, choose: Callable[[Any], Any], adopt: Adopt | None = None) -> Any:
    """Give the plain object for `root`. `choose` gives the value of a space."""
    done: dict[int, Any] = {}

    def known(leaf: Any) -> Any:
        return done[id(leaf)] if id(leaf) in done else keras_internals.reseed(leaf)

    # A stack, since a model can be deeper than Python's recursion limit.
    stack = [root]
    while stack:
        node = stack[-1]
        if id(node) in done:
            stack.pop()
            continue
        needs = choose(node) if is_space(node) else _needs(node._plan)
        if waiting := [n for n in leaves(needs) if id(n) not in done and is_open(n)]:
            stack += reversed(waiting)
        elif is_space(node) or node._plan.value is not UNSETTLED:
            done[id(node)] = substitute(needs, known)
        else:
            result = _run(node._plan, *substitute(needs, known))
            done[id(node)] = result if adopt is None else adopt(node, result)
    return done[id(root)]


def reseed(layer: keras.Layer) -> None:
    """Draw again the seeds that Keras drew when `layer` was written. Its weights stay."""
    for part in keras_internals.all_layers(layer):
        vars(part).update(
            {name: keras_internals.reseed(value) for name, value in vars(part).items()}
        )


def _needs(plan: Plan) -> Any:
    if plan.value is not UNSETTLED:
        return plan.value
    return plan.args, plan.kwargs, plan.function, plan.steps


def _run(plan: Plan, args: Any, kwargs: Any, function: Any, steps: Any) -> Any:
    with blame.pointing_at(plan):
        result = _call(function, args, kwargs)
        if is_open(result):
            raise OpenChoicesError(
                f"{title(function)} makes or reaches a space of its own, which cannot be found "
                "until it runs. Pass that space to it as an argument; a list of spaces works too."
            )
        if plan.name is not None:
            blame.places[result] = plan.place
            if "name" not in kwargs and result.name.startswith(plan.name.rstrip("_0123456789")):
                result.name = plan.name
        for method, step_args, step_kwargs in steps:
            # Through the class, past the methods that we put on the instance.
            getattr(type(result), method)(result, *step_args, **step_kwargs)
    return result


def _call(function: Any, args: Any, kwargs: Any) -> Any:
    """A choice of layers may be `None`, for no layer, or a list, for several in a row."""
    if function is keras.Sequential:
        layers = [layer for layer in leaves(args[0]) if layer is not None]
        return function(layers, **kwargs)
    if function is None or isinstance(function, list | tuple):
        layers = [layer for layer in leaves(function) if layer is not None]
        return functools.reduce(lambda x, layer: layer(x, **kwargs), layers, args[0])
    if inspect.isclass(function) and function.__module__.startswith("keras."):
        kwargs = with_float_rates(kwargs)
    return function(*args, **kwargs)
