"""Tune a Keras regressor. The scorer and its direction come from compile()."""

import keras
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skhpo import AutoKerasSearchCV, KerasRegressor, space


def build_model(penalty=1e-3):
    hidden = keras.layers.Dense(16, "relu", kernel_regularizer=keras.regularizers.L2(penalty))
    # The targets lie around 150, so the network predicts their standardised values.
    model = keras.Sequential([hidden, keras.layers.Dense(1), keras.layers.Rescaling(75, 150)])
    model.compile("adam", "huber", metrics=["mae"])
    return model


X_train, X_test, y_train, y_test = train_test_split(*load_diabetes(return_X_y=True), random_state=0)
pipeline = make_pipeline(StandardScaler(), KerasRegressor(build_model))
penalties = {"kerasregressor__penalty": space.Real(1e-3, 3, log=True)}
search = AutoKerasSearchCV(pipeline, penalties, n_trials=6, cv=3).fit(X_train, y_train)

print(search.search_summary().head(3).round(3).to_string())
error, guess = -search.score(X_test, y_test), abs(y_test - y_train.mean()).mean()
print(f"Will {search.direction_} {search.metric_}: {error:.1f} on unseen rows")
assert error < guess
