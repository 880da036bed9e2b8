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
