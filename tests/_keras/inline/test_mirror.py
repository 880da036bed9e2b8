import abc
import inspect
import pickle
import subprocess
import sys

import keras as plain
import numpy as np
import pytest
import scipy.stats

from skhpo import keras, space


def test_every_public_name_of_keras_is_there_and_equals_the_original():
    pairs, n_checked = [(plain, keras)], 0
    while pairs:
        real, mirror = pairs.pop()
        for name in (name for name in dir(real) if not name.startswith("_") and name != "src"):
            if inspect.ismodule(found := getattr(real, name)) and found.__name__[:6] == "keras.":
                pairs.append((found, getattr(mirror, name)))
            else:
                assert getattr(mirror, name) == found, name
                n_checked += 1
    assert n_checked > 1000 and keras.__version__ == plain.__version__


def test_submodules_import_in_every_form():
    import skhpo.keras.ops.nn
    from skhpo.keras.layers import Dense
    from skhpo.keras.optimizers.schedules import CosineDecay

    assert Dense is keras.layers.Dense and skhpo.keras.ops.nn is keras.ops.nn
    assert type(CosineDecay(0.1, 10)) is plain.optimizers.schedules.CosineDecay
    with pytest.raises(ImportError):
        from skhpo.keras.layers import Dens  # noqa: F401


def test_without_a_space_objects_are_kerass_own():
    layer = keras.layers.Dense(3, activation=keras.activations.relu)
    assert type(layer) is plain.layers.Dense and layer.activation is plain.activations.relu
    assert isinstance(layer, keras.Layer) and not isinstance(layer, keras.layers.Conv2D)
    assert issubclass(plain.layers.Dense, keras.layers.Layer)
    assert type(keras.layers.Dense.from_config(layer.get_config())) is plain.layers.Dense
    model = keras.Sequential().add(keras.Input((2,))).add(layer)
    assert type(model) is plain.Sequential and model.fit.__func__ is plain.Model.fit
    assert "units" in inspect.signature(keras.layers.Dense).parameters
    assert pickle.loads(pickle.dumps(keras.layers.Dense)) is keras.layers.Dense


def test_plain_keras_gains_nothing():
    model = plain.Sequential()
    assert model.add(plain.layers.Dense(1)) is None and not hasattr(model, "search")


def test_subclasses_descend_from_keras_and_keep_their_own_methods():
    class Base(keras.Model, abc.ABC):
        @abc.abstractmethod
        def call(self, x): ...

    class Beam(Base):
        def call(self, x):
            return x

        def search(self):
            return "mine"

    assert Base.__bases__ == (plain.Model, abc.ABC) and Beam().search() == "mine"
    with pytest.raises(TypeError, match="abstract"):
        Base()


def test_a_subclass_may_be_functional():
    class Wrapped(keras.Model):
        def __init__(self, units):
            inputs = keras.Input((2,))
            super().__init__(inputs, keras.layers.Dense(units)(inputs))

    assert Wrapped(3).output_shape == (None, 3)
    assert list(Wrapped(space.Int(1, 3)).search_space_) == ["wrapped.units"]


def test_a_script_without_spaces_trains_to_the_same_weights(iris, tmp_path):
    def script(keras):
        keras.utils.set_random_seed(0)

        class Scale(keras.layers.Layer):
            def call(self, x):
                return keras.ops.tanh(x) * 2

        inputs = keras.Input((4,))
        x = keras.layers.Dropout(0.2)(Scale()(keras.layers.Dense(5)(inputs)))
        x = keras.layers.Lambda(keras.ops.abs)(keras.layers.concatenate([x, inputs]))
        model = keras.Model(inputs, keras.layers.Dense(3, keras.activations.softmax)(x))
        model.compile("adam", keras.losses.sparse_categorical_crossentropy)
        model.fit(*iris, verbose=0, callbacks=[keras.callbacks.TerminateOnNaN()])
        model.save(tmp_path / "model.keras")
        loaded = keras.models.load_model(tmp_path / "model.keras", {"Scale": Scale})
        return loaded(iris[0]).numpy()

    np.testing.assert_array_equal(script(keras), script(plain))


def test_saved_models_load_where_skhpo_cannot_be_imported(iris, classifier, mlp, quick, tmp_path):
    inputs = keras.Input((4,))
    inner = keras.Sequential([keras.layers.Dense(space.Int(4, 8), keras.activations.relu)])
    outputs = keras.layers.Dense(3, "softmax")(keras.ops.tanh(inner(inputs)) * 2)
    models = [classifier(keras.Model(inputs, outputs)), mlp(), mlp(units=5)]
    for number, model in enumerate(models):
        model.search(*iris, **quick | {"n_trials": 1}, keep_checkpoints=True).end_search()
        model.save(tmp_path / f"{number}.keras")
        np.save(tmp_path / f"{number}.npy", model(np.eye(4)))
    check = """if True:
        import sys; sys.modules["skhpo"] = None
        import keras, numpy as np
        for n in range(3):
            model = keras.models.load_model(f"{n}.keras")
            assert np.allclose(model(np.eye(4)), np.load(f"{n}.npy")) and model.compiled
    """
    subprocess.run([sys.executable, "-c", check], cwd=tmp_path, check=True)


def test_a_wrong_argument_raises_where_it_is_written():
    with pytest.raises(TypeError, match="kernel_size"):
        keras.layers.Conv2D(space.Int(2, 4))
    with pytest.raises(TypeError, match="class or a function"):
        keras.searchable("depth")


def test_a_space_given_to_plain_keras_points_at_the_import():
    layer = keras.layers.Dense(space.Int(2, 4))
    for mistake in (
        lambda: plain.layers.Dense(space.Int(2, 4)),
        lambda: plain.Sequential([layer]),
        lambda: plain.Sequential().add(layer),
    ):
        with pytest.raises(keras.OpenChoicesError, match="from skhpo import keras"):
            mistake()


def test_a_plain_layer_still_takes_a_scipy_distribution():
    class Shift(plain.Layer):
        def __init__(self, prior):
            super().__init__()
            self.offset = prior.mean()

    assert Shift(scipy.stats.norm(3)).offset == 3
