"""Refuse, before any training, a parameter name that would have no effect."""

from __future__ import annotations

import contextlib
import difflib
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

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
    for grid in lattice.grids:
        if not takes_any and (unknown := sorted(grid.keys() - signature.parameters.keys())):
            raise UnknownKeyError(unknown[0], f"function {name}", signature.parameters)
        try:
            signature.bind(**grid)
        except TypeError as error:
            raise ValueError(
                f"{name}(**params) cannot be called with the variables {list(grid)}: {error}. "
                "Add it to the space, or give it a default."
            ) from None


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
