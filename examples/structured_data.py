"""Tune a network on a dataframe of numbers and strings. Each column goes to the input of its name.

The layers that scale and look up are left unadapted: each fit adapts them to its own rows.
"""

import keras
import numpy as np
import pandas as pd
from keras import layers
from sklearn.model_selection import train_test_split

from skhpo import AutoKerasSearchCV

random = np.random.default_rng(0)
customers = pd.DataFrame(
    {
        "plan": random.choice(["basic", "family", "business"], 600),
        "months": random.integers(1, 60, 600),
        "bill": random.normal(70, 20, 600),
    }
)
risk = 2 * (customers.plan == "basic") - customers.months / 15 + (customers.bill - 50) / 20
outcome = np.where(risk + random.normal(0, 0.4, 600) > 0, "leaves", "stays")
X_train, X_test, y_train, y_test = train_test_split(customers, outcome, random_state=0)


def build_model(units=8):
    plan = keras.Input((1,), name="plan", dtype="string")
    numbers = [keras.Input((1,), name=name) for name in ("months", "bill")]
    features = [
        layers.StringLookup(output_mode="one_hot")(plan),
        layers.Normalization()(layers.concatenate(numbers)),
    ]
    hidden = layers.Dense(units, "relu")(layers.concatenate(features))
    model = keras.Model([plan, *numbers], layers.Dense(1, "sigmoid")(hidden))
    model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy", metrics=["accuracy"])
    return model


search = AutoKerasSearchCV(build_model, {"units": [8, 32]}, n_trials=3, cv=2, epochs=10)
search.fit(X_train, y_train)

accuracy = search.score(X_test, y_test)
print(f"Chose {search.best_params_}\nAccuracy on unseen customers: {accuracy:.3f}")
print(X_test.head().assign(prediction=search.predict(X_test.head())))
assert accuracy > 0.85
