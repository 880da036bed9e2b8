"""Spaces in the arguments of `fit`: in callbacks, and in a function that makes a data set."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from skhpo._keras.inline.deferred import Deferred, OpenChoicesError, Plan, is_open
from skhpo._keras.inline.resolution import resolve
from skhpo._keras.inline.variables import Variable, Variables
from skhpo.strategies.axis import make_axis
from skhpo.strategies.lattice import Params


class FitSpaces:
    """A space that the model uses too is one variable, under the model's name for it."""

    def __init__(self, arguments: dict[str, Any], of_model: Sequence[Variable] = ()) -> None:
        self.open = {name: value for name, value in arguments.items() if is_open(value)}
        self._of_model = list(of_model)
        shared = {id(variable.space) for variable in of_model}
        self.own = [v for v in Variables(_holder(self.open)).all if id(v.space) not in shared]

    def space(self) -> dict[str, Any]:
        return {variable.name: variable.searched for variable in self.own}

    def resolve(self, value: Any, params: Params) -> Any:
        """Give `value` as it is for `params`. A variable that they lack takes its first value."""
        variables = {id(variable.space): variable for variable in (*self._of_model, *self.own)}

        def choose(space: Any) -> Any:
            if (variable := variables.get(id(space))) is None:
                raise OpenChoicesError(f"{space!r} was not searched. Use the same space object.")
            first = make_axis(variable.name, variable.searched, 0).values[0]
            return variable.value({variable.name: first} | params)

        return resolve(_holder({"value": value}), choose)["value"] if is_open(value) else value


def _holder(values: dict[str, Any]) -> Deferred:
    return Deferred(Plan(dict, (), values))
