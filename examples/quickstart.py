"""Tune a Keras pipeline on handwritten digits, and print the leaderboard."""

import keras
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from skhpo import AutoKerasSearchCV, KerasClassifier, space


def build_model(units=64, dropout=0.2):
    model = keras.Sequential(
        [
            keras.layers.Dense(units, activation="relu"),
            keras.layers.Dropout(dropout),
            keras.layers.Dense(10, activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

pipeline = Pipeline([("scale", StandardScaler()), ("net", KerasClassifier(build_model))])
search = AutoKerasSearchCV(
    pipeline,
    {"net__units": space.Int(32, 256, log=True), "net__dropout": space.Real(0, 0.5)},
    verbose=1,
)
search.fit(X_train, y_train)  # the learning rate, batch size and epochs are tuned too

print(search.search_summary().head(8).round(4).to_string())
print(f"\n{search.n_fits_} fits; {search.best_epochs_} epochs of {search.best_params_}")
accuracy = search.score(X_test, y_test)
print(f"Accuracy on unseen digits: {accuracy:.3f}")
assert accuracy > 0.95
