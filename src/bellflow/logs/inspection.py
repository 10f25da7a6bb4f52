"""What a log holds, and how it was read."""

from dataclasses import dataclass
from typing import Self

from bellflow.logs.dataset import Dataset


@dataclass(frozen=True)
class Inspection:
    episodes: int
    transitions: int
    """The rows whose next observation is known."""
    rows: int
    observation_size: int
    action_size: int
    mean_return: float | None
    shortest_episode: int
    longest_episode: int
    observation_ranges: dict[str, tuple[float, float]]
    action_ranges: dict[str, tuple[float, float]]
    sources: list[str]
    cuts: dict[str, int]
    """Why episodes end."""
    left_out: dict[str, int]

    @classmethod
    def of(cls, log: Dataset) -> Self:
        ranges = [
            {
                names[index] if names else f"{stem}_{index}": (float(low), float(high))
                for index, (low, high) in enumerate(zip(table.min(0), table.max(0), strict=True))
            }
            for stem, names, table in (
                ("obs", log.columns.state, log.observations),
                ("action", log.columns.action, log.actions),
            )
        ]
        return cls(
            episodes=len(log.lengths),
            transitions=log.transitions,
            rows=len(log),
            observation_size=log.observations.shape[1],
            action_size=log.actions.shape[1],
            mean_return=log.mean_return,
            shortest_episode=int(log.lengths.min()),
            longest_episode=int(log.lengths.max()),
            observation_ranges=ranges[0],
            action_ranges=ranges[1],
            sources=list(log.sources),
            cuts=dict(log.cuts),
            left_out=dict(log.left_out),
        )

    @property
    def headline(self) -> str:
        lengths = " to ".join(f"{length:,}" for length in sorted({self.shortest_episode, self.longest_episode}))
        episodes = f"{self.episodes:,} episode{'s' * (self.episodes != 1)}"
        return f"{self.transitions:,} transitions in {episodes} of {lengths} rows."

    def __str__(self) -> str:
        lines = [
            self.headline,
            "No rewards." if self.mean_return is None else f"Mean return {self.mean_return:.6g}.",
            *(f"Read {source}" for source in self.sources),
        ]
        for title, counts in (("Why episodes end:", self.cuts), ("Left out:", self.left_out)):
            lines += [title] * bool(counts) + [f"{count:>10,}  {reason}" for reason, count in counts.items()]
        for title, ranges in (("Observations:", self.observation_ranges), ("Actions:", self.action_ranges)):
            lines.append(title)
            for name, (low, high) in ranges.items():
                lines.append(f"  {name!r}: " + (f"always {low:.6g}" if low == high else f"{low:.6g} to {high:.6g}"))
        return "\n".join(lines)
