import keras
import numpy as np
import pandas as pd
import pytest
from keras.callbacks import CSVLogger, ModelCheckpoint, TensorBoard
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.util.tensor_util import make_ndarray

X = np.random.default_rng(0).normal(size=(32, 3))
Y = X @ [1, 2, 3]
RATES = {"learning_rate": [0.2, 0.01]}


@pytest.fixture
def build(dense):
    def build():
        model = keras.Sequential([keras.Input((3,)), dense(1)])
        model.compile("sgd", "mse")
        return model

    return build


def losses(search, trial, fold):
    return pytest.approx(search.curves_.query(f"trial == {trial} and fold == {fold}").loss.tolist())


def test_each_fit_has_its_own_files_and_shared_ones_are_the_refits(build, small_search, tmp_path):
    callbacks = [
        CSVLogger(tmp_path / "logs/{trial:02d}-{fold}.csv"),
        TensorBoard(tmp_path / "board", write_graph=False),
        ModelCheckpoint(tmp_path / "best.keras"),
    ]
    search = small_search(build, RATES).fit(X, Y, callbacks=callbacks)
    board = EventMultiplexer().AddRunsFromDirectory(str(tmp_path / "board")).Reload()
    for trial, fold in np.ndindex(2, 2):
        expected = losses(search, trial, fold)
        assert pd.read_csv(tmp_path / f"logs/0{trial}-{fold}.csv").loss.tolist() == expected
        events = board.Tensors(f"trial_{trial}/fold_{fold}/train", "epoch_loss")
        assert [float(make_ndarray(event.tensor_proto)) for event in events] == expected
    assert f"trial_{search.best_index_}/fold_refit/train" in board.Runs()
    saved = keras.saving.load_model(tmp_path / "best.keras")
    np.testing.assert_allclose(np.ravel(saved(X)), search.predict(X), atol=1e-6)
    assert "{trial" in str(callbacks[0].filename)


def test_without_a_refit_files_are_the_winners_also_after_a_resume(build, small_search, tmp_path):
    def run():
        search = small_search(build, RATES, refit=False, history=tmp_path / "runs.joblib")
        loggers = [CSVLogger(tmp_path / name) for name in ("log.csv", "fold{fold}.csv")]
        search.fit(X, Y, callbacks=loggers)
        for name, fold in [("log", 0), ("fold0", 0), ("fold1", 1)]:
            written = pd.read_csv(tmp_path / f"{name}.csv").loss.tolist()
            assert written == losses(search, search.best_index_, fold)
        return search

    first = run()
    (tmp_path / "log.csv").unlink()
    pd.testing.assert_frame_equal(run().curves_, first.curves_, check_like=True)
