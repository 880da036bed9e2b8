"""Our own callbacks, and what a search needs to know of the user's."""

from __future__ import annotations

import math
import pickle
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras.callbacks import Callback

from skhpo._keras.backends.keras_internals import is_stock
from skhpo._keras.compiling import inner_optimizer
from skhpo.pickling import deep_copy
from skhpo.strategies.pacing import Pruner

MAX_EPOCHS = 100
PATIENCE = 10
_LEAST_GAIN = 1e-3  # of the first epoch's loss, so that it suits any scale of targets

Logs = dict[str, Any]


class Patience(Callback):
    """Our early stopping: the tolerance follows the scale of the loss.

    `fallback` names the log to watch, and its sign, for a model that reports no ``val_loss``.
    """

    restore_best_weights = True

    def __init__(self, fallback: tuple[str, int] | None = None) -> None:
        super().__init__()
        self.monitor, self._fallback = "val_loss", fallback
        self.best_epoch, self.best_weights = 0, None
        self._first = self._best = math.nan
        self._waited = 0

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        name, sign = (
            (self.monitor, -1) if self.monitor in logs or not self._fallback else self._fallback
        )
        if name not in logs:
            return
        loss, self._waited = -sign * float(np.mean(logs[name])), self._waited + 1
        if self.best_weights is None:
            self._first = abs(loss)
        elif not loss < self._best - _LEAST_GAIN * min(self._first, 10 * abs(self._best)):
            self.model.stop_training |= self._waited >= PATIENCE
            return
        self._best, self._waited = loss, 0
        self.best_epoch, self.best_weights = epoch, self.model.get_weights()

    def on_train_end(self, logs: Logs | None = None) -> None:
        if self.best_weights is not None:
            self.model.set_weights(self.best_weights)


class LossWatch(Callback):
    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if not np.all(np.isfinite(loss := logs.get("loss", 0))):
            raise FloatingPointError(
                f"The loss became {loss} in epoch {epoch + 1}. Lower the learning rate, or scale "
                "the inputs and targets."
            )


class Recorder(Callback):
    """Keeps each epoch's logs, and gives up on a fit once `pruner` finds it lost.

    After each number of epochs in `keeps`, it keeps the model's variables too.
    """

    def __init__(
        self, log: tuple[str, int] | None, pruner: Pruner | None, keeps: Sequence[int]
    ) -> None:
        super().__init__()
        self._log, self._pruner, self._keeps = log, pruner, keeps
        self.kept: dict[int, list[np.ndarray]] = {}
        self.curves: dict[str, list[float]] = defaultdict(list)
        self.progress: dict[int, float] = {}
        self.n_epochs, self.has_given_up = 0, False

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self.n_epochs = done = self.n_epochs + 1
        for name in self.curves.keys() | logs.keys():
            curve, value = self.curves[name], np.asarray(logs.get(name, math.nan))
            number = float(value.mean()) if value.dtype.kind in "biuf" else math.nan
            curve += [math.nan] * (done - 1 - len(curve)) + [number]
        if done in self._keeps:
            self.kept[done] = [np.array(variable.numpy()) for variable in self.model.variables]
        is_look = not done & (done - 1) and done <= 0.7 * (self.params or {}).get("epochs", done)
        if is_look and self._pruner and self._log and self._log[0] in logs:
            name, sign = self._log
            self.progress[done] = float(
                np.nanmax([-math.inf, *(sign * v for v in self.curves[name])])
            )
            if not self.model.stop_training and self._pruner.is_lost(self.progress):
                self.model.stop_training = self.has_given_up = True


class _LastWeights(Callback):
    """Ends on the last epoch's own weights, where Keras would put their moving average."""

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self._weights = self.model.get_weights()

    def on_train_end(self, logs: Logs | None = None) -> None:
        self.model.set_weights(self._weights)


class _WithoutValidation(dict[str, Any]):
    """Logs in which a ``val_`` name gives the training value."""

    def __missing__(self, name: str) -> Any:
        if not name.startswith("val_"):
            raise KeyError(name)
        return self[name.removeprefix("val_")]

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(name, super().get(name.removeprefix("val_"), default))


_SELF_CONTAINED = (
    *(Patience, LossWatch, Recorder, _LastWeights, keras.callbacks.EarlyStopping),
    *(keras.callbacks.ReduceLROnPlateau, keras.callbacks.TerminateOnNaN),
    keras.callbacks.SwapEMAWeights,
)


def is_self_contained(callback: Callback) -> bool:
    """Say whether a callback is known to run no code of the user's, and to touch only its model."""
    return type(callback) in _SELF_CONTAINED


def has_hook(callback: Callback, hooks: Sequence[str]) -> bool:
    own = (getattr(getattr(callback, hook), "__func__", None) for hook in hooks)
    return any(
        method is not getattr(Callback, hook) for method, hook in zip(own, hooks, strict=True)
    )


def as_list(given: Any) -> list[Any]:
    flat = (c for c in keras.tree.flatten(given) if c is not None)
    return [
        one
        for c in flat
        for one in (c.callbacks if isinstance(c, keras.callbacks.CallbackList) else [c])
    ]


def copies(given: Any) -> Any:
    """Copy callbacks, so that what one fit does to them reaches no other."""
    try:
        return deep_copy(given)
    except (TypeError, ValueError, RecursionError, pickle.PicklingError) as error:
        if len(several := as_list(given)) > 1:
            for callback in several:
                copies(callback)
        raise TypeError(
            f"Each fit needs its own copy of the callback {type(several[0]).__name__}, which "
            f"cannot be copied ({error}). Make it open its files, bars or connections in "
            "on_train_begin, or leave it out of the search."
        ) from None


def early_stopping(
    model: keras.Model, callbacks: Sequence[Callback], fallback: tuple[str, int] | None
) -> list[Callback]:
    """Give what ``epochs="auto"`` adds to the user's callbacks."""
    if stopper(callbacks):
        return []
    # A refit ends on the averaged weights, so those are the ones to watch and to go back to.
    swaps = any(isinstance(c, keras.callbacks.SwapEMAWeights) for c in callbacks)
    averaging = [keras.callbacks.SwapEMAWeights(True)] if averages(model) and not swaps else []
    return [*averaging, Patience(fallback)]


def stopper(callbacks: Sequence[Callback]) -> Any:
    kinds = keras.callbacks.EarlyStopping, Patience
    return next((callback for callback in callbacks if isinstance(callback, kinds)), None)


def watches_validation(callback: Callback) -> bool:
    names = getattr(callback, "monitor", ""), getattr(callback, "filepath", "")
    is_idle = type(callback) is keras.callbacks.ModelCheckpoint and not callback.save_best_only
    return (str(names[0]).startswith("val_") and not is_idle) or "{val_" in str(names[1])


def chosen_epochs(callbacks: Sequence[Callback], n_run: int, first: int) -> int:
    """Give the number of epochs behind the weights that the model ended with."""
    early = stopper(callbacks)
    if early is not None and early.restore_best_weights and early.best_weights is not None:
        return int(early.best_epoch) + 1 - first
    return n_run


def for_refit(model: keras.Model, callbacks: Sequence[Callback]) -> list[Callback]:
    """Adapt callbacks to a refit that has a set length and holds no rows out."""
    kept = [copies(c) for c in callbacks if not isinstance(c, keras.callbacks.EarlyStopping)]
    for callback in kept:
        if isinstance(getattr(callback, "monitor", None), str):
            callback.monitor = callback.monitor.removeprefix("val_")
        if isinstance(getattr(callback, "filepath", None), str):
            callback.filepath = callback.filepath.replace("{val_", "{")
        if type(callback) is keras.callbacks.LambdaCallback or not is_stock(type(callback)):
            for hook in ("on_epoch_end", "on_train_end"):
                setattr(callback, hook, _lending_validation(getattr(callback, hook)))
    restores = getattr(stopper(callbacks), "restore_best_weights", False)
    return [*kept, _LastWeights()] if restores and averages(model) else kept


def _lending_validation(hook: Callable[..., Any]) -> Callable[..., None]:
    def call(*args: Any, **kwargs: Any) -> None:
        *epoch, logs = *args, *kwargs.values()
        lent = _WithoutValidation(logs or {})
        hook(*epoch, lent)
        (logs or {}).update(lent)

    return call


def averages(model: keras.Model) -> bool:
    return bool(getattr(inner_optimizer(model), "use_ema", False))
