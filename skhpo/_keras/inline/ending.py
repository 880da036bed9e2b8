"""End a search: turn the user's open objects, in place, into the Keras objects of one trial."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from numbers import Integral
from types import MethodType
from typing import Any

import keras

from skhpo._keras.building import forget_metric_names, snapshot
from skhpo._keras.inline.blueprint import Blueprint
from skhpo._keras.inline.deferred import UNSETTLED, Deferred, OpenChoicesError
from skhpo._keras.inline.session import Session, session_of
from skhpo._keras.leaks import shows_training, steps_taken
from skhpo._keras.seeding import seeded
from skhpo.engine.outcome import Outcome, check_k, outcome_of
from skhpo.pickling import deep_copy

_FINAL = "Write the model again to start afresh; search_summary() lists the values of every trial."


def end(model: Any, trial: int | None, trained: bool | None, x: Any = None) -> list[keras.Model]:
    """Fix a trial, and give the models that it makes real. They are about to be fitted on `x`."""
    if (session := session_of(model)) is None:
        raise OpenChoicesError("There is no search to end. Call model.search(x, y) first.")
    outcome = vars(model)["_outcome"]
    number = _number(outcome, session.chosen if trial is None else trial)
    if number == session.chosen and trained in (None, session.has_weights):
        return []
    if session.chosen is not None:
        _undo(model, session, f"trial {number} cannot take the place of trial {session.chosen}")
    _check_current(session)
    has_weights = session.checkpoints.is_on if trained is None else trained
    weights = session.checkpoints.get(number) if has_weights else None
    params = outcome.trials[number].params
    results = {name: value for name, value in vars(model).items() if _is_result(name)}
    if session.unsettled is None:
        with without_results(model):
            session.unsettled = deep_copy(session.factory.blueprint)
    with contextlib.ExitStack() as undo:
        undo.callback(snapshot(session.factory.blueprint))
        adoption = _Adoption(undo.callback)
        forget_metric_names()
        with seeded(session.seed):
            session.factory.make(params, weights, x, adoption.adopt)
        vars(model).pop("_plan", None)
        vars(model).update(results)
        session.undo = undo.pop_all().close
    session.chosen, session.has_weights = number, has_weights
    session.steps_taken = steps_taken(model)
    return [model, *adoption.models]


def best_models(model: Any, k: int) -> list[keras.Model]:
    outcome, session = outcome_of(model), vars(model)["_search"]
    if session.unsettled is None:
        _check_current(session)
    factory = replace(session.factory, blueprint=session.unsettled or session.factory.blueprint)
    models = []
    for number, trial in outcome.leaders()[: check_k(k)]:
        weights = session.checkpoints.get(number) if number in session.checkpoints else None
        with seeded(session.seed), without_results(model):
            models.append(factory.make(trial.params, weights))
    return models


@contextlib.contextmanager
def without_results(model: Any) -> Iterator[None]:
    """Keep the last search's results out of the copies that are made of the model."""
    names = list(filter(_is_result, vars(model)))
    aside = {name: vars(model).pop(name) for name in names}
    try:
        yield
    finally:
        vars(model).update(aside | vars(model))


def settle(blueprint: Blueprint) -> list[keras.Model]:
    """Build an open object that has no variables left."""
    adoption = _Adoption(lambda *unused: None)
    blueprint.resolve({}, adoption.adopt)
    return adoption.models


def reopen(model: Any) -> None:
    """Get a model ready for a search, which must not start from weights that have seen its data."""
    session = session_of(model)
    if session is not None and session.chosen is not None:
        note_training(model)
        if session.undo is not None:
            _undo(model, session, "it cannot be searched again")
    has_checkpoint = session is not None and session.chosen is not None and session.has_weights
    if isinstance(model, keras.Model) and (has_checkpoint or shows_training(model)):
        raise ValueError(
            "This model has been trained, so it may have seen the validation rows and its scores "
            "could not be trusted. Search before fit. To fine-tune, put the trained layers in a "
            "new model and search that."
        )


def note_training(model: Any) -> None:
    """Once the model has taken a step its choice is final, and what could change it is let go."""
    session = vars(model)["_search"]
    if steps_taken(model) != session.steps_taken or getattr(
        vars(model).get("history"), "epoch", None
    ):
        session.undo = None


def become(shell: Any, made: Any) -> None:
    """Give `shell` the class and the state of `made`, so that the user's variable stays good."""
    object.__setattr__(shell, "__class__", type(made))
    object.__setattr__(shell, "__dict__", vars(made))
    # Keras wraps each layer's `build` in a closure, which a copy of the layer would follow.
    for cell in getattr(vars(made).get("build"), "__closure__", None) or ():
        if cell.cell_contents is made:
            cell.cell_contents = shell
        elif getattr(cell.cell_contents, "__self__", None) is made:
            cell.cell_contents = MethodType(cell.cell_contents.__func__, shell)


class _Adoption:
    """Settles each open object as its result is made, and says how to take that back."""

    def __init__(self, on_undo: Callable[..., Any]) -> None:
        self._on_undo = on_undo
        self.models: list[keras.Model] = []

    def adopt(self, shell: Deferred, made: Any) -> Any:
        plan = shell._plan
        if isinstance(made, keras.Layer) and not any(made is argument for argument in plan.args):
            self._on_undo(object.__setattr__, shell, "__dict__", vars(shell))
            self._on_undo(object.__setattr__, shell, "__class__", type(shell))
            become(shell, made)
            self.models += [shell] if isinstance(shell, keras.Model) else []
            return shell
        # Graphs know tensors by their identity, so these only point to their results.
        plan.value = made
        self._on_undo(setattr, plan, "value", UNSETTLED)
        return made


def _check_current(session: Session) -> None:
    if session.is_stale:
        raise ValueError(
            "The model was compiled or changed after its search, so the trials are no longer about "
            "it. Search again, or next time call end_search() before changing it."
        )


def _undo(model: Any, session: Session, consequence: str) -> None:
    note_training(model)
    if session.undo is None:
        raise ValueError(
            f"The model has been trained or changed since its search ended, so {consequence}. "
            + _FINAL
        )
    session.undo()
    session.undo = session.chosen = None


def _number(outcome: Outcome, trial: Any) -> int:
    number = outcome.leaders()[0][0] if trial is None else trial
    if not isinstance(number, Integral) or not 0 <= int(number) < len(outcome.trials):
        raise ValueError(
            f"trial must be a number from 0 to {len(outcome.trials) - 1}, got {trial!r}. See the "
            "trial column of search_summary()."
        )
    if (chosen := outcome.trials[int(number)]).status == "failed":
        cause = next((result.error for result in chosen.folds.values() if result.error), "")
        raise ValueError(f"Trial {number} failed, so choose another or search again. {cause}")
    return int(number)


def _is_result(name: str) -> bool:
    return name in ("_search", "_outcome") or (name.endswith("_") and not name.startswith("_"))
