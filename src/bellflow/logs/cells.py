"""From a table's cells, typed or text, to the rows of a log."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl

from bellflow.errors import UsageError
from bellflow.io.columns import Columns
from bellflow.logs.clock import time_jumps
from bellflow.logs.dataset import Dataset, require_within_limit
from bellflow.logs.episodes import Rows, cut_episodes
from bellflow.logs.header import FLAG_ROLES, NUMERIC_ROLES, Header
from bellflow.types import Array

ROW = "row"
"""A frame's column of row numbers in the file. The table's own columns are named by their place."""

_MISSING = r"(?i)^(|na|n/a|<na>|nat|null|none|-+|\?|#[a-z/0]+[!?]?)$"
_FLAGS = dict.fromkeys(["true", "t", "yes", "y"], "1") | dict.fromkeys(["false", "f", "no", "n"], "0")
_COMMA_NUMBER = r"^[+-]?\d*,\d+([eE][+-]?\d+)?$"
_MAYBE_THOUSANDS = r"^[+-]?[1-9]\d{0,2},\d{3}$"
_SUMMARY = re.compile(r"\s*(grand )?(totals?|sum|average|mean)\s*:?\s*", re.IGNORECASE)


def is_value(cell: str) -> bool:
    """Whether a cell could stand in a column of numbers or flags."""
    text = cell.strip().lower()
    return bool(
        text in _FLAGS or re.search(_MISSING, text) or re.fullmatch(r"[+-]?([\d.,]+(e[+-]?\d+)?|nan|inf)", text)
    )


class Table:
    """Gathers a table block by block, keeping only numbers, so that its text is never all in memory."""

    def __init__(self, source: str, header: Header, asked: Columns, *, comma_is_decimal: bool = False) -> None:
        self.source, self.header = source, header
        self._asked, self._comma_is_decimal = asked, comma_is_decimal
        self._frames: list[pl.DataFrame] = []
        self._left_out: Counter[str] = Counter()
        self._first_with: dict[str, str] = {}
        """The first cell with each decimal mark."""

    def add_rows(self, rows: Iterable[tuple[int, Sequence[object]]]) -> None:
        """Numbered rows of cells, of any length."""
        used, numeric, kept = self.header.used(), self.header.used(*NUMERIC_ROLES), []
        for number, cells in rows:
            texts = [str(cells[index]) if index < len(cells) else "" for index in used]
            if not any(map(str.strip, texts)) and not any(str(cell).strip() for cell in cells):
                self._left_out["empty rows"] += 1
            elif _SUMMARY.fullmatch(str(cells[0])):
                self._left_out["rows of totals"] += 1
            else:
                kept.append((number, *texts))
        if kept:
            schema = {ROW: pl.Int64, **dict.fromkeys(map(str, used), pl.String)}
            frame = pl.DataFrame(kept, schema, orient="row")
            # Units, a comment or a repeated header: no data, but the rows round it may not be neighbours.
            is_text = pl.all_horizontal(~pl.col(str(index)).str.contains(r"^\W*\d") for index in numeric)
            blanked = [pl.when(~is_text).then(pl.col(str(index))) for index in self.header.used(*NUMERIC_ROLES)]
            blanked += [
                pl.when(~is_text | pl.col(name).str.strip_chars().str.contains(r"(?i)^(true|1)$")).then(
                    pl.col(name)
                )
                for name in map(str, set(self.header.used(*FLAG_ROLES)) - set(numeric))
            ]
            blanked += [
                pl.when(~is_text | pl.col(name).str.contains(r"^\W*\d")).then(pl.col(name))
                for name in map(str, set(self.header.used("time")) - set(numeric))
            ]
            self.add(frame.with_columns(blanked))

    def add(self, frame: pl.DataFrame) -> None:
        """A block that holds `ROW` and the used columns."""
        places = self.header.used(*NUMERIC_ROLES, *FLAG_ROLES)
        frame = frame.select(ROW, *map(str, self.header.used()))
        # One block of text would turn all the other blocks' numbers to text.
        for role, kind in (("time", pl.Float64), ("episode", pl.Int64)):
            for name in map(str, set(self.header.used(role)) - set(places)):
                if frame[name].dtype == pl.String:
                    with suppress(pl.exceptions.InvalidOperationError):
                        frame = frame.with_columns(frame[name].replace("", None).cast(kind))
        self._frames.append(frame.with_columns(self._numbers(frame, index) for index in places))
        require_within_limit(sum(frame.height for frame in self._frames) * (frame.width - 1), self.source)

    def saw_points(self, row: int) -> None:
        self._note_mark("point", f"row {row} or soon after")

    def dataset(self, layout: str) -> Dataset:
        if not any(frame.height for frame in self._frames):
            raise UsageError(f"{self.source} has a header but no rows of data.")
        if "comma" in self._first_with and not self._comma_is_decimal:
            raise UsageError(
                f"{self.source}, {self._first_with['comma']}: the comma may mark decimals or thousands. "
                "Save the numbers with decimal points and no grouping."
            )
        frame = pl.concat(self._frames, how="vertical_relaxed")
        self._frames.clear()
        roles = {role: [frame[str(index)] for index in at] for role, at in self.header.roles.items()}
        marks = ", decimal commas" * ("comma" in self._first_with)
        rows = Rows(
            source=self.source,
            observations=_matrix(roles["state"]),
            actions=_matrix(roles["action"]),
            rewards=roles["reward"][0].to_numpy() if "reward" in roles else None,
            next_observations=_matrix(roles["next_state"]) if "next_state" in roles else None,
            left_out=self._left_out,
            **{role: self._flags(frame, role) for role in FLAG_ROLES if role in roles},
        )
        if "episode" in roles:
            rows.new_episode = _label_changes(roles["episode"][0])
        if "time" in roles:
            place = self.header.roles["time"][0]
            rows.time_jump = time_jumps(roles["time"][0], rows, lambda index: self._cell(frame, place, index))
        return replace(
            cut_episodes(rows),
            columns=self.header.named(self._asked),
            sources=(f"{self.source} ({layout}{marks}; {self.header.describe()})",),
        )

    def _numbers(self, frame: pl.DataFrame, place: int) -> pl.Series:
        column = frame[str(place)]
        if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
            return column.cast(pl.Float64)
        if column.dtype.base_type() not in (pl.String, pl.Categorical, pl.Enum):
            raise UsageError(
                f"{self.source}: the column {self.header.names[place]!r} holds {column.dtype}, not numbers."
            )
        text = column.cast(pl.String).str.strip_chars().str.replace("\N{MINUS SIGN}", "-", literal=True)
        for mark, found in (
            ("point", text.str.contains(r"^[+-]?\d*\.\d")),
            ("comma", text.str.contains(_COMMA_NUMBER)),
        ):
            if found.any():
                self._note_mark(mark, self._cell(frame, place, found.arg_true()[0]))
                self._comma_is_decimal |= mark == "comma" and bool(
                    (found & ~text.str.contains(_MAYBE_THOUSANDS)).any()
                )
        numbers = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        if numbers.null_count() > text.null_count():
            numbers = numbers.fill_null(
                text.str.to_lowercase().replace_strict(_FLAGS, default=None).cast(pl.Float64)
            )
            if (bad := numbers.is_null() & ~text.str.contains(_MISSING)).any():
                raise UsageError(
                    f"{self.source}, {self._cell(frame, place, bad.arg_true()[0])}: this is not a plain number. "
                    "Correct it, or leave the cell empty to mark a gap."
                )
        return numbers

    def _note_mark(self, mark: str, cell: str) -> None:
        self._first_with.setdefault(mark, cell)
        if len(self._first_with) > 1:
            raise UsageError(
                f"{self.source} has a comma in a number at {self._first_with['comma']}, and a point at "
                f"{self._first_with['point']}. Save the numbers with one decimal mark and no grouping."
            )

    def _flags(self, frame: pl.DataFrame, role: str) -> Array:
        (place,) = self.header.roles[role]
        values = frame[str(place)].fill_nan(0).fill_null(0).to_numpy()
        if len(bad := np.flatnonzero((values != 0) & (values != 1))):
            raise UsageError(
                f"{self.source}, {self._cell(frame, place, int(bad[0]))}: a flag is true, false, 1 or 0."
            )
        return values == 1

    def _cell(self, frame: pl.DataFrame, place: int, index: int) -> str:
        value = str(frame[str(place)][int(index)])[:60]
        return f"row {frame[ROW][int(index)]}, column {self.header.names[place]!r} ({value!r})"


def _matrix(columns: list[pl.Series]) -> Array:
    """Column by column, which is several times faster to fill than row by row."""
    matrix = np.empty((len(columns[0]), len(columns)), order="F")
    for index, column in enumerate(columns):
        np.concatenate([chunk.to_numpy() for chunk in column.get_chunks()], out=matrix[:, index])
    return matrix


def _label_changes(labels: pl.Series) -> Array:
    """An empty label repeats the one above, as in a spreadsheet."""
    found = labels.ne_missing(labels.shift()).to_numpy(writable=True)
    runs = labels.filter(found)  # far fewer to tidy
    if runs.dtype == pl.String:
        runs = runs.str.strip_chars().str.replace(r"^(\d+)[.,]0*$", "${1}").replace("", None)
    elif runs.dtype.is_float():
        runs = runs.fill_nan(None)
    runs = runs.forward_fill().backward_fill()
    found[found.copy()] = runs.ne_missing(runs.shift()).to_numpy()
    return found
