"""Port a KerasTuner script. `build_model` is unchanged, and KerasTuner need not be installed.

The comments show the lines that were replaced.
"""

import keras
from keras import layers
from sklearn.datasets import make_moons
from sklearn.model_selection import train_test_split

from skhpo import AutoKerasSearchCV


def build_model(hp):
    model = keras.Sequential([keras.Input((2,))])
    for i in range(hp.Int("num_layers", 1, 2)):
        model.add(layers.Dense(hp.Int(f"units_{i}", 16, 64, step=16), activation="relu"))
    if hp.Boolean("dropout"):
        model.add(layers.Dropout(hp.Float("rate", 0.1, 0.3, step=0.1)))
    model.add(layers.Dense(1, activation="sigmoid"))
    rate = hp.Float("lr", 3e-3, 1e-1, sampling="log")
    model.compile(keras.optimizers.Adam(rate), "binary_crossentropy", metrics=["accuracy"])
    return model


X, y = make_moons(600, noise=0.15, random_state=0)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

# tuner = keras_tuner.RandomSearch(build_model, "val_accuracy", max_trials=5)
# tuner.search(X_train, y_train, epochs=15, validation_split=0.2)
search = AutoKerasSearchCV(build_model, n_trials=5, epochs=15, cv=3).fit(X_train, y_train)

# tuner.results_summary()
print(search.search_summary().round(3).to_string())

# model = tuner.get_best_models()[0]
model = search.best_estimator_.model_  # trained on all the rows

accuracy = model.evaluate(X_test, y_test, verbose=0)[1]
print(f"Chose {search.best_params_}\nAccuracy on unseen rows: {accuracy:.3f}")
assert accuracy > 0.9
