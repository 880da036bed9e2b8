"""Whatever shortcuts a search takes, a history changes only how many fits it runs."""

import joblib
import pytest
from lightgbm import LGBMClassifier
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from skhpo import History, ProgressiveGridSearchCV, choose, space

pytestmark = pytest.mark.filterwarnings("error::skhpo.HistoryWarning")

C = space.Real(0.01, 100, log=True)
RATES = {"n_estimators": space.Int(2, 40, log=True), "learning_rate": space.Real(0.02, 1, log=True)}
DEPTHS = {"max_depth": space.Int(1, 12), "min_samples_leaf": space.Int(1, 30)}
TREE = DecisionTreeClassifier(random_state=0)
SEARCHES = {
    "conditional": (
        SVC(),
        {"C": C, "kernel": ["rbf", "poly"], "degree": space.When([2, 3], kernel="poly")},
        {},
    ),
    "an ignored variable": (SVC(), {"C": C, "kernel": ["linear", "rbf"], "gamma": [0.1, 1]}, {}),
    "inline": (make_pipeline(StandardScaler(), SVC(C=C, gamma=space.Real(0.01, 1))), "auto", {}),
    "inline choices": (
        Pipeline([("model", SVC())]),
        {"model": [SVC(C=C), DecisionTreeClassifier(max_depth=space.Int(1, 9), random_state=0)]},
        {},
    ),
    "a default space": (SVC(), "auto", {}),
    "initial": (SVC(), {"C": [1, 10, 100], "gamma": C}, {"initial": [{"C": 3.7}]}),
    "a picked count": (GradientBoostingClassifier(random_state=0), RATES, {}),
    "LightGBM": (LGBMClassifier(verbose=-1, n_jobs=1), RATES, {"scoring": "neg_log_loss"}),
    "XGBoost": (XGBClassifier(n_jobs=1), RATES, {"scoring": "neg_log_loss"}),
    "early stopping": (XGBClassifier(n_jobs=1, early_stopping_rounds=2), RATES, {}),
    "every count": (
        RandomForestClassifier(random_state=0),
        {"n_estimators": [2, 4, 8], "max_depth": [1, 2, 3]},
        {"n_trials": None},
    ),
    "neighbours": (
        KNeighborsClassifier(),
        {"n_neighbors": range(1, 20), "p": space.Real(1, 2)},
        {},
    ),
    "a floor": (
        TREE,
        DEPTHS,
        {
            "scoring": ["precision", "recall"],
            "refit": choose.Best("precision", at_least={"recall": 0.7}),
        },
    ),
    "the simplest": (TREE, DEPTHS, {"refit": choose.Simplest("max_depth")}),
}


def interrupt(trials):
    if len(trials) == 4:
        raise KeyboardInterrupt


@pytest.fixture(params=SEARCHES.values(), ids=SEARCHES)
def search(request, data):
    estimator, grid, own = request.param
    own = {"cv": 3, "n_trials": 8, "refit": False} | own
    return lambda **options: ProgressiveGridSearchCV(estimator, grid, **own | options).fit(*data)


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_it_resumes_to_the_same_results(search, path, assert_same_results, n_jobs):
    with joblib.parallel_config("threading"):
        whole = search(n_jobs=n_jobs)
        if whole.n_trials is None:
            search(n_jobs=n_jobs, history=path, n_trials=2)
        else:
            with pytest.raises(KeyboardInterrupt):
                search(n_jobs=n_jobs, history=path, stop=interrupt)
        resumed, again = (search(n_jobs=n_jobs, history=path) for _ in range(2))
    assert_same_results(resumed, whole)
    assert_same_results(again, whole)
    assert (resumed.n_reused_ > 0, again.n_fits_) == (True, 0)
    assert len(History(path).experiments()) == 1


def test_a_smaller_budget_gives_the_same_winner(search, path):
    long, short = search(history=path), search(history=path, n_trials=2)
    assert short.search_summary().iloc[0, 1] == long.search_summary().iloc[0, 1]
