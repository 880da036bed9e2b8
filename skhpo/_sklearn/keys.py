"""Refuse, before any training, a parameter name that would have no effect."""

from __future__ import annotations

import contextlib
import difflib
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from skhpo.families import family_of
from skhpo.strategies.lattice import Lattice, Params


def check_keys(estimator: Any, lattice: Lattice, configure: Callable[[Params], Any]) -> None:
    """Check each key against the estimator, and against each part that the grid swaps in."""
    for grid in lattice.grids:
        for key, axis in grid.items():
            parents = [name for name in grid if key.startswith(f"{name}__")]
            outer = {name: grid[name].values[0] for name in parents}
            swaps = [outer | {p: value} for p in parents for value in grid[p].values] or [{}]
            for swap in swaps:
                owner = configure(swap) if swap else estimator
                known: Any = owner.get_params(deep=True) if hasattr(owner, "get_params") else {}
                _check_with_family(key, owner, known)
                if key in known:
                    continue
                try:
                    # Some estimators take names that they do not list.
                    configure(swap | {key: axis.values[0]})
                except UnknownKeyError as error:
                    raise error.within(key) from None
                except (ValueError, AttributeError) as error:
                    known = [*known, *_with_prefix(key, axis.values[0], known, configure)]
                    raise UnknownKeyError(
                        key, f"estimator {type(owner).__name__}", known
                    ) from error


def _check_with_family(key: str, estimator: Any, params: Params) -> None:
    """Boosters take any name, and have several for one parameter."""
    path, _, name = key.rpartition("__")
    family = family_of(model := params.get(path) if path else estimator)
    if family.prefix:  # a pipeline's own parameter
        return
    if family.is_misspelt(name):
        raise UnknownKeyError(name, type(model).__name__, family.known_keys()).within(key)
    if (held := family.overriding_key(name)) is not None:
        raise ValueError(
            f"{key!r} would have no effect: {type(model).__name__} has {held!r} set, which is the "
            f"same parameter and takes precedence. Search {key.removesuffix(name) + held!r}."
        )


def _with_prefix(
    key: str, value: Any, params: Params, configure: Callable[[Params], Any]
) -> Iterator[str]:
    """Yield the spellings of `key` that an inner estimator accepts without listing them."""
    for name in (name for name, part in params.items() if hasattr(part, "set_params")):
        with contextlib.suppress(ValueError, AttributeError):
            configure({f"{name}__{key}": value})
            yield f"{name}__{key}"


def check_arguments(func: Callable[..., Any], lattice: Lattice) -> None:
    """Check that `func` can be called with the variables of each grid."""
    try:
        signature = inspect.signature(func)
    except ValueError:  # some built-in functions have none
        return
    name = getattr(func, "__name__", repr(func))
    takes_any = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
    for grid, conditions in zip(lattice.grids, lattice.conditions, strict=True):
        if not takes_any and (unknown := sorted(grid.keys() - signature.parameters.keys())):
            raise UnknownKeyError(unknown[0], f"function {name}", signature.parameters)
        try:
            signature.bind(**grid)
        except TypeError as error:
            raise ValueError(
                f"{name}(**params) cannot be called with the variables {list(grid)}: {error}. "
                "Add it to the space, or give it a default."
            ) from None
        optional = {key for key in grid if conditions and conditions.of[key]}
        if needed := sorted(
            optional & signature.parameters.keys() - default_arguments(func).keys()
        ):
            raise ValueError(
                f"{needed[0]!r} is not passed to {name} where its When fails. Give it a default."
            )


def default_arguments(func: Callable[..., Any] | None) -> Params:
    try:
        arguments = inspect.signature(func).parameters.values() if func else ()
    except ValueError:  # some built-in functions have no signature
        return {}
    return {a.name: a.default for a in arguments if a.default is not a.empty}


class UnknownKeyError(ValueError):
    """Names the nearest valid key."""

    def __init__(self, key: str, owner: str, known: Iterable[str]) -> None:
        self.key, self.owner, self.known = key, owner, sorted(known)
        unprefixed = [name for name in self.known if name.endswith(f"__{key}")]
        nearest = unprefixed or difflib.get_close_matches(key, self.known, n=1)
        hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Valid names: {self.known}."
        super().__init__(f"Invalid parameter {key!r} for {owner}. {hint}")

    def within(self, full_key: str) -> UnknownKeyError:
        """Say the same in terms of the estimator that holds this one."""
        prefix = full_key.removesuffix(self.key)
        return UnknownKeyError(full_key, self.owner, [prefix + name for name in self.known])

    def __reduce__(self) -> tuple[Any, ...]:
        return UnknownKeyError, (self.key, self.owner, self.known)
