"""scikeras's wrappers, mended, on the fast trainer."""

from __future__ import annotations

import copy
import functools
from collections import defaultdict
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import keras
import numpy as np
import scikeras.wrappers
import scipy.sparse
from scikeras._utils import route_params
from scikeras.utils import metric_name
from sklearn.base import BaseEstimator, clone
from sklearn.utils import ClassifierTags, RegressorTags, check_array, check_consistent_length
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import check_is_fitted, validate_data

from skhpo._keras import epochs as stopping
from skhpo._keras import routing, trainer, turns
from skhpo._keras.epochs import Layout
from skhpo._keras.rows import Rows
from skhpo._keras.targets import Labels, Values, single_labels
from skhpo.engine.options import draw_seed
from skhpo.pickling import SelfPickling, deep_copy


class Mended(SelfPickling, scikeras.wrappers.BaseWrapper):
    """What the classifier and the regressor share."""

    _layout = Layout()
    """Set by a search for the next fit."""

    def set_params(self, **params: Any) -> Self:
        """Set parameters by plain or routed name. One that could have no effect raises."""
        # The others are checked against the new builder.
        for key in sorted(params, key=lambda key: (key != "model", "__" in key)):
            routing.set_parameter(self, key, params[key])
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **kwargs: Any) -> Self:
        """Build a fresh model and train it. `kwargs` takes the arguments of `keras.fit`."""
        if not (self.warm_start and self.initialized_):
            self._forget(self._layout.classes)
        return scikeras.wrappers.BaseWrapper.fit(self, X, y, sample_weight, **kwargs)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give the accuracy of a classifier, or the R² of a regressor."""
        arguments = route_params(self.get_params(deep=False), "score", pass_filter=())
        return self.scorer(y, self.predict(X), sample_weight=sample_weight, **arguments)

    def __sklearn_clone__(self) -> Self:
        """Models, layers and optimizers are shared, as a fit only ever trains copies."""
        twin = copy.copy(self)
        twin._forget(None)
        twin.__dict__.pop("classes_", None)
        for key, value in self.get_params(deep=False).items():
            if "callbacks" in key and value is not None:
                setattr(twin, key, deep_copy(value))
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
            if name.endswith("_") or name in ("_fit_callbacks", "_predict_callbacks"):
                delattr(self, name)

    def _seed(self) -> int | None:
        state = self.random_state
        return None if state is None else draw_seed(copy.deepcopy(state))

    def _validate_data(
        self, X: Any = None, y: Any = None, reset: bool = False, y_numeric: bool = False
    ) -> tuple[Any, Any]:
        if y is not None:
            y = y.toarray() if scipy.sparse.issparse(y) else y
            dtype = "numeric" if y_numeric else None
            y = check_array(
                np.asarray(y), ensure_2d=False, allow_nd=True, dtype=dtype, input_name="y"
            )
            if reset:
                self.target_type_ = self._type_of_target(y)
                self.y_dtype_, self.y_ndim_ = y.dtype, y.ndim
        elif reset:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if X is not None:
            X = self._validate_features(X, reset)
            check_consistent_length(X, y)
        return X, y

    def _validate_features(self, X: Any, reset: bool) -> Any:
        try:
            X = validate_data(self, X, reset=reset, accept_sparse="csr", allow_nd=True)
            X = X.astype(float) if X.dtype == object else X
        except ValueError as error:
            if "string" in str(error):
                raise ValueError(
                    f"A Keras model needs numbers, but X holds text ({error}). Encode those "
                    "columns first, in a Pipeline with OneHotEncoder or TfidfVectorizer."
                ) from None
            raise
        if reset:
            self.X_dtype_, self.X_shape_ = X.dtype, X.shape
        elif X.shape[1:] != self.X_shape_[1:]:
            raise ValueError(
                f"Each row of X has shape {X.shape[1:]}, but the model was fitted on rows of "
                f"shape {self.X_shape_[1:]}."
            )
        return X

    def _build_keras_model(self) -> keras.Model:
        with turns.seeded(self._seed()):
            return routing.make_model(self)

    def _initialize(self, X: Any, y: Any = None) -> tuple[Any, Any]:
        with turns.seeded(self._seed()):
            X, y = super()._initialize(X, y)
            outputs = trainer.build(self.model_, Rows(self.feature_encoder_.transform(X[:2])))
        if hasattr(self.target_encoder_, "adapt"):
            self.target_encoder_.adapt(self.model_, outputs)
        return X, y

    def _fit(self, X: Any, y: Any, sample_weight: Any, warm_start: bool, **kwargs: Any) -> None:
        layout, seed = self.__dict__.pop("_layout", Layout()), self._seed()
        with turns.seeded(None if seed is None else seed + kwargs["initial_epoch"]):
            if (self.warm_start or warm_start) and self.initialized_:
                X, y = self._validate_data(X, y)
            else:
                X, y = self._initialize(X, y)
            params = self.get_params(deep=False)
            options = route_params(params, "fit", {*self._fit_kwargs, "class_weight"})
            options = {k: v for k, v in options.items() if not k.startswith("callbacks")} | kwargs
            weights = self._weights(y, sample_weight, options.pop("class_weight", None))
            if weights is not None and not weights.all():
                used = np.flatnonzero(weights)
                X, y, weights = X[used], y[used], weights[used]
                layout = replace(
                    layout, groups=None if layout.groups is None else layout.groups[used]
                )
            history = self._train(X, y, weights, layout, options)
        if not (warm_start and kwargs["initial_epoch"] and hasattr(self, "history_")):
            self.history_: dict[str, list[Any]] = defaultdict(list)
        for name, values in history.items():
            self.history_[_long_name(name)] += values

    def _weights(self, y: np.ndarray, sample_weight: Any, class_weight: Any) -> np.ndarray | None:
        if class_weight is not None:
            raise ValueError("class_weight is for classifiers. Use sample_weight in regression.")
        if sample_weight is None:
            return None
        weights = check_array(np.atleast_1d(sample_weight), ensure_2d=False, dtype=float)
        weights = np.full(len(y), weights[0]) if np.ndim(sample_weight) == 0 else weights
        if weights.shape != (len(y),) or not weights.any():
            raise ValueError(
                f"sample_weight needs one entry for each of the {len(y)} rows, not all of them "
                f"zero. It has shape {weights.shape} and {np.count_nonzero(weights)} non-zeros."
            )
        return weights

    def _rows(self, X: Any, y: Any, weights: Any = None) -> Rows:
        return Rows(self.feature_encoder_.transform(X), self.target_encoder_.transform(y), weights)

    def _train(
        self, X: Any, y: Any, weights: Any, layout: Layout, options: dict[str, Any]
    ) -> dict[str, list[Any]]:
        rows, seed = self._rows(X, y, weights), turns.draw_seed()
        callbacks = keras.tree.flatten([self._fit_callbacks, options.pop("callbacks", None) or []])
        n_epochs, share = options.pop("epochs"), options.pop("validation_split", 0)
        shuffle, validation = options.pop("shuffle", True), options.pop("validation_data", None)
        callbacks, n_epochs = stopping.schedule(callbacks, n_epochs)
        if validation is not None:
            validation = self._rows(*self._validate_data(*validation[:2]), *validation[2:])
        elif share or any(map(stopping.watches_validation, callbacks)):
            if share and not shuffle:  # the order means something, as it does to Keras
                layout = replace(layout, in_time_order=True)
            labels = single_labels(y) if hasattr(self, "classes_") else None
            parts = stopping.hold_out(
                len(rows), share or stopping.HELD_OUT_SHARE, labels, layout, seed
            )
            rows, validation = map(rows.only, parts)
        first = options.pop("initial_epoch")
        watched_size = options.pop("validation_batch_size", None)
        regimen = trainer.Regimen(
            epochs=first + _count("epochs", n_epochs, least=0),
            initial_epoch=first,
            batch_size=_batch_size(options.pop("batch_size", None), len(y)),
            shuffle_seed=seed if shuffle else None,
            callbacks=callbacks,
            validation_data=validation,
            validation_batch_size=watched_size and _batch_size(watched_size, len(y)),
            validation_freq=options.pop("validation_freq", 1),
            verbose=options.pop("verbose", 0),
            other={name: value for name, value in options.items() if value is not None},
        )
        history = trainer.fit(self.model_, rows, regimen)
        self.n_epochs_ = stopping.chosen_epochs(
            callbacks, max(map(len, history.values()), default=0)
        )
        return history

    def _predict_raw(self, X: Any, **kwargs: Any) -> Any:
        check_is_fitted(self)
        rows = Rows(self.feature_encoder_.transform(self._validate_data(X)[0]))
        params = self.get_params(deep=False)
        options = route_params(params, "predict", self._predict_kwargs, strict=True) | kwargs
        options["callbacks"] = list(filter(trainer.watches_prediction, self._predict_callbacks))
        size = _batch_size(options.pop("batch_size", None), len(rows))
        other = {name: value for name, value in options.items() if value and name != "verbose"}
        with turns.seeded(self._seed()):
            return trainer.predict(self.model_, rows, size, **other)


class KerasClassifier(Mended, scikeras.wrappers.KerasClassifier):
    """scikeras's classifier, mended and on the fast trainer.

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

    def _weights(self, y: np.ndarray, sample_weight: Any, class_weight: Any) -> np.ndarray | None:
        weights = super()._weights(y, sample_weight, None)
        if class_weight is None:
            return weights
        if (labels := single_labels(y)) is None:
            raise ValueError("class_weight needs one class per row. Use sample_weight instead.")
        if isinstance(class_weight, dict):
            known = np.unique(labels if self.classes_ is None else self.classes_).tolist()
            if unknown := [label for label in class_weight if label not in known]:
                raise ValueError(
                    f"class_weight names {unknown[0]!r}, which is not among the classes {known}."
                )
            present, codes = np.unique(labels, return_inverse=True)
            by_class = np.array([class_weight.get(c, 1) for c in present.tolist()], float)[codes]
        else:
            by_class = compute_sample_weight(class_weight, labels)
        return by_class if weights is None else weights * by_class


class KerasRegressor(Mended, scikeras.wrappers.KerasRegressor):
    """scikeras's regressor, mended and on the fast trainer. See `KerasClassifier`.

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

    def _validate_data(
        self, X: Any = None, y: Any = None, reset: bool = False, y_numeric: bool = True
    ) -> tuple[Any, Any]:
        return super()._validate_data(X, y, reset, y_numeric=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags(poor_score=True)
        return tags


def _batch_size(size: Any, n_rows: int) -> int:
    if size is None:
        return trainer.DEFAULT_BATCH_SIZE
    return n_rows if size == -1 else _count("batch_size", size, least=1)


def _count(name: str, value: Any, least: int) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, got {value!r}.")
    return int(value)


@functools.cache
def _long_name(log: str) -> str:
    """scikeras reports "mae" as "mean_absolute_error"."""
    try:
        return log if log == "loss" or log.startswith("val_") else str(metric_name(log))
    except ValueError:
        return log
