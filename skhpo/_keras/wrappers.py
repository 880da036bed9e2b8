"""scikeras's wrappers, corrected, through which every Keras model is built and trained."""

from __future__ import annotations

import copy
import functools
from collections import defaultdict
from dataclasses import replace
from typing import Any, Self

import keras
import numpy as np
import scikeras.wrappers
import scipy.sparse
from scikeras._utils import route_params
from scikeras.utils import metric_name
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from skhpo._keras import callbacks as hooks
from skhpo._keras import leaks, routing, targets, training
from skhpo._keras.adapting import Adaptation, unadapted
from skhpo._keras.backends import plain, selection
from skhpo._keras.backends.base import DEFAULT_BATCH_SIZE, Backend, Outputs, overrides
from skhpo._keras.building import fixed_batch_size, is_stateful, output_shapes
from skhpo._keras.inputs import Inputs
from skhpo._keras.rows import (
    Data,
    Rows,
    batch_shape,
    first_rows,
    is_batched,
    sorted_out,
    unbundled,
    validation_parts,
)
from skhpo._keras.seeding import seeded
from skhpo._keras.targets import Labels, Several, Values
from skhpo._keras.training import FitContext
from skhpo.engine.options import draw_seed
from skhpo.pickling import SelfPickling

_LEAST_ROWS_TO_SCORE_AT_ONCE, _TABLE_ROWS_TO_SCORE_AT_ONCE = 128, 2048
_PREDICT_HOOKS = [name for name in dir(keras.callbacks.Callback) if name.startswith("on_predict_")]


class KerasWrapper(SelfPickling, scikeras.wrappers.BaseWrapper):
    """What the classifier and the regressor share."""

    _context = FitContext()
    """Set by a search for the next fit."""
    _is_traceable = _was_adapted = False
    _adapted_on: Data | None = None

    @property
    def feature_encoder(self) -> Any:
        return Inputs()

    def set_params(self, **params: Any) -> Self:
        """Set parameters by plain or routed name. One that could have no effect raises."""
        # The others are checked against the new builder.
        for key in sorted(params, key=lambda key: (key != "model", "__" in key)):
            routing.set_parameter(self, key, params[key])
        return self

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **kwargs: Any) -> Self:
        """Build a fresh model and train it. `kwargs` takes the arguments of `keras.fit`."""
        if not (self.warm_start and self.initialized_):
            self._forget(self._context.classes)
        return scikeras.wrappers.BaseWrapper.fit(self, X, y, sample_weight, **kwargs)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Give the accuracy of a classifier, or the R² of a regressor.

        Several outputs give the mean of those, and no targets give the negative loss.
        """
        X, y = sorted_out(X, y)
        if y is None:
            return -float(self._evaluate(self._data(X, None, sample_weight))["loss"])
        if isinstance(encoder := self.target_encoder_, Several):
            given, found = targets.by_key(y), targets.by_key(self.predict(X))
            scorers = {Labels: accuracy_score, Values: r2_score}
            parts = ((scorers[type(own)], key) for key, own in encoder.encoders_.items())
            return float(
                np.mean([f(given[k], found[k], sample_weight=sample_weight) for f, k in parts])
            )
        arguments = route_params(self.get_params(deep=False), "score", pass_filter=())
        return self.scorer(y, self.predict(X), sample_weight=sample_weight, **arguments)

    def __sklearn_clone__(self) -> Self:
        """Models, layers and optimizers are shared, as a fit only ever trains copies."""
        twin = copy.copy(self)
        twin._forget(None)
        twin.__dict__.pop("classes_", None)
        for key, value in self.get_params(deep=False).items():
            if "callbacks" in key and value is not None:
                setattr(twin, key, hooks.copies(value))
        if hasattr(self, "_metadata_request"):
            twin._metadata_request = clone(self._metadata_request, safe=False)
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self.initialized_)

    def __sklearn_tags__(self) -> Any:
        tags = BaseEstimator.__sklearn_tags__(self)
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags

    def _forget(self, classes: Any) -> None:
        for name in list(vars(self)):
            if name.endswith("_") or name in ("_fit_callbacks", "_predict_callbacks", "_recorder"):
                delattr(self, name)

    def _seed(self) -> int | None:
        state = self.random_state
        return None if state is None else draw_seed(copy.deepcopy(state))

    def _epochs(self) -> Any:
        return getattr(self, "fit__epochs", self.epochs)

    def _fit_arguments(self, given: dict[str, Any]) -> dict[str, Any]:
        """Gather the arguments of `keras.fit` from the parameters and from those `given`."""
        own = route_params(self.get_params(deep=False), "fit", {*self._fit_kwargs, "class_weight"})
        own = {name: value for name, value in own.items() if not name.startswith("callbacks")}
        self._initialize_callbacks()
        layers = own | {"callbacks": self._fit_callbacks}, given, routing.tuner_arguments(self)
        callbacks = hooks.as_list([layer.get("callbacks") for layer in layers])
        return layers[0] | layers[1] | layers[2] | {"callbacks": callbacks}

    def _checked_features(self, X: Any, reset: bool) -> Any:
        if is_batched(X):
            if reset and (shape := batch_shape(X)) is not None:
                self.X_shape_, self.n_features_in_ = shape, shape[-1] if len(shape) == 2 else None
            return X
        encoder = self.feature_encoder if reset else self.feature_encoder_
        if keras.tree.is_nested(X) or getattr(encoder, "by_name_", None) is not None:
            return X
        if not isinstance(encoder, Inputs):  # scikeras hands a subclass's encoder an array
            X = validate_data(self, X, reset=reset, accept_sparse="csr", allow_nd=True)
        else:
            X = X if hasattr(X, "shape") else np.asarray(X)
            validate_data(self, X, reset=reset, skip_check_array=True, ensure_2d=len(X.shape) > 1)
        if reset:
            self.X_dtype_, self.X_shape_ = (
                getattr(X[:1].values if hasattr(X, "iloc") else X, "dtype", None),
                tuple(X.shape),
            )
        return X

    def _checked_targets(self, y: Any, reset: bool) -> Any:
        if y is None or keras.tree.is_nested(y):
            return y
        dense = y.toarray() if scipy.sparse.issparse(y) else np.asarray(y)
        is_mixed = hasattr(y, "columns") and dense.dtype == object
        dtype = None if is_classifier(self) or is_mixed else "numeric"
        dense = check_array(
            dense,
            ensure_2d=False,
            allow_nd=True,
            dtype=dtype,
            input_name="y",
            ensure_all_finite=is_classifier(self),
        )
        if reset and not is_mixed:
            self.target_type_ = (
                self._type_of_target(dense)
                if dense.ndim < 3 and not _has_gaps(dense)
                else "unknown"
            )
            self.y_dtype_, self.y_ndim_ = dense.dtype, dense.ndim
        return (
            y if hasattr(y, "iloc") and (is_mixed or dense.dtype == np.asarray(y).dtype) else dense
        )

    def _build_keras_model(self) -> keras.Model:
        with seeded(self._seed()):
            return routing.make_model(self)

    def _initialize(self, X: Any, y: Any = None) -> tuple[Any, Any]:
        with seeded(self._seed()):
            X, y, adaptation = self._build(*sorted_out(X, y))
            self._complete(X, y, None, adaptation, self._fit_arguments({}))
            self._calibrate(self._data(X, y))
        return X, y

    def _build(self, X: Any, y: Any) -> tuple[Any, Any, Adaptation]:
        """Read the data and call the builder, which may ask what the data is like."""
        X, y = self._checked_features(X, reset=True), self._checked_targets(y, reset=True)
        known, seen = getattr(self, "classes_", None), y
        if is_batched(X) and is_classifier(self):
            seen = (*first_rows(X).parts, None)[1]
        is_table = hasattr(y, "columns") and np.asarray(y).dtype == object
        if keras.tree.is_nested(seen) or is_table:
            self.target_encoder_ = Several(self._context.classes).fit(seen)
        elif seen is None and is_classifier(self):
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        else:
            self.target_encoder_ = self.target_encoder.fit(
                None if seen is None else np.asarray(seen)
            )
        self.feature_encoder_ = self.feature_encoder.fit(X)
        for encoder in (self.target_encoder_, self.feature_encoder_):
            self.__dict__.update(getattr(encoder, "get_metadata", dict)())
        adaptation = Adaptation()
        self.model_ = adaptation.build(functools.partial(routing.make_model, self))
        if targets.are_several(self.model_, y):
            self.target_encoder_ = Several(
                known if isinstance(known, dict) else self._context.classes
            ).fit(y)
        if isinstance(self.feature_encoder_, Inputs) and not is_batched(X):
            self.feature_encoder_.adapt(self.model_, X)
        return X, y, adaptation

    def _complete(
        self,
        X: Any,
        y: Any,
        rows: np.ndarray | None,
        adaptation: Adaptation,
        arguments: dict[str, Any],
    ) -> None:
        """Adapt the model's preprocessing to `rows`, create its weights, and suit `y` to it."""
        inputs = self._inputs(X) if rows is None else self._inputs(X).only(rows)
        if unadapted(self.model_):
            steps = arguments.get("steps_per_epoch") if is_batched(X) else None
            self.model_ = adaptation.adapt(self.model_, inputs, steps, self._build_keras_model)
            self._was_adapted, self._adapted_on = True, inputs if self._context.is_fold else None
        size = training.batch_size(arguments.get("batch_size"), inputs) or DEFAULT_BATCH_SIZE
        head = first_rows(
            inputs, fixed_batch_size(self.model_) or (size if is_stateful(self.model_) else 2)
        )
        with routing.explaining(self):
            outputs = output_shapes(self.model_, head, batch_shape(X) if is_batched(X) else None)
        if (
            is_batched(X)
            and isinstance(labels := self.target_encoder_, Labels)
            and not labels.is_matrix_
        ):
            self.classes_ = labels.classes_ = np.arange(max(outputs.shape[-1], 2))
        if hasattr(self.target_encoder_, "adapt"):
            self.target_encoder_.adapt(self.model_, self.model_.loss, outputs)

    def _calibrate(self, data: Data) -> None:
        def sample() -> tuple[Any, Outputs]:
            rows = first_rows(data, self._scoring_size(data))
            with keras.StatelessScope():
                return rows.targets()[0], plain.forward(self.model_, rows, len(rows))

        if hasattr(self.target_encoder_, "calibrate"):
            self.target_encoder_.calibrate(sample)

    def _fit(self, X: Any, y: Any, sample_weight: Any, warm_start: bool, **kwargs: Any) -> None:
        context, seed = self._context, self._seed()
        routing.check_fit_arguments("", kwargs)
        X, y = sorted_out(X, y)
        try:
            with seeded(None if seed is None else seed + kwargs["initial_epoch"]):
                adaptation = None
                if (self.warm_start or warm_start) and self.initialized_:
                    y = self._checked_targets(y, reset=False)
                else:
                    X, y, adaptation = self._build(X, y)
                data, arguments = self._plan(
                    X, y, sample_weight, self._fit_arguments(kwargs), adaptation
                )
                trained = training.train(self.model_, data, arguments, context)
                self._calibrate(data)
        finally:
            self.__dict__.pop("_context", None)
        if context.is_fold:
            self._recorder = trained.recorder
            self._recalibrate = functools.partial(self._calibrate, data)
        else:
            leaks.note_training(self.model_, X, y)
        self.n_epochs_, self._is_traceable = trained.n_epochs, trained.is_traceable
        if not (warm_start and kwargs["initial_epoch"] and hasattr(self, "history_")):
            self.history_: dict[str, list[Any]] = defaultdict(list)
        for name, values in trained.history.items():
            self.history_[_long_name(name)] += values

    def _plan(
        self, X: Any, y: Any, weights: Any, arguments: dict[str, Any], adaptation: Adaptation | None
    ) -> tuple[Data, dict[str, Any]]:
        """Give the data to train on, and the arguments with their validation data."""
        context = self._context
        if context.refit_epochs is not None:
            arguments = training.for_refit(self.model_, arguments, context.refit_epochs)
        if context.watched is not None:
            arguments["validation_data"] = context.watched()
        (share, is_explicit), kept = training.watched_share(arguments), None
        if share and is_batched(X):
            raise ValueError(
                "Rows cannot be held out of a data set in batches. Pass validation_data."
            )
        has_weights = arguments.get("class_weight") is not None and not is_batched(X)
        labels = (
            targets.class_labels(self.model_, y, is_classifier(self))
            if share or has_weights
            else None
        )
        if share:
            layout = replace(context.layout(), labels=labels)
            kept, held = training.hold_out(
                len(self._inputs(X)), arguments, layout, self._seed() or 0
            )
        if adaptation is not None:
            self._complete(X, y, kept, adaptation, arguments)
        data = unweighted = self._data(X, y, weights)
        if isinstance(data, Rows):
            training.check_rows(self.model_, data, "data", only_gaps=True)
        if has_weights:
            single = None if isinstance(self.target_encoder_, Several) else labels
            by_class = targets.class_weights(
                single, arguments.pop("class_weight"), getattr(self, "classes_", None)
            )
            data = self._data(
                X, y, by_class if weights is None else by_class * _row_weights(weights, len(data))
            )
        if (given := arguments.get("validation_data")) is not None:
            arguments["validation_data"] = self._validation(given)
        elif share:
            # Keras weighs only the training rows by class. Our own rule watches what it trains for.
            arguments["validation_data"] = (unweighted if is_explicit else data).only(held)
            data = data.only(kept)
        return data, arguments | {"validation_split": None}

    def _inputs(self, X: Any) -> Data:
        return self._data(X, None, None, with_targets=False)

    def _data(self, X: Any, y: Any, weights: Any = None, with_targets: bool = True) -> Data:
        """Give the user's data as the model takes it."""
        if is_batched(X):
            return X
        x = self.feature_encoder_.transform(self._checked_features(X, reset=False))
        if y is not None:
            y = targets.encode(self.target_encoder_, y)
        elif with_targets and self.model_.loss is not None:
            # A plain autoencoder: nothing but a target could give its loss a value.
            y = None if overrides(self.model_, "train_step", "compute_loss") else x
        rows = Rows(x, y, keeps_sparse=getattr(self.feature_encoder_, "keeps_sparse_", False))
        if isinstance(self.target_encoder_, Several) and weights is not None:
            weights = self.target_encoder_.arranged(unbundled(weights))
        return rows if weights is None else rows.weighted(_row_weights(weights, len(rows)))

    def _validation(self, given: Any) -> Data:
        if is_batched(given):
            return given
        X, y, weights = validation_parts(given)
        return self._data(*sorted_out(X, y), weights)

    def _backend(self, data: Data) -> Backend:
        return selection.for_inference(self.model_, data, self._is_traceable)

    def _scoring_size(self, data: Data) -> int:
        """Give how many rows to run at once. Only a stateful model's results depend on it."""
        params = self.get_params(deep=False)
        sizes = (
            params.get(name) for name in ("validation_batch_size", "fit__batch_size", "batch_size")
        )
        size = training.batch_size(next(filter(None, sizes), None), data) or DEFAULT_BATCH_SIZE
        is_set = is_stateful(self.model_) or params.get("validation_batch_size")
        # A row of a table takes little memory on its way through a model; an image or a text may.
        is_table = isinstance(data, Rows) and all(
            len(x.shape) == 2 and getattr(x.dtype, "kind", None) == "f" and x.shape[1] <= 256
            for x in keras.tree.flatten(data.parts[0])
        )
        least = _TABLE_ROWS_TO_SCORE_AT_ONCE if is_table else _LEAST_ROWS_TO_SCORE_AT_ONCE
        return fixed_batch_size(self.model_) or (size if is_set else max(size, least))

    def _forward(self, rows: Rows, needs_logits: bool) -> Outputs:
        with seeded(self._seed()):
            return self._backend(rows).forward(
                self.model_, rows.without_targets(), self._scoring_size(rows), needs_logits
            )

    def _evaluate(self, data: Data, steps: int | None = None) -> dict[str, Any]:
        size = self._scoring_size(data) if isinstance(data, Rows) else None
        with seeded(self._seed()):
            return self._backend(data).evaluate(self.model_, data, size, steps)

    def _predict_raw(self, X: Any, **kwargs: Any) -> Any:
        check_is_fitted(self)
        is_one_array = isinstance(X, list | tuple) and hasattr(self, "X_shape_")
        data = self._inputs(np.asarray(X) if is_one_array else sorted_out(X, None)[0])
        params = self.get_params(deep=False)
        options = route_params(params, "predict", self._predict_kwargs, strict=True) | kwargs
        options["callbacks"] = [
            c for c in self._predict_callbacks if hooks.has_hook(c, _PREDICT_HOOKS)
        ]
        size = training.batch_size(options.pop("batch_size", None), data)
        others = {name: value for name, value in options.items() if value and name != "verbose"}
        is_stock = not (
            others or overrides(self.model_, "predict", "predict_step", "make_predict_function")
        )
        with seeded(self._seed()):
            if is_stock and isinstance(data, Rows):
                size = size or fixed_batch_size(self.model_) or DEFAULT_BATCH_SIZE
                outputs = self._backend(data).predict(self.model_, data, size)
            else:
                outputs = plain.predict(self.model_, data, size, **others)
        if (
            any(map(_has_gaps, keras.tree.flatten(outputs)))
            and isinstance(data, Rows)
            and len(gaps := data.with_gaps())
        ):
            raise ValueError(
                f"X has NaN or infinity, first in row {gaps.min()}. Fill or drop the missing "
                "values."
            )
        return outputs


class KerasClassifier(KerasWrapper, scikeras.wrappers.KerasClassifier):
    """scikeras's classifier, corrected and on the fast trainer.

    It takes the arguments of `scikeras.wrappers.KerasClassifier`. Beyond those, ``epochs="auto"``
    stops early on held-out rows, `learning_rate` and the ``optimizer__`` parameters also reach a
    model that compiles itself, and `set_params` takes any argument of the builder.

    Attributes
    ----------
    model_ : keras.Model
        The trained model. The model or layers that were passed in are never trained.
    n_epochs_ : int
        The epochs of training behind its weights.

    Examples
    --------
    >>> import keras
    >>> from skhpo import KerasClassifier
    >>> def build():
    ...     model = keras.Sequential([keras.layers.Dense(1, activation="sigmoid")])
    ...     model.compile("adam", "binary_crossentropy")
    ...     return model
    >>> wrapper = KerasClassifier(build, learning_rate=0.5, epochs=30, verbose=0, random_state=0)
    >>> wrapper.fit([[-1], [1]], ["low", "high"]).predict([[2]]).tolist()
    ['high']
    """

    @property
    def target_encoder(self) -> Any:
        return Labels(getattr(self, "classes_", None))

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, **kwargs: Any
    ) -> Self:
        """Train for one more epoch. The first call needs `classes` if `y` lacks some."""
        if not self.initialized_:
            self._forget(classes)
        return scikeras.wrappers.BaseWrapper.partial_fit(self, X, y, sample_weight, **kwargs)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier"
        tags.classifier_tags = ClassifierTags(poor_score=True, multi_label=True)
        return tags

    def _forget(self, classes: Any) -> None:
        super()._forget(classes)
        self.classes_ = classes

    def predict_proba(self, X: Any, **kwargs: Any) -> Any:
        """Give the probability of each class, whatever the model's outputs are."""
        outputs = self._predict_raw(X, **kwargs)
        return self.target_encoder_.inverse_transform(outputs, return_proba=True)


class KerasRegressor(KerasWrapper, scikeras.wrappers.KerasRegressor):
    """scikeras's regressor, corrected and on the fast trainer. See `KerasClassifier`.

    Examples
    --------
    >>> import keras
    >>> from skhpo import KerasRegressor
    >>> model = keras.Sequential([keras.layers.Dense(1)])
    >>> model.compile(keras.optimizers.SGD(0.1), "mse")
    >>> wrapper = KerasRegressor(model, epochs=100, verbose=0).fit([[-1], [1]], [-2, 2])
    >>> round(float(wrapper.predict([[3]])[0]))
    6
    """

    @property
    def target_encoder(self) -> Any:
        return Values()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags(poor_score=True)
        return tags


def _row_weights(given: Any, n_rows: int) -> Any:
    given = unbundled(given)
    if isinstance(given, dict) or (
        isinstance(given, list | tuple) and len(given) != n_rows and np.ndim(given[0])
    ):
        return given
    weights = check_array(np.atleast_1d(given), ensure_2d=False, allow_nd=True, dtype=float)
    weights = np.full(n_rows, weights[0]) if np.ndim(given) == 0 else weights
    if len(weights) != n_rows or not weights.any():
        raise ValueError(
            f"sample_weight needs one entry for each of the {n_rows} rows, not all of them zero. "
            f"It has shape {weights.shape} and {np.count_nonzero(weights)} non-zeros."
        )
    return weights


def _has_gaps(array: Any) -> bool:
    return getattr(array.dtype, "kind", None) == "f" and not np.isfinite(array).all()


@functools.cache
def _long_name(log: str) -> str:
    """scikeras reports "mae" as "mean_absolute_error"."""
    try:
        return log if log == "loss" or log.startswith("val_") else str(metric_name(log))
    except ValueError:
        return log
