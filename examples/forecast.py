"""Forecast hourly demand from a window of the past two days. Every fold tests on later hours.

The network learns standardised targets, and is scored in the units of the demand.
"""

import keras
import numpy as np
from keras import layers
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import TimeSeriesSplit
from sklearn.preprocessing import StandardScaler

from skhpo import AutoKerasSearchCV

PAST, AHEAD = 48, 6
hours = np.arange(1200)
daily, weekly = np.sin(2 * np.pi * hours / 24), np.sin(2 * np.pi * hours / 168)
demand = 500 + 120 * daily + 60 * weekly + np.random.default_rng(0).normal(0, 10, len(hours))
windows = sliding_window_view(demand, PAST + AHEAD)
X, y = windows[:, :PAST, None], windows[:, PAST:]
train, test = slice(900), slice(900 + AHEAD, None)  # no hour is a target on both sides


def build_model(filters=4):
    model = keras.Sequential(
        [
            keras.Input((PAST, 1)),
            layers.Normalization(),  # adapted to each fit's own training hours
            layers.Conv1D(filters, 6, strides=3, activation="relu"),
            layers.Flatten(),
            layers.Dense(AHEAD),
        ]
    )
    model.compile(keras.optimizers.Adam(0.005), "mse", metrics=["mae"])
    return model


search = AutoKerasSearchCV(
    TransformedTargetRegressor(build_model, transformer=StandardScaler()),
    {"regressor__filters": [4, 8]},
    cv=TimeSeriesSplit(3, gap=AHEAD),
    n_trials=4,
    epochs=15,
)
search.fit(X[train], y[train])

error = -search.score(X[test], y[test])
naive = np.abs(X[test, -24 : AHEAD - 24, 0] - y[test]).mean()
print(f"Chose {search.best_params_}")
print(f"Mean error on later hours: {error:.1f}, against {naive:.1f} for repeating yesterday")
assert error < naive
