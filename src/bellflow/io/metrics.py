"""metrics.jsonl: one JSON object a line."""

import json
from pathlib import Path
from typing import Any

from bellflow.errors import UsageError
from bellflow.io.files import writing

Row = dict[str, Any]


def recover_metrics(path: Path) -> list[Row]:
    """The rows so far. A last line that a crash cut short is removed, so that new rows start cleanly."""
    with writing(path), path.open("a+b") as file:
        file.seek(0)
        whole_lines = file.read().rpartition(b"\n")[0]
        file.truncate(len(whole_lines) + bool(whole_lines))
    try:
        return [json.loads(line) for line in whole_lines.splitlines() if line.strip()]
    except ValueError as error:
        raise UsageError(f"{path} is damaged: {error}. Move it away; learning does not need it.") from error


def append_metrics(path: Path, row: Row) -> None:
    with writing(path), path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(row) + "\n")
