"""Tune a new head on frozen, pretrained weights with the Functional API, and then fine-tune."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from skhpo import keras, space
from skhpo.keras import layers

pixels, labels = load_digits(return_X_y=True)
pixels, is_low = pixels / 16, labels < 5
LOSS = "sparse_categorical_crossentropy"
keras.utils.set_random_seed(0)

# Pretrain on the digits 0 to 4. A model from keras.applications would take this one's place.
base = keras.Sequential([keras.Input((64,)), layers.Dense(128, "relu"), layers.Dense(64, "relu")])
pretraining = keras.Sequential([base, layers.Dense(5, "softmax")])
pretraining.compile("adam", LOSS)
pretraining.fit(pixels[is_low], labels[is_low], epochs=5, verbose=0)
base.trainable = False

# The new task is the digits 5 to 9.
x, x_test, y, y_test = train_test_split(pixels[~is_low], labels[~is_low] - 5, random_state=0)
inputs = keras.Input((64,))
features = base(inputs, training=False)
penalty = keras.regularizers.L2(space.Real(1e-6, 1e-2, log=True))
hidden = layers.Dense(space.Int(16, 128, log=True), "relu", kernel_regularizer=penalty)(features)
outputs = layers.Dense(5, "softmax")(layers.concatenate([features, hidden]))
model = keras.Model(inputs, outputs)
optimizers = [keras.optimizers.Adam(), keras.optimizers.SGD(momentum=space.Real(0.5, 0.95))]
model.compile(space.Categorical(optimizers), LOSS, metrics=["accuracy"])

model.search(x, y, n_trials=6, epochs=15, keep_checkpoints=True)  # `base` is never changed
print(model.search_summary().head().round(4).to_string())
model.end_search()  # the best trial, as it was trained
print(f"Accuracy with a frozen base: {model.evaluate(x_test, y_test, verbose=0)[1]:.3f}")

base.trainable = True
model.compile(keras.optimizers.Adam(1e-3), LOSS, metrics=["accuracy"])
model.fit(x, y, epochs=10, verbose=0)
accuracy = model.evaluate(x_test, y_test, verbose=0)[1]
print(f"Accuracy after fine-tuning: {accuracy:.3f}")
assert accuracy > 0.93
