"""Estimate how well the whole tuning procedure does, on rows that it never saw."""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from skhpo import ProgressiveGridSearchCV, space

grid = {"svc__C": space.Real(0.01, 1e3, log=True), "svc__gamma": space.Real(1e-5, 1, log=True)}
model = make_pipeline(StandardScaler(), SVC())
search = ProgressiveGridSearchCV(model, grid, scoring="roc_auc", n_trials=15)
outer = cross_validate(search, *load_breast_cancer(return_X_y=True), cv=3, return_estimator=True)

for fitted, score in zip(outer["estimator"], outer["test_score"], strict=True):
    print(f"AUC {fitted.best_score_:.4f} inside, {score:.4f} outside, in {fitted.n_fits_} fits")
assert outer["test_score"].min() > 0.98
