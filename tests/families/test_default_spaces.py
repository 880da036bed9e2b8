import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy import sparse
from sklearn import ensemble, linear_model, neighbors, neural_network, svm, tree
from sklearn.base import clone, is_regressor
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import make_classification, make_regression
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier, XGBRegressor, XGBRFRegressor

from skhpo import ProgressiveGridSearchCV
from skhpo.families import default_space, family_of
from skhpo.space import Int, Real
from skhpo.strategies.lattice import Lattice
from skhpo.trial import Node

pytestmark = pytest.mark.filterwarnings("ignore")

LGBM = {"verbose": -1, "n_jobs": 1}
CAT = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
ROUNDS = {"n_estimators", "iterations", "max_iter"}

MODELS = [
    LGBMClassifier(**LGBM),
    LGBMRegressor(objective="poisson", max_depth=2, monotone_constraints=[1, 0, 0, -1], **LGBM),
    LGBMRegressor(boosting_type="rf", subsample=0.7, subsample_freq=1, **LGBM),
    LGBMRegressor(boosting_type="rf", colsample_bytree=0.8, **LGBM),
    LGBMRegressor(data_sample_strategy="goss", subsample_freq=1, **LGBM),
    LGBMRegressor(boosting_type="dart", min_data_in_leaf=3, lambda_l2=5, num_trees=7, **LGBM),
    XGBClassifier(n_jobs=1),
    XGBRegressor(n_jobs=1, objective="reg:absoluteerror", monotone_constraints="(1,0,0,-1)"),
    XGBRegressor(n_jobs=1, booster="gblinear"),
    XGBRegressor(n_jobs=1, booster="dart", eta=0.7, n_estimators=5),
    XGBRegressor(n_jobs=1, grow_policy="lossguide", max_depth=0),
    XGBRegressor(n_jobs=1, tree_method="exact"),
    XGBRFRegressor(n_jobs=1, n_estimators=5),
    XGBRFRegressor(n_jobs=1, n_estimators=5, tree_method="exact", colsample_bynode=1),
    CatBoostClassifier(**CAT, border_count=8),
    CatBoostRegressor(n_estimators=9, max_depth=2, eta=0.5, loss_function="MAE", **CAT),
    CatBoostRegressor(iterations=9, grow_policy="Lossguide", **CAT),
    ensemble.GradientBoostingClassifier(n_estimators=9),
    ensemble.GradientBoostingRegressor(
        loss="huber", max_depth=None, max_features=3, n_estimators=9
    ),
    ensemble.GradientBoostingRegressor(n_iter_no_change=2, n_estimators=9),
    ensemble.HistGradientBoostingClassifier(max_iter=9),
    ensemble.HistGradientBoostingRegressor(max_leaf_nodes=None, monotonic_cst=[1, 0, 0, -1]),
    ensemble.RandomForestClassifier(5),
    ensemble.RandomForestRegressor(5, criterion="poisson", min_samples_leaf=0.01),
    ensemble.ExtraTreesClassifier(5, criterion="log_loss", max_features=None),
    ensemble.ExtraTreesRegressor(5),
    tree.DecisionTreeClassifier(),
    tree.DecisionTreeRegressor(criterion="absolute_error", max_depth=40),
    tree.ExtraTreeRegressor(),
    *(svm.SVC(kernel=kernel) for kernel in ("rbf", "linear", "poly", "sigmoid", np.inner)),
    svm.SVR(gamma="auto", epsilon=0),
    svm.NuSVC(nu=0.3),
    svm.NuSVR(),
    svm.LinearSVC(penalty="l1"),
    svm.LinearSVR(),
    linear_model.LogisticRegression(),
    linear_model.LogisticRegression(C=np.inf),
    *(
        linear_model.LogisticRegression(penalty=None)
        for _ in {"penalty"} & linear_model.LogisticRegression().get_params().keys()
    ),
    linear_model.LogisticRegression(solver="saga", l1_ratio=0.3),
    linear_model.LogisticRegression(solver="saga", l1_ratio=1),
    linear_model.Ridge(positive=True),
    linear_model.RidgeClassifier(alpha=0),
    linear_model.Lasso(),
    linear_model.ElasticNet(),
    neighbors.KNeighborsClassifier(),
    neighbors.KNeighborsRegressor(metric="cosine", weights=np.ones_like),
    neighbors.KNeighborsRegressor(p=3, algorithm="kd_tree", weights=None),
    neural_network.MLPClassifier(max_iter=5),
    neural_network.MLPRegressor(hidden_layer_sizes=[7], solver="sgd", max_iter=30),
    neural_network.MLPRegressor(hidden_layer_sizes=7, solver="lbfgs", max_iter=5, alpha=0),
]


def label(model):
    return type(model).__name__


def data_for(model):
    if is_regressor(model) or "Regressor" in label(model):
        X, y = make_regression(60, 4, noise=5, random_state=0)
        return X, y - y.min() + 1
    shape = {"n_informative": 3, "n_redundant": 0, "n_clusters_per_class": 1}
    return make_classification(60, 4, n_classes=3, weights=[0.5, 0.3], random_state=0, **shape)


def predictions(model, params, X, y):
    model = clone(model)
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    model.set_params(**params).fit(X, y)
    return model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)


@pytest.mark.parametrize("model", MODELS, ids=label)
def test_own_settings_are_in_the_space_and_predict_as_the_untuned_model(model):
    X, y = data_for(model)
    lattice = Lattice(default_space(model, X, y))
    own = family_of(model).own_settings(grid := lattice.grids[0])
    assert own.keys() == grid.keys()
    picked_by_catboost = {k for k in own if "CatBoost" in label(model) and own[k] is None}
    assert {key for key in own if own[key] not in grid[key]} == picked_by_catboost
    assert np.array_equal(predictions(model, own, X, y), predictions(model, {}, X, y))


@pytest.mark.parametrize("initial", [None, [{"regressor__depth": 3}]])
def test_catboost_opens_with_the_learning_rate_that_it_picks_itself(initial, tmp_path):
    X, y = make_regression(60, 4, random_state=0)
    model = TransformedTargetRegressor(CatBoostRegressor(iterations=20, border_count=8, **CAT))
    options = {"n_trials": 2, "cv": 2, "initial": initial, "history": tmp_path / "runs.joblib"}
    search = ProgressiveGridSearchCV(model, error_score="raise", **options).fit(X, y)
    first = search.cv_results_["trial"].argmin()
    expected = cross_val_score(clone(model).set_params(**(initial or [{}])[0]), X, y, cv=2)
    assert search.cv_results_["mean_test_score"][first] == pytest.approx(expected.mean())
    assert "regressor__learning_rate" not in search.cv_results_["params"][first]
    assert clone(search).fit(X, y).n_fits_ == 0


@pytest.mark.parametrize("model", MODELS, ids=label)
def test_the_corners_of_a_default_space_fit_on_half_of_the_rows(model):
    X, y = data_for(model)
    lattice = Lattice(default_space(model, X, y))
    grid, rng = lattice.grids[0], np.random.default_rng(0)
    ends = [sorted({0, max(a.n_ordered - 1, 0), len(a) - 1}) for a in grid.values()]
    corners = [[e[0] for e in ends], [e[-1] for e in ends]]
    corners += [[rng.choice(e) for e in ends] for _ in range(3)]
    for corner in corners:
        params = lattice.candidate(Node(0, tuple(corner))).params
        few_rounds = dict.fromkeys(params.keys() & ROUNDS, 3)
        assert np.isfinite(predictions(model, params | few_rounds, X[:30], y[:30])).all(), params


@pytest.mark.parametrize(
    ("model", "left_alone"),
    [
        (svm.SVC(kernel="linear"), {"kernel", "gamma", "degree"}),
        (linear_model.LogisticRegression(solver="saga", l1_ratio=1), {"solver", "l1_ratio"}),
        (neighbors.KNeighborsClassifier(metric="cosine"), {"metric", "p"}),
        (ensemble.RandomForestClassifier(criterion="entropy"), {"criterion"}),
        (neural_network.MLPClassifier(solver="lbfgs"), {"solver", "learning_rate_init"}),
        (LGBMRegressor(), {"subsample"}),
        (LGBMRegressor(early_stopping_rounds=5), {"n_estimators"}),
        (LGBMRegressor(min_data_in_leaf=5), {"min_child_samples"}),
        (XGBRegressor(booster="gblinear"), {"max_depth", "subsample"}),
        (CatBoostRegressor(n_estimators=5), {"iterations"}),
    ],
)
def test_a_default_space_leaves_out_what_the_user_chose_or_made_idle(model, left_alone):
    assert not default_space(model).keys() & left_alone


def test_ranges_follow_the_scale_of_what_the_model_is_given():
    X, y = make_regression(1500, 5, random_state=0)
    plain = default_space(svm.SVR(C=10), X, y / y.std())
    large = default_space(svm.SVR(C=1000, epsilon=10), 100 * X, 100 * y / y.std())
    assert large["gamma"][1].high == pytest.approx(plain["gamma"][1].high / 1e4)
    assert large["C"].high == pytest.approx(100 * plain["C"].high)

    inner = make_pipeline(StandardScaler(), svm.SVR(C=10))
    wrapped = TransformedTargetRegressor(inner, transformer=StandardScaler())
    space = default_space(wrapped, 100 * X, y)
    assert space == {f"regressor__svr__{name}": values for name, values in plain.items()}
    assert not hasattr(inner[0], "mean_")


def test_ranges_follow_the_number_of_rows():
    X, y = make_regression(5000, 3, random_state=0)
    model = neighbors.KNeighborsRegressor()
    assert default_space(model, X[:40], y[:40])["n_neighbors"] == Int(1, 10, log=True)
    assert default_space(model, X, y)["n_neighbors"].high > 100
    assert default_space(model, X, y, n_train=60)["n_neighbors"].high <= 60


def test_data_as_users_hold_it_gives_the_same_space():
    X, y = make_regression(1200, 4, random_state=0)
    X *= 30
    expected = default_space(svm.SVR(), X, y)
    assert expected != default_space(svm.SVR())
    for held in (pd.DataFrame(X), X.tolist(), sparse.coo_matrix(X), sparse.csr_array(X)):
        assert default_space(svm.SVR(), held, list(y)) == expected


def test_text_is_measured_behind_its_vectorizer():
    model = make_pipeline(TfidfVectorizer(), linear_model.LogisticRegression())
    texts = [f"word{i} word{i % 7}" for i in range(200)]
    ((key, span),) = default_space(model, texts, ["a", "b"] * 100).items()
    assert (span.high if key.endswith("__C") else 1 / span.low) > 1e4


def test_a_step_that_edits_its_input_leaves_the_data_alone():
    X, y = make_regression(50, 3, random_state=0)
    before = X.copy()
    default_space(make_pipeline(StandardScaler(copy=False), svm.SVR()), X, y)
    assert np.array_equal(X, before)


def test_a_range_is_widened_to_the_own_value():
    assert default_space(linear_model.LogisticRegression(C=1e6)) == {"C": Real(1e-3, 1e6, log=True)}


@pytest.mark.parametrize("model", [GaussianNB(), linear_model.LogisticRegressionCV()], ids=label)
def test_an_unknown_estimator_is_refused_with_a_space_that_would_work(model):
    import skhpo

    pipeline = make_pipeline(StandardScaler(), model)
    with pytest.raises(ValueError, match=f"no default space for {label(model)}") as caught:
        default_space(pipeline)
    example = str(caught.value).partition("param_grid=")[2].partition("}")[0] + "}"
    assert eval(example, {"skhpo": skhpo}).keys() <= pipeline.get_params().keys()
