import warnings

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import Image
from scipy import stats
from sklearn.datasets import load_diabetes
from sklearn.exceptions import NotFittedError
from sklearn.tree import DecisionTreeRegressor

from skhpo import ProgressiveGridSearch, ProgressiveGridSearchCV, plots, space

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def tree():
    """Has trials of every status, a log axis, categories and a metric to minimise."""
    grid = {"max_depth": [0, 2, 4, None], "min_samples_leaf": space.Int(1, 100, log=True)}
    grid |= {"splitter": ["best", "random"], "ccp_alpha": stats.loguniform(1e-9, 1e-8)}
    estimator = DecisionTreeRegressor(random_state=0)
    search = ProgressiveGridSearchCV(
        estimator, grid, n_trials=40, scoring="neg_mean_absolute_error"
    )
    with warnings.catch_warnings(action="ignore"):
        search.fit(*load_diabetes(return_X_y=True))
    assert len(set(search.cv_results_["status"])) == 3
    return search


def line(ax, name):
    return next(line for line in ax.lines if line.get_label() == name)


def test_the_best_score_falls_to_the_winners_error(tree):
    ax = plots.best_score(tree)
    fits, best = line(ax, "best so far").get_data()
    assert (fits[-1], best[-1]) == (tree.n_fits_, pytest.approx(-tree.best_score_))
    assert not (np.diff(best) > 0).any()
    assert len(line(ax, "failed").get_xdata()) == sum(tree.cv_results_["status"] == "failed")
    assert plots.best_score(tree, "time").get_xlabel() == "seconds of fitting"


def test_a_landscape_marks_every_trial_on_log_and_category_axes(tree):
    _, given = plt.subplots()
    ax = plots.landscape(tree, ["min_samples_leaf", "max_depth"], ax=given)
    assert (ax, ax.get_xscale()) == (given, "log")
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["0", "2", "4", "None"]
    crosses, star = ax.lines
    assert sum(len(c.get_offsets()) for c in ax.collections[1:]) + len(crosses.get_xdata()) == 40
    assert star.get_xdata() == [tree.best_params_["min_samples_leaf"]]
    for variable in ("splitter", "ccp_alpha", "max_depth", None):
        plots.landscape(tree, variable).figure.canvas.draw()


def test_importance_finds_the_shares_of_an_additive_function():
    grid = {name: space.Real(0, 1) for name in ("weak", "strong", "idle")}
    search = ProgressiveGridSearch(lambda weak, strong, idle: weak + 2 * strong, grid, n_trials=40)
    ax = plots.importance(search.optimize())
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["strong", "weak", "idle"]
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([0.8, 0.2, 0], abs=0.07)


def test_fold_scores_tell_a_real_lead_from_noise(tree):
    assert "within noise" in plots.fold_scores(tree).get_title()
    grid = {"min_samples_leaf": [20, 300]}
    clear = ProgressiveGridSearchCV(DecisionTreeRegressor(), grid).fit(
        *load_diabetes(return_X_y=True)
    )
    assert "more than noise" in plots.fold_scores(clear).get_title()


def test_the_animation_saves_and_shows_users_text_as_it_is(tmp_path):
    grid = {"x": range(3), "$\\bad$": ["$\\worse$", "b"]}
    search = ProgressiveGridSearch(lambda **params: params["x"], grid).optimize()
    plots.animate(search).save(tmp_path / "search.gif", writer="pillow", dpi=30)
    assert Image.open(tmp_path / "search.gif").n_frames == 6
    assert "Too few" in plots.fold_scores(search).get_title()


def test_mistakes_are_named(tree):
    with pytest.raises(ValueError, match="Did you mean 'max_depth'"):
        plots.landscape(tree, "maxdepth")
    with pytest.raises(NotFittedError, match="Run one first"):
        plots.importance(ProgressiveGridSearchCV(DecisionTreeRegressor(), {}))
