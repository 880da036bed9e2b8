"""Answer the arguments of other searches with our spelling."""

from __future__ import annotations

import inspect
from collections.abc import Iterable

_SPACE = ("param_grid", "param_distributions", "search_spaces", "search_space", "space", "config")
_HALVING = "Leave it out: hopeless candidates are given up early without it (see racing)."
_ADVICE = {
    **dict.fromkeys(("n_iter", "n_candidates", "num_samples", "max_trials"), "Write n_trials=."),
    **dict.fromkeys(("time_budget", "time_budget_s"), "Write timeout=, in seconds."),
    **dict.fromkeys(("factor", "resource", "min_resources", "max_resources"), _HALVING),
    **dict.fromkeys(("aggressive_elimination", "enable_pruning"), _HALVING),
    **dict.fromkeys(("points_to_evaluate", "starting_points"), "Write initial=[{...}]."),
    "max_iter": "For the number of candidates, write n_trials=.",
    "metric": "Write scoring=.",
    "seed": "Write random_state=.",
    "n_splits": "Write cv=.",
    "n_points": "Leave it out: n_jobs sets how many candidates run at once.",
    "optimizer_kwargs": "Leave it out: the guided search needs no settings.",
    "fit_params": "Pass them to fit, as keyword arguments.",
    "study": "To keep trials, write history=; for an Optuna study, call to_study() afterwards.",
}


def refuse_habits(search: type, given: Iterable[str]) -> None:
    """Raise if `search` is called with an argument that it knows under another name."""
    if not (suspects := [name for name in given if name in _ADVICE or name in _SPACE]):
        return
    known = inspect.signature(search.__init__).parameters  # type: ignore[misc]
    if any(argument.kind is argument.VAR_KEYWORD for argument in known.values()):
        return
    space = next((name for name in _SPACE if name in known), _SPACE[0])
    advice = {
        name: _ADVICE.get(name, f"Write {space}=, or pass the space as the second argument.")
        for name in suspects
        if name not in known
    }
    if advice:
        faults = (f"has no argument {name!r}. {text}" for name, text in advice.items())
        raise TypeError(f"{search.__name__} {' It '.join(faults)}")
