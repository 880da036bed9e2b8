"""Tell from a docstring which library it documents. TF-IDF is fitted once per fold and setting."""

import numpy
import pandas
import scipy.signal
import sklearn.metrics
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.svm import LinearSVC

from skhpo import ProgressiveGridSearchCV, space

texts, libraries = [], []
for module in (numpy, pandas, scipy.signal, sklearn.metrics):
    for name, member in sorted(vars(module).items()):
        if callable(member) and not name.startswith("_") and member.__doc__:
            texts.append(member.__doc__[:300])
            libraries.append(module.__name__)

pipeline = Pipeline([("words", TfidfVectorizer()), ("model", LinearSVC(random_state=0))])
grid = {
    "words__ngram_range": [(1, 1), (1, 2)],
    "words__sublinear_tf": space.Bool(),
    "model__C": space.Real(0.01, 30, log=True),
}
cv = StratifiedKFold(shuffle=True, random_state=0)
search = ProgressiveGridSearchCV(pipeline, grid, scoring="f1_macro", cv=cv, n_trials=15)
search.fit(texts, libraries)

print(f"F1 of {search.best_score_:.3f} with {search.best_params_} ({search.stop_reason_})")
print(search.predict(["Design a low-pass digital filter.", "Compute the precision of labels."]))
assert search.best_score_ > 0.8
