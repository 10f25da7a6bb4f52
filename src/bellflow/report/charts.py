"""The report's charts, as SVG."""

import io
import warnings
from collections.abc import Callable, Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from bellflow.io.metrics import Row
from bellflow.trust.accuracy import TRUSTED_SHARE
from bellflow.trust.findings import Calibration, RolloutErrors, Trajectory
from bellflow.types import Array

_MOST_PANELS = 12
_MOST_POINTS = 2_000
_STYLE: dict[Array, Array] = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # names from users' files are text, even with a $ in them
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
}


def _svg(rows: int, columns: int, height: float, draw: Callable[[Array], None]) -> bytes:
    # The browser draws the text, so it does not matter that Matplotlib's font lacks a name's script.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):
        figure = Figure(figsize=(9, height))
        margins = {"left": 0.09, "right": 0.98, "top": 1 - 0.42 / height, "bottom": 0.5 / height}
        draw(
            figure.subplots(
                rows, columns, squeeze=False, gridspec_kw=margins | {"wspace": 0.3, "hspace": 0.5}
            ).ravel()
        )
        output = io.BytesIO()
        figure.savefig(output, format="svg", metadata={"Date": None, "Creator": None})
    return output.getvalue()


def learning_chart(metrics: Sequence[Row]) -> bytes:
    def series(name: str) -> Array:
        points = np.array([(row["steps"], row[name]) for row in metrics if name in row]).reshape(-1, 2)
        return points[:: 1 + len(points) // _MOST_POINTS].T

    def draw(axes: Array) -> None:
        returns, errors = axes
        has_returns = series("episode_return").size or series("eval_return").size or not series("js").size
        returns.plot(*series("episode_return" if has_returns else "js"), ".", label="exploring")
        if series("eval_return").size:
            returns.plot(*series("eval_return"), "o-", label="evaluation")
        returns.set(title="Return of an episode" if has_returns else "The discriminator's JS", xlabel="real steps")
        returns.legend(frameon=True)
        errors.plot(*series("model_error"), ".")
        errors.set(title="Model's one-step error on new data", xlabel="real steps", ylabel="standard deviations")
        errors.set_ylim(bottom=0)

    return _svg(1, 2, 3, draw)


def trajectory_chart(trajectory: Trajectory) -> bytes:
    def draw(panel: Array, name: str) -> None:
        panel.plot(trajectory.real[name], label="real")
        panel.plot(trajectory.predicted[name], "--", label="model")

    return _panels(trajectory.real, draw, "step")


def validation_chart(errors: dict[str, dict[str, list[float]]]) -> bytes:
    def draw(panel: Array, name: str) -> None:
        for (predictor, columns), style in zip(errors.items(), ("-", "--", ":"), strict=True):
            panel.plot(1 + np.arange(len(columns[name])), columns[name], style, label=predictor.replace("_", " "))
        panel.set_ylim(0, 1.2 * max(*errors["nothing_changes"][name], *errors["model"][name]) or 1)

    return _panels(errors["nothing_changes"], draw, "steps ahead")


def _panels(series: dict[str, list[float]], draw_panel: Callable[[Array, str], None], x_label: str) -> bytes:
    """One for each name. Those whose series is constant are the first to be left out."""
    names = sorted(series, key=lambda name: len(set(series[name])) <= 1)[:_MOST_PANELS]
    columns = min(len(names), 3)
    rows = -(-len(names) // columns)

    def draw(axes: Array) -> None:
        for panel, name in zip(axes, names, strict=False):
            draw_panel(panel, name)
            panel.set_title(name)
        for panel in axes[len(names) :]:
            panel.set_visible(False)
        axes[0].legend()
        axes[columns * (rows - 1)].set_xlabel(x_label)

    return _svg(rows, columns, 0.6 + 1.7 * rows, draw)


def accuracy_chart(rollouts: RolloutErrors, calibration: Calibration) -> bytes:
    lengths = 1 + np.arange(len(rollouts.share_within_tolerance))

    def draw(axes: Array) -> None:
        shares, errors, coverage = axes
        shares.plot(lengths, rollouts.share_within_tolerance)
        shares.axhline(TRUSTED_SHARE, color="grey", linestyle=":")
        shares.set(title="Rollouts still on course", xlabel="model steps", ylim=(0, 1.03))
        errors.plot(lengths, np.array(list(rollouts.by_observation.values()), float).T, linewidth=0.8)
        errors.set(title="Error of each observation", xlabel="model steps", ylabel="standard deviations")
        coverage.plot([0, 1], [0, 1], ":", color="grey")
        coverage.plot(calibration.expected, calibration.observed, "o-")
        coverage.set(title="Calibration", xlabel="level of the model's interval", ylabel="real steps inside")

    return _svg(1, 3, 3, draw)
