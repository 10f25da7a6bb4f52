"""The command line: each command is a call of the public function of the same name."""

import argparse
import json
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict
from importlib.metadata import version
from typing import Any, NoReturn

import numpy as np

from bellflow import api
from bellflow.config import PER_ACTION_SETTINGS, Config, Recipe, unused_by
from bellflow.errors import BellflowError, UsageError, unknown_name
from bellflow.messages import notify
from bellflow.types import IMITATION

Result = tuple[dict[str, Any], str]
"""A command's result for programs, and for people."""

_LOG_HELP = "delimited text, Parquet, xlsx, npz, HDF5, or a Minari or run folder"
_ENV_HELP = "a Gymnasium id, module:Id or module:Class; the module may lie in the current folder"


class _Parser(argparse.ArgumentParser):
    """Passes on only what was typed, so that defaults live in one place, and raises on mistakes."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # argparse would take -1e3 for a flag

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        parsed, extras = super().parse_known_args(args, namespace)
        if flag := next((word for word in extras if word.startswith("--")), None):
            raise unknown_name("flag", flag.partition("=")[0], self._option_string_actions)
        return parsed, extras

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        options = vars(_parser(sys.argv[1:] if arguments is None else arguments).parse_args(arguments))
        command, as_json = options.pop("command"), options.pop("json", False)
        with _stdout_to_stderr():
            result, text = command(**options)
    except (BellflowError, KeyboardInterrupt) as stop:
        is_error = isinstance(stop, BellflowError)
        notify(" ".join([f"Error: {stop}" if is_error else "Interrupted.", *getattr(stop, "__notes__", [])]))
        return stop.exit_status if isinstance(stop, BellflowError) else 130
    print(json.dumps(result) if as_json else text)
    return 0


def _train(**options: Any) -> Result:
    return _where(api.train(**options))


def _fit(**options: Any) -> Result:
    return _where(api.fit(**options))


def _imitate(**options: Any) -> Result:
    return _where(api.imitate(**options))


def _resume(**options: Any) -> Result:
    return _where(api.resume(**options))


def _where(agent: Any) -> Result:
    extent = {"steps": agent.config.steps} if agent.run.is_online else {"validation": agent.validation}
    return {"run": str(agent.folder), **extent}, str(agent.folder)


def _evaluate(**options: Any) -> Result:
    found = api.evaluate(**options)
    text = (
        f"Mean return {found.mean_return:.6g} over {len(found.returns)} episodes "
        f"(lowest {min(found.returns):.6g}, highest {max(found.returns):.6g})"
    )
    return {"mean_return": found.mean_return, **asdict(found)}, text


def _export(**options: Any) -> Result:
    found = api.export(**options)
    ports = [
        f"{side:<7}{name}: {kind}"
        for side, named in (("in", found.inputs), ("out", found.outputs))
        for name, kind in named.items()
    ]
    notify("\n".join([*ports, f"It is within {found.error:.1g} of act, as a share of the range of actions."]))
    return asdict(found), found.file


def _sweep(vary: Sequence[Sequence[str]] = (), **options: Any) -> Result:
    varied: dict[str, list[str]] = {}
    for name, *values in vary:
        varied.setdefault(name.replace("-", "_"), []).extend(values)
    found = api.sweep(vary=varied, **options)
    return asdict(found), str(found)


def _record(**options: Any) -> Result:
    found = api.inspect(api.record(**options))
    return {"file": options["out"], **asdict(found)}, f"{found.headline} Mean return {found.mean_return:.6g}."


def _inspect(**options: Any) -> Result:
    found = api.inspect(**options)
    return asdict(found), str(found)


def _compare(**options: Any) -> Result:
    from bellflow.report.summary import summarise_comparison

    found = api.compare(**options)
    return asdict(found), summarise_comparison(found)


def _audit(**options: Any) -> Result:
    from bellflow.report.summary import summarise

    found = api.audit(**options)
    return asdict(found), summarise(found)


def _bound(**options: Any) -> Result:
    value = api.bound(**options)
    return {"name": options["name"], "value": value}, " ".join(f"{number:.12g}" for number in np.ravel(value))


def _claims(**options: Any) -> Result:
    path = str(api.claims(**options))
    return {"figure": path}, path


def _parser(arguments: Sequence[str]) -> _Parser:
    parser = _Parser(prog="bellflow", description="Learn a controller from few real steps.")
    parser.add_argument("--version", action="version", version=version("bellflow"))
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(run: Callable[..., Result], summary: str) -> _Parser:
        added = commands.add_parser(run.__name__.lstrip("_"), help=summary, description=summary)
        added.set_defaults(command=run)
        added.add_argument("--json", action="store_true", help="print the result as one JSON object")
        return added

    train = command(_train, "Learn a controller, online or from logs.")
    train.add_argument("env", metavar="ENV", nargs="?", default=None, help=_ENV_HELP)
    train.add_argument("--init", metavar="DIR", help="an earlier run, to go on from its weights and its data")

    imitate = command(_imitate, "Learn to act like demonstrations, with no reward.")
    imitate.add_argument("--method", required=True, type=str.lower, choices=IMITATION, help="gail takes real steps")
    imitate.add_argument("--env", help=f"{_ENV_HELP}. Optional for bc")

    resume = command(_resume, "Carry on a stopped or finished run.")
    resume.add_argument("--steps", metavar="N", help="the new total of real steps")
    resume.add_argument("--rounds", metavar="N", help="the new total of rounds, for a run on logs")

    evaluate = command(_evaluate, "Measure the undiscounted return of a run's deterministic policy.")
    evaluate.add_argument(
        "--video", metavar="FILE", nargs="?", const="video.mp4", help="film it (default: video.mp4)"
    )

    export = command(_export, "Write a run's policy as one ONNX file.")
    export.add_argument("run", metavar="DIR", help="the run's folder")
    export.add_argument("--out", metavar="FILE", help="default: policy.onnx")

    sweep = command(_sweep, "Train over environments, seeds and settings, on Ray.")
    sweep.add_argument("envs", metavar="ENV", nargs="+", help=_ENV_HELP)
    sweep.add_argument("--out", metavar="DIR", required=True, help="for all the runs; finished ones are skipped")
    sweep.add_argument("--seeds", type=int, metavar="S", nargs="+", help="default: 0 1 2")
    sweep.add_argument(
        "--vary", metavar=("SETTING", "X"), nargs="+", action="append", help="values to try; may be repeated"
    )
    sweep.add_argument("--episodes", type=int, metavar="N", help="to measure each run's return (default: 10)")
    sweep.add_argument("--address", metavar="RAY", help="a cluster's (default: a new instance on this machine)")
    sweep.add_argument("--workers", type=int, metavar="N", help="the most runs at a time (default: one a core)")

    record = command(_record, "Log episodes of a run's policy.")
    record.add_argument("--out", metavar="FILE", required=True, help=".npz, .csv, .tsv, .parquet, .hdf5 or .minari")
    record.add_argument("--steps", type=int, metavar="N", help="stop after this many steps")
    record.add_argument("--noise", type=float, metavar="X", help="times the policy's own (default: 1; 0 for none)")

    inspect = command(_inspect, "Say what logs hold, and how they were read.")
    fit = command(_fit, "Fit a dynamics model to logs, and test it on held-out rows.")

    compare = command(_compare, "Rank runs' policies by their return, as estimated from logs.")
    compare.add_argument("runs", metavar="DIR", nargs="+", help="the runs' folders")
    compare.add_argument("--seed", type=int, metavar="S", help="of the model fitted to the logs (default: 0)")
    compare.add_argument("--history", type=int, metavar="N", help="of that model (default: the runs' longest)")
    for rule in ("reward_fn", "termination_fn"):
        compare.add_argument(f"--{rule.replace('_', '-')}", metavar="X", help=Config.model_fields[rule].description)

    audit = command(_audit, "Test a run's model on fresh episodes or logs, and say how far to trust it.")
    audit.add_argument("--reward-range", type=float, nargs=2, metavar=("LO", "HI"), help="needed for guarantees")
    audit.add_argument(
        "--baseline-episodes",
        type=int,
        metavar="N",
        help="further episodes of the data policy (default: as many again on a simulator, none on hardware)",
    )

    bound = command(_bound, "Evaluate one of the paper's statements.")
    if "bound" in arguments:  # the statements import SciPy, which other commands need not wait for
        _add_statement_inputs(bound)

    claims = command(_claims, "Draw the paper's claims from exactly solvable systems.")
    claims.add_argument("--out", metavar="FILE", help="a .png, .svg or .pdf file (default: claims.png)")

    for on_logs in (inspect, fit, imitate):
        on_logs.add_argument("data", metavar="FILE", nargs="+", help=_LOG_HELP)
    for on_logs in (train, audit, compare):
        on_logs.add_argument(
            "--data", metavar="FILE", nargs="+", action="extend", required=on_logs is compare, help=_LOG_HELP
        )
    for on_logs in (train, imitate, inspect, fit, audit, compare):
        _add_columns(on_logs)
    for learns in (train, imitate, fit):
        learns.add_argument("--out", metavar="DIR", help="the run's folder (default: a new one under runs/)")
    for configured in (train, imitate, fit, sweep):
        configured.add_argument("--config", metavar="FILE", help="a TOML file of settings; flags override it")
    for computes in (train, imitate, fit, sweep, resume, audit, compare):
        computes.add_argument("--device", metavar="NAME", help="cpu, gpu or gpu:1")
    _add_settings(sweep, ("seed", *unused_by("online")))
    _add_settings(train, set(unused_by("online")) & set(unused_by("offline")))
    _add_settings(imitate, unused_by("gail"))
    _add_settings(fit, unused_by("fit"))
    for with_limit in (evaluate, record, compare):
        with_limit.add_argument("--max-episode-steps", type=int, metavar="N", help="where to cut episodes")
    for with_episodes in (evaluate, record, audit):
        with_episodes.add_argument("--episodes", type=int, metavar="N", help="how many to run (default: 10)")
        with_episodes.add_argument("--seed", type=int, metavar="S", help="the first episode's seed (default: 0)")
    for on_a_run in (resume, evaluate, record, audit):
        on_a_run.add_argument("run", metavar="DIR", help="the run's folder")
        on_a_run.add_argument("--env", help=f"{_ENV_HELP} (default: the run's)")
        on_a_run.add_argument(
            "--simulator", action=argparse.BooleanOptionalAction, help="whether that is a simulator"
        )
    return parser


def _add_columns(parser: _Parser) -> None:
    group = parser.add_argument_group("columns of a table")
    for role, default in (("state", "obs_0, obs_1, ..."), ("action", "action_0, action_1, ...")):
        group.add_argument(f"--{role}", metavar="COL", nargs="+", action="extend", help=f"default: {default}")
    for role in ("reward", "episode", "terminated", "truncated"):
        group.add_argument(f"--{role}", metavar="COL", help=f"default: {role}, if there is one")
    group.add_argument("--time", metavar="COL", help="numbers or dates; a jump in it cuts the episode")


def _add_settings(parser: _Parser, unused: Collection[str]) -> None:
    of_run, of_learning = parser.add_argument_group("the run"), parser.add_argument_group("learning")
    for name, field in Config.model_fields.items():
        if name in unused:
            continue
        default = f" Default: {field.default}." if isinstance(field.default, int | float | str) else ""
        options: dict[str, Any] = {"help": f"{field.description}{default}"}
        if field.annotation in (bool, bool | None):
            options["action"] = argparse.BooleanOptionalAction
        else:
            options |= {"metavar": "X", "nargs": "+" if name in PER_ACTION_SETTINGS else None}
        group = of_learning if name in Recipe.model_fields else of_run
        group.add_argument(f"--{name.replace('_', '-')}", **options)


def _add_statement_inputs(parser: _Parser) -> None:
    from bellflow.theory.catalogue import LIST_INPUTS, STATEMENTS, inputs_of

    parser.add_argument("name", metavar="NAME", help=", ".join(STATEMENTS))
    parser.add_argument("--infinite", action="store_true", help="for sharp_profile")
    for name in sorted({name for statement in STATEMENTS for name in inputs_of(statement)} - {"infinite"}):
        users = ", ".join(statement for statement in STATEMENTS if name in inputs_of(statement))
        count = "+" if name in LIST_INPUTS | {"x"} else None
        parser.add_argument(
            f"--{name.replace('_', '-')}", type=float, nargs=count, metavar="X", help=f"for {users}"
        )


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keep stdout for the result, whatever an environment prints from Python or from C."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(original, 1)
        os.close(original)
