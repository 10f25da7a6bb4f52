"""Training's progress on stderr: a bar in a terminal, a line for each tenth elsewhere."""

from typing import Self

from rich import progress

from bellflow.io.metrics import Row
from bellflow.messages import console, notify


class ProgressBar:
    def __init__(self, counted: str, first: int, last: int, *, shown: bool) -> None:
        """`counted` is the key of the metrics that runs from `first` to `last`."""
        self._counted, self._first, self._total = counted, first, last - first
        self._prints_lines = shown and not console.is_terminal
        self._returns: dict[str, float] = {}
        self._tenths = 0
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}"),
            console=console,
            auto_refresh=False,  # a drawing thread would make a control loop jitter
            redirect_stdout=False,
            disable=not (shown and console.is_terminal),
        )
        self._task = self._bar.add_task("warming up" if counted == "steps" else "fitting", total=self._total)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()

    def show(self, row: Row) -> None:
        self._returns |= {
            name: row[name] for name in ("episode_return", "episode_steps", "eval_return") if name in row
        }
        done, counts_steps = row[self._counted] - self._first, self._counted == "steps"
        parts = [f"round {row['round']}" if row["round"] else "warming up"] * counts_steps
        parts += [f"{name.replace('_', ' ')} {value:.5g}" for name, value in self._returns.items()]
        self._bar.update(self._task, completed=done, description=", ".join(parts), refresh=True)
        tenths = 10 * done // self._total
        if self._prints_lines and (tenths > self._tenths or "eval_return" in row):
            self._tenths = tenths
            count = f"{done:,}/{self._total:,} {'steps' if counts_steps else 'rounds'}"
            notify(", ".join([count, f"{row['seconds']:.0f} s", *parts]))
