"""Build models without training them, to learn what they are and to find mistakes early."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

from sklearn.base import clone

from skhpo._keras import routing
from skhpo._keras.adapting import Adaptation
from skhpo._keras.unused import samples
from skhpo._keras.wrappers import KerasWrapper
from skhpo._sklearn.keys import UnknownKeyError
from skhpo.nesting import Nesting, resamples
from skhpo.strategies.lattice import Lattice, Params
from skhpo.strategies.uniform import Uniform
from skhpo.trial import Node

_TRIES = 32


class Probe:
    """Builds the model at the end of an estimator for any parameters."""

    def __init__(
        self,
        configure: Callable[[Params], Any],
        lattice: Lattice,
        data: Callable[[Any], tuple[Any, Any]],
    ) -> None:
        """`data` gives all of `X` and `y` for a configured estimator."""
        self.configure, self._lattice, self._data = configure, lattice, data
        self._variations: dict[str, list[KerasWrapper]] = {}
        self._transformed: Any = None

    @cached_property
    def base(self) -> tuple[Params, KerasWrapper]:
        """The user's own model, or if that cannot be built, the first candidate that can."""
        errors = []
        for params in itertools.chain([{}], self._candidates()):
            try:
                return params, self.build(params)
            except Exception as error:
                errors.append(error)
        # With no parameters, a builder that needs some fails for that reason alone.
        raise errors[1] if len(errors) > 1 else errors[0]

    def build(self, params: Params) -> KerasWrapper:
        """Give the wrapper with an untrained `model_`."""
        final = Nesting.of(estimator := self.configure(params))
        wrapper, (X, y) = final.model, self._data(estimator)
        if not final.before:
            wrapper.initialize(X, y)
        elif "meta" in routing.builder_arguments(wrapper) or routing.takes_any(wrapper):
            wrapper.initialize(self._transform(final.before, X, y), y)
        else:
            wrapper.model_ = Adaptation().build(wrapper._build_keras_model)
        return wrapper

    def variations(self, key: str) -> list[KerasWrapper]:
        """Build the base with each end, or each choice, of one variable; skip what fails."""
        if key not in self._variations:
            self._variations[key] = []
            for axis in (grid[key] for grid in self._lattice.grids if key in grid):
                values = samples(axis)
                for value in [values[0], values[-1]] if axis.n_ordered == len(axis) else values:
                    with contextlib.suppress(Exception):
                        self._variations[key].append(self.build(self.base[0] | {key: value}))
        return self._variations[key]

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

    def _transform(self, steps: Sequence[Any], X: Any, y: Any) -> Any:
        """No model that is built from the result is trained, so fitting all rows leaks nothing."""
        if self._transformed is None:
            for step in itertools.filterfalse(resamples, steps):
                X = clone(step).fit(X, y).transform(X)
            self._transformed = X
        return self._transformed

    def _candidates(self) -> Iterator[Params]:
        """Yield the middle of the space, and then nodes all over it."""
        middle = (int(a.at(0.5)) if a.n_ordered else 0 for a in self._lattice.grids[0].values())
        first = self._lattice.candidate(Node(0, tuple(middle)))
        proposals = itertools.chain([first], iter(Uniform(self._lattice, 0).ask, None))
        return (c.params for c in itertools.islice(filter(None, proposals), _TRIES) if c.params)
