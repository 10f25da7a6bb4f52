"""metrics.jsonl: one JSON object a line."""

import json
from pathlib import Path
from typing import Any

from bellflow.errors import UsageError
from bellflow.io.files import writing

Row = dict[str, Any]


def read_metrics(path: Path) -> list[Row]:
    """The rows so far, without a last line that is unfinished."""
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    try:
        return [json.loads(line) for line in lines if line.strip()]
    except ValueError as error:
        raise UsageError(f"{path} is damaged: {error}. Move it away; learning does not need it.") from error


def drop_torn_line(path: Path) -> None:
    """Remove a last line that a crash cut short, so that new rows start cleanly."""
    with writing(path), path.open("a+b") as file:
        file.seek(0)
        file.truncate(file.read().rfind(b"\n") + 1)


def append_metrics(path: Path, row: Row) -> None:
    with writing(path), path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(row) + "\n")
