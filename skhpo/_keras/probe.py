"""Build models without training them, to learn what they are and to find mistakes early."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from sklearn.base import clone

from skhpo._keras import routing
from skhpo._keras.wrappers import Mended
from skhpo._sklearn.keys import UnknownKeyError
from skhpo._sklearn.pipelines import last_step
from skhpo.strategies.lattice import Lattice, Params
from skhpo.strategies.uniform import Uniform

_TRIES = 12
_MOST_CHOICES = 8


class Probe:
    """Builds the model at the end of an estimator for any parameters."""

    def __init__(self, configure: Callable[[Params], Any], lattice: Lattice, X: Any, y: Any):
        self.configure, self._lattice, self._X, self._y = configure, lattice, X, y
        self._transformed: Any = None

    @cached_property
    def base(self) -> tuple[Params, Mended]:
        """The user's own model, or if that cannot be built, the first candidate that can."""
        errors = []
        for params in itertools.chain([{}], self._candidates()):
            try:
                return params, self.build(params)
            except Exception as error:
                errors.append(error)
        # With no parameters, a builder that needs some fails for that reason alone.
        raise errors[1] if len(errors) > 1 else errors[0]

    def build(self, params: Params) -> Mended:
        """Give the wrapper with an untrained `model_`."""
        _, wrapper, before = last_step(self.configure(params))
        if not before:
            wrapper.initialize(self._X, self._y)
        elif "meta" in routing.builder_arguments(wrapper) or routing.takes_any(wrapper):
            wrapper.initialize(self._transform(before), self._y)
        else:
            wrapper.model_ = wrapper._build_keras_model()
            wrapper._initialize_callbacks()
        return wrapper

    def variations(self, key: str) -> Iterator[Mended]:
        """Build the base with each end, or each choice, of one variable; skip what fails."""
        for grid in (grid for grid in self._lattice.grids if key in grid):
            axis = grid[key]
            ends = {0, axis.n_ordered - 1} if axis.n_ordered else set()
            for index in [*ends, *range(axis.n_ordered, len(axis))][:_MOST_CHOICES]:
                with contextlib.suppress(Exception):
                    yield self.build(self.base[0] | {key: axis.values[index]})

    def check_applies(self, key: str) -> None:
        """Raise if neither the base nor any candidate that is tried has a use for `key`."""
        refusal = None
        own = (grid[key].values[0] for grid in self._lattice.grids if key in grid)
        with_key = (params for params in self._candidates() if key in params)
        for params in itertools.chain([self.base[0] | {key: next(own)}], with_key):
            try:
                self.build(params)
                return
            except UnknownKeyError as error:
                refusal = refusal or error
            except Exception:
                continue
        if refusal is not None and key.endswith(refusal.key):
            raise refusal.within(key)

    def _transform(self, steps: list[Any]) -> Any:
        """Only the shape of the result is used, so fitting on all rows leaks nothing."""
        if self._transformed is None:
            X = self._X
            for step in steps:
                X = clone(step).fit(X, self._y).transform(X)
            self._transformed = X
        return self._transformed

    def _candidates(self) -> Iterator[Params]:
        proposals = iter(Uniform(self._lattice, 0).ask, None)
        return (candidate.params for candidate in itertools.islice(proposals, _TRIES))
