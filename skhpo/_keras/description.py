"""Describe a Keras search to the history: its model's traits, and what identifies it."""

from __future__ import annotations

import functools
import math
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import keras

from skhpo._keras.mending import wrappers_in
from skhpo._keras.probe import Probe
from skhpo._keras.turns import Settings
from skhpo._keras.wrappers import Mended
from skhpo._sklearn.pipelines import last_step
from skhpo._sklearn.subjects import problem_subject
from skhpo.fingerprint import Opaque
from skhpo.fingerprint.libraries import library_of
from skhpo.history.subject import Subject
from skhpo.history.values import label
from skhpo.strategies.lattice import Lattice, Params

if TYPE_CHECKING:
    from skhpo._keras.cross_validation import KerasCrossValidation

_LIBRARIES = ("keras", "tensorflow", "scikeras")


def keras_subject(evaluator: KerasCrossValidation, lattice: Lattice) -> Subject:
    problem = evaluator.problem
    subject = problem_subject(problem)
    probe = Probe(evaluator.configure, lattice, problem.X, problem.y)
    if isinstance(last_step(problem.estimator)[1], Mended):
        model = {**subject.model, **describe_model(probe.base[1].model_)}
        subject = replace(subject, family="Keras", model=model)
    parts = keras_parts(evaluator.seed, evaluator._settings)
    parts["rows that are held out"] = evaluator.groups, evaluator.in_time_order
    built = functools.partial(_built, probe, problem.X, problem.y)
    # A wrapper tells a parameter that was set from one that merely has the same value.
    return replace(subject, parts=subject.parts | parts, built=built, defaults={})


def keras_parts(seed: int, settings: Settings) -> dict[str, Any]:
    """Give what every Keras score depends on."""
    return {
        "random_state": seed,
        "configuration of Keras": settings.in_effect(),
        "version of Keras": [library_of(name) for name in _LIBRARIES],
    }


def describe_model(model: keras.Model) -> dict[str, Any]:
    """Give the traits by which models are compared."""
    layers = [layer for layer in _leaves(model) if not isinstance(layer, keras.layers.InputLayer)]
    activations = (getattr(layer, "activation", None) for layer in layers)
    optimizer = getattr(model, "optimizer", None)
    rate = getattr(optimizer, "_learning_rate", None)
    is_fixed = isinstance(rate, keras.Variable)
    metrics = getattr(getattr(model, "_compile_metrics", None), "_user_metrics", None)
    traits = {
        "depth": len(layers),
        "layers": _counted(type(layer).__name__ for layer in layers),
        "activations": _counted(map(label, filter(None, activations))),
        "size": sum(math.prod(weight.shape) for weight in model.weights),
        "optimizer": type(optimizer).__name__,
        "learning_rate": float(f"{rate.numpy():.6g}") if is_fixed else None,  # type: ignore[union-attr]
        "schedule": None if is_fixed or rate is None else label(rate),
        "loss": _named(getattr(model, "loss", None)),
        "metrics": _named(metrics),
    }
    return {f"keras__{name}": value for name, value in traits.items()}


def _built(probe: Probe, X: Any, y: Any, params: Params) -> list[keras.Model]:
    """Build a candidate's models as each of its fits will, with their starting weights."""
    try:
        estimator = probe.configure(params)
        last = last_step(estimator)[1]
        wrappers = wrappers_in(estimator)
        return [(probe.build(params) if w is last else w.initialize(X, y)).model_ for w in wrappers]
    except Exception as error:
        raise Opaque(f"its model cannot be built in advance ({type(error).__name__})") from error


def _leaves(layer: keras.Layer) -> list[keras.Layer]:
    inner = layer.layers if isinstance(layer, keras.Model) else []
    return [leaf for each in inner for leaf in _leaves(each)] or [layer]


def _counted(names: Any) -> str:
    return ", ".join(f"{count} {name}" for name, count in sorted(Counter(names).items()))


def _named(given: Any) -> str:
    found = (item for item in keras.tree.flatten(given) if item is not None)
    return ", ".join(item if isinstance(item, str) else label(item) for item in found)
