"""Tune a convnet on images of digits. Beside the spaces, `model.search` is the only new line."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from skhpo import keras, space
from skhpo.keras import layers

digits = load_digits()
images, labels = digits.images.reshape(-1, 8, 8, 1) / 16, digits.target
x, x_test, y, y_test = train_test_split(images, labels, stratify=labels, random_state=0)

keras.utils.set_random_seed(0)
model = (
    keras.Sequential()
    .add(layers.Conv2D(space.Int(8, 32, step=8), space.Int(2, 5), activation="relu"))
    .add(space.Categorical([layers.MaxPooling2D(2), layers.AveragePooling2D(2), None]))
    .add(layers.Flatten())
    .add(layers.Dropout(space.Real(0, 0.4, step=0.1)))
    .add(layers.Dense(10, activation="softmax"))
)
model.compile(optimizer="adam", loss="sparse_categorical_crossentropy", metrics=["accuracy"])

model.search(x[:800], y[:800], n_trials=6, epochs=8)  # the learning rate and batch size too
print(model.search_summary().head().round(4).to_string())

model.fit(x, y, epochs=12, verbose=0)  # the best trial, on all rows
model.summary()
accuracy = model.evaluate(x_test, y_test, verbose=0)[1]
print(f"Accuracy on unseen digits: {accuracy:.3f}")
assert accuracy > 0.9
