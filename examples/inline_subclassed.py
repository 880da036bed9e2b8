"""Search the depth of a subclassed residual network that predicts the course of diabetes."""

from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from skhpo import keras, space


@keras.searchable
class ResidualNet(keras.Model):
    def __init__(self, depth, width, **kwargs):
        super().__init__(**kwargs)
        self.stem = keras.layers.Dense(width)
        self.blocks = [keras.layers.Dense(width, "relu") for _ in range(depth)]
        self.head = keras.layers.Dense(1)

    def call(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = x + block(x)
        return self.head(x)


features, progress = load_diabetes(return_X_y=True)
x, x_test, y, y_test = train_test_split(features, progress / 100, random_state=0)
scaler = StandardScaler().fit(x)
x, x_test = scaler.transform(x), scaler.transform(x_test)

keras.utils.set_random_seed(0)
model = ResidualNet(depth=space.Int(0, 3), width=space.Int(8, 32, step=8))
model.compile("adam", "mse", metrics=["mae"])

model.search(x, y, cv=3, n_trials=4)  # few rows, so cross-validate; each fit stops early
print(model.search_summary().head().round(4).to_string())

model.fit(x, y, epochs=model.best_epochs_, verbose=0)
error = 100 * model.evaluate(x_test, y_test, verbose=0)[1]
guess = 100 * abs(y_test - y.mean()).mean()
print(f"{len(model.blocks)} blocks. Mean error {error:.1f}, against {guess:.1f} for the mean.")
assert error < guess
