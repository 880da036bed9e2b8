"""Early stopping within each fold, and fits that end when the time is up."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import sklearn
import xgboost
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import make_classification
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from xgboost import XGBClassifier

from skhpo import ProgressiveGridSearchCV, space
from skhpo._sklearn.family_evaluation import FamilyCrossValidation
from skhpo.engine.job import Job
from skhpo.trial import OutOfTime

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")

X, y = make_classification(300, 6, flip_y=0.3, random_state=0)
LGBM = {"verbose": -1, "n_jobs": 1, "n_estimators": 500}
XGB = {"n_jobs": 1, "n_estimators": 500, "max_depth": 2}
CAT = {"verbose": 0, "thread_count": 1, "allow_writing_files": False, "iterations": 500, "depth": 2}
WAYS_TO_ASK = {
    "lightgbm": (LGBMClassifier(**LGBM, early_stopping_rounds=5), {}),
    "lightgbm-callback": (LGBMClassifier(**LGBM), {"callbacks": [lightgbm.early_stopping(5)]}),
    "xgboost": (XGBClassifier(**XGB, early_stopping_rounds=5), {}),
    "xgboost-callback": (
        XGBClassifier(**XGB, callbacks=[xgboost.callback.EarlyStopping(rounds=5)]),
        {},
    ),
    "catboost": (CatBoostClassifier(**CAT, od_type="Iter", od_wait=5), {}),
    "catboost-argument": (CatBoostClassifier(**CAT), {"early_stopping_rounds": 5}),
}


def n_trees(model):
    if isinstance(model, XGBClassifier):
        return model.get_booster().num_boosted_rounds()
    return model.tree_count_ if isinstance(model, CatBoostClassifier) else model.n_iter_


@pytest.mark.parametrize("way", WAYS_TO_ASK)
def test_a_booster_stops_early_behind_a_pipeline_and_is_refitted_for_the_best_iteration(way):
    model, fit_params = WAYS_TO_ASK[way]
    # The model can use neither these rows nor held-out ones unless they pass the steps.
    texts = pd.DataFrame(X).astype(str)
    steps = [("read", FunctionTransformer(np.float64)), ("model", model)]
    fit_params = {f"model__{k}": v for k, v in (fit_params | {"sample_weight": 1.0 + y}).items()}
    grid, before = {"model__learning_rate": [0.1, 0.3]}, repr(model.get_params())
    search = ProgressiveGridSearchCV(Pipeline(steps), grid, cv=2, error_score="raise")
    search.fit(texts, y, **fit_params)
    assert 1 <= search.best_iteration_ == n_trees(search.best_estimator_[-1]) < 200
    assert search.best_score_ > 0.65
    assert repr(model.get_params()) == before


@pytest.mark.parametrize(
    "cv", [KFold(3, shuffle=True, random_state=0), TimeSeriesSplit(3), GroupKFold(3)], ids=repr
)
@pytest.mark.filterwarnings("ignore:The groups parameter")
def test_watched_rows_come_from_the_training_fold_and_train_nothing(cv):
    seen, groups = [], np.arange(300) // 10

    class Watched(LGBMRegressor):
        def fit(self, X, y, **params):
            seen.append((X[:, 0], params["eval_set"][0][0][:, 0], self))
            return super().fit(X, y, **params)

    rows = np.column_stack([np.arange(300), X])
    steps = [
        ("shift", StandardScaler(with_std=False)),
        ("model", Watched(**LGBM, n_iter_no_change=3)),
    ]
    search = ProgressiveGridSearchCV(
        Pipeline(steps), {"model__num_leaves": [4]}, cv=cv, refit=False
    )
    search.fit(rows, y, groups=groups)
    for (trained, watched, _), (train, _) in zip(seen, cv.split(X, y, groups), strict=True):
        assert trained.mean() == pytest.approx(0, abs=1e-9)
        shift = train.min() - min(trained.min(), watched.min())
        trained, watched = (np.round(part + shift).astype(int) for part in (trained, watched))
        assert sorted([*trained, *watched]) == sorted(train)
        if isinstance(cv, TimeSeriesSplit):
            assert trained.max() < watched.min()
        if isinstance(cv, GroupKFold):
            assert not set(groups[trained]) & set(groups[watched])


@pytest.mark.parametrize("way", ["lightgbm", "xgboost", "catboost"])
def test_early_stopping_gives_the_same_for_lists_as_for_arrays(way):
    search = ProgressiveGridSearchCV(WAYS_TO_ASK[way][0], {"learning_rate": [0.3]}, cv=2)
    assert search.fit(X.tolist(), y.tolist()).best_score_ == clone(search).fit(X, y).best_score_


def test_watched_targets_are_transformed_like_the_others():
    model, target = LGBMRegressor(**LGBM, early_stopping_rounds=5), 1e4 + X[:, 0] + X[:, 1]
    estimator = TransformedTargetRegressor(model, transformer=StandardScaler())
    search = ProgressiveGridSearchCV(estimator, {"regressor__num_leaves": [4]}, cv=2).fit(X, target)
    assert search.best_score_ > 0.85
    assert search.best_estimator_.regressor_.n_iter_ == search.best_iteration_ > 20


def test_early_stopping_follows_metadata_routing():
    with sklearn.config_context(enable_metadata_routing=True):
        model = XGBClassifier(**XGB, early_stopping_rounds=5).set_fit_request(sample_weight=True)
        steps = [("scale", StandardScaler().set_fit_request(sample_weight=False)), ("model", model)]
        model.set_score_request(sample_weight=False)
        search = ProgressiveGridSearchCV(Pipeline(steps), {"model__max_depth": [2]}, cv=2)
        search.fit(X, y, sample_weight=np.where(y, 1, 1e-6))
    assert search.best_score_ < 0.6
    assert search.best_iteration_ == n_trees(search.best_estimator_[-1])


def test_catboost_is_refitted_with_the_learning_rate_that_it_chose():
    model = CatBoostClassifier(**CAT, early_stopping_rounds=5)
    search = ProgressiveGridSearchCV(model, {"depth": [2]}, cv=2).fit(X, y)
    fresh = clone(model).set_params(iterations=search.best_iteration_).fit(X, y)
    assert search.best_estimator_.learning_rate_ < fresh.learning_rate_ / 1.2


def test_the_users_own_eval_set_is_left_alone():
    model = XGBClassifier(**XGB, early_stopping_rounds=5)
    search = ProgressiveGridSearchCV(model, {"max_depth": [2]}, cv=2)
    search.fit(X[:200], y[:200], eval_set=[(X[200:], y[200:])], verbose=False)
    assert not hasattr(search, "best_iteration_")
    assert search.best_estimator_.best_iteration < 200


@pytest.mark.parametrize(
    "model",
    [
        LGBMClassifier(**LGBM),
        LGBMClassifier(**LGBM, boosting_type="dart"),
        XGBClassifier(**XGB),
        XGBClassifier(**XGB, early_stopping_rounds=400),
        CatBoostClassifier(**CAT),
        CatBoostClassifier(**CAT, learning_rate=0.1),
        ensemble.GradientBoostingClassifier(),
        ensemble.HistGradientBoostingClassifier(),
        ensemble.RandomForestClassifier(500),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_fit_ends_between_trees_when_the_time_is_up(model, monkeypatch):
    checks, real = [], Job.check_time

    def check_time(job, evaluator):
        checks.append(job.number)
        if checks.count(1) > 2:
            raise OutOfTime
        real(job, evaluator)

    monkeypatch.setattr(Job, "check_time", check_time)
    monkeypatch.setattr(FamilyCrossValidation, "cost", lambda *arguments: None)
    grid = {"random_state": [0, 1]}
    search = ProgressiveGridSearchCV(model, grid, cv=2, timeout=1e3, refit=False)
    with pytest.warns(UserWarning, match="no real search"):
        search.fit(X[:60], y[:60])
    assert (search.n_fits_, search.stop_reason_) == (2, "timeout")


def test_a_short_timeout_still_gives_a_complete_trial_with_fewer_trees():
    grid = {"n_estimators": space.Int(5, 1000, log=True), "num_leaves": space.Int(4, 64)}
    search = ProgressiveGridSearchCV(LGBMClassifier(**LGBM), grid, timeout=1e-9)
    with pytest.warns(UserWarning, match="no real search"):
        search.fit(X, y)
    assert search.best_params_ == {"n_estimators": 5, "num_leaves": 31}


def test_a_short_timeout_passes_over_own_settings_that_cannot_be_cut():
    search = ProgressiveGridSearchCV(CatBoostClassifier(**CAT), timeout=1e-9, cv=2, refit=False)
    with pytest.warns(UserWarning, match="no real search"):
        search.fit(X, y)
    assert search.best_params_["iterations"] == 50
    assert search.best_params_["learning_rate"] > 0.1
