"""A sweep's table and plot."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bellflow.io.files import write_atomically, writing
from bellflow.sweeping.plan import Trial
from bellflow.types import Array

TABLE, PLOT = "sweep.json", "sweep.png"
_RESAMPLES = 2_000
_MOST_PLOTTED = 100


@dataclass(frozen=True)
class Case:
    """One environment and choice of settings, over its finished seeds."""

    env: str
    settings: dict[str, Any]
    label: str
    runs: list[str]
    seeds: list[int]
    returns: list[float]
    iqm: float
    low: float | None
    high: float | None
    """A 95% percentile bootstrap over the seeds; None for one seed. With few seeds it is too narrow."""


@dataclass(frozen=True)
class Sweep:
    cases: list[Case]
    plot: str

    def __str__(self) -> str:
        rows = [("environment", "settings", "seeds", "IQM", "95% interval")]
        for case in self.cases:
            interval = "" if case.low is None else f"{case.low:.5g} to {case.high:.5g}"
            rows.append((case.env, case.label or "-", str(len(case.seeds)), f"{case.iqm:.5g}", interval))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(
            [*("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows), "", self.plot]
        )


def interquartile_mean(values: Array) -> Array:
    """Along the last axis, without the lowest and highest quarter, rounded down."""
    cut = values.shape[-1] // 4
    return np.sort(values)[..., cut : values.shape[-1] - cut].mean(-1)


def summarise_sweep(trials: Sequence[Trial], out: Path) -> Sweep:
    groups = defaultdict(list)
    for trial in trials:
        if result := trial.result:
            groups[trial.env, trial.label].append((trial, result["mean_return"]))
    found = Sweep([_case(*zip(*group, strict=True)) for group in groups.values()], str(out / PLOT))
    write_atomically(out / TABLE, json.dumps(asdict(found), indent=1).encode())
    with writing(out / PLOT):
        _plot(found.cases[:_MOST_PLOTTED]).savefig(out / PLOT, dpi=110)
    return found


def _case(trials: Sequence[Trial], returns: Sequence[float]) -> Case:
    first, resamples = trials[0], np.random.default_rng(0).choice(returns, (_RESAMPLES, len(returns)))
    interval = (
        np.quantile(interquartile_mean(resamples), [0.025, 0.975]).tolist() if len(trials) > 1 else [None] * 2
    )
    runs, seeds = [str(trial.folder) for trial in trials], [trial.seed for trial in trials]
    middle = float(interquartile_mean(np.array(returns)))
    return Case(first.env, first.varied, first.label, runs, seeds, list(returns), middle, *interval)


def _plot(cases: Sequence[Case]) -> Figure:
    """Each environment has a scale of its own."""
    envs = list(dict.fromkeys(case.env for case in cases))
    figure = Figure(figsize=(8, 0.6 + 0.9 * len(envs) + 0.3 * len(cases)), layout="constrained")
    figure.supxlabel("Return: each seed, the interquartile mean and its 95% bootstrap interval", fontsize=10)
    for index, env in enumerate(envs):
        axes, own = figure.add_subplot(len(envs), 1, index + 1), [case for case in cases if case.env == env]
        for row, case in enumerate(own):
            if case.low is not None and case.high is not None:
                axes.plot(
                    [case.low, case.high],
                    [row, row],
                    color="tab:blue",
                    linewidth=9,
                    alpha=0.3,
                    solid_capstyle="butt",
                )
            axes.plot(case.returns, [row] * len(case.returns), ".", color="grey")
            axes.plot(case.iqm, row, "|", color="tab:blue", markersize=16, markeredgewidth=2)
        axes.set_yticks(range(len(own)), [case.label[:60] for case in own], parse_math=False)
        axes.set_ylim(len(own) - 0.5, -0.5)
        axes.set_title(env, parse_math=False)
    return figure
