import numpy as np
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import Lasso, Ridge
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from skhpo.nesting import Nesting, Placeholder

X, y = np.arange(20.0).reshape(10, 2) ** 2, np.arange(10.0)


def wrapped(model):
    inner = Pipeline([("unit", MinMaxScaler()), ("net", model)])
    rescaled = TransformedTargetRegressor(inner, transformer=StandardScaler())
    return Pipeline([("skip", "passthrough"), ("scale", StandardScaler()), ("last", rescaled)])


def test_the_prefixes_reach_the_model_and_a_swapped_step_is_followed():
    nesting = Nesting.of(estimator := wrapped(model := Ridge()))
    assert nesting.model is model
    assert clone(estimator).set_params(**{f"{nesting.prefix}alpha": 3})[-1].regressor[-1].alpha == 3
    probe = nesting.around(Placeholder(model)).fit(X, y, **{f"{nesting.fit_prefix}flag": True})
    assert Nesting.fitted(probe).model.arguments_[2] == {"flag": True}
    assert Nesting.of(estimator).model is model
    assert Nesting.of(estimator, {"last__regressor": (other := Lasso())}).model is other


def test_rows_take_the_way_that_the_training_rows_took():
    nesting = Nesting.fitted(wrapped(Placeholder(Ridge())).fit(X, y))
    for ours, theirs in zip(nesting.rows_for_model(X, y), nesting.model.arguments_, strict=False):
        np.testing.assert_allclose(ours, theirs)


def test_an_earlier_fit_does_not_hide_the_model_that_is_set():
    estimator = wrapped(Ridge()).fit(X, y).set_params(last__regressor=(model := Lasso()))
    assert Nesting.of(estimator).model is model
    assert isinstance(Nesting.fitted(estimator).model, Ridge)
