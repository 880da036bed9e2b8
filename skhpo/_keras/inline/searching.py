"""Run `model.search` on the one search loop, and leave its results on the model."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping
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
from skhpo._keras.inline.evaluator import Trials
from skhpo._keras.inline.maker import Maker
from skhpo._keras.inline.scoring import Scorer, choose_scorer
from skhpo._keras.inline.session import Session, session_of
from skhpo._keras.inline.settings import Settings
from skhpo._keras.rows import is_batched
from skhpo._sklearn.results import report_failures
from skhpo.engine import run as engine
from skhpo.engine.job import Job
from skhpo.engine.options import SearchOptions, draw_seed
from skhpo.engine.outcome import Outcome
from skhpo.engine.state import Observer
from skhpo.fingerprint import digest_tokens, fingerprint, walk
from skhpo.history.values import describe_space, plain
from skhpo.strategies.lattice import Lattice
from skhpo.trial import Candidate, FoldResult, Trial


def run(model: Any, x: Any, y: Any, settings: Settings) -> None:
    seed, earlier = draw_seed(settings.random_state), session_of(model)
    past = vars(model)["_outcome"] if settings.resume and earlier else None
    with _lightened(model):
        maker, evaluator, _, (lattice, first), space = _prepare(model, x, y, settings, seed)
        session = Session(maker, _digests(evaluator, lattice))
        session.seed = None if settings.random_state is None else seed
        if past is not None and earlier is not None:
            _check_same(earlier, session)
            session.checkpoints = earlier.checkpoints
        session.checkpoints.allow(settings.keep_checkpoints)
        evaluator.keeps_weights = session.checkpoints.is_on
        earlier_trials = past.trials if past else []
        budget = settings.budget(len(earlier_trials))
        options = SearchOptions.of(settings, budget=budget, first=first, earlier=earlier_trials)

        def keep(outcome: Outcome) -> None:
            if outcome.trials:
                _publish(model, session, outcome, past)
                vars(model).update(search_space_=space)

        outcome = engine.run(evaluator, lattice, options, keep, [_Keeper(session.checkpoints)])
        place, best = outcome.ranked()[0]
        if evaluator.keeps_weights and place not in session.checkpoints:
            fit: Any = evaluator.evaluate(Job(place, Candidate(best.node, best.params), (0,)), 0)
            session.checkpoints.offer(place, best.score, fit.artifact)
        evaluator.close()
    new = outcome.trials[len(earlier_trials) :]
    report_failures(
        outcome.trials if any(t.status == "failed" for t in new) else [], math.nan, True
    )


def _prepare(
    model: Any, x: Any, y: Any, settings: Settings, seed: int
) -> tuple[Maker, Trials, Scorer, Any, dict[str, Any]]:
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
    own = suggestions.own_candidate(lattice, base, built)
    evaluator = Trials(maker, data, scorer, settings, seed, built)
    return (
        maker,
        evaluator,
        scorer,
        (lattice, [own] if own else []),
        blueprint.variables.space() | spaces,
    )


class _Keeper(Observer):
    def __init__(self, checkpoints: Checkpoints) -> None:
        self._checkpoints = checkpoints
        self._weights: dict[int, Any] = {}

    def on_folds(self, number: int, candidate: Candidate, folds: Mapping[int, FoldResult]) -> None:
        if 0 in folds:
            self._weights[number] = folds[0].artifact

    def on_trial(self, trial: Trial, leader: Trial | None) -> None:
        if (weights := self._weights.pop(trial.number, None)) and trial.status == "complete":
            self._checkpoints.offer(trial.number, trial.score, weights)


def _publish(model: Any, session: Session, outcome: Outcome, past: Outcome | None) -> None:
    outcome = replace(outcome, seconds=outcome.seconds + (past.seconds if past else 0))
    # A trial that ran out of time leaves a gap in the numbers, which the summary closes.
    session.checkpoints.renumber({t.number: place for place, t in enumerate(outcome.trials)})
    best = outcome.ranked()[0][1]
    vars(model).update(
        outcome.attributes(),
        _search=session,
        best_params_=dict(best.params),
        best_value_=outcome.sign * best.score,
        best_epochs_=best_epochs(best),
        metric_=outcome.metric,
        direction_="maximize" if outcome.sign > 0 else "minimize",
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
