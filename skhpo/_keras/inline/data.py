"""Read the data of a search, and split it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral, Number
from typing import TYPE_CHECKING, Any, NamedTuple

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from joblib import effective_n_jobs
from keras.src.trainers.data_adapters.data_adapter_utils import class_weight_to_sample_weights
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    StratifiedGroupKFold,
    StratifiedKFold,
    TimeSeriesSplit,
    check_cv,
)
from sklearn.utils.class_weight import compute_sample_weight

from skhpo._keras import trainer
from skhpo._keras.epochs import HELD_OUT_SHARE, Layout, hold_out
from skhpo._keras.rows import Rows, is_batched
from skhpo._keras.targets import single_labels

if TYPE_CHECKING:
    from skhpo._keras.inline.settings import Settings

DEFAULT_SHARE = 0.2

Source = Any
"""`Rows`, or data that comes in batches: a `tf.data.Dataset` or a `PyDataset`."""


class Fold(NamedTuple):
    train: Source
    scored: Source
    watched: Source | None
    """What callbacks see as validation data, if any of them looks."""


@dataclass
class Sample:
    """Enough of the inputs to create a model's weights."""

    rows: Rows
    loose_shape: tuple[int | None, ...] | None = None
    """The shape of a data set's batches, in which some lengths may vary."""

    def shape(self, model: keras.Model) -> None:
        if self.loose_shape and isinstance(model, keras.Sequential) and not model.built:
            model.build(self.loose_shape)
        trainer.build(model, self.rows)


class Data:
    """The folds of a search. There is one, unless `cv` is given."""

    def __init__(self, x: Any, y: Any, settings: Settings, seed: int, is_watched: bool) -> None:
        self.is_batched = is_batched(x)
        self.labels: np.ndarray | None = None
        self.validation = validation = _validation(settings.validation_data)
        is_local = any(isinstance(source, tf.data.Dataset) for source in (x, validation))
        if is_local and effective_n_jobs(settings.n_jobs) > 1:
            raise ValueError(
                "A tf.data.Dataset cannot be sent to other processes. Leave n_jobs unset, or use "
                "arrays or a keras.utils.PyDataset."
            )
        if self.is_batched:
            _check_batched(x, y, settings)
            self.given, self.sample = x, _sample_of_batches(x)
            self.folds = [Fold(x, validation, validation if is_watched else None)]
            return
        self.given = rows = _rows(x, y, settings.sample_weight)
        self.sample = Sample(Rows(keras.tree.map_structure(np.asarray, rows.head()[0])))
        self.labels = _labels(rows)
        weighted = _with_class_weight(rows, settings.class_weight)
        if validation is not None:
            self.folds = [Fold(weighted, validation, validation if is_watched else None)]
            return
        self.folds = []
        for train, scored, watched in self._splits(settings, seed, is_watched):
            seen = rows.only(watched) if is_watched else None
            self.folds.append(Fold(weighted.only(train), rows.only(scored), seen))

    @property
    def is_in_memory(self) -> bool:
        return not self.is_batched and isinstance(self.folds[0].scored, Rows)

    def _splits(self, settings: Settings, seed: int, is_watched: bool) -> Iterator[Any]:
        n_rows, labels = len(self.given), self.labels
        groups = None if settings.groups is None else np.asarray(settings.groups)
        if groups is not None and len(groups) != n_rows:
            raise ValueError(f"groups has {len(groups)} entries for {n_rows} rows. Give one each.")
        in_time_order = isinstance(settings.cv, TimeSeriesSplit) or not settings.shuffle
        if settings.cv is None:
            share = settings.validation_split or DEFAULT_SHARE
            layout = Layout(None, groups, in_time_order and groups is None)
            train, scored = hold_out(n_rows, share, labels, layout, seed)
            yield train, scored, scored
            return
        splitter = _splitter(settings.cv, labels is not None, groups is not None, seed)
        for train, scored in splitter.split(np.zeros(n_rows), labels, groups):
            train, scored = np.arange(n_rows)[train], np.arange(n_rows)[scored]
            if not is_watched:
                yield train, scored, None
                continue
            # A fold's own rows never pick its epoch.
            its_labels, its_groups = (None if a is None else a[train] for a in (labels, groups))
            layout = Layout(None, its_groups, in_time_order and groups is None)
            kept, watched = hold_out(len(train), HELD_OUT_SHARE, its_labels, layout, seed)
            yield train[kept], scored, train[watched]


def batches(source: Source) -> Iterator[Any]:
    """Yield ``(x, y, sample_weight)`` for each batch of a data set."""
    if isinstance(source, keras.utils.PyDataset):
        source = map(source.__getitem__, range(source.num_batches or 2**62))
    return map(keras.utils.unpack_x_y_sample_weight, source)


def _rows(x: Any, y: Any = None, weights: Any = None) -> Rows:
    if isinstance(x, pd.Series):
        x = x.to_frame()
    return Rows(*map(_joined, (x, y, weights)))


def _joined(part: Any) -> Any:
    """A list of numbers is one array, whereas a list of arrays is several inputs."""
    if isinstance(part, dict):
        return {name: _joined(value) for name, value in part.items()}
    first = part
    while isinstance(first, list | tuple) and first:
        first = first[0]
    return np.asarray(part) if first is not part and isinstance(first, Number | str) else part


def _validation(given: Any) -> Source | None:
    if given is None or is_batched(given):
        _check_repeatable(given, "validation_data")
        return given
    if not isinstance(given, list | tuple) or not 1 <= len(given) <= 3:
        raise ValueError(
            "validation_data must be (x, y), (x, y, sample_weight) or a data set in batches, got "
            f"{type(given).__name__}."
        )
    return _rows(*given)


def _check_repeatable(source: Any, name: str) -> None:
    if source is not None and not isinstance(source, tf.data.Dataset | keras.utils.PyDataset):
        raise TypeError(
            f"{name} is a {type(source).__name__}, but each trial must read the data from its "
            "start. Use arrays, a keras.utils.PyDataset or tf.data.Dataset.from_generator."
        )


def _is_endless(source: Any) -> bool:
    if isinstance(source, tf.data.Dataset):
        return bool(source.cardinality() == tf.data.INFINITE_CARDINALITY)
    return isinstance(source, keras.utils.PyDataset) and source.num_batches is None


def _check_batched(x: Any, y: Any, settings: Settings) -> None:
    _check_repeatable(x, "x")
    kind = "tf.data.Dataset" if isinstance(x, tf.data.Dataset) else "PyDataset"
    if y is not None or settings.sample_weight is not None:
        raise ValueError(f"A {kind} brings its own targets and weights. Drop y and sample_weight.")
    if settings.batch_size is not None:
        raise ValueError(
            f"A {kind} is already batched, so there is no batch size to set or search. Drop "
            "batch_size, or pass arrays."
        )
    if settings.validation_data is None or settings.groups is not None:
        raise ValueError(
            f"A {kind} cannot be split into training and validation rows. Pass validation_data, "
            "and none of validation_split, cv and groups."
        )
    limits = {"steps_per_epoch": x, "validation_steps": settings.validation_data}
    for name, source in limits.items():
        if _is_endless(source) and name not in settings.other:
            raise ValueError(f"The data set repeats for ever. Pass {name}.")


def _sample_of_batches(source: Source) -> Sample:
    x = next(batches(source))[0]
    rows = Rows(keras.tree.map_structure(lambda part: np.asarray(part)[:2], x))
    if isinstance(source, tf.data.Dataset) and not keras.tree.is_nested(x):
        shape = keras.tree.flatten(source.element_spec)[0].shape
        if shape.rank and None in shape.as_list()[1:]:
            return Sample(rows, (None, *shape.as_list()[1:]))
    return Sample(rows)


def _labels(rows: Rows) -> np.ndarray | None:
    """Give the classes of the first output that has some."""
    for y in keras.tree.flatten(rows.parts[1:2]):
        if isinstance(y, np.ndarray) and y.ndim <= 2 and (labels := single_labels(y)) is not None:
            is_whole = labels.dtype.kind != "f" or bool((labels % 1 == 0).all())
            if is_whole and len(np.unique(labels)) <= max(2, len(labels) // 3):
                return labels
    return None


def _with_class_weight(rows: Rows, class_weight: Any) -> Rows:
    if class_weight is None:
        return rows
    x, y, weights = (*rows.parts, None, None)[:3]
    if not isinstance(y, np.ndarray):
        raise ValueError("class_weight needs a model with one output. Use sample_weight instead.")
    if isinstance(class_weight, str):
        by_class = compute_sample_weight(class_weight, single_labels(y))
    else:
        by_class = class_weight_to_sample_weights(y, class_weight)
    return Rows(x, y, by_class if weights is None else weights * by_class)


def _splitter(cv: Any, has_labels: bool, has_groups: bool, seed: int) -> Any:
    if not isinstance(cv, Integral):
        return check_cv(cv)
    kinds = (GroupKFold, StratifiedGroupKFold) if has_groups else (KFold, StratifiedKFold)
    return kinds[has_labels](cv, shuffle=True, random_state=seed)
