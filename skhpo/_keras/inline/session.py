"""What a model remembers of its search."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from skhpo._keras.checkpoints import Checkpoints
from skhpo._keras.inline.factory import ModelFactory
from skhpo.engine.outcome import Outcome
from skhpo.fingerprint import readers


@dataclass(eq=False)
class Session:
    factory: ModelFactory
    conditions: dict[str, str]
    """Digests of what a resumed search must share with this one, under names fit for a message."""
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    seed: int | None = None
    """For the final model, if the user gave a `random_state`."""
    is_stale: bool = False
    """Whether the model was changed afterwards, so that the trials are not about it any more."""
    chosen: int | None = None
    has_weights: bool = False
    """Whether the chosen trial came with its checkpoint."""
    unsettled: Any = None
    """A copy of the model as it was written, once ending the search has changed the original."""
    steps_taken: int = 0
    """By the optimizer, when the trial was chosen."""
    undo: Callable[[], None] | None = None
    """Opens the choices again. Training or changing the model takes it away."""

    def note_change(self) -> None:
        self.is_stale, self.undo = True, None

    def __getstate__(self) -> dict[str, Any]:
        """A copy of a model that is real cannot be opened again, and needs no other weights."""
        spent = {} if self.chosen is None else {"checkpoints": Checkpoints()}
        return vars(self) | {"undo": None} | spent


def session_of(model: Any) -> Session | None:
    return vars(model).get("_search")


# A model carries these along, but they have no say in what it computes.
readers[Session] = readers[Outcome] = lambda unused: []
