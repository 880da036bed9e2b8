"""Open a search at given settings, or at the model's own."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from skhpo.domains import Space
from skhpo.engine.options import SearchOptions
from skhpo.engine.pool import on_driver
from skhpo.nesting import is_estimator
from skhpo.strategies.axis import same
from skhpo.strategies.lattice import Lattice, Params
from skhpo.trial import Candidate

Initial = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None


@on_driver()
def with_initial(
    options: SearchOptions, lattice: Lattice, initial: Initial, own: Mapping[str, Any]
) -> SearchOptions:
    """Make the `initial` settings run first. Without any, a guided search opens at `own`.

    `own` is the model's value for each variable, and stands in for a missing key.
    """
    given = as_settings(initial)
    if not given:
        return replace(options, own=lattice.own_candidate(own))
    if (n_trials := options.budget.n_trials) is not None and n_trials < len(given):
        raise ValueError(
            f"initial has {len(given)} settings, but n_trials is {n_trials}. They count as "
            "trials, so raise n_trials or give fewer."
        )
    try:
        first = [lattice.candidate_for(_spelt_out(each, lattice), own) for each in given]
    except ValueError as error:
        raise ValueError(f"Invalid initial settings. {error}") from None
    return replace(options, first=first)


def leaving_unset(
    options: SearchOptions,
    lattice: Lattice,
    own: Mapping[str, Any],
    unset: set[str],
    opens_at_own: bool,
) -> SearchOptions:
    """Keep the `unset` keys out of the first trials, so that the model picks their values.

    No range holds such a value. With `opens_at_own`, the own settings come first all the same.
    """

    def without(candidate: Candidate) -> Candidate:
        kept = {k: v for k, v in candidate.params.items() if v is not None or k not in unset}
        return Candidate(candidate.node, kept)

    if opens_at_own and not options.first:
        with contextlib.suppress(ValueError):  # the constraint may rule them out
            return replace(options, own=without(lattice.candidate_for({}, own)))
    return replace(options, first=[without(candidate) for candidate in options.first])


def as_settings(initial: Initial) -> list[Params]:
    """Read one dict, or several, as a list."""
    given = [initial] if isinstance(initial, Mapping) else [] if initial is None else initial
    if not isinstance(given, Sequence) or not all(isinstance(each, Mapping) for each in given):
        raise TypeError(
            "initial must be a list of dicts with one value for each variable, such as "
            f"[{{'C': 3.7, 'gamma': 0.02}}]. Got {initial!r}."
        )
    return [dict(each) for each in given]


def _spelt_out(given: Params, lattice: Lattice) -> Params:
    """Read ``{"model": SVC(C=3)}`` as the listed ``SVC()`` with ``model__C=3``."""
    for key, value in given.items():
        if not is_estimator(value):
            continue
        for grid in (grid for grid in lattice.grids if key in grid):
            for choice in (choice for choice in grid[key].values if type(choice) is type(value)):
                listed = choice.get_params()
                changed = {
                    f"{key}__{name}": inner
                    for name, inner in value.get_params().items()
                    if not (isinstance(inner, Space) or hasattr(inner, "get_params"))
                    and name not in ("steps", "transformers", "estimators")
                    and not same(inner, listed.get(name))
                }
                if changed.keys() <= grid.keys():
                    given = changed | given | {key: choice}
    return given
