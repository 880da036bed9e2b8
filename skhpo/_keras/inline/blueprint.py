"""An open model as a function from parameters to plain, compiled Keras models."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import keras

from skhpo._keras.backends.keras_internals import all_layers, name_counts
from skhpo._keras.building import build_privately, snapshot
from skhpo._keras.inline import blame
from skhpo._keras.inline.deferred import Deferred, OpenChoicesError, Plan, is_space, title
from skhpo._keras.inline.resolution import Adopt, reseed, resolve
from skhpo._keras.inline.variables import Variables
from skhpo._keras.seeding import seeded
from skhpo.fingerprint import readers
from skhpo.strategies.lattice import Lattice, Params
from skhpo.strategies.uniform import Uniform

T = TypeVar("T")
Shape = Callable[[keras.Model], Any]
"""Creates a model's weights, from the shapes of the data."""

_TRIES = 32


class Blueprint:
    """Builds any candidate of an open object, or of a model whose only choices are the search's."""

    def __init__(self, model: Any) -> None:
        is_open = isinstance(model, Deferred)
        self._root = model if is_open else Deferred(vars(model).get("_plan") or plan_of(model))
        self.variables = Variables(self._root)
        self._has_weights = not is_open and model.built

    @property
    def is_conditional(self) -> bool:
        return any(variable.labels is not None for variable in self.variables.all)

    def lattice(self) -> Lattice:
        unused = self.variables.unused if self.is_conditional else None
        return Lattice(self.variables.space(), unused=unused)

    def middle(self) -> Params:
        """Give the middle of each range and the first of each choice, used or not."""
        axes = self.lattice().grids[0].items()
        return {name: a.values[int(a.at(0.5)) if a.n_ordered else 0] for name, a in axes}

    def build(self, params: Params, shape: Shape | None = None) -> keras.Model:
        """Give a model that shares nothing with the user's objects, and leaves them unchanged."""
        model = build_privately(lambda: self.assemble(params, lambda m: shape and shape(m)), {})
        for name, value in list(vars(model).items()):
            if name in ("_plan", "_search", "_outcome") or _is_our_method(value):
                del vars(model)[name]
        return model

    def assemble(self, params: Params, shape: Shape | None, adopt: Adopt | None = None) -> Any:
        """Give the model, made of the user's own layers wherever those have no space."""
        # A built model is trained as `keras.fit` would train it, with the seeds that it has.
        for operation in () if self._has_weights else self.variables.operations:
            if isinstance(operation, keras.Layer):
                reseed(operation)
        model = self.resolve(params, adopt)
        if not isinstance(model, keras.Model):
            raise OpenChoicesError(
                f"{title(self._root)} gave {model!r}, and only a Keras model can be searched. "
                "Put it in one, or see whether a `return` is missing."
            )
        refuse_hidden_spaces(model)
        with blame.pointing_at(None):
            if shape is not None:
                shape(model)
        blame.check_sizes(model)
        return model

    def resolve(self, params: Params, adopt: Adopt | None = None) -> Any:
        variable = {id(variable.space): variable for variable in self.variables.all}
        return resolve(self._root, lambda space: variable[id(space)].value(params), adopt)

    def first(self, attempt: Callable[[Params], T]) -> tuple[Params, T]:
        """Give the first values that `attempt` works for, starting from the middle."""
        errors = []
        for params in itertools.islice(self._proposals(), _TRIES):
            try:
                return params, attempt(params)
            except blame.BuildError as error:
                errors.append(error)
        errors[0].add_note(f"None of the {len(errors)} combinations that were tried can be built.")
        raise errors[0]

    def length(self) -> int:
        """Give a length that no choice changes, such as the number of a layer's outputs."""

        def attempt(params: Params) -> int:
            with contextlib.ExitStack() as stack:
                stack.enter_context(seeded(0))
                stack.callback(snapshot(self))
                stack.callback(name_counts().update, dict(name_counts()))
                return len(self.resolve(params))

        lengths = {self.first(attempt)[1]}
        for params in itertools.islice(self._proposals(), 1, 3):
            with contextlib.suppress(blame.BuildError):
                lengths.add(attempt(params))
        if len(lengths) > 1:
            raise OpenChoicesError(
                f"The length of {self._root!r} depends on a space, so it cannot be unpacked here. "
                "Move the code that does so into a function marked @keras.searchable."
            )
        return lengths.pop()

    def _proposals(self) -> Iterator[Params]:
        middle = self.middle()
        yield middle
        if middle:
            yield from (middle | c.params for c in iter(Uniform(self.lattice(), 0).ask, None))


def plan_of(model: keras.Model) -> Plan:
    """Give a plan that starts from a model which exists already."""
    return Plan(_itself, (model,), {})


def _itself(model: keras.Model) -> keras.Model:
    return model


def _is_our_method(value: Any) -> bool:
    function = vars(type(value)).get("__func__") and value.__func__
    return str(getattr(function, "__module__", "")).startswith(__package__)


def refuse_hidden_spaces(model: keras.Model) -> None:
    for layer in [*all_layers(model), *filter(None, [getattr(model, "optimizer", None)])]:
        for name, value in vars(layer).items():
            parts = value if isinstance(value, list | tuple) else [value]
            if any(isinstance(part, Deferred) or is_space(part) for part in parts):
                raise OpenChoicesError(
                    f"{title(layer)}.{name} holds a space that the search cannot reach. Take "
                    "Keras from `from skhpo import keras`. For a class of your own, pass the space "
                    "as an argument of the class, and mark the class @keras.searchable."
                )


# A tensor does not lead to the layers before it, so those are listed too.
readers[Blueprint] = lambda blueprint: [blueprint._root, blueprint.variables.operations]
