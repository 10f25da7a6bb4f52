"""Tables whose cells have types: Parquet, spreadsheets and data frames."""

import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bellflow.errors import UsageError
from bellflow.io.columns import Columns
from bellflow.logs.cells import ROW, Table
from bellflow.logs.dataset import Dataset, require_within_limit
from bellflow.logs.header import MAX_HEADER_LINE, Header, find_header

_ROWS_AT_ONCE = 50_000
_MAX_SHEET_BYTES = 2**31
_MAX_SHEET_CELLS = 100_000_000


def read_parquet(path: Path, asked: Columns) -> Dataset:
    frame = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    _, header = find_header([(0, frame.collect_schema().names())], asked, str(path))
    require_within_limit(frame.select(pl.len()).collect().item() * len(header.used()), path)
    used = frame.select(pl.nth(index).alias(str(index)) for index in header.used())
    return _from_typed(used.collect(), header, asked, str(path), "Parquet")


def read_frame(frame: Any, asked: Columns, source: str) -> Dataset:
    """A Polars or pandas data frame, or a mapping from names to columns."""
    names = list(frame if isinstance(frame, Mapping) else frame.columns)
    _, header = find_header([(0, names)], asked, source)
    used = {str(index): _series(frame[names[index]]) for index in header.used()}
    if len({len(column) for column in used.values()}) > 1:
        raise UsageError(f"The columns of {source} differ in length.")
    return _from_typed(pl.DataFrame(used), header, asked, source, "table")


def read_workbook(path: Path, asked: Columns) -> list[Dataset]:
    """Each sheet that has the columns."""
    from python_calamine import CalamineWorkbook

    _require_modest(path)
    found, problems = [], []
    with CalamineWorkbook.from_path(path) as book:
        for name in book.sheet_names:
            sheet, source = book.get_sheet_by_name(name, load_merged_cells=False), f"{path}, sheet {name!r}"
            rows: Iterator[tuple[int, Any]] = enumerate(sheet.to_python(skip_empty_area=False), 1)
            try:
                number, header = find_header(islice(rows, MAX_HEADER_LINE), asked, source)
            except UsageError as problem:
                problems.append((sheet.height, problem))
                continue
            table = Table(source, header, asked)
            while block := list(islice(rows, _ROWS_AT_ONCE)):
                table.add_rows(block)
            found.append(table.dataset(f"header in row {number}"))
    if not found:
        raise max(problems, key=lambda pair: pair[0])[1]
    return found


def _from_typed(used: pl.DataFrame, header: Header, asked: Columns, source: str, layout: str) -> Dataset:
    table = Table(source, header, asked)
    table.add(used.with_row_index(ROW, offset=1))
    del used
    return table.dataset(layout)


def _series(column: Any) -> pl.Series:
    if isinstance(column, pl.Series):
        return column
    values = np.asarray(column)
    if values.dtype.kind in "mM":
        with suppress(OverflowError):
            return pl.Series(values.astype(f"{values.dtype.kind}8[ns]"))
    return pl.Series(values.astype(str) if values.dtype.kind == "O" else values)


def _require_modest(path: Path) -> None:
    """A small file can unpack to a huge one, and the reader holds every cell up to the farthest one in use."""
    with zipfile.ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > _MAX_SHEET_BYTES:
            raise UsageError(f"{path} unpacks to over the limit of 2 GiB. Save it as CSV.")
        for name in archive.namelist():
            with archive.open(name) as part:
                extent = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', part.read(4096))
            if extent:
                columns = sum((letter - 64) * 26**power for power, letter in enumerate(reversed(extent[1])))
                if columns * int(extent[2]) > _MAX_SHEET_CELLS:
                    raise UsageError(
                        f"A sheet of {path} reaches cell {(extent[1] + extent[2]).decode()}, over the limit of "
                        f"{_MAX_SHEET_CELLS:,} cells. Delete the stray cells, or save it as CSV."
                    )
