"""A Keras metric or loss as a scikit-learn scorer."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import keras
import numpy as np
from sklearn.utils.metadata_routing import MetadataRequest

from skhpo._keras.backends.base import Outputs, overrides
from skhpo._keras.backends.keras_internals import compile_arguments, weight_penalties
from skhpo._keras.compiling import as_loss, compiled_loss
from skhpo._keras.metrics import LOSS, OWN_LOSS, OWN_METRICS, Criterion
from skhpo._keras.rows import Data, chunks, concatenate, first_rows, sorted_out
from skhpo._keras.targets import Labels, are_logits
from skhpo._keras.wrappers import KerasWrapper
from skhpo.fingerprint import digest_tokens, walk
from skhpo.nesting import Nesting, transform
from skhpo.pickling import SelfPickling
from skhpo.trial import Metric

_VARYING_LOSS = (
    "The candidates differ in their loss, so the loss cannot rank them. Compile the model with a "
    "metric, or pass metric= or scoring=."
)


class KerasScorer(SelfPickling):
    """Scores a fitted wrapper, or an estimator that ends in one. Greater is better.

    A score is what `evaluate` would give if all the rows were one batch.
    """

    only_predicts = True

    def __init__(self, criterion: Criterion, models: list[keras.Model], steps: int | None = None):
        """`models` are some of the candidates. `steps` limits the batches read of a data set."""
        self.criterion, self._steps = criterion, steps
        name, sign = criterion.name, criterion.sign
        self.metric = Metric(name, sign, sign < 0 and criterion.is_never_negative)
        # Candidates that weigh their outputs differently are compared on the plain sum.
        self._has_loss_weights = len({repr(_loss_weights(model)) for model in models}) < 2
        self._losses = set(map(self._digest, models)) if criterion.is_loss else set()
        is_lost = criterion.is_loss and not self._has_loss_weights and self._is_logged(models[0])
        if len(self._losses) > 1 or is_lost:
            raise ValueError(_VARYING_LOSS)

    def __call__(self, estimator: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        final = Nesting.fitted(estimator)
        wrapper, model = final.model, final.model.model_
        if self.criterion.is_loss and self._digest(model) not in self._losses:
            raise ValueError(_VARYING_LOSS)
        if final.rescalers:  # in the units of `y`, and not in those that the model sees
            y, values = (
                np.asarray(a, float).reshape(len(a), -1) for a in (y, estimator.predict(X))
            )
            weights = None if sample_weight is None else np.asarray(sample_weight, float)
            return self.metric.sign * self.measure(wrapper, y, Outputs(values, [{}]), weights)
        data = wrapper._data(*sorted_out(transform(final.before, X), y), sample_weight)
        has_targets = len(first_rows(data).parts) > 1
        if self._is_logged(model) or not has_targets:
            logs = wrapper._evaluate(data, self._steps)
            if (name := LOSS if self.criterion.is_loss else self.metric.name) in logs:
                # Penalties differ between candidates, and say nothing of how well they predict.
                has_penalties = self.criterion.is_loss and not overrides(model, *OWN_LOSS)
                value = np.mean(logs[name]) - (weight_penalties(model) if has_penalties else 0)
                return self.metric.sign * float(value)
            if self.criterion.measure in (None, LOSS) or not has_targets:
                raise ValueError(
                    f"The model reports no {name!r}. Pass metric= with one of {list(logs)}."
                )
        return self.metric.sign * self._from_outputs(wrapper, data)

    def measure(self, wrapper: KerasWrapper, y: Any, outputs: Outputs, weights: Any) -> float:
        """Compute the metric as people read it, from encoded targets."""
        criterion, model = self.criterion, wrapper.model_
        if criterion.is_loss:
            y, weights = keras.tree.map_structure(
                keras.ops.convert_to_tensor, (y, weights), none_is_leaf=False
            )
            loss = compiled_loss(model, self._has_loss_weights)(y, outputs.tensors(), weights)
            return float(np.mean(keras.ops.convert_to_numpy(loss)))
        labels = getattr(wrapper, "target_encoder_", None)
        is_binary = keras.tree.flatten(outputs.values)[0].shape[1:][-1:] in ((), (1,))
        if criterion.measure == "accuracy" and (
            is_binary or getattr(labels, "is_multilabel_", False)
        ):
            # Keras cuts even logits at 0.5, and takes several labels for one choice among them.
            turns_at_0 = (
                labels.gives_logits_
                if isinstance(labels, Labels)
                else are_logits(model.loss, y, outputs)
            )
            criterion = replace(
                criterion, measure=keras.metrics.BinaryAccuracy(threshold=0 if turns_at_0 else 0.5)
            )
            y = np.maximum(y, 0)
        return criterion(y, outputs, weights)

    def log(self, model: keras.Model) -> tuple[str, int] | None:
        """Name the validation log that follows this score, and give its sign."""
        criterion = self.criterion
        if criterion.is_loss:
            is_alike = self._has_loss_weights and not model.losses
            return ("val_loss", criterion.sign) if is_alike else None
        is_alike = not criterion.is_exact or isinstance(criterion.measure, keras.metrics.AUC)
        return (f"val_{criterion.name}", criterion.sign) if is_alike else None

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=self)
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def __repr__(self) -> str:
        return f"KerasScorer({'-' if self.metric.sign < 0 else ''}{self.metric.name})"

    def _is_logged(self, model: keras.Model) -> bool:
        if self.criterion.is_loss:
            return model.loss is None or overrides(model, *OWN_LOSS)
        return self.criterion.measure is None or overrides(model, *OWN_METRICS)

    def _from_outputs(self, wrapper: KerasWrapper, data: Data) -> float:
        # A classifier knows already where its outputs turn, and logits double the memory.
        has_labels, pieces = isinstance(wrapper.target_encoder_, Labels), []
        needs_logits = not (has_labels and self.criterion.measure == "accuracy")
        for rows in chunks(data, self._steps):
            y, weights = rows.targets()
            pieces.append((len(rows), (y, wrapper._forward(rows, needs_logits), weights)))
        try:
            whole = concatenate([piece for _, piece in pieces])
        except ValueError:  # sequences, whose length differs from batch to batch
            values = [self.measure(wrapper, *piece) for _, piece in pieces]
            return float(np.average(values, weights=[size for size, _ in pieces]))
        return self.measure(wrapper, *whole)

    def _digest(self, model: keras.Model) -> str:
        losses = [as_loss(loss) or loss for loss in keras.tree.flatten(model.loss)]
        parts = losses, _loss_weights(model) if self._has_loss_weights else None
        return digest_tokens(token for _, token in walk(parts, skip_opaque=True))


def _loss_weights(model: keras.Model) -> Any:
    return compile_arguments(model)["loss_weights"]
