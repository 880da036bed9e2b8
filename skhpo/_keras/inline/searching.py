"""Run `model.search` as an `AutoKerasSearchCV`, and leave its results on the model."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import keras
import numpy as np

from skhpo._keras import task as tasks
from skhpo._keras.auto import AutoKerasSearchCV
from skhpo._keras.building import fixed_batch_size
from skhpo._keras.callbacks import as_list
from skhpo._keras.evaluation import best_epochs
from skhpo._keras.inline.deferred import is_open, is_space
from skhpo._keras.inline.ending import without_results
from skhpo._keras.inline.factory import ModelFactory
from skhpo._keras.inline.session import Session, session_of
from skhpo._keras.metrics import Criterion
from skhpo._keras.planning import KerasPlan
from skhpo._keras.problem import comes_in_batches, given_split
from skhpo._keras.rows import Rows, batch_shape, first_rows, is_batched, unbundled
from skhpo._keras.sources import InlineSource
from skhpo._sklearn.evaluation import CrossValidation
from skhpo._sklearn.holdout import RowLayout
from skhpo._sklearn.internals import (
    Interval,
    StrOptions,
    count_rows,
    validate_parameter_constraints,
)
from skhpo._sklearn.problem import Split
from skhpo.engine.options import SearchOptions
from skhpo.engine.outcome import Outcome
from skhpo.fingerprint import digest_tokens, walk
from skhpo.history.values import describe_space, plain
from skhpo.strategies.axis import make_axis
from skhpo.strategies.lattice import Lattice, Params
from skhpo.trial import Trial

DEFAULT_TRIALS = 30
DEFAULT_SHARE = 0.2

_TUNABLE = ("epochs", "batch_size", "learning_rate")
_OF_THE_SEARCH = inspect.signature(AutoKerasSearchCV).parameters.keys() - {"epochs"}
_OURS = ("validation_split", "resume", "keep_checkpoints")
_CONSTRAINTS = {
    **{k: v for k, v in AutoKerasSearchCV._parameter_constraints.items() if k != "epochs"},
    "validation_split": [Interval(Real, 0, 1, closed="left"), None],
    "keep_checkpoints": ["boolean", Interval(Integral, 0, None, closed="left")],
    "error_score": [StrOptions({"raise"}), "nan"],
    "scoring": [str, callable, None],
    "resume": ["boolean"],
    "verbose": ["verbose", StrOptions({"auto"})],
}


class SearchArguments:
    """The arguments of `model.search`, checked and sorted before anything is built."""

    def __init__(self, given: dict[str, Any]) -> None:
        for name, value in given.items():
            is_data = name == "validation_data" and comes_in_batches(value)
            if is_open(value) and not (
                is_data or name == "callbacks" or (name in _TUNABLE and is_space(value))
            ):
                raise ValueError(
                    f"{name}={value!r} cannot be searched here: only {', '.join(_TUNABLE)} take a "
                    "space, and only a plain one. A schedule with spaces goes in the optimizer."
                )
        validate_parameter_constraints(_CONSTRAINTS, given, "model.search")
        ways = [
            n
            for n in ("validation_data", "validation_split", "cv")
            if given[n] is not None and not (n == "validation_split" and not given[n])
        ]
        if len(ways) > 1:
            raise ValueError(f"{ways[0]} and {ways[1]} both say how to validate. Keep one of them.")
        self.given = given
        self.space = {
            n: given[n]
            for n in _TUNABLE
            if is_space(given[n]) or isinstance(given[n], list | tuple | range | np.ndarray)
        }
        for name in (name for name in _TUNABLE if given[name] is not None):
            _check(
                name,
                make_axis(name, given[name], 10).values if name in self.space else [given[name]],
            )
        self.of_search = {name: value for name, value in given.items() if name in _OF_THE_SEARCH}
        self.of_search["verbose"] = 1 if given["verbose"] == "auto" else int(given["verbose"])
        if given["n_trials"] is None and given["timeout"] is None and given["stop"] is None:
            self.of_search["n_trials"] = DEFAULT_TRIALS
        others = given.keys() - _OF_THE_SEARCH - set(_OURS) - self.space.keys()
        self.of_fit = {name: given[name] for name in sorted(others) if given[name] is not None}
        if isinstance(self.of_fit.get("epochs"), Integral):  # Keras counts to it from 0
            self.of_fit["epochs"] -= given["initial_epoch"]


def run(model: Any, x: Any, y: Any, arguments: SearchArguments) -> None:
    earlier = session_of(model) if arguments.given["resume"] else None
    past = vars(model)["_outcome"] if earlier else None
    with without_results(model):
        source = InlineSource(model)
        _check_rate(source, arguments)
        search = _ModelSearch(source, arguments.space, refit=False, **arguments.of_search)
        search.arguments, search.earlier, search.past = arguments, earlier, past
        try:
            search.fit(x, y, **arguments.of_fit)
        finally:
            if (outcome := vars(search).get("_outcome")) is not None and outcome.trials:
                _publish(model, search, outcome)


class _ModelSearch(AutoKerasSearchCV):
    """Differs in how rows are split by default, and in keeping weights and earlier trials."""

    arguments: SearchArguments
    earlier: Session | None
    past: Outcome | None

    def _task(self) -> tasks.Task | None:
        return vars(self).get("_found_task")

    def _settle(self, X: Any, y: Any, params: Params, seed: int) -> KerasPlan:
        # Targets that are not one class or some classes for each row go to Keras as they are.
        kind = tasks.kind_of_target(y) if y is not None else None
        has_classes = kind in ("binary", "multiclass", "multilabel-indicator")
        self.task = "auto" if has_classes else "regression"
        if has_classes and (
            "class_weight" in params
            or tasks.task_of_builder(self.estimator, {}) == "classification"
        ):
            self._found_task = "classification"
        return super()._settle(X, y, params, seed)

    def _unforeseen_classifier(self, plan: Callable[[tasks.Task], KerasPlan]) -> KerasPlan:
        return plan("classification")

    def _scored_data(self, X: Any, params: Params) -> Any:
        if (given := super()._scored_data(X, params)) is None:
            given = params.pop("validation_data", None)
        if given is not None:
            given_split(X, given)
        return given

    def _named(self, criterion: Criterion) -> Criterion:
        return replace(criterion, name="loss") if criterion.is_loss else criterion

    def _split(self, estimator: Any, X: Any, y: Any, params: Params) -> list[Split]:
        plan, given = self._keras_plan, self.arguments.given
        if self.cv is not None or plan.validation is not None:
            return super()._split(estimator, X, y, params)
        groups = None if given["groups"] is None else np.asarray(given["groups"])
        is_ordered = given["validation_split"] or not given["shuffle"]
        layout = RowLayout(plan.labels(), groups, "time" if is_ordered else "unknown")
        return [
            layout.hold_out(count_rows(X), given["validation_split"] or DEFAULT_SHARE, plan.seed)
        ]

    def _plan(
        self, X: Any, y: Any, params: Params, options: SearchOptions
    ) -> tuple[CrossValidation, Lattice, SearchOptions]:
        evaluator: Any
        evaluator, lattice, options = super()._plan(X, y, params, options)
        given = self.arguments.given
        self.session = Session(
            _factory(evaluator.plan, self.arguments), _digests(X, y, given, options.seed, lattice)
        )
        self.session.seed = None if given["random_state"] is None else options.seed
        if self.earlier is not None and self.past is not None:
            _check_same(self.earlier, self.session)
            self.session.checkpoints = self.earlier.checkpoints
            n_trials = options.budget.n_trials and options.budget.n_trials + len(self.past.trials)
            options = replace(
                options, earlier=self.past.trials, budget=replace(options.budget, n_trials=n_trials)
            )
        self.session.checkpoints.allow(given["keep_checkpoints"])
        evaluator.observers = [*evaluator.observers, self.session.checkpoints]
        evaluator.keeps_weights = self.session.checkpoints.is_on
        evaluator.watches_scored_rows = self.cv is None
        return evaluator, lattice, options

    def _finish(self, evaluator: Any, winner: Trial, context: Any) -> None:
        kept = self.session.checkpoints
        if weights := evaluator.deliver(winner, kept.is_on and winner.number not in kept):
            kept.offer(winner.number, winner.score, weights)


def _factory(plan: KerasPlan, arguments: SearchArguments) -> ModelFactory:
    wrapper, source = plan.wrapper, plan.source
    assert isinstance(source, InlineSource)
    X, y = plan.data(plan.configure(plan.probe.base[0]))
    data = wrapper._inputs(X)
    size = fixed_batch_size(wrapper.model_) or 2
    head = Rows(first_rows(data, size).head(size).without_targets().as_arrays()[0])
    fixed = {
        name: arguments.of_fit[name]
        for name in ("batch_size", "learning_rate")
        if name in arguments.of_fit
    }
    return ModelFactory(
        source.blueprint,
        plan.configure.fit_spaces,
        plan.configure.fallback | fixed,
        wrapper.feature_encoder_,
        wrapper.target_encoder_,
        is_autoencoder=y is None and not is_batched(X) and len(wrapper._data(X, None).parts) > 1,
        head=head,
        shape=batch_shape(X) if is_batched(X) else None,
        adapt_on=unbundled(plan.X) if wrapper._was_adapted else None,
        steps=arguments.given["steps_per_epoch"],
    )


def _publish(model: Any, search: _ModelSearch, outcome: Outcome) -> None:
    outcome = replace(
        outcome, seconds=outcome.seconds + (search.past.seconds if search.past else 0)
    )
    # A trial that ran out of time leaves a gap in the numbers, which the summary closes.
    search.session.checkpoints.renumber({t.number: place for place, t in enumerate(outcome.trials)})
    vars(model).update(
        outcome.attributes(),
        _search=search.session,
        best_params_=dict(outcome.winner.params),
        best_value_=outcome.sign * outcome.winner.score,
        best_epochs_=best_epochs(outcome.winner),
        metric_=search.metric_,
        direction_=search.direction_,
        search_space_=search.search_space_,
        curves_=outcome.curves(),
    )
    if (classes := getattr(search.session.factory.targets, "classes_", None)) is not None:
        vars(model)["classes_"] = classes


def _digests(X: Any, y: Any, given: dict[str, Any], seed: int, lattice: Lattice) -> dict[str, str]:
    """Digest what the scores depend on, besides the model."""
    data = X, y, *(given[name] for name in ("validation_data", "groups", "sample_weight"))
    of_fit = ("shuffle", "class_weight", "initial_epoch", "steps_per_epoch", "validation_steps")
    parts = {
        "random_state": seed,
        # A data set cannot be read, and a callback may have kept notes during the last search.
        "data": [comes_in_batches(part) or part for part in data],
        "callbacks": [type(callback).__name__ for callback in as_list(given["callbacks"])],
        "validation": [given["validation_split"], given["cv"]],
        "metric": [given[name] for name in ("metric", "direction", "scoring")],
        **{name: given[name] for name in (*_TUNABLE, *of_fit)},
        "space": describe_space(lattice, plain),
    }
    return {
        name: digest_tokens(token for _, token in walk(part, skip_opaque=True))
        for name, part in parts.items()
    }


def _check_same(earlier: Session, new: Session) -> None:
    changed = [name for name, part in new.conditions.items() if earlier.conditions[name] != part]
    if changed := changed or ["model"] * earlier.is_stale:
        raise ValueError(
            f"The search cannot be resumed, as there is a change in the {changed[0]} "
            "and the scores could not be compared. Repeat the earlier arguments, or drop "
            "resume=True to start afresh."
        )


def _check(name: str, values: Sequence[Any]) -> None:
    for value in values:
        if name == "learning_rate":
            if not (callable(value) or (isinstance(value, Real) and float(value) > 0)):
                raise ValueError(f"learning_rate must be above 0 or be a schedule, got {value!r}.")
        elif not (
            (isinstance(value, Integral) and int(value) > 0) or (name, value) == ("epochs", "auto")
        ):
            raise ValueError(f"{name} must be a whole number of at least 1, got {value!r}.")


def _check_rate(source: InlineSource, arguments: SearchArguments) -> None:
    if arguments.given["learning_rate"] is None:
        return
    if own := [name for name in source.space() if "learning_rate" in name]:
        raise ValueError(f"learning_rate is also set by the space {own[0]!r}. Keep one of the two.")
    if any(
        isinstance(c, keras.callbacks.LearningRateScheduler)
        for c in as_list(arguments.given["callbacks"])
    ):
        raise ValueError("learning_rate is also set by a LearningRateScheduler. Keep one of them.")
