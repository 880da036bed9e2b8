"""Build, train and score one candidate of an inline search."""

from __future__ import annotations

import functools
import math
import time
import traceback
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from skhpo._keras import epochs as stopping
from skhpo._keras import graphs, trainer, turns
from skhpo._keras.cross_validation import can_overlap
from skhpo._keras.description import describe_model, keras_parts
from skhpo._keras.inline import checkpoints
from skhpo._keras.inline.blame import BuildError
from skhpo._keras.inline.data import Data, Fold
from skhpo._keras.inline.maker import Maker
from skhpo._keras.inline.pacing import Pace, Pacer
from skhpo._keras.inline.scoring import Scorer, UnknownMetricError
from skhpo._keras.inline.settings import Settings
from skhpo._keras.rows import Rows
from skhpo._keras.task import task_of_model
from skhpo.engine.job import Evaluator, Job
from skhpo.fingerprint import Opaque
from skhpo.history.subject import Subject
from skhpo.pickling import deep_copy
from skhpo.strategies.lattice import Lattice, Params
from skhpo.trial import FoldResult, Metric

_LEAST_ROWS_TO_SCORE_AT_ONCE = 128


class Trials(Evaluator):
    costly_start = reports_progress = True

    def __init__(
        self,
        maker: Maker,
        data: Data,
        scorer: Scorer,
        settings: Settings,
        seed: int,
        base: keras.Model,
    ) -> None:
        self.n_folds = len(data.folds)
        self.keeps_weights, self.metric = False, Metric(scorer.name, scorer.sign)
        self._maker, self._data, self._scorer, self._seed = maker, data, scorer, seed
        self._callbacks, self._raises = settings.callbacks, settings.error_score == "raise"
        self._epochs, self._shuffle = settings.epochs, settings.shuffle
        self._other = dict(settings.other)
        if data.is_batched and settings.class_weight is not None:
            self._other["class_weight"] = settings.class_weight
        self._keras = turns.Settings.capture()
        self._traits, self._task = describe_model(base), task_of_model(base) or "other"
        if data.is_in_memory:
            n_bytes = data.given.bytes_per_row * len(data.given)
            self.threads = 2 if can_overlap(base, self._callbacks, n_bytes) else 1

    def evaluate(self, job: Job, fold: int) -> FoldResult:
        started = time.perf_counter()
        with turns.turn(functools.partial(job.check_time, self)):
            self._keras.adopt()
            try:
                with turns.seeded(self._seed):
                    return self._run(job, fold)
            except Exception as error:
                if self._raises or isinstance(error, UnknownMetricError):
                    error.add_note(f"The trial's parameters were {job.candidate.params}.")
                    raise
                is_clear = isinstance(error, BuildError | FloatingPointError)
                text = f"{type(error).__name__}: {error}" if is_clear else traceback.format_exc()
                return FoldResult(math.nan, time.perf_counter() - started, error=text)

    def conditions(self) -> dict[str, Any]:
        """Give all that a score depends on besides the model."""
        return {
            "data": self._data.folds,
            "epochs": self._epochs,
            "metric": self._scorer,
            "batch_size or learning_rate": self._maker.fixed,
            "callbacks": self._callbacks,
            "arguments of fit": (self._shuffle, sorted(self._other.items())),
            **keras_parts(self._seed, self._keras),
        }

    def subject(self, lattice: Lattice) -> Subject:
        in_memory = self._data.is_in_memory
        x, y = (*self._data.given.parts, None)[:2] if in_memory else (None, None)
        parts = self.conditions() | {"model": self._traits}
        return Subject(
            parts=parts if in_memory else parts | {"data": None},
            task=self._task,
            family="Keras",
            model=self._traits,
            X=keras.tree.flatten(x)[0],
            y=keras.tree.flatten(y)[0] if self._data.labels is None else self._data.labels,
            built=self._built,
            unsure=None if in_memory else "what a data set will yield cannot be read",
        )

    def close(self) -> None:
        graphs.release()

    def _built(self, params: Params) -> keras.Model:
        try:
            with turns.seeded(self._seed):
                return self._maker.for_trial(params)
        except Exception as error:
            raise Opaque(f"its model cannot be built ({type(error).__name__})") from error

    def _run(self, job: Job, number: int) -> FoldResult:
        started, fold, params = time.perf_counter(), self._data.folds[number], job.candidate.params
        model = self._maker.for_trial(params)
        size = self._maker.batch_size(params) or trainer.DEFAULT_BATCH_SIZE
        is_stateful = any(getattr(layer, "stateful", False) for layer in model._flatten_layers())
        usual_size = size if is_stateful else max(size, _LEAST_ROWS_TO_SCORE_AT_ONCE)
        scoring_size = self._other.get("validation_batch_size", usual_size)
        score = functools.partial(self._scorer, model, fold.scored, scoring_size)
        callbacks, n_epochs = stopping.schedule(deep_copy(self._callbacks), self._epochs)

        def glance(logs: dict[str, Any]) -> float:
            """Score the model, unless that has just been done for the callbacks."""
            key = f"val_{self._scorer.name}"
            is_usable = key in logs and self._scorer.agrees_with_log
            return self._scorer.sign * float(np.mean(logs[key])) if is_usable else score()

        pace: Any = job.pace
        pacers = [Pacer(pace, glance, n_epochs)] if isinstance(pace, Pace) else []
        regimen = trainer.Regimen(
            epochs=n_epochs,
            batch_size=size,
            shuffle_seed=self._seed if self._shuffle else None,
            callbacks=[*callbacks, *pacers],
            validation_data=fold.watched,
            validation_batch_size=scoring_size,
        )
        n_run = max(map(len, self._train(model, fold, regimen).values()), default=0)
        trained = time.perf_counter()
        curve = pacers[0].curve if pacers else {}
        if pacers and pacers[0].has_given_up:
            return FoldResult(
                curve[max(curve)], trained - started, epochs=n_run, progress=curve, cut=True
            )
        if math.isnan(result := score()):
            raise FloatingPointError(f"The validation {self._scorer.name} is NaN.")
        return FoldResult(
            result,
            trained - started,
            time.perf_counter() - trained,
            epochs=stopping.chosen_epochs(callbacks, n_run),
            progress=curve,
            artifact=checkpoints.capture(model) if self.keeps_weights and number == 0 else None,
        )

    def _train(self, model: keras.Model, fold: Fold, regimen: trainer.Regimen) -> Any:
        other = {k: v for k, v in self._other.items() if k != "validation_batch_size"}
        own = {
            name: other.pop(name) for name in ("initial_epoch", "validation_freq") & other.keys()
        }
        regimen = replace(regimen, other=other, **own)
        if isinstance(fold.train, Rows) and isinstance(fold.watched, Rows | None):
            return trainer.fit(model, fold.train, regimen)
        return trainer.fit_batches(model, fold.train, regimen)
