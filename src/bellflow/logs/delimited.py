"""CSV, TSV and other delimited text. Polars reads the blocks that are regular, and the csv module the others."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import polars as pl

from bellflow.errors import UsageError
from bellflow.io.columns import Columns
from bellflow.logs.cells import ROW, Table, is_value
from bellflow.logs.dataset import Dataset
from bellflow.logs.header import MAX_HEADER_LINE, NUMERIC_ROLES, find_header

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_HEAD_BYTES, _FIRST_BLOCK_BYTES, _BLOCK_BYTES = 2**20, 2**14, 2**22
_LINE = re.compile(rb"[^\r\n]*(\r\n?|\n)|[^\r\n]+")
_NUMBER = re.compile(r"\s*[+-]?[\d.,]+([eE][+-]?\d+)?\s*")


def read_delimited(path: Path, asked: Columns) -> Dataset:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        if b"\0" in head[:1024]:
            raise UsageError(
                f"{path} is not UTF-8 text, and its suffix names no other format. Save it as CSV UTF-8."
            )
        candidates = (
            ((separator, number, line), next(_split(line[0][: csv.field_size_limit()], separator), []))
            for number, line in enumerate(islice(_LINE.finditer(head), MAX_HEADER_LINE), 1)
            for separator in _SEPARATORS
            if separator != " " or not re.search(rb"[,;|]", line[0])
        )
        (separator, number, line), header = find_header(candidates, asked, str(path))
        table = Table(str(path), header, asked, comma_is_decimal=separator == ";")
        reader = _BlockReader(table, separator, line_end=b"\r" if line[1] == b"\r" else b"\n", row=number + 1)
        file.seek(line.end())
        reader.read(file)
    return table.dataset(f"{_SEPARATORS[separator]}, header in row {number}")


def _split(text: bytes, separator: str) -> Iterator[list[str]]:
    lines = io.StringIO(text.decode("utf-8-sig", "replace"), newline="")
    return csv.reader(
        map(str.lstrip, lines) if separator == " " else lines, delimiter=separator, skipinitialspace=True
    )


class _BlockReader:
    def __init__(self, table: Table, separator: str, line_end: bytes, row: int) -> None:
        self._table, self._separator, self._line_end, self._row = table, separator, line_end, row
        self._used = table.header.used()
        self._width = 1 + max(index for index, name in enumerate(table.header.names) if name)
        self._types: dict[str, pl.DataType] = {}
        """What Polars may take each column for, going by the first rows."""

    def read(self, file: BinaryIO) -> None:
        """The first and the last rows, where units, totals and torn lines stand, are read with care."""
        start, size = file.tell(), file.seek(0, io.SEEK_END)
        length = _FIRST_BLOCK_BYTES
        while start < size:
            file.seek(start)
            block = self._whole_rows(file.read(length), is_last=start + length >= size)
            if not block and length < _BLOCK_BYTES:
                length *= 4
                continue
            if not block:
                raise UsageError(f"{self._table.source}, row {self._row}: a row is over the limit of 4 MiB.")
            start += len(block)
            if start >= size or not self._types or not self._read_regular(block):
                self._read_irregular(block, is_last=start >= size)
            length = min(max(size - start - _FIRST_BLOCK_BYTES // 2, _FIRST_BLOCK_BYTES), _BLOCK_BYTES)

    def _whole_rows(self, block: bytes, *, is_last: bool) -> bytes:
        if is_last:
            return block
        end = shorter = block.rfind(self._line_end) + 1
        if b'"' in block:
            quotes = block.count(b'"', 0, end)
            for _ in range(100):  # a line break may stand inside quotes; so may a stray quote stand alone
                if quotes % 2 == 0:
                    return block[:shorter]
                previous = block.rfind(self._line_end, 0, max(shorter - 1, 0)) + 1
                quotes, shorter = quotes - block.count(b'"', previous, shorter), previous
                if not shorter:
                    break
        return block[:end]

    def _read_regular(self, block: bytes) -> bool:
        """False if the block has anything that needs a second look."""
        texts = dict.fromkeys(self._types, pl.String())
        for types in (self._types, texts):
            try:
                frame = pl.read_csv(
                    block,
                    has_header=False,
                    separator=self._separator,
                    eol_char=self._line_end.decode(),
                    schema=types,
                    encoding="utf8-lossy" if types is texts else "utf8",
                )
            except pl.exceptions.PolarsError:
                continue
            break
        else:
            return False
        if any(frame[name].null_count() < frame.height for name in frame.columns[self._width :]):
            return False
        numeric = frame.select(map(str, self._table.header.used(*NUMERIC_ROLES)))
        if types is texts or all(numeric.null_count().row(0)):
            no_digit = (
                ~pl.col(name).cast(pl.String).str.contains(r"^\W*\d").fill_null(False) for name in numeric.columns
            )
            if numeric.select(pl.all_horizontal(no_digit).any()).item():
                return False
        if b'"' in block and frame.height != block.count(self._line_end):
            return False
        if (
            types is not texts
            and numeric.head(100).select(pl.any_horizontal(pl.col(pl.Float64) % 1 != 0, False).any()).item()
        ):
            self._table.saw_points(self._row)
        self._table.add(frame.with_columns(pl.int_range(self._row, self._row + frame.height).alias(ROW)))
        self._row += frame.height
        return True

    def _read_irregular(self, block: bytes, *, is_last: bool) -> None:
        source, first = self._table.source, self._row
        try:
            rows = list(enumerate(_split(block, self._separator), first))
        except csv.Error as error:
            raise UsageError(f"{source}, after row {first}: {error}. Is a quote left open?") from error
        may_span_rows = b'"' in block
        for number, cells in rows:
            if may_span_rows and any(
                "\n" in cell and cell.count(self._separator) >= self._width - 1 for cell in cells
            ):
                raise UsageError(f"{source}, row {number}: a quote is left open, and swallows the rows after it.")
            if len(cells) > self._width and self._may_have_shifted(cells):
                raise UsageError(
                    f"{source}, row {number} has {len(cells)} cells, but the header has {self._width}. Put quotes "
                    f"round any cell that holds a {self._separator!r}."
                )
        if is_last and not block.endswith((b"\n", b"\r")) and len(rows[-1][1]) <= self._used[-1]:
            rows.pop()  # the writer stopped within this row, perhaps within a number
        self._table.add_rows(rows)
        self._row += len(rows)
        if rows and self._separator != " " and len(sample := rows[-1][1]) >= self._width:
            self._types = {str(index): self._type_of(index, cell) for index, cell in enumerate(sample)}

    def _may_have_shifted(self, cells: list[str]) -> bool:
        """Surplus cells are harmless if they are empty, or come from free text after all that is used."""
        if not any(map(str.strip, cells[self._width :])) or not any(map(_NUMBER.fullmatch, cells)):
            return False
        last = self._used[-1]
        is_text = re.search(r"[^\W\d]", cells[last + 1]) and not is_value(cells[last + 1])
        return last + 1 == self._width or last in self._table.header.used("episode", "time") or not is_text

    def _type_of(self, index: int, cell: str) -> pl.DataType:
        if index not in self._used:
            return pl.String()
        if cell.lower() in ("true", "false"):
            return pl.Boolean()
        if index in self._table.header.used("episode"):
            return pl.Int64() if cell.isdecimal() else pl.String()
        return pl.Float64() if _NUMBER.fullmatch(cell) and "," not in cell and cell.count(".") < 2 else pl.String()
