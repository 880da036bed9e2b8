import inspect

import keras
import numpy as np
import pytest
from keras import metrics
from sklearn import metrics as exact

from skhpo._keras.backends.base import Outputs
from skhpo._keras.metrics import Criterion, choose_criterion, criterion

rng = np.random.default_rng(0)
HOT = np.eye(3, dtype="float32")[rng.integers(0, 3, 400)]
SPARSE = HOT.argmax(axis=1)[:, None].astype("float32")
GOOD, POOR = (
    keras.ops.softmax(sharpness * HOT + rng.normal(size=HOT.shape)).numpy().astype("float32")
    for sharpness in (3, 0.3)
)
ARGUMENTS = {"num_classes": 3, "target_class_ids": [0, 1], "k": 2}
ARGUMENTS |= dict.fromkeys(["recall", "precision", "sensitivity", "specificity"], 0.8)
NO_DIRECTION = {"Metric", "Mean", "Sum", "MeanMetricWrapper", "get", "serialize", "deserialize"}
COUNTS = {"TruePositives", "TrueNegatives", "FalsePositives", "FalseNegatives"}
NOT_BY_STRING = {"huber", "log_cosh", "binary_focal_crossentropy", "categorical_focal_crossentropy"}
NAMES = sorted({n for n in dir(metrics) if n[0] != "_"} - NO_DIRECTION - COUNTS)


@pytest.fixture(autouse=True)
def _plain_outputs(monkeypatch):
    """Let the tests pass arrays that carry neither masks nor logits."""
    call = Criterion.__call__
    monkeypatch.setattr(Criterion, "__call__", lambda c, y, p, w: call(c, y, Outputs(p, [{}]), w))


def compiled(**arguments):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, kernel_regularizer="l2")])
    model.compile(**{"loss": "mse"} | arguments)
    return model


@pytest.mark.parametrize("name", NAMES)
def test_every_keras_metric_prefers_the_better_predictions(name):
    given = getattr(metrics, name)
    if inspect.isclass(given):
        wanted = inspect.signature(given).parameters
        given = given(**{k: v for k, v in ARGUMENTS.items() if k in wanted})
    elif "top_k" in name:  # the function's k of 5 covers all three classes
        assert criterion(given).sign == criterion(name).sign == 1
        return
    y = SPARSE if "sparse" in name.lower() or name in ("IoU", "MeanIoU", "Accuracy") else HOT
    hard = name in ("IoU", "MeanIoU", "Accuracy")
    for form in [given] + [name] * (name.islower() and name not in NOT_BY_STRING):
        chosen = criterion(form)
        good, poor = (
            chosen.sign * chosen(y, p.argmax(axis=1)[:, None] if hard else p, None)
            for p in (GOOD, POOR)
        )
        assert good > poor


@pytest.mark.parametrize("name", ["mae", "MSE", "mape", "acc", "auc", "f1_score", "r2_score"])
def test_short_names_work(name):
    chosen = choose_criterion(compiled(metrics=[name]))
    assert chosen.name == name
    assert chosen.sign * chosen(HOT, GOOD, None) > chosen.sign * chosen(HOT, POOR, None)


def test_auc_is_exact_where_keras_bins_away_a_rare_class():
    y = (rng.random((5000, 1)) < 0.01).astype("float32")
    scores, weights = 1e-4 * (2 * y + rng.random(y.shape) * 3), rng.uniform(1, 2, len(y))
    assert float(metrics.AUC()(y, scores)) == pytest.approx(0.5)
    expected = exact.roc_auc_score(y, scores, sample_weight=weights)
    assert criterion(metrics.AUC())(y, scores, weights) == pytest.approx(expected)
    expected = exact.average_precision_score(y, scores)
    assert criterion(metrics.AUC(curve="PR"))(y, scores, None) == pytest.approx(expected)


@pytest.mark.parametrize(
    "make",
    [
        lambda: metrics.PrecisionAtRecall(0.7, 5000),
        lambda: metrics.RecallAtPrecision(0.5, 5000, class_id=1),
        lambda: metrics.SensitivityAtSpecificity(0.7, 5000),
        lambda: metrics.SpecificityAtSensitivity(0.7, 5000),
        lambda: metrics.AUC(5000, multi_label=True, label_weights=[1, 2, 3]),
        lambda: metrics.FBetaScore("weighted", 2.0),
        metrics.F1Score,
        metrics.R2Score,
        metrics.PearsonCorrelation,
    ],
)
def test_exact_metrics_agree_with_keras_where_it_is_precise(make):
    weights = rng.uniform(1, 2, len(HOT))
    theirs = np.mean(make()(HOT, POOR, sample_weight=weights.astype("float32")))
    assert criterion(make())(HOT, POOR, weights) == pytest.approx(theirs, abs=3e-3)


def test_metrics_that_are_degenerate_on_one_output_are_not_for_us():
    y, p = HOT[:, :1], GOOD[:, :1]
    assert criterion(metrics.F1Score())(y, p, None) == pytest.approx(exact.f1_score(y, p > 0.5))
    expected = np.corrcoef(y.ravel(), p.ravel())[0, 1]
    assert criterion("pearson_correlation")(y, p, None) == pytest.approx(expected)


def test_metrics_that_a_constant_maximises_are_passed_over():
    listed = ["precision", metrics.Recall(), metrics.FalsePositives()]
    assert choose_criterion(compiled(metrics=[*listed, "auc"])).name == "auc"
    assert choose_criterion(compiled(metrics=listed)).name == "mean_squared_error"


def test_a_custom_metric_must_state_its_direction():
    def gap(y, p):
        return keras.ops.abs(y - p)

    with pytest.raises(ValueError, match=r"'gap'.*direction = 'maximize' or 'minimize'"):
        choose_criterion(compiled(metrics=[gap]))
    gap.direction = "minimize"
    assert choose_criterion(compiled(metrics=[gap])).sign == -1


def test_a_metric_that_keras_has_numbered_is_found_by_its_plain_name():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, "sigmoid")])
    model.compile("adam", "mse", metrics=[keras.metrics.Recall(0.2, name="recall_3")])
    found = choose_criterion(model, metric="recall")
    assert (found.measure.thresholds, found.is_weighted) == ([0.2], False)
