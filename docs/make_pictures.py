"""Redraw the pictures of the README and docs/plots.md: python docs/make_pictures.py"""

from pathlib import Path

import matplotlib.pyplot as plt
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from skhpo import ProgressiveGridSearchCV, plots, space

IMAGES = Path(__file__).parent / "images"

X, y = load_breast_cancer(return_X_y=True)
grid = {"C": space.Real(1e-2, 1e4, log=True), "gamma": space.Real(1e-6, 1, log=True)}
search = ProgressiveGridSearchCV(SVC(), grid, n_trials=45, max_resolution=4).fit(scale(X), y)

figure, axes = plt.subplots(2, 2, figsize=(11, 8), layout="constrained")
drawings = plots.best_score, plots.landscape, plots.importance, plots.fold_scores
for draw, ax in zip(drawings, axes.flat, strict=True):
    draw(search, ax=ax)
figure.savefig(IMAGES / "plots.png", dpi=90)
plots.animate(search).save(IMAGES / "refining.gif", writer="pillow", dpi=80)
