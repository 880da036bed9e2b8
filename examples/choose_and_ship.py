"""Screen for malignant tumours: as few false alarms as possible, while finding 95% of them."""

from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_score, recall_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from skhpo import ProgressiveGridSearchCV, choose, space

X, is_benign = load_breast_cancer(return_X_y=True)
y = 1 - is_benign
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

C = space.Real(0.01, 100, log=True)
grid = {
    "model": [LogisticRegression(C=C, max_iter=500), SVC(C=C, gamma=space.Real(1e-4, 1, log=True))],
    "model__class_weight": [None, {1: 2}, {1: 4}],
}
search = ProgressiveGridSearchCV(
    Pipeline([("scale", StandardScaler()), ("model", None)]),
    grid,
    refit=choose.Best("precision", at_least={"recall": 0.95}),
    n_trials=30,
)
print(search.fit(X_train, y_train).search_summary().head(3))

for name, model in (("Winner", search), ("Ensemble", search.ensemble(X_train, y_train))):
    found = model.predict(X_test)
    precision, recall = precision_score(y_test, found), recall_score(y_test, found)
    print(f"{name} on unseen rows: precision {precision:.3f}, recall {recall:.3f}")
    assert min(precision, recall) > 0.9
