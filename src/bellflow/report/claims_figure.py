"""The figure of the paper's claims."""

from pathlib import Path

from matplotlib.figure import Figure

from bellflow.errors import UsageError
from bellflow.io.files import writing
from bellflow.theory import demonstrations

_PANELS = (
    (demonstrations.error_against_horizon, "Error is quadratic in the horizon", "1 / (1 - gamma)", "log", "log"),
    (demonstrations.error_against_branch_length, "Short branches cut it", "1 / (1 - beta)", "log", "log"),
    (
        demonstrations.imitation_against_horizon,
        "Cloning is quadratic, GAIL linear",
        "1 / (1 - gamma)",
        "log",
        "log",
    ),
    (demonstrations.modulus_against_beta, "A small beta regains contraction", "beta", "linear", "linear"),
    (demonstrations.modulus_against_interval, "So does a short sampling interval", "seconds", "log", "linear"),
)


def draw_claims(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError(f"The figure's name must end in .png, .svg or .pdf, not {path.name!r}.")
    figure = Figure(figsize=(13, 6.5), layout="constrained")
    for index, (compute, title, label, x_scale, y_scale) in enumerate(_PANELS):
        axes, (axis, curves) = figure.add_subplot(2, 3, index + 1), compute()
        for (name, values), style in zip(curves.items(), ("-", "--", "-.", ":"), strict=False):
            axes.plot(axis, values, style, label=name)
        if y_scale == "linear":
            axes.axhline(1, color="grey", linewidth=0.8)
        y_label = "error of the return" if y_scale == "log" else "modulus of the flow in W1"
        axes.set(title=title, xlabel=label, ylabel=y_label, xscale=x_scale, yscale=y_scale)
        axes.legend(frameon=False)
    with writing(path):
        figure.savefig(path, dpi=110)
