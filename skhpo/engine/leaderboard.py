"""The table of a search's trials, as a terminal and a notebook show it."""

from __future__ import annotations

import html
import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from skhpo.trial import Trial

_LONGEST_CELL = 60


class Leaderboard(pd.DataFrame):
    """A dataframe that prints its ``note`` column below it, where pandas would cut it short."""

    @classmethod
    def of(
        cls, trials: Sequence[Trial], head: Mapping[str, Any], tail: Mapping[str, Any]
    ) -> Leaderboard:
        """Put a column for each variable of `trials` between the `head` and `tail` columns."""
        taken = {*head, *tail, "note"}
        params = {
            f"param_{name}" if name in taken else name: _column(name, trials)
            for name in dict.fromkeys(name for trial in trials for name in trial.params)
        }
        table: Leaderboard = cls({**head, **params, **tail})
        table.index = pd.RangeIndex(1, len(table) + 1, name="rank")
        return table

    @property
    def _constructor(self) -> type[Leaderboard]:
        return Leaderboard

    def __repr__(self) -> str:
        table, notes = self._apart()
        # In a terminal pandas would leave out the middle columns, which are the variables.
        with pd.option_context("display.max_columns", pd.get_option("display.max_columns") or None):
            return "\n".join([repr(table), *notes])

    def _repr_html_(self) -> str | None:
        table, notes = self._apart()
        page = table._repr_html_()
        return page and page + _as_list(notes)

    def brief_html(self) -> str:
        """Show every row, with short numbers and blanks for inactive variables."""
        table, notes = self._apart()
        cells = table.astype(object).map(_brief)
        if "refitted" in table:
            cells["refitted"] = ["✓" if flag is True else "" for flag in table["refitted"].tolist()]
        body = cells.reset_index().to_html(escape=True, border=0, index=False)
        return f'<div style="overflow-x: auto">{body}</div>{_as_list(notes)}'

    def _apart(self) -> tuple[pd.DataFrame, list[str]]:
        table = pd.DataFrame(self)
        if list(table.columns).count("note") != 1 or table.index.name != "rank":
            return table, []
        texts = ((rank, text) for rank, text in table["note"].items() if isinstance(text, str))
        notes = [
            f"Rank {rank}: {note}" for rank, text in texts for note in text.split("; ") if note
        ]
        return table.drop(columns="note"), notes


def _column(name: str, trials: Sequence[Trial]) -> pd.Series:
    """Keep each value as it is: pandas would turn `None` into NaN and 1 into 1.0."""
    values = [trial.params.get(name, math.nan) for trial in trials]
    return pd.Series(values, dtype=None if len(set(map(type, values))) == 1 else object)


def _brief(value: object) -> str:
    if isinstance(value, float):
        number = f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
        return "" if math.isnan(value) else number
    text = " ".join(str(value).split())
    return text if len(text) <= _LONGEST_CELL else text[: _LONGEST_CELL - 1] + "…"


def _as_list(notes: Sequence[str]) -> str:
    items = "".join(f"<li>{html.escape(note)}</li>" for note in notes)
    return items and f"<ul>{items}</ul>"
