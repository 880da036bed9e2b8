"""Turn spaces that are written inside estimators into the keys of a grid."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sklearn.base import clone

from skhpo._sklearn.internals import BaseSearchCV
from skhpo.domains import Categorical, Space, When
from skhpo.engine.initial import Initial, as_settings
from skhpo.families import family_of
from skhpo.families.internals import has_valid_params
from skhpo.nesting import is_estimator
from skhpo.strategies.axis import is_number, make_axis, same
from skhpo.strategies.conditions import unwrap
from skhpo.strategies.lattice import Lattice, Params, as_union

_MOST_COMBINATIONS = 100
_NO_DEFAULT = inspect.Parameter.empty


class Expansion(NamedTuple):
    """An estimator that holds no space, and the grids of all that is to be searched."""

    estimator: Any
    grids: list[Params]
    defaults: Params
    """The constructor's default for each parameter that held a space, where it has one."""
    keys: frozenset[str]
    """The parameters of the user's estimator that held a space."""
    is_needed: bool
    """Whether any estimator held a space."""

    def own(self, lattice: Lattice) -> Params:
        """Give the estimator's own settings. A space with no default leaves it none."""
        own = self.estimator.get_params() if is_estimator(self.estimator) else {}
        family = family_of(self.estimator)
        for grid in lattice.grids:
            if not _is_set_by(family.prefix, grid):
                own |= family.own_settings(grid)
        return {k: v for k, v in own.items() if k in self.defaults or k not in self.keys}

    def without_defaults(self, initial: Initial, lattice: Lattice) -> list[Params]:
        """Take from `initial` what `completed` adds, so that it may be an earlier winner."""
        conditional = {k for c in lattice.conditions if c for k, own in c.of.items() if own}
        added = {key: value for key, value in self.defaults.items() if key in conditional}
        return [
            {k: v for k, v in given.items() if not (k in added and same(v, added[k]))}
            for given in as_settings(initial)
        ]

    def completed(self, params: Params) -> Params:
        """Add what `set_params` needs beside `params` to replace every space of the user's."""
        swapped = tuple(f"{key}__" for key in params)
        blank = self.estimator.get_params() | self.defaults if self.keys else {}
        inactive = {k: blank[k] for k in sorted(self.keys - params.keys())}
        inactive = {k: v for k, v in inactive.items() if not k.startswith(swapped)}
        # `set_params` writes to a swapped-in estimator, which `cv_results_` holds too.
        return {
            key: clone(value) if any(k.startswith(f"{key}__") for k in params) else value
            for key, value in (params | inactive).items()
        }


def expand(estimator: Any, space: Any) -> Expansion:
    """Join the spaces inside `estimator`, and inside the estimators that `space` lists, to it."""
    _, inline, defaults = _take_out(estimator)
    grids, used, is_needed = [], set[str](), bool(inline)
    for grid in as_union(space):
        is_needed = is_needed or any(map(_choices_with_spaces, grid.values()))
        kept = {key: values for key, values in inline.items() if not _is_set_by(key, grid)}
        used.update(kept)
        grids += _split_up(kept | dict(grid))
    if unused := sorted(inline.keys() - used):
        raise ValueError(
            f"{unused[0]!r} is a space inside the estimator, but the grid sets it too, or replaces "
            "the step that holds it. Keep one of the two."
        )
    blank = without_spaces(estimator, space)
    return Expansion(blank, grids, defaults, frozenset(inline), is_needed)


def without_spaces(estimator: Any, space: Any) -> Any:
    """Give the plain estimator that stands for a search's candidates, as in telling its task."""
    blank = _take_out(estimator)[0]
    # A step that only holds the place of listed estimators says nothing of them.
    grids = space if isinstance(space, list | tuple) else [space]
    entries = (entry for grid in grids if isinstance(grid, Mapping) for entry in grid.items())
    for key, given in entries:
        choices = _choices_with_spaces(given)
        if choices and not is_estimator(blank.get_params().get(key, blank)):
            blank = clone(blank).set_params(**{key: clone(_take_out(choices[0])[0], safe=False)})
    return blank


def _take_out(estimator: Any) -> tuple[Any, Params, Params]:
    """Give `estimator` with plain values for its spaces, the spaces by key, and their defaults."""
    if not is_estimator(estimator) or isinstance(estimator, BaseSearchCV):
        return estimator, {}, {}
    params = estimator.get_params()
    # A search within the estimator has spaces of its own.
    inner = tuple(f"{key}__" for key, value in params.items() if isinstance(value, BaseSearchCV))
    params = {key: value for key, value in params.items() if not key.startswith(inner)}
    spaces, defaults, plain = {}, {}, {}
    for key, value in params.items():
        prefix, _, name = key.rpartition("__")
        if not _spaces_in(value) or _lists_steps(key, value, params):
            continue
        owner = params.get(prefix, estimator)
        argument = inspect.signature(type(owner).__init__).parameters.get(name)
        default = _NO_DEFAULT if argument is None else argument.default
        family = family_of(owner)
        is_scalar = isinstance(default, str | int | float) or family.name(name) in family.bounds
        variable = _as_variable(key, value, is_scalar)
        spaces[key] = _with_prefix(variable, prefix and f"{prefix}__", params)
        first = make_axis(key, unwrap(spaces[key])[0], 0).values[0]
        if default is _NO_DEFAULT or is_estimator(first):
            plain[key] = _take_out(first)[0]
        else:
            plain[key] = defaults[key] = default
    if not spaces:
        return estimator, {}, {}
    blank = clone(estimator).set_params(**clone(plain, safe=False))
    # CatBoost cannot be cloned once a parameter is set to None, which its constructor drops.
    for path in {key.rpartition("__")[0] for key, value in defaults.items() if value is None}:
        owner = blank.get_params().get(path, blank)
        fresh = type(owner)(**owner.get_params(deep=False))
        if fresh.get_params().keys() != owner.get_params().keys():
            blank = blank.set_params(**{path: fresh}) if path else fresh
    for part in filter(is_estimator, [blank, *blank.get_params().values()]):
        _refuse_plain_lists(part)
    return blank, spaces, defaults


def _refuse_plain_lists(estimator: Any) -> None:
    """Beside a space, a list that the model refuses was meant as choices."""
    own = estimator.get_params(deep=False)
    firsts = {name: value[0] for name, value in own.items() if type(value) is list and value}
    if not (firsts and has_valid_params(estimator, firsts)):
        return
    for name in firsts:
        if not has_valid_params(estimator, firsts | {name: own[name]}):
            raise ValueError(
                f"{type(estimator).__name__} takes no list for {name!r}. To search these values, "
                f"write {name}=skhpo.space.Categorical({own[name]!r})."
            )


def _split_up(grid: Params) -> list[Params]:
    """Give each listed estimator that holds spaces a grid of its own, with those as variables."""
    for key, given in grid.items():
        if not (choices := _choices_with_spaces(given)):
            continue
        conditions = unwrap(given)[1]
        grids = []
        for choice in choices:
            blank, spaces, _ = _take_out(choice)
            listed: Any = [blank]
            for parent, wanted in conditions:
                listed = When(listed, **{parent: wanted})
            inner = {}
            for name, space in spaces.items():
                if _is_set_by(f"{key}__{name}", {k: None for k in grid if k != key}):
                    raise ValueError(
                        f"'{key}__{name}' is in the grid, and a space inside {choice!r} too. "
                        "Keep one of the two."
                    )
                space = _with_prefix(space, f"{key}__", dict.fromkeys(_keys(key, blank)))
                inner[f"{key}__{name}"] = When(space, **{key: blank}) if conditions else space
            grids += _split_up(grid | {key: listed} | inner)
        return grids
    return [grid]


def _choices_with_spaces(given: Any) -> Sequence[Any]:
    """Give all of a variable's choices if some are estimators that hold spaces."""
    values = unwrap(given)[0]
    choices = values.choices if isinstance(values, Categorical) else values
    is_list = isinstance(choices, list | tuple)
    return choices if is_list and any(_take_out(choice)[1] for choice in choices) else ()


def _as_variable(key: str, value: Any, is_scalar: bool) -> Any:
    """Read a parameter's value as one variable. `is_scalar` says that it takes no list itself."""
    if isinstance(value, Space):
        return value
    if isinstance(value, list):
        others = [entry for entry in value if not isinstance(entry, Space)]
        if is_scalar or (len(others) == len(value) - 1 and not all(map(is_number, others))):
            return value  # a range beside choices, as in ["scale", Real(...)]
    # A tuple or a dict that holds spaces, such as hidden_layer_sizes, is set as a whole.
    spaces = _spaces_in(value)
    if any(isinstance(space, When) for space in spaces):
        raise ValueError(f"{key}={value!r} holds a When. Put the When around a list of values.")
    for resolution in range(4, -1, -1):
        axes = [make_axis(key, space, resolution).values for space in spaces]
        if math.prod(map(len, axes)) <= _MOST_COMBINATIONS:
            break
    return Categorical(_filled(value, iter(row)) for row in itertools.product(*axes))


def _spaces_in(value: Any) -> list[Space]:
    if type(value) in (list, tuple, dict):
        parts = value.values() if isinstance(value, dict) else value
        return [space for part in parts for space in _spaces_in(part)]
    return [value] if isinstance(value, Space) else []


def _filled(value: Any, picks: Iterator[Any]) -> Any:
    if isinstance(value, Space):
        return next(picks)
    if type(value) is dict:
        return {name: _filled(part, picks) for name, part in value.items()}
    return type(value)(_filled(p, picks) for p in value) if type(value) in (list, tuple) else value


def _lists_steps(key: str, value: Any, params: Params) -> bool:
    """Say whether `value` is a list like `Pipeline.steps`, whose parts have keys of their own."""
    prefix = key.removesuffix(key.rpartition("__")[2])
    return isinstance(value, list | tuple) and all(
        isinstance(step, list | tuple) and len(step) > 1 and f"{prefix}{step[0]}" in params
        for step in value
    )


def _with_prefix(space: Any, prefix: str, params: Mapping[str, Any]) -> Any:
    """Within an estimator, a condition names that estimator's parameters without a prefix."""
    if not isinstance(space, When):
        return space
    conditions = {prefix + k if prefix + k in params else k: v for k, v in space.conditions.items()}
    return When(_with_prefix(space.values, prefix, params), **conditions)


def _keys(key: str, estimator: Any) -> list[str]:
    return [f"{key}__{name}" for name in estimator.get_params()]


def _is_set_by(key: str, grid: Mapping[str, Any]) -> bool:
    return any(key == name or key.startswith(f"{name}__") for name in grid)
