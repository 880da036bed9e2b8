"""Rule past experiments out, and rank the rest by their distance from this one."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from skhpo.history.experiment import Experiment
from skhpo.strategies.axis import is_number
from skhpo.warm_start.profile import SPREADS, Profile
from skhpo.warm_start.sketch import share_within

_CONTAINED = 0.9  # of the rows; a few may have been mended or made up since
_SHARED = 0.02
_SAME_BALANCE = 0.03


def dealbreaker(new: Experiment, past: Experiment, data: Profile) -> str | None:
    """Say why `past` must not inform `new`, whose data is `data`, or give `None` if it may."""
    for name, ours, theirs in (
        ("task", new.task, past.task),
        ("kind of data", new.data["kind"], past.data["kind"]),
        ("model family", new.family, past.family),
    ):
        if ours != theirs:
            return f"another {name} ({theirs})"
    for name, value in new.tags.items():
        if past.tags.get(name, value) != value:
            return f"another tag ({name}={past.tags[name]!r})"
    if not match_names(variables(new), variables(past)):
        return "no variable in common"
    return _leak(new, past, data)


def distance(new: Experiment, past: Experiment, data: Profile) -> float:
    """Give 0 for the same problem, and about 1 for the same model on unrelated data."""
    ours, theirs = new.data["features"], past.data["features"]
    gaps = [(ours[n] - theirs[n]) / SPREADS[n] for n in SPREADS if n in ours and n in theirs]
    apart = math.sqrt(sum(min(gap**2, 9) for gap in gaps) / len(gaps)) if gaps else 0
    # Shared rows are surer evidence than any statistic.
    apart *= 1 - (share_within(data.rows, past.data["rows"]) or 0) / 2
    names = variables(new), variables(past)
    unshared = 1 - len(match_names(*names)) / max(map(len, names))
    untagged = len(new.tags.keys() - past.tags.keys()) / (len(new.tags) or 1)
    other_metric = (new.metric, new.sign) != (past.metric, past.sign)
    return apart + _model_distance(new, past) + 0.3 * unshared + 0.2 * (untagged + other_metric)


def _model_distance(new: Experiment, past: Experiment) -> float:
    """Compare the settings that neither search varied, from 0 to 1."""
    searched = {_short(name) for name in (*variables(new), *variables(past))}
    names = [name for name in new.model | past.model if _short(name) not in searched]
    total = sum(_gap(new.model.get(name), past.model.get(name)) for name in names)
    return 1 - math.exp(-total / 4)


def variables(experiment: Experiment) -> list[str]:
    return list(dict.fromkeys(name for grid in experiment.space for name in grid))


def match_names(ours: Collection[str], theirs: Collection[str]) -> dict[str, str]:
    """Pair names, so that ``C`` finds ``svc__C`` as long as neither could mean another."""
    pairs = {}
    for name in ours:
        if name in theirs:
            pairs[name] = name
            continue
        alike = [other for other in theirs if _short(other) == _short(name)]
        if len(alike) == 1 and sum(_short(own) == _short(name) for own in ours) == 1:
            pairs[name] = alike[0]
    return pairs


def _leak(new: Experiment, past: Experiment, data: Profile) -> str | None:
    """Say how `past` may have seen rows on which the result of `new` will be tested."""
    (family, member), (past_family, past_member) = new.lineage, past.lineage
    if member and family == past_family and member != past_member:
        return "it was run by another clone of this search"
    if not new.data["n_rows"]:
        return None
    within = share_within(data.rows, past.data["rows"])
    has_more = past.data["n_rows"] > new.data["n_rows"]
    if has_more and (_is_same_source(new, past, data) if within is None else within >= _CONTAINED):
        return "it saw these rows and more"
    # A clone is likely to be one fold of an outer cross-validation. Its test rows may then be in
    # any other sample of its source, even one that earlier steps of a pipeline have transformed.
    if member and new.lineage != past.lineage and not _saw_only(past, data):
        shares_rows = (within or 0) > _SHARED
        if shares_rows or _is_same_source(new, past, data):
            return "this search is a clone, and it may have seen the rows held out from it"
    return None


def _saw_only(past: Experiment, data: Profile) -> bool:
    """Say whether all the rows of `past` are among these."""
    within = share_within(data.rows, past.data["rows"])
    return within == 1 and past.data["rows"]["n_distinct"] == len(data.rows)


def _is_same_source(new: Experiment, past: Experiment, data: Profile) -> bool:
    same_width = new.data["n_features"] == past.data["n_features"]
    if not len(data.targets):
        return bool(same_width)
    balances = [experiment.data["features"].get("majority", 0) for experiment in (new, past)]
    if (share_within(data.targets, past.data["targets"]) or 0) < 0.3:
        return bool(same_width and new.task != "classification")
    return bool(same_width or np.ptp(balances) < _SAME_BALANCE)


def _short(name: str) -> str:
    return name.rpartition("__")[2]


def _gap(ours: Any, theirs: Any) -> float:
    if ours == theirs or (ours != ours and theirs != theirs):
        return 0
    if is_number(ours) and is_number(theirs) and 0 < ours * theirs < math.inf:
        return min(1.0, abs(math.log10(ours / theirs)))
    if isinstance(ours, Mapping) and isinstance(theirs, Mapping):
        return float(ours["label"] != theirs["label"])
    return 1
