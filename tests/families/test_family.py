import subprocess
import sys

import numpy as np
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble, linear_model, neighbors, neural_network, svm
from sklearn.base import clone, is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import make_regression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier, XGBRegressor

from skhpo.families import Families, family_of
from skhpo.strategies.lattice import Lattice

pytestmark = pytest.mark.filterwarnings("ignore")

X, y = make_regression(120, 5, noise=20, random_state=0)
y /= y.std()
LGBM = {"verbose": -1, "n_jobs": 1, "n_estimators": 8, "min_child_samples": 5, "random_state": 0}
XGB = {"n_jobs": 1, "n_estimators": 8}


def predictions(model, **params):
    model = clone(model).set_params(**params).fit(X, y > 0 if is_classifier(model) else y)
    return getattr(model, "decision_function", getattr(model, "predict_proba", model.predict))(X)


# scikit-learn 1.10 has dropped this parameter.
HAS_PENALTY = "penalty" in linear_model.LogisticRegression().get_params()


def variants(cls, name, values, **fixed):
    return [cls(**{name: value}, **fixed) for value in values]


KERNELS = ["rbf", "linear", "poly", "sigmoid"]
MLPS = [
    cls(hidden_layer_sizes=(4,), solver=solver, max_iter=4, random_state=0, **extra)
    for cls in (neural_network.MLPClassifier, neural_network.MLPRegressor)
    for solver in ("adam", "sgd", "lbfgs")
    for extra in ({}, {"learning_rate": "invscaling", "early_stopping": True})
]
OTHER_VALUES = [
    (
        [
            m
            for c in (svm.SVC, svm.SVR, svm.NuSVC, svm.NuSVR)
            for m in variants(c, "kernel", KERNELS)
        ],
        {"gamma": 0.03, "degree": 2, "coef0": 0.7},
    ),
    (
        [
            *variants(linear_model.LogisticRegression, "solver", ["lbfgs", "liblinear"]),
            *variants(linear_model.LogisticRegression, "penalty", [None] * HAS_PENALTY),
        ],
        {"intercept_scaling": 9} | ({"C": 0.01} if HAS_PENALTY else {}),
    ),
    (
        [
            cls(metric=metric, algorithm="brute")
            for cls in (neighbors.KNeighborsClassifier, neighbors.KNeighborsRegressor)
            for metric in ("minkowski", "euclidean", "manhattan", "chebyshev", "cosine")
        ],
        {"p": 1, "leaf_size": 2},
    ),
    (
        MLPS,
        {
            "learning_rate": "adaptive",
            "momentum": 0.1,
            "nesterovs_momentum": False,
            "power_t": 0.1,
            "beta_1": 0.5,
            "beta_2": 0.5,
            "epsilon": 0.1,
            "batch_size": 7,
            "learning_rate_init": 0.1,
            "validation_fraction": 0.4,
        },
    ),
    (
        [
            ensemble.GradientBoostingRegressor(n_estimators=8, random_state=0, **extra)
            for extra in ({}, {"loss": "huber"}, {"loss": "quantile", "n_iter_no_change": 1})
        ]
        + [ensemble.GradientBoostingClassifier(n_estimators=8, random_state=0)],
        {"alpha": 0.3, "validation_fraction": 0.4, "tol": 9},
    ),
    (
        [
            cls(early_stopping=stops, max_iter=8, random_state=0)
            for cls in (
                ensemble.HistGradientBoostingClassifier,
                ensemble.HistGradientBoostingRegressor,
            )
            for stops in (False, True)
        ],
        {"validation_fraction": 0.4, "n_iter_no_change": 1, "tol": 9},
    ),
    (
        [
            cls(**LGBM, **extra)
            for cls in (LGBMClassifier, LGBMRegressor)
            for extra in (
                *({}, {"subsample_freq": 1}, {"bagging_freq": 1}),
                *({"boosting": "dart"}, {"data_sample_strategy": "goss", "learning_rate": 0.5}),
            )
        ],
        {
            "subsample": 0.5,
            "bagging_fraction": 0.5,
            "top_rate": 0.5,
            "other_rate": 0.4,
            "drop_rate": 0.9,
            "skip_drop": 0.0,
            "max_drop": 1,
        },
    ),
    (
        [
            model
            for cls in (XGBClassifier, XGBRegressor)
            for model in variants(cls, "booster", [None, "gblinear"], **XGB)
        ],
        {"max_depth": 1, "min_child_weight": 9, "gamma": 9, "subsample": 0.5},
    ),
]


@pytest.mark.parametrize(("models", "values"), OTHER_VALUES)
def test_an_inactive_parameter_changes_no_prediction(models, values):
    proven = set()
    for model in models:
        family, plain = family_of(model), predictions(model)
        for key, value in values.items():
            if family.inactive({key: value}):
                assert np.array_equal(predictions(model, **{key: value}), plain), (model, key)
                proven.add(key)
    assert proven == values.keys()


def test_inactive_keys_depend_on_the_other_values_and_keep_their_prefix():
    family = family_of(make_pipeline(StandardScaler(), svm.SVC()))
    params = {"svc__gamma": 1, "svc__degree": 2, "standardscaler__with_std": False}
    assert family.inactive(params) == {"svc__degree"}
    assert family.inactive(params | {"svc__kernel": "linear"}) == {"svc__gamma", "svc__degree"}
    assert not family.inactive({"svc__kernel": "linear", "svc__gamma": -1})


def test_nothing_is_inactive_in_or_behind_a_subclass():
    class OwnSVC(svm.SVC): ...

    class OwnPipeline(Pipeline): ...

    assert not family_of(OwnSVC()).inactive({"degree": 2})
    assert not family_of(OwnPipeline([("m", svm.SVC())])).inactive({"m__degree": 2})


def test_the_model_is_found_through_wrappers_and_swapped_steps():
    model, other = svm.SVR(), linear_model.Ridge()
    wrapped = TransformedTargetRegressor(Pipeline([("s", StandardScaler()), ("m", model)]))
    assert (family_of(wrapped).prefix, family_of(wrapped).model) == ("regressor__m__", model)
    families = Families(wrapped)
    assert families.of({"regressor__m": other}).model is other
    assert families.of({}) is families.of({"regressor__m__C": 2})


def test_own_settings_are_written_as_the_grid_has_them():
    grid = {"max_depth": [3, 6], "reg_lambda": [1, 10], "subsample": [None, 0.5], "eta": [0.3]}
    own = family_of(XGBRegressor()).own_settings(Lattice(grid).grids[0])
    assert repr(own) == "{'eta': 0.3, 'max_depth': 6, 'reg_lambda': 1, 'subsample': None}"
    forest = family_of(ensemble.RandomForestRegressor())
    assert (
        repr(forest.own_settings(Lattice({"max_features": [1]}).grids[0])["max_features"]) == "1.0"
    )


@pytest.mark.parametrize(
    "model",
    [
        LGBMRegressor(verbose=-1, n_jobs=1),
        XGBRegressor(n_jobs=1),
        CatBoostRegressor(eta=0.1, border_count=4, verbose=0, allow_writing_files=False),
    ],
)
def test_every_resolved_default_is_the_librarys(model):
    family = family_of(model)
    resolved = {n: v for n, v in family.own.items() if family.given.get(family.key(n)) is None}
    assert np.array_equal(predictions(model, **resolved), predictions(model))


@pytest.mark.parametrize(
    ("model", "cheap", "dear"),
    [
        (LGBMRegressor(), {"num_leaves": 4}, {"num_leaves": 64}),
        (LGBMRegressor(), {"n_estimators": 200}, {"num_boost_round": 900}),
        (XGBRegressor(), {"max_depth": 2}, {"max_depth": None}),
        (CatBoostRegressor(), {"max_depth": 4}, {"depth": 8}),
        (ensemble.RandomForestRegressor(), {"max_features": "sqrt"}, {"max_features": None}),
        (ensemble.GradientBoostingRegressor(), {}, {"max_depth": None}),
        (ensemble.HistGradientBoostingRegressor(), {}, {"max_iter": 500}),
        (
            neural_network.MLPRegressor(),
            {"hidden_layer_sizes": 9},
            {"hidden_layer_sizes": [99, 99]},
        ),
        (svm.SVC(), {"C": 1}, {"C": 1000}),
        (neighbors.KNeighborsRegressor(), {"p": "wrong", "n_neighbors": None}, {}),
    ],
)
def test_cost_rises_with_the_work(model, cheap, dear):
    assert 0 < family_of(model).cost(cheap) < family_of(model).cost(dear)


def test_hard_bounds_are_told_from_mere_ends():
    forest = family_of(make_pipeline(ensemble.RandomForestRegressor()))
    assert forest.is_hard_bound("randomforestregressor__min_samples_leaf", 1)
    assert not forest.is_hard_bound("randomforestregressor__min_samples_leaf", 2)
    assert not forest.is_hard_bound("other__min_samples_leaf", 1)
    assert family_of(LGBMRegressor()).is_hard_bound("feature_fraction", 1.0)


@pytest.mark.parametrize(
    ("model", "real"),
    [
        (LGBMClassifier(), "max_depth min_data_in_leaf lambda_l1 max_bin verbose is_unbalance"),
        (
            XGBClassifier(),
            "max_depth eta lambda min_split_loss rate_drop one_drop huber_slope quantile_alpha "
            "tweedie_variance_power feature_selector top_k updater num_class seed nthread "
            "aft_loss_distribution lambdarank_pair_method refresh_leaf early_stopping_rounds",
        ),
        (CatBoostClassifier(), "max_depth n_estimators od_wait fold_size_loss_normalization"),
    ],
)
def test_a_boosters_misspelt_key_is_told_from_its_aliases_and_extra_parameters(model, real):
    family = family_of(Pipeline([("m", model)]))
    assert not [name for name in real.split() if family.is_misspelt(f"m__{name}")]
    assert family.is_misspelt("m__max_dept")
    assert "m__max_depth" in family.known_keys()


@pytest.mark.parametrize(
    ("model", "spellings", "values"),
    [
        (LGBMRegressor(**LGBM), ["learning_rate", "eta", "shrinkage_rate"], [0.5, 0.9]),
        (
            LGBMRegressor(**LGBM),
            ["reg_lambda", "lambda", "lambda_l2", "l2_regularization"],
            [5, 50],
        ),
        (LGBMRegressor(**LGBM), ["min_child_samples", "min_data", "min_samples_leaf"], [9, 30]),
        (LGBMRegressor(**LGBM), ["n_estimators", "num_iterations", "num_boost_round"], [2, 4]),
        (LGBMRegressor(**LGBM), ["objective", "loss"], ["l1", "fair"]),
        (XGBRegressor(**XGB), ["learning_rate", "eta"], [0.5, 0.9]),
        (XGBRegressor(**XGB), ["reg_lambda", "lambda"], [5, 50]),
        (XGBRegressor(**XGB), ["reg_alpha", "alpha"], [1, 5]),
        (XGBRegressor(**XGB), ["gamma", "min_split_loss"], [1, 5]),
        (XGBRegressor(**XGB, subsample=0.5), ["random_state", "seed"], [1, 5]),
    ],
)
def test_a_key_is_reported_as_overridden_exactly_when_it_has_no_effect(model, spellings, values):
    for held in spellings:
        holder = clone(model).set_params(**{held: values[0]})
        for key in spellings:
            is_idle = np.array_equal(*(predictions(holder, **{key: value}) for value in values))
            assert (family_of(holder).overriding_key(key) is not None) == is_idle, (held, key)


def test_catboost_takes_only_the_spelling_that_it_holds():
    family = family_of(CatBoostRegressor(n_estimators=5))
    assert family.overriding_key("iterations") == "n_estimators"
    assert family.overriding_key("n_estimators") is family.overriding_key("depth") is None


def test_families_import_no_booster():
    code = (
        "import sys, skhpo.families, sklearn.svm; skhpo.families.default_space(sklearn.svm.SVC());"
        "assert not {'lightgbm', 'xgboost', 'catboost'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_only_a_slow_rate_of_the_two_measured_boosters_is_surcharged():
    for model in (LGBMClassifier(), XGBClassifier()):
        charges = [family_of(model).surcharge({"learning_rate": r}) for r in (0.3, 0.06, 0, "x")]
        assert charges == pytest.approx([1, 8, 1, 1])
    assert family_of(ensemble.GradientBoostingClassifier()).surcharge({"learning_rate": 0.01}) == 1
