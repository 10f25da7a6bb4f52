"""The command line: each command is a call of the public function of the same name."""

import argparse
import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib.metadata import version
from typing import Any, NoReturn

from bellflow import api
from bellflow.config import PER_ACTION_SETTINGS, Config, Recipe
from bellflow.errors import BellflowError, UsageError, unknown_name
from bellflow.messages import notify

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
        options = vars(_parser().parse_args(arguments))
        command, as_json = options.pop("command"), options.pop("json", False)
        with _stdout_to_stderr():
            result, text = _run(command, options)
    except (BellflowError, KeyboardInterrupt) as stop:
        is_error = isinstance(stop, BellflowError)
        notify(" ".join([f"Error: {stop}" if is_error else "Interrupted.", *getattr(stop, "__notes__", [])]))
        return stop.exit_status if isinstance(stop, BellflowError) else 130
    print(json.dumps(result) if as_json else text)
    return 0


def _run(command: str, options: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """The command's result for programs, and for people."""
    if command == "evaluate":
        found = api.evaluate(**options)
        text = (
            f"Mean return {found.mean_return:.6g} over {len(found.returns)} episodes "
            f"(lowest {min(found.returns):.6g}, highest {max(found.returns):.6g})"
        )
        return {"mean_return": found.mean_return, "returns": found.returns, "lengths": found.lengths}, text
    agent = api.train(**options) if command == "train" else api.resume(**options)
    return {"run": str(agent.folder), "steps": agent.config.steps}, str(agent.folder)


def _parser() -> _Parser:
    parser = _Parser(prog="bellflow", description="Learn a controller from few real steps.")
    parser.add_argument("--version", action="version", version=version("bellflow"))
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> _Parser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.add_argument("--json", action="store_true", help="print the result as one JSON object")
        return added

    train = command("train", "Learn a controller online.")
    train.add_argument("env", metavar="ENV", help=_ENV_HELP)
    train.add_argument("--out", metavar="DIR", help="the run's folder (default: a new one under runs/)")
    train.add_argument("--config", metavar="FILE", help="a TOML file of settings; flags override it")
    _add_settings(train)

    resume = command("resume", "Carry on a stopped or finished run.")
    resume.add_argument("--steps", metavar="N", help="the new total of real steps")

    evaluate = command("evaluate", "Measure the undiscounted return of a run's deterministic policy.")
    evaluate.add_argument("--episodes", type=int, metavar="N", help="how many to run (default: 10)")
    evaluate.add_argument("--seed", type=int, metavar="S", help="the first episode's seed (default: 0)")
    evaluate.add_argument("--max-episode-steps", type=int, metavar="N", help="where to cut episodes")

    for on_a_run in (resume, evaluate):
        on_a_run.add_argument("run", metavar="DIR", help="the run's folder")
        on_a_run.add_argument("--env", help=f"{_ENV_HELP} (default: the run's)")
    return parser


def _add_settings(parser: _Parser) -> None:
    of_run, of_learning = parser.add_argument_group("the run"), parser.add_argument_group("learning")
    for name, field in Config.model_fields.items():
        default = f" Default: {field.default}." if isinstance(field.default, int | float | str) else ""
        options: dict[str, Any] = {"help": f"{field.description}{default}"}
        if field.annotation == bool | None:
            options["action"] = argparse.BooleanOptionalAction
        else:
            options |= {"metavar": "X", "nargs": "+" if name in PER_ACTION_SETTINGS else None}
        group = of_learning if name in Recipe.model_fields else of_run
        group.add_argument(f"--{name.replace('_', '-')}", **options)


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
