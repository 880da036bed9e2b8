"""Tune preprocessing and the choice of model together, on a dataframe of numbers and text."""

from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.datasets import load_diabetes
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer

from skhpo import ProgressiveGridSearchCV, space

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
X["sex"] = X["sex"].map({1: "group 1", 2: "group 2"})

columns = ColumnTransformer(
    [
        ("numbers", SplineTransformer(), make_column_selector(dtype_include="number")),
        ("text", OneHotEncoder(), ["sex"]),
    ]
)
pipeline = Pipeline([("columns", columns), ("model", Ridge())])
grids = [
    {"columns__numbers__n_knots": [2, 3, 5], "model__alpha": space.Real(0.01, 100, log=True)},
    {
        "columns__numbers": ["passthrough"],
        "model": [HistGradientBoostingRegressor(max_iter=60, random_state=0)],
        "model__learning_rate": space.Real(0.02, 0.5, log=True),
        "model__max_depth": [1, 2, 3, 5],
    },
]
search = ProgressiveGridSearchCV(pipeline, grids, scoring="neg_mean_absolute_error", n_trials=20)
search.fit(X, y)

print(search.best_params_)
print(f"Mean absolute error: {-search.best_score_:.1f}, after {search.n_fits_} fits")
assert -search.best_score_ < 46  # predicting the mean errs by 66
