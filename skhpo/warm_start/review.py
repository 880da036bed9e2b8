"""Choose the experiments and the method of a warm start, and say what was chosen."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from skhpo.history.experiment import Experiment
from skhpo.strategies.base import Strategy
from skhpo.trial import Node
from skhpo.warm_start.learned import MOST_MODELS, learned_belief
from skhpo.warm_start.nearest import MOST_SOURCES, nearest_belief
from skhpo.warm_start.placement import Placement
from skhpo.warm_start.prior import Belief, Prior
from skhpo.warm_start.profile import Profile
from skhpo.warm_start.resemblance import dealbreaker, distance
from skhpo.warm_start.sources import Source, weights

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class WarmStartReport:
    """What a warm start used, and why.

    Attributes
    ----------
    method : {"nearest", "learned"} or None
        `None` if nothing could be used, so that the search started cold.
    reason : str
        What the history offered, or why nothing could be used.
    used : list of str
        The ids of the experiments that were used, nearest first.
    first_params : list of dict
        The settings that the history put first.
    experiments : DataFrame
        One row for each experiment in the history: ``id``, ``used``, ``distance``, ``weight``
        and the ``reason`` why it was used or not.

    Examples
    --------
    >>> import tempfile
    >>> from skhpo import ProgressiveGridSearch
    >>> options = {"history": f"{tempfile.mkdtemp()}/runs.joblib", "warm_start": True}
    >>> search = ProgressiveGridSearch(lambda x: x, {"x": [1, 2]}, **options).optimize()
    >>> search.warm_start_report_
    Cold start: the history holds no other experiment.
    """

    method: str | None
    reason: str
    used: list[str]
    first_params: list[dict[str, Any]]
    _rows: list[tuple[Any, ...]]

    @property
    def experiments(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self._rows, columns=["id", "used", "distance", "weight", "reason"])

    def __repr__(self) -> str:
        head = "Cold start" if self.method is None else f'Warm start by "{self.method}"'
        causes = Counter(row[-1] for row in self._rows if not row[1])
        lines = [f"\nNot used ({count}): {cause}." for cause, count in causes.most_common()]
        return f"{head}: {self.reason}.{''.join(lines)}"


class Review:
    """Every past experiment, judged against a new one."""

    def __init__(self, new: Experiment, data: Profile, past: Iterable[Experiment]) -> None:
        self._sources: list[Source] = []
        self._ruled_out: dict[str, str] = {}
        for experiment in past:
            if (reason := dealbreaker(new, experiment, data)) is not None:
                self._ruled_out[experiment.id] = reason
            elif np.isfinite(regrets := experiment.regrets()).any():
                self._sources.append(Source(experiment, distance(new, experiment, data), regrets))
            else:
                self._ruled_out[experiment.id] = "it has no complete trial"
        # Of equally near ones, the latest comes first.
        self._sources.reverse()
        self._sources.sort(key=lambda source: source.distance)

    def plan(self, asked: bool | str, placement: Placement, seed: int) -> dict[str, Any]:
        """Give the prior as plain data, so that a resumed search can follow the same one."""
        method, reason = self._choose(asked)
        sources = self._sources[: MOST_SOURCES if method == "nearest" else MOST_MODELS]
        belief = Belief()
        if method == "nearest":
            belief = nearest_belief(sources, placement, seed)
        elif method == "learned":
            belief = learned_belief(sources, placement, seed)
        shares = zip(sources, weights(sources).tolist(), strict=True)
        return {
            "method": method,
            "reason": reason,
            "sources": {source.experiment.id: round(share, 5) for source, share in shares},
            "anchors": [[node.grid, *map(int, node.indices)] for node in belief.anchors],
            "width": belief.width,
            "n_trusted": belief.n_trusted,
        }

    def follow(
        self, plan: dict[str, Any], strategy: Strategy, seed: int, adapts: bool
    ) -> tuple[Strategy, WarmStartReport]:
        """Put the prior of `plan` before `strategy`."""
        anchors = [Node(grid, tuple(indices)) for grid, *indices in plan["anchors"]]
        if anchors:
            belief = Belief(anchors, plan["width"], plan["n_trusted"])
            strategy = Prior(belief, strategy, seed, adapts)
        first = filter(None, map(strategy.lattice.candidate, anchors))
        return strategy, self._report(plan, [dict(candidate.params) for candidate in first])

    def _report(self, plan: dict[str, Any], first_params: list[dict[str, Any]]) -> WarmStartReport:
        shares, rows = plan["sources"], []
        for experiment, far, _ in self._sources:
            is_used = experiment.id in shares
            reason = "it resembles this search" if is_used else "others were nearer, or came first"
            rows.append((experiment.id, is_used, far, shares.get(experiment.id, 0.0), reason))
        rows += [(id, False, np.nan, 0.0, reason) for id, reason in self._ruled_out.items()]
        return WarmStartReport(plan["method"], plan["reason"], list(shares), first_params, rows)

    def _choose(self, asked: bool | str) -> tuple[str | None, str]:
        if not self._sources:
            if self._ruled_out:
                return None, "every experiment in the history was ruled out"
            return None, "the history holds no other experiment"
        count, closest = len(self._sources), self._sources[0].distance
        found = f"{count} usable experiment{'s' * (count > 1)}, the nearest at {closest:.2f}"
        return asked if isinstance(asked, str) else "nearest", found
