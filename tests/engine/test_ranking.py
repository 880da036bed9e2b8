import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, LeaveOneOut

from skhpo import ProgressiveGridSearchCV
from skhpo.engine.ranking import guiding_scores, ranking
from skhpo.space import Real
from skhpo.strategies.lattice import Lattice
from skhpo.trial import FoldResult, Node, Trial

X, y = (part[:120] for part in load_diabetes(return_X_y=True))
GRID = {"alpha": np.logspace(-5, 0, 40)}
METRICS = {"scoring": ["neg_mean_absolute_error", "r2"], "refit": "r2", "return_train_score": True}


@pytest.fixture(scope="module")
def raced():
    return ProgressiveGridSearchCV(Ridge(), GRID, stop=None, racing=True, **METRICS).fit(X, y)


@pytest.mark.parametrize("key", ["test_r2", "test_neg_mean_absolute_error", "train_r2"])
def test_a_raced_out_mean_is_much_nearer_the_truth_than_the_mean_of_its_folds(raced, key):
    full = GridSearchCV(Ridge(), GRID, **METRICS).fit(X, y).cv_results_[f"mean_{key}"]
    table = pd.DataFrame(raced.cv_results_)
    plain = table.filter(regex=rf"split\d_{key}").mean(axis=1)
    assert (table[f"mean_{key}"] - full).abs().mean() < (plain - full).abs().mean() / 3


def test_the_table_the_summary_and_the_study_agree(raced):
    table = pd.DataFrame(raced.cv_results_).sort_values("rank_test_r2")
    summary, study = raced.search_summary(), raced.to_study()
    assert table.mean_test_r2.is_monotonic_decreasing and table.index[0] == raced.best_index_
    assert summary.r2.tolist() == table.mean_test_r2.tolist()
    by_trial = table.sort_values("trial")
    assert [trial.value for trial in study.trials] == by_trial.mean_test_r2.tolist()
    errors = summary.sort_values("trial").mean_absolute_error
    assert errors.tolist() == (-by_trial.mean_test_neg_mean_absolute_error).tolist()


@pytest.mark.parametrize("best", [0.9, 0.0, -5.0])
def test_a_raced_out_trial_stays_below_the_winner_and_a_cut_fold_is_no_split(best):
    folds = [{1: FoldResult(best + 1, cut=True)}, dict.fromkeys((0, 1), FoldResult(best))]
    trials = [
        Trial(n, Node(0, (n,)), {"x": n}, status, folds[n])
        for n, status in enumerate(["raced_out", "complete"])
    ]
    scores = guiding_scores(trials, 2)
    assert scores.mean[0] < scores.mean[1] == best and np.isnan(scores.splits[0]).all()
    assert ranking(trials, Lattice({"x": [0, 1]})) == [1, 0]


@pytest.mark.filterwarnings("ignore")
def test_of_failed_trials_the_table_and_the_winner_name_the_same():
    def fails_once(model, X, y):
        return 1 / (len(y) - 18) * -model.alpha

    search = ProgressiveGridSearchCV(Ridge(), {"alpha": [1, 3, 2]}, scoring=fails_once, cv=7)
    search.set_params(error_score=0).fit(X, y)
    assert search.cv_results_["rank_test_score"].tolist() == [3, 1, 2]
    assert search.best_params_ == {"alpha": 3}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("n_trials", [1, None])
def test_a_search_whose_scores_are_all_nan_names_no_winner(n_trials):
    search = ProgressiveGridSearchCV(Ridge(), {"alpha": Real(1, 9)}, cv=LeaveOneOut(), scoring="r2")
    with pytest.raises(ValueError, match="NaN"):
        search.set_params(n_trials=n_trials).fit(X[:9], y[:9])
    assert not hasattr(search, "best_params_")
