import keras
import numpy as np
import pytest

from skhpo._keras import callbacks, notes

X = np.random.default_rng(0).normal(size=(32, 3))
Y = X @ [1, 2, 3]


@pytest.fixture
def note(dense, small_search):
    def of(X, y, activation=None, loss="mse", metrics=None, **options):
        def build():
            model = keras.Sequential([keras.Input((3,)), dense(1, activation)])
            model.compile(keras.optimizers.SGD(0.5 if activation else 0.1), loss, metrics=metrics)
            return model

        search = small_search(build, **{"refit": False, "epochs": 10} | options).fit(X, y)
        return "".join(search.search_summary().get("note", ""))

    return of


def test_a_winner_that_ran_into_the_cap_on_epochs_says_so(note, monkeypatch):
    for module in (callbacks, notes):
        monkeypatch.setattr(module, "MAX_EPOCHS", 12)
    assert "still improving at the cap of 12 epochs" in note(X, Y, epochs="auto")
    assert "still improving" not in note(X, Y, epochs=12)


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (Y, {}),
        (Y, {"metrics": ["mae"]}),
        (Y, {"scoring": "r2"}),
        (Y > 0, {"activation": "sigmoid", "loss": "binary_crossentropy"}),
        (Y > 0, {"activation": "sigmoid", "loss": "binary_crossentropy", "metrics": ["accuracy"]}),
        (Y > 0, {"activation": "sigmoid", "loss": "binary_crossentropy", "metrics": ["auc"]}),
    ],
    ids=["mse", "mae", "r2", "crossentropy", "accuracy", "auc"],
)
def test_a_winner_no_better_than_a_constant_says_so(y, options, note):
    assert "constant" not in note(X, y, **options)
    assert "no better than predicting a constant" in note(0 * X, y, **options)
