"""Cross-validate a small convnet, whose builder reads the shapes from the data."""

import keras
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from skhpo import AutoKerasSearchCV


def build_model(meta, filters=16):
    model = keras.Sequential(
        [
            keras.Input(meta["X_shape_"][1:]),
            keras.layers.Conv2D(filters, 3, activation="relu"),
            keras.layers.MaxPooling2D(),
            keras.layers.Flatten(),
            keras.layers.Dense(meta["n_classes_"], activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


digits = load_digits()
images = digits.images[..., None] / 16
X_train, X_test, y_train, y_test = train_test_split(images, digits.target, random_state=0)
search = AutoKerasSearchCV(build_model, {"filters": [16, 32]}, n_trials=5, cv=3, epochs=15)
search.fit(X_train, y_train)

print(search.best_params_)
accuracy = search.score(X_test, y_test)
print(f"Accuracy on unseen images: {accuracy:.3f}")
assert accuracy > 0.9
