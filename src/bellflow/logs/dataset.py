"""The one type that every log becomes."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bellflow.errors import UsageError
from bellflow.io.columns import Columns, fold
from bellflow.types import Array

MAX_NUMBERS = 500_000_000
"""In one log: 4 GB of float64."""

ROW_FIELDS = "observations", "actions", "rewards"
EPISODE_FIELDS = "lengths", "first_steps", "final_observations", "terminated", "truncated", "unsafe"


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Rows of flat float64 observations and actions, in episodes. Within one, each row leads to the next."""

    observations: Array
    actions: Array
    rewards: Array | None
    """NaN where one is unknown; None if the log has none."""

    lengths: Array
    """This and the next five have an entry for each episode."""
    first_steps: Array
    """0, unless the episode is what remains of one after a gap."""
    final_observations: Array
    """Where the last row led; NaN if the log does not say."""
    terminated: Array
    truncated: Array
    unsafe: Array

    columns: Columns = field(default_factory=Columns)
    """What a table called these, if it did not use the default names."""
    spaces: tuple[Any, Any] | None = None
    """The observation and action space, if the format declares them."""
    sources: tuple[str, ...] = ()
    """Each file, and how it was read."""
    cuts: Counter[str] = field(default_factory=Counter)
    """Why episodes end, and how many do for each reason."""
    left_out: Counter[str] = field(default_factory=Counter)

    def __len__(self) -> int:
        return len(self.observations)

    def __repr__(self) -> str:
        return f"Dataset({self.transitions:,} transitions in {len(self.lengths):,} episodes)"

    @property
    def transitions(self) -> int:
        """The rows whose next observation is known."""
        return len(self) - int(np.isnan(self.final_observations[:, 0]).sum())

    @property
    def last_rows(self) -> Array:
        return self.lengths.cumsum() - 1

    @cached_property
    def next_observations(self) -> Array:
        """NaN where unknown."""
        following = np.roll(self.observations, -1, axis=0)
        following[self.last_rows] = self.final_observations
        return following

    @property
    def steps(self) -> Array:
        """Each row's place in its episode."""
        return np.arange(len(self)) + np.repeat(self.first_steps + self.lengths - 1 - self.last_rows, self.lengths)

    def on_last_rows(self, flags: Array) -> Array:
        """A flag for each episode, as one for each row."""
        rows = np.zeros(len(self), bool)
        rows[self.last_rows] = flags
        return rows

    @property
    def mean_return(self) -> float | None:
        """Of the known rewards. The parts of an episode that a gap cut count as one."""
        if self.rewards is None:
            return None
        return float(np.nansum(self.rewards) / (np.count_nonzero(self.first_steps == 0) or 1))

    def in_order_of(self, columns: Columns, sizes: tuple[int, int], owner: str) -> Dataset:
        """This log with its columns arranged like `owner`'s. It is refused if they are other quantities."""
        own = self.observations.shape[1], self.actions.shape[1]
        if own != sizes:
            raise UsageError(
                f"{self.sources[0]} has {own[0]} observation and {own[1]} action columns, but {owner} has "
                f"{sizes[0]} and {sizes[1]}."
            )
        orders = []
        for have, want in ((self.columns.state, columns.state), (self.columns.action, columns.action)):
            if have and want and sorted(map(fold, have)) != sorted(map(fold, want)):
                raise UsageError(f"{self.sources[0]} was read with the columns {have}, but {owner} has {want}.")
            keys = list(map(str if set(have) == set(want) else fold, (*have, *want)))
            orders.append([keys.index(key) for key in keys[len(have) :]] if have and want else slice(None))
        return replace(
            self,
            observations=self.observations[:, orders[0]],
            final_observations=self.final_observations[:, orders[0]],
            actions=self.actions[:, orders[1]],
        )


def require_within_limit(numbers: int, source: object) -> None:
    if numbers > MAX_NUMBERS:
        raise UsageError(f"{source} is over the limit of {MAX_NUMBERS:,} numbers in a log. Use a part of it.")


def concatenate(parts: list[Dataset]) -> Dataset:
    first = next((part for part in parts if part.columns.state or part.columns.action), parts[0])
    if len(parts) == 1:
        return first
    sizes = first.observations.shape[1], first.actions.shape[1]
    parts = [part.in_order_of(first.columns, sizes, first.sources[0]) for part in parts]
    fields = [*ROW_FIELDS, *EPISODE_FIELDS]
    if all(part.rewards is None for part in parts):
        fields.remove("rewards")
    else:
        parts = [replace(p, rewards=np.full(len(p), np.nan)) if p.rewards is None else p for p in parts]
    joined: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in fields}
    return replace(
        first,
        **joined,
        spaces=first.spaces if all(part.spaces == first.spaces for part in parts) else None,
        sources=tuple(dict.fromkeys(source for part in parts for source in part.sources)),
        cuts=sum((part.cuts for part in parts), Counter()),
        left_out=sum((part.left_out for part in parts), Counter()),
    )
