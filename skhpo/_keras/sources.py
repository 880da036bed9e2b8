"""Builders that bring their own variables: a model with inline spaces, and ``build(hp)``."""

from __future__ import annotations

import inspect
import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any

import keras

from skhpo._keras.adapting import Adaptation, unadapted
from skhpo._keras.building import snapshot
from skhpo._keras.hyperparameters import HyperParameters, Variable
from skhpo._keras.inline.blueprint import Blueprint
from skhpo._keras.inline.deferred import Deferred, OpenChoicesError
from skhpo._keras.leaks import shows_training
from skhpo._keras.seeding import seeded
from skhpo.fingerprint import fingerprint
from skhpo.strategies.lattice import Params

_ARGUMENT = inspect.Parameter("value", inspect.Parameter.KEYWORD_ONLY)


class ModelSource(ABC):
    """A builder that takes each of its variables as an argument."""

    @abstractmethod
    def __call__(self, **params: Any) -> keras.Model: ...

    @abstractmethod
    def space(self) -> dict[str, Any]: ...

    @property
    def arguments(self) -> dict[str, inspect.Parameter]:
        # A name such as "dense.units" cannot be in a signature.
        return dict.fromkeys(self.space(), _ARGUMENT)


class InlineSource(ModelSource):
    """A `skhpo.keras` model."""

    def __init__(self, model: Any) -> None:
        self.blueprint = Blueprint(model)

    @property
    def arguments(self) -> dict[str, inspect.Parameter]:
        return {"meta": _ARGUMENT} | super().arguments

    def space(self) -> dict[str, Any]:
        return self.blueprint.variables.space()

    def unused(self, params: Params) -> Collection[str]:
        return self.blueprint.variables.unused(params)

    def __call__(self, meta: Mapping[str, Any] | None = None, **params: Any) -> keras.Model:
        shape, dtype = ((meta or {}).get(name) for name in ("X_shape_", "X_dtype_"))

        def build(model: keras.Model) -> None:
            # Here, before any layer is copied, an error can still be traced to the user's line.
            is_stack = isinstance(model, keras.Sequential) and not model.built
            if (
                is_stack
                and shape
                and getattr(dtype, "kind", "f") in "biuf"
                and not unadapted(model)
            ):
                model.build((None, *shape[1:]))

        if missing := sorted(self.space().keys() - self.unused(params) - params.keys()):
            params = self._filled(params, missing)
        return self.blueprint.build(params, build)

    def _filled(self, params: Params, missing: list[str]) -> Params:
        """A variable may be left out if the model is the same at both ends of its values."""
        grid, digests = self.blueprint.lattice().grids[0], set()
        ends = [params | {name: grid[name].values[end] for name in missing} for end in (0, -1)]
        for number, values in enumerate(ends if params else ()):
            try:
                with seeded(0):
                    digests.add(fingerprint(self.blueprint.build(values)))
            except ValueError:
                digests.add(str(number))
        if len(digests) != 1:
            raise OpenChoicesError(
                f"The model still has open choices ({', '.join(missing)}). Tune it with "
                "AutoKerasSearchCV, or give them values with set_params."
            )
        return ends[0]


class TunerSource(ModelSource):
    """A KerasTuner function or `HyperModel`. Its variables are those that it has asked for."""

    def __init__(self, given: Any) -> None:
        self._given = given
        self.variables: dict[str, Variable] = {}

    def space(self) -> dict[str, Any]:
        return {key: variable.values for key, variable in self.variables.items()}

    def __call__(self, **params: Any) -> keras.Model:
        model = self._build(HyperParameters(params, known := dict(self.variables)))
        if self.variables and (missed := sorted(known.keys() - self.variables.keys())):
            warnings.warn(
                f"build(hp) asks for {missed[0]!r} so rarely that it was not found before the "
                "search, and it keeps its default. Ask for it outside any condition.",
                stacklevel=1,
            )
        return model

    def asked(self, params: Params) -> set[str]:
        """Run the user's code, learn of any new variables, and name the active ones."""
        self._rehearse(hp := HyperParameters(params, self.variables))
        return hp.asked

    def fit_arguments(self, params: Params) -> dict[str, Any]:
        if not self._has_own_fit():
            return {}
        return self._rehearse(HyperParameters(params, dict(self.variables)))

    def _rehearse(self, hp: HyperParameters) -> dict[str, Any]:
        """Run the user's code without training, and give the arguments for Keras's `fit`."""
        restore = snapshot(self._given)
        try:
            with seeded(0):
                return self._fit(hp, Adaptation().build(lambda: self._build(hp)))
        finally:
            restore()

    def _build(self, hp: HyperParameters) -> keras.Model:
        getattr(self._given, "declare_hyperparameters", id)(hp)
        return getattr(self._given, "build", self._given)(hp)

    def _has_own_fit(self) -> bool:
        home = getattr(getattr(self._given, "fit", None), "__module__", "keras_tuner")
        return not home.startswith("keras_tuner")

    def _fit(self, hp: HyperParameters, model: keras.Model) -> dict[str, Any]:
        """Run a `HyperModel`'s own `fit` as far as its call of Keras's, and give the arguments."""
        if not self._has_own_fit():
            return {}
        x, y = object(), object()

        def note(*args: Any, **kwargs: Any) -> None:
            raise _FitReached(
                inspect.signature(keras.Model.fit).bind(None, *args, **kwargs).arguments
            )

        vars(model)["fit"] = note
        given: dict[str, Any] = {"callbacks": []}
        if "validation_data" in inspect.signature(self._given.fit).parameters:
            given["validation_data"] = None
        cause = None
        try:
            self._given.fit(hp, model, x, y, **given)
        except Exception as error:
            cause = error
        except _FitReached as reached:
            arguments = reached.args[0]
            if arguments.pop("x", None) is x and arguments.pop("y", None) is y:
                return {name: value for name, value in arguments.items() if name != "self"}
        finally:
            del vars(model)["fit"]
        raise ValueError(
            f"{type(self._given).__name__}.fit changes the data or trains in its own way, so its "
            "models could not be scored on other rows. Let it pass x and y on to model.fit, and "
            "move preprocessing into the model's layers and a training loop into train_step."
        ) from cause


class _FitReached(BaseException):
    pass


def is_tuner_model(given: Any) -> bool:
    if any(cls.__name__ == "HyperModel" for cls in type(given).__mro__):
        return True
    if isinstance(given, keras.Model | ModelSource | Deferred) or not callable(given):
        return False
    required = [n for n, p in inspect.signature(given).parameters.items() if p.default is p.empty]
    return required in (["hp"], ["hps"], ["hyperparameters"])


def as_source(model: Any) -> Any:
    """Give a `ModelSource` for what has variables of its own, and anything else as it is."""
    if isinstance(model, keras.Model):
        own = vars(model)
        is_open = "_plan" in own or ("_search" in own and own["_search"].chosen is None)
        return InlineSource(model) if is_open and not shows_training(model) else model
    if isinstance(model, Deferred):
        return InlineSource(model)
    return TunerSource(model) if is_tuner_model(model) else model
