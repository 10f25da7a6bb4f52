"""Where a table's time column, of numbers or dates, shows that rows were not one step apart."""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from bellflow.errors import UsageError
from bellflow.logs.episodes import Rows
from bellflow.types import Array

_TOLERANCE = 0.5
"""A step may differ from the usual one by this share. One lost sample differs by 1."""
_DATES = "%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"
_NAMED_MONTHS = "%d %B %Y", "%d-%b-%Y", "%B %d, %Y", "%B %d %Y"
_CLOCKS = "%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"
_FORMATS = [f"{date} {clock}{zone}" for date in _DATES + _NAMED_MONTHS for clock in _CLOCKS for zone in ("", "%#z")]
_FORMATS += _DATES + _NAMED_MONTHS


def time_jumps(column: pl.Series, rows: Rows, cell: Callable[[int], str]) -> Array:
    """`cell` describes the time cell of a row, for messages."""
    readings = list(_readings(column, rows.source, cell))
    jumps = [_jumps(times, rows) for times in readings]
    for other in jumps[1:]:
        if len(differing := np.flatnonzero(other != jumps[0])):
            raise UsageError(
                f"{rows.source}, {cell(int(differing[0]))}: the day or the month may come first, and that decides "
                "whether time jumps here. Save the dates as 2024-01-31."
            )
    steps = np.diff(readings[0])
    if np.count_nonzero(steps < 0) > len(steps) / 2 and np.count_nonzero(steps > 0) < len(steps) / 10:
        raise UsageError(
            f"{rows.source}, {cell(1 + int(np.argmax(steps < 0)))}: time runs backwards. Sort oldest first."
        )
    return jumps[0]


def _jumps(times: Array, rows: Rows) -> Array:
    steps = np.diff(times)
    within = steps if rows.new_episode is None else steps[~rows.new_episode[1:]]
    if not (within > 0).any():
        return np.append(False, steps != 0)
    usual = np.quantile(within[within > 0], 0.5, method="lower")
    # A clock coarser than the steps stands still between its ticks.
    shortest = 0 if np.count_nonzero(within == 0) > len(within) / 4 else (1 - _TOLERANCE) * usual
    return np.append(False, ~((shortest <= steps) & (steps <= (1 + _TOLERANCE) * usual)))


def _readings(column: pl.Series, source: str, cell: Callable[[int], str]) -> Iterator[Array]:
    """The times under each format that fits them all, with NaN in the gaps."""
    if column.dtype != pl.String:
        yield _from_first(column)
        return
    text = column.str.strip_chars().replace("", None).str.replace(r"(\d),(\d)", "${1}.${2}")
    text = text.str.replace(r"(\d)T(\d)", "${1} ${2}").str.replace(r"\s*(Z|UTC)$", "+00:00")
    text = pl.select(pl.when(text.str.contains(r"\d")).then(text)).to_series()
    fits, first_failure = False, 0
    for parse in _parsers(text):
        if parse(text.drop_nulls().head(1)).null_count():
            continue
        parsed = parse(text)
        if len(failures := (parsed.is_null() & text.is_not_null()).arg_true()):
            first_failure = max(first_failure, failures[0])
        else:
            fits = True
            yield _from_first(parsed)
    if not fits:
        raise UsageError(
            f"{source}, {cell(first_failure)}: this is not a number, or a date spelt like the others. "
            "Save times as seconds, or as 2024-01-31 13:45:00."
        )


def _parsers(text: pl.Series) -> Iterator[Callable[[pl.Series], pl.Series]]:
    yield lambda text: text.cast(pl.Float64, strict=False)
    # To the parser, 01/02/24 could also be in the year 1.
    year_first = bool(text.drop_nulls().head(1).str.contains(r"^\d{4}").any())
    short_year = not text.drop_nulls().head(1).str.contains(r"^[^:]*\d{4}").any()
    for clock in _CLOCKS:
        yield lambda text, clock=clock: text.str.to_time(clock, strict=False)  # type: ignore[misc]
    for form in _FORMATS:
        if form.startswith("%Y") == year_first:
            form = form.replace("%Y", "%y") if short_year else form
            yield lambda text, form=form: text.str.to_datetime(form, strict=False, cache=False)  # type: ignore[misc]


def _from_first(times: pl.Series) -> Array:
    """Subtracting in whole ticks keeps nanosecond stamps exact."""
    ticks = times.to_physical()
    if ticks.dtype.is_integer():
        ticks = ticks.cast(pl.Int64) - (ticks.drop_nulls().first() or 0)
    return ticks.cast(pl.Float64).to_numpy()
