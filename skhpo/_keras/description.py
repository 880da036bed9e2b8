"""Describe a Keras search to the history: its model's traits, and what identifies it."""

from __future__ import annotations

import functools
import math
from collections import Counter
from dataclasses import replace
from typing import Any

import keras

from skhpo._keras.backends.keras_internals import compile_arguments, rate_of
from skhpo._keras.conversion import wrappers_in
from skhpo._keras.planning import KerasPlan
from skhpo._keras.problem import KerasProblem, comes_in_batches
from skhpo._keras.rows import unbundled
from skhpo._sklearn.subjects import problem_subject
from skhpo.fingerprint import Opaque
from skhpo.fingerprint.libraries import library_of
from skhpo.history.subject import Subject
from skhpo.history.values import label
from skhpo.nesting import Nesting
from skhpo.strategies.lattice import Params


def keras_subject(plan: KerasPlan, problem: KerasProblem) -> Subject:
    is_batched = comes_in_batches(problem.X) or comes_in_batches(problem.validation)
    X, y = (None, None) if is_batched else (unbundled(problem.X), unbundled(problem.y))
    subject = problem_subject(replace(problem, X=X, y=y))
    if plan.is_ours:
        model = {**subject.model, **describe_model(plan.wrapper.model_)}
        subject = replace(subject, family="Keras", model=model)
    if isinstance(X, dict | list | tuple) and X is not problem.X:
        subject.X = dict(enumerate(keras.tree.flatten(X)))
    if y is not problem.y:
        subject.y = plan.labels()
    parts = {
        "random_state": plan.seed,
        "configuration of Keras": plan.config.in_effect(),
        "version of Keras": list(map(library_of, ("keras", "scikeras", keras.backend.backend()))),
        "rows that are held out": (problem.groups, None if is_batched else problem.validation),
        "callbacks": problem.fit_spaces.open.get("callbacks"),
    }
    return replace(
        subject,
        parts=subject.parts | parts,
        built=functools.partial(_built, plan),
        defaults={},  # a wrapper tells a parameter that was set from one with the same value
        is_unseeded=any(
            k.endswith("random_state") and v is None
            for k, v in plan.configure({}).get_params().items()
        ),
        unsure="what a data set will yield cannot be read" if is_batched else None,
    )


def describe_model(model: keras.Model) -> dict[str, Any]:
    """Give the traits by which models are compared."""
    layers = [layer for layer in _leaves(model) if not isinstance(layer, keras.layers.InputLayer)]
    activations = (getattr(layer, "activation", None) for layer in layers)
    optimizer = getattr(model, "optimizer", None)
    rate = rate_of(optimizer)
    is_fixed = isinstance(rate, keras.Variable)
    metrics = compile_arguments(model)["metrics"]
    traits = {
        "depth": len(layers),
        "layers": _counted(type(layer).__name__ for layer in layers),
        "activations": _counted(map(label, filter(None, activations))),
        "size": sum(math.prod(weight.shape) for weight in model.weights),
        "optimizer": type(optimizer).__name__,
        "learning_rate": float(f"{rate.numpy():.6g}") if is_fixed else None,
        "schedule": None if is_fixed or rate is None else label(rate),
        "loss": _named(getattr(model, "loss", None)),
        "metrics": _named(metrics),
    }
    return {f"keras__{name}": value for name, value in traits.items()}


def _built(plan: KerasPlan, params: Params) -> list[keras.Model]:
    """Build a candidate's models as each of its fits will, with their starting weights."""
    try:
        estimator = plan.configure(params)
        last, data = Nesting.of(estimator).model, plan.data(estimator)
        built = (
            plan.probe.build(params) if w is last else w.initialize(*data)
            for w in wrappers_in(estimator)
        )
        return [wrapper.model_ for wrapper in built]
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
