import warnings
from dataclasses import replace
from types import SimpleNamespace

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import Image
from scipy import stats
from sklearn.datasets import load_diabetes
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.pipeline import Pipeline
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


def test_the_pareto_front_holds_the_complete_trials_that_nothing_beats(tree):
    table = tree.search_summary().query("status == 'complete'")
    points = set(zip(table["min_samples_leaf"], table["mean_absolute_error"], strict=True))
    front = [p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points)]
    ax = plots.trade_off(tree, x="min_samples_leaf")
    assert [tuple(point) for point in line(ax, "Pareto front").get_xydata()] == sorted(front)
    assert plots.trade_off(tree).get_xlabel().startswith("score_time")


def test_families_conditions_mixed_lists_and_initial_values_are_drawn():
    leaves = space.When(["sqrt", space.Real(0.2, 1)], splitter="best")
    trees = DecisionTreeRegressor(
        max_features=leaves, splitter=space.Categorical(["best", "random"])
    )
    grid = {"model": [Ridge(space.Real(0.01, 1, log=True)), trees]}
    initial = {"model": DecisionTreeRegressor()}  # its max_features=None is outside the space
    search = ProgressiveGridSearchCV(
        Pipeline([("model", None)]), grid, n_trials=20, initial=initial
    )
    search.fit(*load_diabetes(return_X_y=True))
    assert plots.importance(search).get_yticklabels()[0].get_text() == "model"
    ax = plots.landscape(search, "model__max_features")
    assert [tick.get_text() for tick in ax.get_xticklabels()][-2:] == ["1.0", "sqrt"]
    n_placed = sum(p.get("model__max_features") is not None for p in search.cv_results_["params"])
    assert sum(len(dots.get_offsets()) for dots in ax.collections) == n_placed
    assert plots.landscape(search).get_xlabel() == "model__alpha"
    assert len(search.to_study().trials) == 20


@pytest.fixture
def logged(tree):
    """The tree search, as if each fit had logged 3 epochs and raced-out ones were cut after 2."""

    def with_curves(trial):
        is_cut = trial.status == "raced_out"
        curves = {"loss": [9.0, 8.0, 7.0], "val_loss": [np.nan, 2.0, trial.number]}
        curves = {name: values[: 3 - is_cut] for name, values in curves.items()}
        folds = {f: replace(r, curves=curves, cut=is_cut) for f, r in trial.folds.items()}
        return replace(trial, folds=folds)

    outcome = tree._outcome
    return SimpleNamespace(_outcome=replace(outcome, trials=[*map(with_curves, outcome.trials)]))


def test_learning_curves_show_the_leaders_and_mark_raced_out_fits(logged):
    ax, winner = plots.learning_curves(logged, top=2), logged._outcome.winner.number
    assert ax.get_ylabel() == "val_loss"
    assert line(ax, f"trial {winner} (winner)").get_xydata().tolist() == [[2, 2], [3, winner]]
    assert sum(own.get_label().startswith("trial") for own in ax.lines) == 2 * 5
    raced = line(ax, "raced out")
    assert (raced.get_linestyle(), raced.get_marker()) == ("--", "x")


def test_curves_are_a_table_and_a_studys_intermediate_values(logged, tree):
    outcome = logged._outcome
    table, winner = outcome.curves(), outcome.winner.number
    assert list(table) == ["trial", "fold", "epoch", "status", "loss", "val_loss"]
    last = table.query(f"trial == {winner} and fold == 4").iloc[-1]
    assert last.tolist() == [winner, 4, 3, "complete", 7, winner]
    assert outcome.to_study(None, None).trials[winner].intermediate_values == {2: 2, 3: winner}
    assert tree.curves_.shape == (0, 4)


def test_mistakes_are_named(tree):
    with pytest.raises(ValueError, match="no learning curves"):
        plots.learning_curves(tree)
    with pytest.raises(ValueError, match="Did you mean 'fit_time'"):
        plots.trade_off(tree, x="fittime")
    with pytest.raises(ValueError, match="Did you mean 'max_depth'"):
        plots.landscape(tree, "maxdepth")
    with pytest.raises(NotFittedError, match="Run one first"):
        plots.importance(ProgressiveGridSearchCV(DecisionTreeRegressor(), {}))
