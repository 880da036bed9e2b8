"""A finished search as people read it: a leaderboard, a notebook view, an Optuna study."""

from __future__ import annotations

import html
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.exceptions import NotFittedError

from skhpo.engine.notes import Gap, edge_notes, gain_note, noise_note, without_effect
from skhpo.engine.ranking import Scores, guiding_scores, ranking, shortfall, tabulate
from skhpo.engine.state import SearchState, StopReason
from skhpo.strategies.axis import same
from skhpo.strategies.lattice import Lattice
from skhpo.trial import Candidate, Metric, Trial
from skhpo.warm_start.review import WarmStartReport

if TYPE_CHECKING:
    import optuna
    import pandas as pd

    from skhpo.engine.leaderboard import Leaderboard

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
    initial: Sequence[Candidate] = ()
    own: Candidate | None = None
    """The model's own settings. The winner is compared with them if there is no `initial`."""
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    """Where there are several, each under its key in `FoldResult.test`; the guiding one first."""
    error_score: float = math.nan
    at_least: Mapping[str, float] = field(default_factory=dict)
    """Bounds on metrics. Trials that meet them rank first."""
    chosen: int | None = None
    """The number of the trial that a rule chose, which then is the winner."""
    is_refitted: bool = False
    test_ratio: float | None = None
    """The splits' test rows for each training row."""
    not_to_widen: frozenset[str] = frozenset()
    """The variables that the winning model ignores, or in which it has reached a hard bound."""
    ignored: frozenset[str] = frozenset()
    """The variables that the model is known to have ignored in every trial."""
    notes: tuple[str, ...] = ()
    """What else the summary should say of the winner. None may contain ``"; "``."""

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
            initial=state.options.first,
            own=state.options.own,
        )

    def scores(self, name: str | None = None) -> Scores:
        """Tabulate the guiding metric or, of several, the one with this key."""
        is_guide = name is None or name == next(iter(self.metrics), "score")
        # Under bounds, a trial that misses them may rightly score above the winner.
        if is_guide and not self.at_least:
            return self._guiding_scores
        key, fill = name or next(iter(self.metrics)), self.error_score
        failed = [
            any(r.failed and (is_guide or key not in r.test) for r in trial.folds.values())
            for trial in self.trials
        ]
        return tabulate(self.trials, self.n_folds, lambda r: r.test.get(key, fill), failed)

    def ranked(self) -> list[tuple[int, Trial]]:
        """List the trials with their places in the order of evaluation, best first.

        A raced-out trial stands where its estimate puts it, but never first.
        """
        return [(place, self.trials[place]) for place in self._order]

    def leaders(self) -> list[tuple[int, Trial]]:
        """List the winner, the other complete trials and then the raced-out ones, as `ranked`.

        Trials that failed or that miss a bound are left out.
        """
        winner, misses = self.winner, self.misses_bounds()
        usable = [(p, t) for p, t in self.ranked() if t.status != "failed" and not misses[p]]
        return sorted(usable, key=lambda e: (e[1] is not winner, e[1].status != "complete"))

    @property
    def winner(self) -> Trial:
        chosen = (trial for trial in self.trials if trial.number == self.chosen)
        return next(chosen, None) or self.trials[self._order[0]]

    def misses_bounds(self) -> np.ndarray:
        """Say how far each trial falls short of `at_least`."""
        means = {name: self.scores(name).mean for name in self.at_least}
        return shortfall(means, self.at_least) if means else np.zeros(len(self.trials))

    def attributes(self) -> dict[str, Any]:
        """Give the fitted attributes that every front end has."""
        return {
            "_outcome": self,
            "n_fits_": self.n_fits,
            "n_reused_": self.n_reused,
            "stop_reason_": self.stop_reason,
            "warm_start_report_": self.warm_start_report,
        }

    def summary(self) -> Leaderboard:
        from skhpo.engine.leaderboard import Leaderboard

        order, trials = self._order, [trial for _, trial in self.ranked()]

        def shown(scores: Scores, sign: int) -> np.ndarray:
            return np.where(scores.failed, np.nan, sign * scores.mean + 0.0)[order]

        guide = self.scores()
        head: dict[str, Any] = {"trial": order, self.metric: shown(guide, self.sign)}
        tail: dict[str, Any] = {"status": [trial.status for trial in trials]}
        if self.n_folds > 1:
            head["std"] = np.where(guide.failed, np.nan, guide.std)[order]
            tail["n_splits_run"] = self.n_splits_run()[order]
        for key, metric in list(self.metrics.items())[1:]:
            label = f"test_{key}" if metric.name in head else metric.name
            head[label] = shown(self.scores(key), metric.sign)
        tail["fit_time"] = [trial.seconds_per_fold("fit_time") for trial in trials]
        if any(score_times := [trial.seconds_per_fold("score_time") for trial in trials]):
            tail["score_time"] = score_times
        if self.is_refitted:
            winner = self.winner
            tail["refitted"] = [trial is winner for trial in trials]
        if trials and (winner := self.winner).status == "complete" and (notes := self._notes()):
            tail["note"] = ["; ".join(notes) if trial is winner else "" for trial in trials]
        return Leaderboard.of(trials, head, tail)

    def n_splits_run(self) -> np.ndarray:
        """Count each trial's folds that ran to their end."""
        return np.array([sum(not r.cut for r in t.folds.values()) for t in self.trials], dtype=int)

    def curves(self) -> pd.DataFrame:
        """Give what training logged, with a row for each epoch of each fit. Epochs count from 1."""
        import pandas as pd

        rows = [
            {"trial": place, "fold": fold, "epoch": epoch + 1, "status": trial.status}
            | {name: values[epoch] for name, values in logs.items() if epoch < len(values)}
            for place, trial in enumerate(self.trials)
            for fold, logs in ((fold, trial.folds[fold].curves) for fold in sorted(trial.folds))
            for epoch in range(max(map(len, logs.values()), default=0))
        ]
        return pd.DataFrame(rows, columns=None if rows else ["trial", "fold", "epoch", "status"])

    def curve_names(self) -> list[str]:
        """List what training logged, with the curve that is nearest to the metric first."""
        results = (result for trial in self.trials for result in trial.folds.values())
        names = dict.fromkeys(name for result in results for name in result.curves)
        own = self.metric.removeprefix("val_")
        preferred = [f"val_{own}", "val_loss", own, "loss"]
        return list(dict.fromkeys([*(name for name in preferred if name in names), *names]))

    def html(self) -> str:
        line = f"{len(self.trials):,} trials and {self.n_fits:,} fits in {self.seconds:,.1f} s."
        line += f" Stopped because {_REASONS[self.stop_reason]}."
        # Nobody would have run every node of a range.
        has_range = any(axis.is_range for grid in self.lattice.grids for axis in grid.values())
        full = len(self.trials) if has_range else self.lattice.size
        if (saved := full * self.n_folds - self.n_fits) > 0:
            against = "running every fold" if has_range else "the full grid"
            line += f" That is {saved:,} fits fewer than {against}."
        table = self.summary()
        winner = self.winner if self.trials else None
        rows = [r for r, (_, t) in enumerate(self.ranked()) if r < _ROWS_IN_NOTEBOOK or t is winner]
        body = table.iloc[rows].brief_html()
        if any(table["status"].iloc[rows] == "raced_out"):
            line += " The scores of raced-out trials are estimates."
        return f'<div class="skhpo-search"><p>{html.escape(line)}</p>{body}</div>'

    def to_study(self, storage: Any, study_name: str | None) -> optuna.Study:
        from skhpo.engine.study import add_trials, create_study

        study = create_study(storage, study_name, self.metric, self.sign)
        if self.trials:
            curve = next(iter(self.curve_names()), None)
            misses = self.misses_bounds() if self.at_least else None
            means = self.scores().mean
            add_trials(study, self.lattice, self.trials, means, self.winner, curve, misses)
        return study

    @cached_property
    def _guiding_scores(self) -> Scores:
        return guiding_scores(self.trials, self.n_folds, self.error_score)

    @cached_property
    def _order(self) -> list[int]:
        scores = self.scores()
        misses = np.where(scores.failed, np.inf, self.misses_bounds())
        return ranking(self.trials, self.lattice, misses, scores.ranks())

    def _notes(self) -> list[str]:
        winner, ranked = self.winner, self.ranked()
        trials, notes = [trial for _, trial in ranked], []
        starts = self.initial or ([] if self.own is None else [self.own])
        baselines = ((p, t) for p, t in ranked if any(_is_trial_of(t, c) for c in starts))
        if len(trials) > 1 and (baseline := next(baselines, None)):
            name = "the initial settings" if self.initial else "the model's own settings"
            notes.append(
                gain_note(winner, baseline[1], f"{name} (trial {baseline[0]})", self.test_ratio)
            )
        idle = sorted({*self.ignored, *without_effect(trials, self.lattice)})
        complete = (trial for _, trial in self.leaders() if trial.status == "complete")
        rivals = [trial for trial in complete if not _alike(trial, winner, idle)]
        notes += noise_note([Gap.between(winner, rival, self.test_ratio) for rival in rivals])
        notes += [f"{name} changed no score" for name in idle]
        notes += edge_notes(winner, trials, self.lattice, {*idle, *self.not_to_widen})
        return [*notes, *self.notes]


def outcome_of(search: Any) -> Outcome:
    """Give the outcome of any kind of search that has run."""
    outcome = getattr(search, "_outcome", None)
    if not isinstance(outcome, Outcome):
        raise NotFittedError(
            f"This {type(search).__name__} holds no finished search. Run one first, with fit, "
            "optimize or search."
        )
    return outcome


def check_k(k: int) -> int:
    """Check how many of the leaders are asked for."""
    if not isinstance(k, Integral) or k < 1:
        raise ValueError(f"k must be a whole number of at least 1, got {k!r}.")
    return k


def _is_trial_of(trial: Trial, candidate: Candidate) -> bool:
    return trial.node.grid == candidate.node.grid and _alike(trial, candidate)


def _alike(one: Trial, other: Trial | Candidate, apart_from: Sequence[str] = ()) -> bool:
    names = one.params.keys() - apart_from
    return names == other.params.keys() - apart_from and all(
        same(one.params[name], other.params[name]) for name in names
    )
