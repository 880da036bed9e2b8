"""Tune LightGBM or XGBoost over seven variables, against peers set up as their experts would.

Every contender gets the same five folds, the same ranges and one thread. Each gives the best
cross-validated loss so far against processor seconds. `benchmarks.seconds` runs them.
"""

import contextlib
import time

import lightgbm
import numpy as np
import optuna
import xgboost
from flaml import CFO, BlendSearch, tune
from optuna_integration import LightGBMPruningCallback, XGBoostPruningCallback
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import KFold, StratifiedKFold

from skhpo import ProgressiveGridSearchCV
from skhpo.space import Int, Real

MOST_TREES = 2000
SHARED = {
    "n_estimators": Int(10, MOST_TREES, log=True),
    "learning_rate": Real(0.005, 0.5, log=True),
    "colsample_bytree": Real(0.3, 1.0),
    "reg_lambda": Real(1e-3, 100.0, log=True),
}


class OutOfBudgetError(Exception):
    pass


class Curve:
    """The best loss so far, with the processor seconds and the parameters of each gain."""

    def __init__(self, budget):
        self.budget, self.points, self.n_trials = budget, [], 0
        self._started = time.process_time()

    @property
    def now(self):
        return time.process_time() - self._started

    @property
    def best(self):
        return self.points[-1][1] if self.points else np.inf

    @property
    def is_over(self):
        """Everyone may finish a first trial."""
        return bool(self.points) and self.now > self.budget

    def note(self, loss, params):
        self.n_trials += 1
        if loss < self.best and not self.is_over:
            self.points.append((self.now, float(loss), dict(params)))

    def check(self, *unused):
        if self.is_over:
            raise OutOfBudgetError


class Library:
    def __init__(self, X, y, is_regression, splits=None):
        self.X, self.y = X, y
        self.n_classes = 0 if is_regression else len(set(y))
        folds = (KFold if is_regression else StratifiedKFold)(5, shuffle=True, random_state=0)
        self.splits = splits or list(folds.split(X, y))
        self.scoring = "neg_mean_squared_error" if is_regression else "neg_log_loss"
        self._bins = {}

    def test_loss(self, params, X_test, y_test):
        return self.loss(self.model(**params).fit(self.X, self.y), X_test, y_test)

    def loss(self, model, X, y):
        if self.n_classes:
            return log_loss(y, model.predict_proba(X), labels=range(self.n_classes))
        return mean_squared_error(y, model.predict(X))

    def cv_loss(self, params, curve):
        """Cross-validate through the library's own interface, with each fold binned once."""
        params = dict(params)
        n_trees, losses = params.pop("n_estimators"), []
        for fold, (train, test) in enumerate(self.splits):
            if fold not in self._bins:
                self._bins[fold] = self.binned(self.X[train], self.y[train])
            found = self.train(params, self._bins[fold], n_trees, curve)(self.X[test])
            losses.append((log_loss if self.n_classes else mean_squared_error)(self.y[test], found))
        return np.mean(losses)


class LightGBM(Library):
    space = SHARED | {
        "num_leaves": Int(4, 256, log=True),
        "min_child_samples": Int(2, 128, log=True),
        "reg_alpha": Real(1e-3, 10.0, log=True),
    }
    defaults = {
        "learning_rate": 0.1,
        "num_leaves": 31,
        "min_child_samples": 20,
        "colsample_bytree": 1.0,
        "reg_lambda": 1e-3,
        "reg_alpha": 1e-3,
    }
    cheapest = {"n_estimators": 10, "num_leaves": 4}

    def model(self, **params):
        kind = lightgbm.LGBMClassifier if self.n_classes else lightgbm.LGBMRegressor
        return kind(n_jobs=1, verbose=-1, random_state=0, **params)

    @property
    def native(self):
        objective = {0: "regression", 2: "binary"}.get(self.n_classes, "multiclass")
        classes = {"num_class": self.n_classes} if self.n_classes > 2 else {}
        fixed = {"num_threads": 1, "verbose": -1, "seed": 0, "feature_pre_filter": False}
        return {"objective": objective, **classes, **fixed}

    def binned(self, X, y):
        return lightgbm.Dataset(X, y, params=self.native, free_raw_data=False)

    def train(self, params, rows, n_trees, curve):
        options = {"callbacks": [curve.check], "keep_training_booster": True}
        return lightgbm.train(self.native | params, rows, n_trees, **options).predict

    def whole(self):
        return self.binned(self.X, self.y)

    def cv(self, params, rows, trial, curve):
        metric = {0: "l2", 2: "binary_logloss"}.get(self.n_classes, "multi_logloss")
        callbacks = [
            lightgbm.early_stopping(30, verbose=False),
            LightGBMPruningCallback(trial, metric, valid_name="valid", report_interval=10),
            lambda env: curve.check(),
        ]
        found = lightgbm.cv(
            self.native | params, rows, MOST_TREES, self.splits, callbacks=callbacks
        )
        return found[f"valid {metric}-mean"]


class _XGBoostCheck(xgboost.callback.TrainingCallback):
    def __init__(self, curve):
        self._curve = curve

    def after_iteration(self, model, epoch, evals_log):
        return self._curve.check()


class _EveryTenth(XGBoostPruningCallback):
    def after_iteration(self, model, epoch, evals_log):
        return epoch % 10 == 9 and super().after_iteration(model, epoch, evals_log)


class XGBoost(Library):
    space = SHARED | {
        "max_depth": Int(2, 10),
        "min_child_weight": Real(0.1, 64.0, log=True),
        "subsample": Real(0.5, 1.0),
    }
    defaults = {
        "learning_rate": 0.3,
        "max_depth": 6,
        "min_child_weight": 1.0,
        "subsample": 1.0,
        "colsample_bytree": 1.0,
        "reg_lambda": 1.0,
    }
    cheapest = {"n_estimators": 10, "max_depth": 2}

    def model(self, **params):
        kind = xgboost.XGBClassifier if self.n_classes else xgboost.XGBRegressor
        return kind(n_jobs=1, random_state=0, **params)

    @property
    def native(self):
        objective = {0: "reg:squarederror", 2: "binary:logistic"}.get(self.n_classes)
        classes = {} if objective else {"num_class": self.n_classes}
        return {"objective": objective or "multi:softprob", "nthread": 1, "seed": 0, **classes}

    def binned(self, X, y):
        return xgboost.QuantileDMatrix(X, y, nthread=1)

    def train(self, params, rows, n_trees, curve):
        callbacks = [_XGBoostCheck(curve)]
        return xgboost.train(
            self.native | params, rows, n_trees, callbacks=callbacks
        ).inplace_predict

    def whole(self):
        return xgboost.DMatrix(self.X, self.y, nthread=1)

    def cv(self, params, rows, trial, curve):
        metric = {0: "rmse", 2: "logloss"}.get(self.n_classes, "mlogloss")
        callbacks = [_EveryTenth(trial, f"test-{metric}"), _XGBoostCheck(curve)]
        options = {"folds": self.splits, "early_stopping_rounds": 30, "callbacks": callbacks}
        found = xgboost.cv(self.native | params, rows, MOST_TREES, as_pandas=False, **options)
        mean, spread = (np.array(found[f"test-{metric}-{name}"]) for name in ("mean", "std"))
        return mean if self.n_classes else mean**2 + spread**2  # the mean of the folds' squares


def with_optuna(library, seed, curve):
    """TPE from the library's defaults, its own `cv`, early stopping and a median pruner."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    pruner = optuna.pruners.MedianPruner(n_startup_trials=2, n_warmup_steps=30)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed), pruner=pruner)
    study.enqueue_trial(library.defaults)
    rows = library.whole()

    def objective(trial):
        params = {
            name: (trial.suggest_int if isinstance(span, Int) else trial.suggest_float)(
                name, span.low, span.high, log=span.log
            )
            for name, span in library.space.items()
            if name != "n_estimators"
        }
        losses = library.cv(params, rows, trial, curve)
        curve.note(min(losses), params | {"n_estimators": int(np.argmin(losses)) + 1})
        return min(losses)

    with contextlib.suppress(OutOfBudgetError):
        study.optimize(objective)
    curve.n_trials = len(study.trials)


def with_flaml(kind, library, seed, curve):
    """One of FLAML's searchers, told which settings are cheap and what each trial cost."""

    def domain(span):
        if isinstance(span, Int):
            return (tune.lograndint if span.log else tune.randint)(span.low, span.high + 1)
        return (tune.loguniform if span.log else tune.uniform)(span.low, span.high)

    searcher = kind(
        metric="loss",
        mode="min",
        space={name: domain(span) for name, span in library.space.items()},
        low_cost_partial_config=library.cheapest,
        points_to_evaluate=[library.defaults | library.cheapest],
        cost_attr="time_total_s",
        time_budget_s=curve.budget,
        num_samples=-1,
        seed=seed,
    )
    with contextlib.suppress(OutOfBudgetError):
        for number in map(str, range(10**9)):
            curve.check()
            if (params := searcher.suggest(number)) is not None:
                started, loss = curve.now, library.cv_loss(params, curve)
                curve.note(loss, params)
                flat = {f"config/{name}": value for name, value in params.items()}
                cost = {"time_total_s": curve.now - started}
                searcher.on_trial_complete(number, {"loss": loss, "config": params, **flat, **cost})


def with_skhpo(library, seed, curve, is_enough=lambda: False, space=None, **options):
    """Nothing but the space is set. A stop rule reads the clock, so that time steers nothing."""

    def stop(trials):
        last = trials[-1]
        curve.note(-last.score if last.status == "complete" else np.inf, last.params)
        return curve.is_over or is_enough()

    options |= {"cv": library.splits, "scoring": library.scoring, "random_state": seed}
    grid = space or library.space
    search = ProgressiveGridSearchCV(library.model(), grid, stop=stop, refit=False, **options)
    return search.fit(library.X, library.y)


LIBRARIES = {"lightgbm": LightGBM, "xgboost": XGBoost}
PEERS = {
    "optuna": with_optuna,
    "cfo": lambda *arguments: with_flaml(CFO, *arguments),
    "blendsearch": lambda *arguments: with_flaml(BlendSearch, *arguments),
}
