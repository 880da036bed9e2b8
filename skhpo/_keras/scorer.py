"""A compiled Keras metric as a scikit-learn scorer."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.utils.metadata_routing import MetadataRequest

from skhpo._keras import turns
from skhpo._keras.compiling import single_loss
from skhpo._keras.metrics import Criterion
from skhpo._keras.targets import Labels
from skhpo._sklearn.pipelines import last_step
from skhpo.fingerprint import fingerprint
from skhpo.pickling import SelfPickling
from skhpo.trial import Metric

VARYING_LOSS = (
    "The candidates differ in their loss, so the loss cannot rank them. Compile the model with a "
    "metric, or pass scoring=."
)


class KerasScorer(SelfPickling):
    """Scores a fitted wrapper, or a pipeline that ends in one. Greater is better."""

    only_predicts = True

    def __init__(self, criterion: Criterion) -> None:
        self.criterion = criterion
        self.name = criterion.name
        self._sign = criterion.sign
        self.metric = Metric(self.name, self._sign, self._sign < 0 and criterion.is_never_negative)

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        _, wrapper, before = last_step(estimator)
        for step in before:
            X = step.transform(X)
        weights = None if sample_weight is None else np.asarray(sample_weight, dtype=float)
        outputs, y = wrapper._predict_raw(X), wrapper._validate_data(y=y)[1]
        labels = wrapper.target_encoder_
        if self.criterion.measure == "accuracy" and isinstance(labels, Labels):
            return _accuracy(labels, y, outputs, weights)
        if self.criterion.is_loss and not self.has_loss_of(wrapper.model_):
            raise ValueError(VARYING_LOSS)
        with turns.turn():
            return self._sign * self.criterion(labels.transform(y), outputs, weights)

    def has_loss_of(self, model: Any) -> bool:
        loss = single_loss(model)
        return loss is None or fingerprint(loss) == fingerprint(self.criterion.measure)

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=self)
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def __repr__(self) -> str:
        return f"KerasScorer({'-' if self._sign < 0 else ''}{self.name})"


def _accuracy(labels: Labels, y: np.ndarray, outputs: Any, weights: Any) -> float:
    """The accuracy of what `predict` returns: per label if there are several, else per row."""
    predicted = labels.inverse_transform(outputs)
    if labels.is_multilabel_:
        right = (predicted == (y > 0.5)).mean(axis=1)
    elif labels.is_matrix_:
        right = predicted.argmax(axis=1) == y.argmax(axis=1)
    else:
        right = predicted.reshape(-1) == y.reshape(-1)
    return float(np.average(right, weights=weights))
