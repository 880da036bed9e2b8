"""Sub-models, shared bins and shared fits give the scores of separate fits."""

import pickle

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy import sparse
from sklearn import ensemble as en
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import GridSearchCV, ParameterSampler, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from xgboost import XGBClassifier, XGBRegressor

from skhpo import ProgressiveGridSearchCV, space

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid", "ignore:class_weight pre")

LGBM = {"verbose": -1, "n_jobs": 1}
CAT = {"verbose": 0, "thread_count": 1, "allow_writing_files": False, "border_count": 16}
SEEDS = {"random_state": [0, 1]}
TREES = {"max_features": [0.5, 1.0], "min_samples_leaf": [1, 5], **SEEDS}
FOREST = TREES | {"bootstrap": [True, False], "warm_start": [True, False]}
# For each family: its two models, its count, a variable to search, and settings to draw from.
FAMILIES = {
    "lightgbm": (
        (LGBMClassifier(**LGBM), LGBMRegressor(**LGBM)),
        "n_estimators",
        {"min_child_samples": [30, 2, 12, 3]},
        {
            "boosting_type": ["gbdt", "gbdt", "goss"],
            "colsample_bytree": [0.5, 1.0],
            "extra_trees": [True, False],
            "max_bin": [15, 255],
            "reg_alpha": [0, 50],
            "random_state": [None, 3],
        },
    ),
    "lightgbm-bagged": (
        (LGBMClassifier(**LGBM, class_weight="balanced"), LGBMRegressor(**LGBM, objective="l1")),
        "n_estimators",
        {"subsample": [0.5, 0.9], "max_bin": [7, 63]},
        {"subsample_freq": [1, 3], "feature_fraction_bynode": [0.5, 1], **SEEDS},
    ),
    "xgboost": (
        (XGBClassifier(n_jobs=1), XGBRegressor(n_jobs=1)),
        "n_estimators",
        {"max_depth": [2, 4], "max_bin": [8, 64]},
        {
            "subsample": [0.6, 1],
            "colsample_bytree": [0.5, 1],
            "num_parallel_tree": [1, 2],
            "tree_method": ["hist", "hist", "approx", "exact"],
            "random_state": [None, 3],
        },
    ),
    "catboost": (
        (CatBoostClassifier(**CAT), CatBoostRegressor(**CAT)),
        "iterations",
        {"depth": [2, 3]},
        {
            "learning_rate": [0.05, 0.3],
            "rsm": [0.5, 1],
            "boosting_type": ["Plain", "Ordered"],
            "bootstrap_type": ["Bayesian", "Bernoulli", "No"],
        },
    ),
    "boosting": (
        (en.GradientBoostingClassifier(), en.GradientBoostingRegressor()),
        "n_estimators",
        {"learning_rate": [0.1, 1.0]},
        TREES | {"subsample": [0.6, 1.0], "n_iter_no_change": [None, 1]},
    ),
    "histogram": (
        (en.HistGradientBoostingClassifier(), en.HistGradientBoostingRegressor()),
        "max_iter",
        {"learning_rate": [0.1, 1.0]},
        TREES | {"early_stopping": [True, False], "n_iter_no_change": [1], "max_leaf_nodes": [5]},
    ),
    "adaboost": (
        (en.AdaBoostClassifier(), en.AdaBoostRegressor()),
        "n_estimators",
        {"learning_rate": [0.1, 3.0]},
        SEEDS,
    ),
    "forest": (
        (en.RandomForestClassifier(class_weight="balanced_subsample"), en.RandomForestRegressor()),
        "n_estimators",
        {"max_depth": [2, None]},
        FOREST,
    ),
    "extra": (
        (en.ExtraTreesClassifier(), en.ExtraTreesRegressor()),
        "n_estimators",
        {"max_depth": [2, None]},
        FOREST,
    ),
    "bagging": (
        (en.BaggingClassifier(), en.BaggingRegressor()),
        "n_estimators",
        {"max_samples": [0.5, 1.0]},
        {"max_features": [0.5, 1.0], "bootstrap_features": [True, False], **SEEDS},
    ),
    "neighbors": (
        (KNeighborsClassifier(), KNeighborsRegressor()),
        "n_neighbors",
        {"weights": ["uniform", "distance"]},
        {"algorithm": ["auto", "brute", "ball_tree"], "p": [1, 2], "leaf_size": [3, 30]},
    ),
}


def table(n_classes=2, seed=0):
    """Give rows with ties, duplicates, and rare values that LightGBM may drop."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.integers(4, size=(150, 3)), rng.random((150, 3)) < [0.04, 0.1, 0.3]])
    y = X @ rng.normal(size=6) + rng.normal(size=150)
    edges = np.quantile(y, np.linspace(0, 1, n_classes + 1)[1:-1]) if n_classes else None
    return X.astype(float), np.digitize(y, edges) if n_classes else y


def inspecting(estimator, X, y):
    """A scorer that uses a copy of the whole estimator, and its parameters."""
    twin = pickle.loads(pickle.dumps(estimator))
    names = "n_estimators", "iterations", "max_iter", "n_neighbors"
    counts = [value for key, value in twin.get_params().items() if key.endswith(names) and value]
    return twin.score(X, y) + sum(counts)


def assert_same(estimator, grid, X, y, n_fits, fit_params=None, exact=True, **options):
    options = {"cv": 2, "refit": False, "error_score": "raise"} | options
    ours = ProgressiveGridSearchCV(estimator, grid, stop=None, **options)
    theirs = GridSearchCV(estimator, grid, **options | {"n_jobs": None})
    for search in (ours, theirs):
        np.random.seed(0)
        search.fit(X, y, **fit_params or {})
    for key, column in theirs.cv_results_.items():
        if key.startswith("split"):
            np.testing.assert_allclose(ours.cv_results_[key], column, 0 if exact else 1e-12, 0)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    assert ours.n_fits_ == n_fits


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("family", FAMILIES)
def test_sub_models_score_as_separate_fits(family, seed):
    models, count, grid, settings = FAMILIES[family]
    n_classes, has_steps = (2, 0, 3)[seed % 3], seed % 2
    X, y = table(n_classes, seed)
    (drawn,) = ParameterSampler(settings, 1, random_state=seed)
    estimator = clone(models[n_classes == 0]).set_params(**drawn)
    n_fits = 2 * np.prod([len(values) for values in grid.values()])
    grid, weights = grid | {count: [7, 2, 4]}, {"sample_weight": 1.0 + np.arange(150) % 3}
    if has_steps:
        estimator = Pipeline([("scale", StandardScaler()), ("model", estimator)])
        grid, weights = ({f"model__{k}": v for k, v in d.items()} for d in (grid, weights))
    several = ["neg_log_loss", "accuracy"] if n_classes else ["r2", "neg_max_error"]
    assert_same(
        estimator,
        grid,
        X,
        y,
        n_fits,
        weights if seed in (1, 2) and family != "neighbors" else None,
        scoring=(several, None, several[0], several, inspecting, inspecting)[seed],
        return_train_score=seed in (0, 3),
    )


@pytest.mark.parametrize("family", ["lightgbm", "xgboost", "forest", "neighbors"])
@pytest.mark.parametrize("form", ["frame", "sparse", "lists", "missing"])
def test_sub_models_take_data_as_users_hold_it(family, form):
    (model, _), count, *_ = FAMILIES[family]
    model, (X, y) = clone(model), table(3)
    if family == "forest":
        model.set_params(random_state=0)
    if family != "xgboost":
        y = np.array(["low", "middle", "high"])[y]
    if form == "frame":
        X, y = pd.DataFrame(X).add_prefix("x"), pd.Series(y)
        if family in ("lightgbm", "xgboost"):
            X["x0"] = X["x0"].map(dict(enumerate("abcd"))).astype("category")
            model.set_params(**{"enable_categorical": True} if family == "xgboost" else {})
    elif form == "missing":
        X[::7, 0] = 0 if family == "neighbors" else np.nan
    else:
        X = sparse.csr_matrix(X) if form == "sparse" else X.tolist()
    assert_same(model, {count: [1, 3, 9]}, X, y, 2, scoring="neg_log_loss")


@pytest.mark.parametrize("family", FAMILIES)
def test_a_picked_count_has_the_score_of_a_separate_fit(family):
    models, count, _, settings = FAMILIES[family]
    for n_classes, scoring in [(0, "r2"), (2, "neg_log_loss"), (3, "neg_log_loss")]:
        X, y = table(n_classes)
        (drawn,) = ParameterSampler(settings, 1, random_state=n_classes)
        model = clone(models[n_classes == 0]).set_params(**drawn)
        options = {"cv": 2, "scoring": scoring}
        search = ProgressiveGridSearchCV(model, {count: [3, 6, 12]}, timeout=1e3, **options)
        search.fit(X, y)
        expected = cross_val_score(model.set_params(**search.best_params_), X, y, **options)
        assert search.best_score_ == pytest.approx(expected.mean(), rel=1e-12)
        assert search.n_fits_ == 2


def test_catboost_is_cut_only_where_its_defaults_stay_the_same():
    X, y = table()
    X = pd.DataFrame(X.astype(int)).assign(many=np.arange(150) % 11).rename(columns=str)
    model = CatBoostClassifier(**CAT, learning_rate=0.1, depth=2)
    grid, cats = {"iterations": [5, 20, 200, 210]}, {"cat_features": ["0", "many"]}
    assert_same(model, grid, X, y, 4, cats, scoring="neg_log_loss")


class OwnForest(en.RandomForestClassifier):
    pass


class Drifting(StandardScaler):
    def transform(self, X):
        self.calls_ = getattr(self, "calls_", 0) + 1
        return super().transform(X) * self.calls_


@pytest.mark.parametrize(
    "model",
    [
        LGBMClassifier(**LGBM, boosting_type="dart"),
        LGBMClassifier(**LGBM, linear_tree=True),
        XGBClassifier(n_jobs=1, booster="dart", rate_drop=0.3),
        CatBoostClassifier(**CAT),
        CatBoostClassifier(**CAT, learning_rate=0.1, posterior_sampling=True),
        en.RandomForestClassifier(),
        en.RandomForestClassifier(random_state=np.random.RandomState(0)),
        OwnForest(random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_what_is_not_proven_gets_separate_fits(model):
    assert_same(model, {"n_estimators": [2, 5]}, *table(), 4, scoring="neg_log_loss")


@pytest.mark.parametrize(
    ("steps", "n_fits"),
    [([RandomOverSampler(random_state=0), StandardScaler()], 2), ([Drifting()], 6)],
)
def test_steps_that_change_the_rows_or_themselves_change_no_score(steps, n_fits):
    pipeline = make_sampling_pipeline(*steps, KNeighborsClassifier())
    grid = {"kneighborsclassifier__n_neighbors": [1, 3, 8]}
    assert_same(pipeline, grid, *table(), n_fits, scoring=["accuracy", "neg_log_loss"])


def test_sub_models_work_inside_a_target_transformer_and_in_workers():
    inner = make_pipeline(StandardScaler(), LGBMRegressor(**LGBM))
    estimator = TransformedTargetRegressor(inner, transformer=StandardScaler())
    assert_same(
        estimator, {"regressor__lgbmregressor__n_estimators": [2, 9]}, *table(0), 2, n_jobs=2
    )


@pytest.mark.filterwarnings("ignore")
def test_a_count_that_cannot_work_fails_alone():
    grid = {"n_neighbors": [0, 3, 5, 40, 100]}
    assert_same(KNeighborsClassifier(), grid, *table(), 8, error_score=np.nan)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("scoring", "n_fits"), [(None, 10), (inspecting, 12)])
def test_candidates_that_differ_in_an_ignored_parameter_share_a_fit(scoring, n_fits):
    grid = {"kernel": ["linear", "rbf"], "gamma": [0.1, 1, "misspelt"]}
    assert_same(SVC(), grid, *table(), n_fits, scoring=scoring, error_score=np.nan)


def test_a_guided_search_never_varies_an_ignored_parameter():
    grid = {"kernel": ["linear", "rbf"], "C": [0.1, 1], "gamma": space.Real(0.01, 1, log=True)}
    rows = ProgressiveGridSearchCV(SVC(), grid, n_trials=20, cv=2).fit(*table()).cv_results_
    linear = [params["C"] for params in rows["params"] if params["kernel"] == "linear"]
    assert 0 < len(linear) == len(set(linear))
