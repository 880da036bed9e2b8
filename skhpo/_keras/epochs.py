"""Score every number of epochs from the longest fit, which passes through all the shorter ones."""

from __future__ import annotations

import math
from collections.abc import Iterator
from numbers import Integral

import keras

from skhpo._keras import callbacks as hooks
from skhpo._keras import routing
from skhpo._keras.backends.keras_internals import all_layers, is_stock
from skhpo._keras.building import is_stateful
from skhpo._keras.planning import KerasPlan
from skhpo._keras.sources import TunerSource
from skhpo._keras.wrappers import KerasWrapper
from skhpo.strategies.lattice import Lattice

_MOST_EPOCHS = 1000  # no count is scored until the longest fit has ended
_MOST_WEIGHTS = 2_000_000  # a copy is kept for each count


def shared_key(plan: KerasPlan, lattice: Lattice) -> str | None:
    """Give the key of the epochs, if nothing but the training loop can depend on their number."""
    keys = {key for grid in lattice.grids for key in grid if key.startswith(plan.prefix)}
    names = {key: routing.plain_name(key.removeprefix(plan.prefix)) for key in keys}
    found = [key for key, name in names.items() if name == "epochs"]
    if len(found) != 1 or not plan.is_ours:
        return None
    values = (v for grid in lattice.grids if found[0] in grid for v in grid[found[0]].ends)
    if any(isinstance(value, Integral) and int(value) > _MOST_EPOCHS for value in values):
        return None
    wrapper = plan.wrapper
    arguments = wrapper._fit_arguments({})
    may_be_read = (
        {"epochs", "params"} & routing.builder_arguments(wrapper).keys()
        or routing.takes_any(wrapper)
        or isinstance(plan.source, TunerSource)
        or arguments["callbacks"]
        or plan.configure.fit_spaces.open
        or any(name.startswith(("callbacks", "fit__callbacks")) for name in names.values())
        or {"model", "initial_epoch"} & {*names.values(), *plan.fixed}
        or arguments.get("initial_epoch")
    )
    return None if may_be_read or not _rewinds(wrapper.model_) else found[0]


def shorter_fits(wrapper: KerasWrapper) -> Iterator[int]:
    """Set a fitted wrapper to what it was after each of the epochs that were kept."""
    recorder, model = wrapper._recorder, wrapper.model_
    curves = recorder.curves
    # Other code may keep state outside the variables, unless a traced graph has stood in for it.
    is_known = wrapper._is_traceable or all(is_stock(type(part)) for part in all_layers(model))
    if not (is_known and _rewinds(model)):
        return
    for count, values in recorder.kept.items():
        for variable, value in zip(model.variables, values, strict=True):
            variable.assign(value)
        wrapper.n_epochs_ = count
        recorder.curves = {name: curve[:count] for name, curve in curves.items()}
        wrapper._recalibrate()
        yield count


def _rewinds(model: keras.Model) -> bool:
    size = sum(math.prod(weight.shape) for weight in model.weights)
    return size <= _MOST_WEIGHTS and not (hooks.averages(model) or is_stateful(model))
