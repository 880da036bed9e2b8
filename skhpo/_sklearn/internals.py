"""Every private name that is imported from scikit-learn, and what older versions lack."""

from typing import Any

from sklearn.base import _fit_context as fit_context
from sklearn.metrics._scorer import _BaseScorer as BaseScorer
from sklearn.metrics._scorer import _MultimetricScorer as MultimetricScorer
from sklearn.metrics._scorer import _PassthroughScorer as PassthroughScorer
from sklearn.model_selection._search import BaseSearchCV
from sklearn.model_selection._search import _yield_masked_array_for_each_param as param_columns
from sklearn.pipeline import _fit_transform_one as fit_transform_one
from sklearn.utils._param_validation import (
    HasMethods,
    Interval,
    StrOptions,
    validate_parameter_constraints,
)
from sklearn.utils.metaestimators import _safe_split as take_rows
from sklearn.utils.validation import _check_method_params as take_param_rows
from sklearn.utils.validation import _num_samples as count_rows

from skhpo.trial import Metric

__all__ = [
    "BaseScorer",
    "BaseSearchCV",
    "HasMethods",
    "Interval",
    "MultimetricScorer",
    "PassthroughScorer",
    "StrOptions",
    "callback_context",
    "callback_metadata",
    "count_rows",
    "fit_context",
    "fit_transform_one",
    "param_columns",
    "take_param_rows",
    "take_rows",
    "validate_parameter_constraints",
]


_HOOKS = "on_fit_task_begin", "on_fit_task_end"


class _NoCallbacks:
    def call_on_fit_task_begin(self, **facts: Any) -> None:
        pass

    call_on_fit_task_end = call_on_fit_task_begin


def scorers_by_name(scorer: Any) -> dict[str, Any] | None:
    """Give the scorers of several metrics, or `None` if `scorer` is not known to have several."""
    return scorer._scorers if isinstance(scorer, MultimetricScorer) else None


def describe_scorer(scorer: Any) -> Metric:
    """Say what one scorer measures. A scorer of ours says so itself."""
    if not isinstance(scorer, BaseScorer):
        own = getattr(scorer, "metric", None)
        return own if isinstance(own, Metric) else Metric()
    function, sign = scorer._score_func, scorer._sign
    is_known = str(getattr(function, "__module__", "")).startswith("sklearn.")
    return Metric(getattr(function, "__name__", "score"), sign, is_known and sign < 0)


def is_at_limit(estimator: Any, name: str, value: float) -> bool:
    """Say whether `value` is an end of the interval that scikit-learn allows a parameter."""
    constraints = getattr(estimator, "_parameter_constraints", {}).get(name, ())
    return any(
        isinstance(allowed, Interval)
        and allowed.is_satisfied_by(value)
        and value in (allowed.left, allowed.right)
        for allowed in constraints
    )


def has_callbacks(estimator: Any) -> bool:
    return bool(getattr(estimator, "_skl_callbacks", None))


def step_params(pipeline: Any, fit_params: dict[str, Any]) -> Any:
    """Check a pipeline's steps as its `fit` does, and give each step's fit parameters."""
    pipeline._validate_steps()
    return pipeline._check_method_params("fit", fit_params)


def route(search: Any, params: dict[str, Any]) -> tuple[Any, Any]:
    """Give a search's scorer, and `params` sorted by who gets them."""
    return search._get_scorers()[0], search._get_routed_params_for_fit(params)


def check_refit(search: Any, metrics: list[str]) -> None:
    search._check_refit_for_multimetric(metrics)


def apply_refit_rule(rule: Any, results: dict[str, Any]) -> int:
    return BaseSearchCV._select_best_index(rule, "score", results)


def callback_metadata(routed: Any, params: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Give what each hook of a callback gets. It is routed from scikit-learn 1.10 on."""
    weights = {key: params[key] for key in params.keys() & {"sample_weight"}}
    by_hook = routed.get("callback") or dict.fromkeys(_HOOKS, weights)
    return {hook: dict(by_hook[hook]) for hook in _HOOKS}


def callback_context(estimator: Any, n_subtasks: int) -> Any:
    """Open the root task for `set_callbacks`, which came with scikit-learn 1.9."""
    if not hasattr(estimator, "_init_callback_context"):
        return _NoCallbacks()
    return estimator._init_callback_context(max_subtasks=n_subtasks)
