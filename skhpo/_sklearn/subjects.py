"""Describe a cross-validation, or a plain function, to the history."""

from __future__ import annotations

import functools
import math
import zlib
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import sklearn
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils.metadata_routing import MetadataRequest

from skhpo._sklearn.internals import PassthroughScorer, count_rows, take_param_rows
from skhpo._sklearn.keys import default_arguments
from skhpo._sklearn.problem import Problem
from skhpo.fingerprint import readers
from skhpo.history.subject import Subject, changes_no_score
from skhpo.history.values import SCALARS
from skhpo.nesting import Nesting

_COSMETIC_SETTINGS = ("display", "print_changed_only")
_OUTPUT_METHODS = ("decision_function", "predict_proba", "predict")
_MOST_ROWS_TO_SAMPLE = 64

# It holds the user's estimator, which may be fitted, and yet only calls each candidate's `score`.
readers[PassthroughScorer] = lambda scorer: [type(scorer)]
# Its attributes also list unused methods, to which importing imbalanced-learn adds one.
readers[MetadataRequest] = lambda request: [repr(request)]


def problem_subject(problem: Problem) -> Subject:
    estimator = clone(problem.estimator)
    settings = estimator.get_params(deep=True)
    # A number stands in for a metric that raised, and looks like any other score afterwards.
    stand_in = problem.error_score
    is_number = isinstance(stand_in, Real) and not math.isnan(stand_in)
    config = {k: v for k, v in sklearn.get_config().items() if k not in _COSMETIC_SETTINGS}
    n_scored = min(len(test) for _, test in problem.splits)
    task = "regression" if is_regressor(estimator) else "other"
    nesting = Nesting.of(estimator)
    return Subject(
        parts={
            "data": (problem.X, problem.y),
            "splits": problem.splits,
            "fit parameters": sorted(
                p for p in problem.fit_params.items() if not changes_no_score(*p)
            ),
            "scorer": (problem.scorer, sorted(problem.score_params.items()), problem.guide),
            "error_score": stand_in if is_number else None,
            "estimator, or the code that it reaches": estimator,
            "configuration of scikit-learn": config,
        },
        task="classification" if is_classifier(estimator) else task,
        family=type((*nesting.rescalers, nesting.model)[0]).__name__,
        model={"class": type(estimator).__name__} | settings,
        X=problem.X,
        y=problem.y,
        # Setting a part anew resets what is inside it, so only plain values count as defaults.
        defaults={name: value for name, value in settings.items() if type(value) in SCALARS},
        needs_train_scores=problem.return_train_score,
        is_unseeded=any(n.endswith("random_state") and v is None for n, v in settings.items()),
        n_scored_rows=max(1, n_scored) if is_classifier(estimator) else math.inf,
    )


def output_checksum(fitted: Any, X: Any) -> float | None:
    """Give a weighted sum of the outputs for some rows, or `None` if the model gives none.

    It moves with changes that leave a coarse score such as accuracy the same, and unlike a
    digest it hardly moves with rounding.
    """
    try:
        n_rows = count_rows(X)
        rows = np.linspace(0, n_rows - 1, min(n_rows, _MOST_ROWS_TO_SAMPLE)).astype(int)
        method = next(name for name in _OUTPUT_METHODS if hasattr(fitted, name))
        outputs = np.ravel(getattr(fitted, method)(take_param_rows(X, {"X": X}, rows)["X"]))
        if outputs.dtype.kind not in "biuf":
            outputs = np.array([zlib.crc32(str(label).encode()) for label in outputs])
        return float(np.nan_to_num(outputs) @ (2 + np.sin(np.arange(len(outputs)))))
    except Exception:  # the scorer may need none of these methods, so they need not work
        return None


def function_subject(func: Callable[..., Any] | None, sign: int, is_called: bool) -> Subject:
    """`is_called` is false where the user evaluates the candidates, by `ask` and `tell`."""
    named = func.func if isinstance(func, functools.partial) else func
    name = "function" if named is None else getattr(named, "__name__", type(named).__name__)
    defaults = {k: v for k, v in default_arguments(func).items() if type(v) in SCALARS}
    return Subject(
        parts={"function, or the code that it reaches": func, "direction": sign},
        task="maximisation" if sign > 0 else "minimisation",
        family="function",
        model={"function": name} | defaults,
        unsure=None if is_called else "values that are told come from code that cannot be seen",
    )
