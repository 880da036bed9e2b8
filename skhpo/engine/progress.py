"""What `verbose` shows."""

from __future__ import annotations

import warnings
from collections.abc import Mapping

from skhpo.engine.state import Observer, SearchState
from skhpo.trial import Candidate, FoldResult, Trial


def progress(state: SearchState, verbose: int) -> list[Observer]:
    """Give nothing, a bar, or a line per fit."""
    if verbose > 1:
        return [_Lines(state.n_folds)]
    return [_Bar(state)] if verbose else []


class _Bar(Observer):
    def __init__(self, state: SearchState) -> None:
        # Without ipywidgets, a notebook gets the text bar, and tqdm would warn about it.
        with warnings.catch_warnings(action="ignore"):
            from tqdm.auto import tqdm

        self._metric, self._sign = state.metric.name, state.metric.sign
        is_known = state.budget.n_trials is not None or state.budget.covers(state.most_trials)
        self._bar = tqdm(total=state.most_trials if is_known else None, unit=" trials")

    def on_trial(self, trial: Trial, leader: Trial | None) -> None:
        if leader is not None:
            best = f"best {self._metric} {self._sign * leader.score:.4g}"
            self._bar.set_postfix_str(best, refresh=False)
        self._bar.update()

    def close(self) -> None:
        self._bar.total = self._bar.total and self._bar.n
        self._bar.close()


class _Lines(Observer):
    def __init__(self, n_folds: int) -> None:
        self._n_folds = n_folds

    def on_folds(self, number: int, candidate: Candidate, folds: Mapping[int, FoldResult]) -> None:
        params = ", ".join(f"{name}={value}" for name, value in candidate.params.items())
        for fold, result in folds.items():
            scores = ", ".join(
                f"{name}=(train={result.train[name]:.3f}, test={score:.3f})"
                if name in result.train
                else f"{name}={score:.3f}"
                for name, score in (result.test or {"score": result.score}).items()
            )
            took = "reused" if result.reused else f"{result.fit_time + result.score_time:.2f}s"
            end = "FAILED" if result.failed else "END"
            print(
                f"[trial {number}, CV {fold + 1}/{self._n_folds}] {end} {params}; {scores}; {took}"
            )
