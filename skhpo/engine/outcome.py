"""A finished search as people read it: a leaderboard, a notebook view, an Optuna study."""

from __future__ import annotations

import html
import math
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.exceptions import NotFittedError

from skhpo.engine.ranking import ranking
from skhpo.engine.state import SearchState, StopReason
from skhpo.strategies.lattice import Lattice
from skhpo.trial import Trial
from skhpo.warm_start.review import WarmStartReport

if TYPE_CHECKING:
    import optuna
    import pandas as pd

_ROWS_IN_NOTEBOOK = 10
_REASONS = {
    "exhausted": "every node was visited",
    "converged": "the scores converged",
    "n_trials": "n_trials was reached",
    "timeout": "the time ran out",
    "stop_rule": "the stop rule fired",
    "interrupted": "it was interrupted",
    None: "no more was asked for",
}


@dataclass(frozen=True)
class Outcome:
    """What every kind of search leaves behind, in its ``_outcome`` attribute."""

    lattice: Lattice
    trials: list[Trial]
    """In the order of evaluation."""
    metric: str
    sign: int
    """Times a score, it gives the metric as people read it."""
    n_folds: int
    n_fits: int
    n_reused: int
    seconds: float
    stop_reason: StopReason | None
    visits_all: bool
    warm_start_report: WarmStartReport | None

    @classmethod
    def of(cls, state: SearchState) -> Outcome:
        return cls(
            lattice=state.strategy.lattice,
            trials=sorted(state.trials, key=lambda trial: trial.number),
            metric=state.metric.name,
            sign=state.metric.sign,
            n_folds=state.n_folds,
            n_fits=state.n_fits,
            n_reused=state.n_reused,
            seconds=time.time() - state.started,
            stop_reason=state.stop_reason,
            visits_all=state.visits_all,
            warm_start_report=state.warm_start_report,
        )

    def ranked(self) -> list[tuple[int, Trial]]:
        """List the trials with their places in the order of evaluation, best first."""
        return [(place, self.trials[place]) for place in ranking(self.trials, self.lattice)]

    @property
    def winner(self) -> Trial:
        return self.ranked()[0][1]

    def attributes(self) -> dict[str, Any]:
        """Give the fitted attributes that every front end has."""
        return {
            "_outcome": self,
            "n_fits_": self.n_fits,
            "n_reused_": self.n_reused,
            "stop_reason_": self.stop_reason,
            "warm_start_report_": self.warm_start_report,
        }

    def summary(self) -> pd.DataFrame:
        import pandas as pd

        ranked = self.ranked()
        trials = [trial for _, trial in ranked]

        def per_fold(read: str) -> list[float]:
            return [float(np.mean([getattr(r, read) for r in t.folds.values()])) for t in trials]

        head: dict[str, Any] = {
            "trial": [place for place, _ in ranked],
            self.metric: [self.sign * trial.score for trial in trials],
        }
        tail: dict[str, Any] = {"status": [trial.status for trial in trials]}
        if self.n_folds > 1:
            with np.errstate(invalid="ignore"):
                head["std"] = [float(np.std(list(trial.scores.values()))) for trial in trials]
            tail["n_splits_run"] = [len(trial.folds) for trial in trials]
        tail["fit_time"] = per_fold("fit_time")
        if any(score_times := per_fold("score_time")):
            tail["score_time"] = score_times
        if trials and trials[0].status == "complete" and (edges := self.edges(trials[0])):
            tail["note"] = ["; ".join(edges)] + [""] * (len(trials) - 1)
        taken = {*head, *tail, "note"}
        params = {
            f"param_{name}" if name in taken else name: _column(name, trials)
            for name in dict.fromkeys(name for trial in trials for name in trial.params)
        }
        table = pd.DataFrame(head | params | tail)
        return table.set_axis(pd.RangeIndex(1, len(table) + 1, name="rank"))

    def edges(self, trial: Trial) -> list[str]:
        """Say which of a trial's values lie at an end of their range."""
        notes = []
        for name, axis in self.lattice.grids[trial.node.grid].items():
            # Of two values, either is an end.
            if name in trial.params and axis.n_ordered > 2:
                index = axis.nearest(trial.params[name])
                if index in (0, axis.n_ordered - 1):
                    notes.append(f"{name} is at the {'top' if index else 'bottom'} of its range")
        return notes

    def html(self) -> str:
        line = f"{len(self.trials):,} trials and {self.n_fits:,} fits in {self.seconds:,.1f} s."
        line += f" Stopped because {_REASONS[self.stop_reason]}."
        full = self.lattice.size if not self.lattice.continuous else len(self.trials)
        if (saved := full * self.n_folds - self.n_fits) > 0:
            against = "running every fold" if self.lattice.continuous else "the full grid"
            line += f" That is {saved:,} fits fewer than {against}."
        table = self.summary().head(_ROWS_IN_NOTEBOOK)
        body = table.to_html(escape=True, float_format="{:.4g}".format, border=0)
        return f'<div class="skhpo-search"><p>{html.escape(line)}</p>{body}</div>'

    def to_study(self, storage: Any, study_name: str | None) -> optuna.Study:
        from skhpo.engine.study import to_study

        return to_study(self.lattice, self.trials, self.metric, self.sign, storage, study_name)


def outcome_of(search: Any) -> Outcome:
    """Give the outcome of any kind of search that has run."""
    outcome = getattr(search, "_outcome", None)
    if not isinstance(outcome, Outcome):
        raise NotFittedError(
            f"This {type(search).__name__} holds no finished search. Run one first, with fit, "
            "optimize or search."
        )
    return outcome


def _column(name: str, trials: list[Trial]) -> Any:
    """Keep each value as it is: pandas would turn `None` into NaN and 1 into 1.0."""
    import pandas as pd

    values = [trial.params.get(name, math.nan) for trial in trials]
    return pd.Series(values, dtype=None if len(set(map(type, values))) == 1 else object)
