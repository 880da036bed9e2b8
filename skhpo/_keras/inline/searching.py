"""Run `model.search` on the one search loop, and leave its results on the model."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import keras

from skhpo._keras import epochs as stopping
from skhpo._keras import turns
from skhpo._keras.compiling import compile_arguments
from skhpo._keras.cross_validation import best_epochs
from skhpo._keras.inline import suggestions
from skhpo._keras.inline.blueprint import Blueprint
from skhpo._keras.inline.checkpoints import Checkpoints
from skhpo._keras.inline.data import Data
from skhpo._keras.inline.dry_run import check_data
from skhpo._keras.inline.evaluator import Fit, Trials
from skhpo._keras.inline.maker import Maker
from skhpo._keras.inline.pacing import set_pace
from skhpo._keras.inline.scoring import Scorer, choose_scorer
from skhpo._keras.inline.session import Session, session_of
from skhpo._keras.inline.settings import Settings
from skhpo._keras.rows import is_batched
from skhpo.fingerprint import digest_tokens, fingerprint, walk
from skhpo.history.values import describe_space, plain
from skhpo.search.course import draw_seed
from skhpo.search.job import Job
from skhpo.search.loop import run_search
from skhpo.search.memory import remember
from skhpo.search.outcome import Outcome
from skhpo.search.progress import progress
from skhpo.search.results import report_failures
from skhpo.search.tally import Tally
from skhpo.strategies.base import Strategy
from skhpo.strategies.first import First
from skhpo.strategies.guided import Guided
from skhpo.strategies.lattice import Lattice
from skhpo.trial import Candidate, FoldResult, Trial


def run(model: Any, x: Any, y: Any, settings: Settings) -> None:
    seed, earlier = draw_seed(settings.random_state), session_of(model)
    past = vars(model)["_outcome"] if settings.resume and earlier else None
    with _lightened(model):
        maker, evaluator, scorer, strategy, space = _prepare(model, x, y, settings, seed)
        session = Session(maker, _digests(evaluator, strategy.lattice))
        session.seed = None if settings.random_state is None else seed
        if past is not None and earlier is not None:
            _check_same(earlier, session)
            session.checkpoints = earlier.checkpoints
        session.checkpoints.allow(settings.keep_checkpoints)
        evaluator.keeps_weights = session.checkpoints.is_on
        tally = _tally(strategy, evaluator, scorer, settings, past.trials if past else [])
        tally.checkpoints = session.checkpoints
        report = remember(settings, tally, evaluator, seed, scorer.name, scorer.sign)
        tally.observers += progress(tally, settings.verbose, scorer.name, scorer.sign)
        try:
            run_search(tally, evaluator, settings.n_jobs)
            _ensure_checkpoint(tally, evaluator)
        finally:
            evaluator.close()
            if tally.trials:
                _publish(model, session, tally, scorer, past)
                vars(model).update(search_space_=space, warm_start_report_=report)
    if not tally.trials:
        raise ValueError("Nothing was evaluated: constraint rules out every candidate. Relax it.")
    new = tally.trials[len(past.trials) if past else 0 :]
    report_failures(tally.trials if any(t.status == "failed" for t in new) else [], math.nan, True)


def _prepare(
    model: Any, x: Any, y: Any, settings: Settings, seed: int
) -> tuple[Maker, Trials, Scorer, Strategy, dict[str, Any]]:
    """Check all that can be checked without training."""
    blueprint = Blueprint(model)
    spaces, fixed = suggestions.given(blueprint, settings)
    callbacks = stopping.schedule(settings.callbacks, settings.epochs)[0]
    data = Data(x, y, settings, seed, any(map(_may_watch, callbacks)))
    maker = Maker(blueprint, data.sample, fixed)
    with turns.seeded(seed):
        base, built = blueprint.first(maker.for_trial)
        models = [built, *suggestions.variations(maker, base)]
        check_data(built, data)
        steps = settings.other.get("validation_steps")
        scored = data.folds[0].scored
        scorer = choose_scorer(built, scored, settings.metric, settings.direction, steps)
    if scorer.name == "loss" and len(set(map(_loss_digest, models))) > 1:
        raise ValueError(
            "The candidates differ in their loss, so the loss cannot rank them. Compile the model "
            "with a metric, or pass metric=."
        )
    spaces |= suggestions.inferred(blueprint, models, data, settings)
    lattice = blueprint.lattice(spaces, settings.constraint)
    strategy: Strategy = Guided(lattice, seed)
    if (own := suggestions.own_candidate(lattice, base, built)) is not None:
        strategy = First(own, strategy)
    evaluator = Trials(maker, data, scorer, settings, seed, built)
    return maker, evaluator, scorer, strategy, blueprint.variables.space() | spaces


class _Tally(Tally):
    """Also paces trials on a single split, and moves their weights to the checkpoints."""

    paces = False
    checkpoints: Checkpoints

    def race(self) -> Any:
        return set_pace(self.trials) if self.paces else super().race()

    def tell(self, number: int, candidate: Candidate, folds: Mapping[int, FoldResult]) -> Trial:
        first = folds.get(0)
        if not isinstance(first, Fit) or first.weights is None:
            return super().tell(number, candidate, folds)
        trial = super().tell(number, candidate, {**folds, 0: replace(first, weights=None)})
        if trial.status == "complete":
            self.checkpoints.offer(number, trial.score, first.weights)
        return trial


def _tally(
    strategy: Strategy, trials: Trials, scorer: Scorer, settings: Settings, past: Sequence[Trial]
) -> _Tally:
    budget = settings.budget(len(past))
    racing = bool(settings.racing)
    tally = _Tally(strategy, budget, n_folds=trials.n_folds, racing=racing, sign=scorer.sign)
    # A history holds only whole fits, so a trial that was cut could not be resumed from it.
    tally.paces = racing and trials.n_folds == 1 and settings.history is None
    for trial in past:
        tally.replay(trial)
    tally.stop_reason = None
    return tally


def _ensure_checkpoint(tally: _Tally, evaluator: Trials) -> None:
    """A winner from a history, or from a search that kept nothing, is trained once more."""
    leader = tally.leader
    if evaluator.keeps_weights and leader is not None and leader.number not in tally.checkpoints:
        fit = evaluator.evaluate(Job(leader.number, Candidate(leader.node, leader.params), (0,)), 0)
        if isinstance(fit, Fit) and fit.weights is not None:
            tally.checkpoints.offer(leader.number, leader.score, fit.weights)


def _publish(
    model: Any, session: Session, tally: Tally, scorer: Scorer, past: Outcome | None
) -> None:
    outcome = Outcome.of(tally, scorer.name, scorer.sign)
    outcome = replace(outcome, seconds=outcome.seconds + (past.seconds if past else 0))
    # A trial that ran out of time leaves a gap in the numbers, which the summary closes.
    session.checkpoints.renumber({t.number: place for place, t in enumerate(outcome.trials)})
    best = outcome.ranked()[0][1]
    vars(model).update(
        _search=session,
        _outcome=outcome,
        best_params_=dict(best.params),
        best_value_=best.value,
        best_epochs_=best_epochs(best),
        metric_=scorer.name,
        direction_="maximize" if scorer.sign > 0 else "minimize",
        stop_reason_=tally.stop_reason,
        n_fits_=tally.n_fits,
        n_reused_=tally.n_reused,
    )


@contextlib.contextmanager
def _lightened(model: Any) -> Iterator[None]:
    """Keep the last search's results out of each trial's copy of the model."""
    aside = {name: vars(model).pop(name) for name in ("_search", "_outcome") & vars(model).keys()}
    try:
        yield
    finally:
        vars(model).update(aside | vars(model))


def _digests(evaluator: Trials, lattice: Lattice) -> dict[str, str]:
    parts = evaluator.conditions() | {"space": describe_space(lattice, plain)}
    # A data set cannot be read, and a user's callback may have kept notes during the last search.
    parts["data"] = [[type(s) if is_batched(s) else s for s in fold] for fold in parts["data"]]
    parts["callbacks"] = [type(callback).__name__ for callback in parts["callbacks"]]
    return {
        name: digest_tokens(token for _, token in walk(part, skip_opaque=True))
        for name, part in parts.items()
    }


def _check_same(earlier: Session, new: Session) -> None:
    changed = [name for name, part in new.conditions.items() if earlier.conditions[name] != part]
    if "random_state" in changed:  # it moves the split too
        changed = ["random_state"]
    if changed := changed or ["model"] * earlier.is_stale:
        raise ValueError(
            f"The search cannot be resumed, as there is a change in the {changed[0]} "
            "and the scores could not be compared. Repeat the earlier arguments, or drop "
            "resume=True to start afresh."
        )


def _may_watch(callback: keras.callbacks.Callback) -> bool:
    """Only Keras's own callbacks say which logs they read."""
    is_keras = type(callback).__module__.startswith(("keras.", "skhpo."))
    return stopping.watches_validation(callback) or not (is_keras and hasattr(callback, "monitor"))


def _loss_digest(model: keras.Model) -> str:
    return fingerprint([model.loss, compile_arguments(model)["loss_weights"]])
