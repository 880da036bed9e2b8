import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, log_loss, make_scorer

from skhpo._sklearn.quick_scores import _FORMULAS, QuickScores


class Echo(BaseEstimator):
    """Its rows are its outputs."""

    n_calls = 0

    def predict(self, X):
        Echo.n_calls += 1
        return self.classes_[X.argmax(axis=1)] if X.ndim > 1 else X


class Regressor(RegressorMixin, Echo):
    pass


class Classifier(ClassifierMixin, Echo):
    def predict_proba(self, X):
        Echo.n_calls += 1
        return X


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", _FORMULAS)
def test_a_quick_score_is_the_scorers_own(name, seed, dtype):
    rng, scorer = np.random.default_rng(seed), get_scorer(name)
    n_rows, n_classes = rng.integers(20, 900), 2 if name == "roc_auc" else 2 + seed % 2
    if is_regression := "error" in name or name == "r2":
        model, y = Regressor(), (10 * rng.random(n_rows)).astype([float, int, "float32"][seed % 3])
    else:
        model = Classifier()
        model.classes_ = np.array(list("abc"))[:n_classes]
        y = pd.Series(rng.permutation(np.resize(model.classes_, n_rows)))
    quick = QuickScores(scorer)
    for _ in range(5):
        X = rng.normal(size=n_rows) if is_regression else rng.integers(4, size=(n_rows, n_classes))
        X = X if is_regression else (X + 1e-30) / (X + 1e-30).sum(axis=1, keepdims=True)
        X, Echo.n_calls = X.astype(dtype), 0
        found = quick.score("rows", name == "roc_auc", model, X, y)
        n_calls = Echo.n_calls
        assert found == pytest.approx(scorer(model, X, y), rel=1e-14 * (name == "roc_auc"), abs=0)
    assert n_calls == 1
    # From 1.10 on, scikit-learn rounds such targets first, so its own scorer takes over.
    if not (is_regression and (y.dtype, dtype) == (float, "float32")):
        assert quick._agrees == {("rows", type(model).__name__): True}


def test_a_metric_with_other_arguments_is_left_to_its_scorer():
    scorer = make_scorer(
        log_loss, response_method="predict_proba", greater_is_better=False, normalize=False
    )
    assert QuickScores(scorer)._name is None


def test_predictions_that_are_not_finite_raise_as_usual():
    quick, y = QuickScores(get_scorer("r2")), np.arange(5.0)
    assert quick.score("rows", False, Regressor(), y, y) == 1
    with pytest.raises(ValueError, match="NaN"):
        quick.score("rows", False, Regressor(), y * np.nan, y)
