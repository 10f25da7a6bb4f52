"""A copy of the metrics for TensorBoard."""

from pathlib import Path
from typing import Any

from bellflow.errors import missing_extra
from bellflow.io.metrics import Row


def writer_class() -> Any:
    try:
        from tensorboard.summary import Writer
    except ImportError as error:
        raise missing_extra("The setting tensorboard", "tensorboard") from error
    return Writer


class TensorBoardLog:
    def __init__(self, folder: Path, axis: str) -> None:
        """`axis` is the key of the metrics that the others are drawn against."""
        self._writer, self._axis = writer_class()(str(folder)), axis

    def add(self, row: Row) -> None:
        for name, value in row.items():
            self._writer.add_scalar(name, value, step=row[self._axis])
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
