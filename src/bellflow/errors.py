"""The errors Bellflow raises on purpose. Each message names the cause and the cure."""

import difflib
import json
import shlex
import traceback
from collections.abc import Iterable
from importlib.metadata import distribution
from urllib.parse import urlsplit
from urllib.request import url2pathname


class BellflowError(Exception):
    """Base of every error below."""

    exit_status = 1


class UsageError(BellflowError, ValueError):
    """A setting, file or argument is wrong."""

    exit_status = 2


class HypothesisError(UsageError):
    """A statement was evaluated where it does not hold."""


class EnvironmentFailure(BellflowError):
    """The environment, or a user's function beside it, raised or returned something unusable."""

    exit_status = 2


class StorageError(BellflowError):
    """The run's folder cannot be written."""


class LearningDiverged(BellflowError):
    """A loss or weight stopped being finite."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UsageError:
    (nearest,) = difflib.get_close_matches(name.lower(), list(known), n=1, cutoff=0)
    return UsageError(f"Unknown {kind} {name!r}. Did you mean {nearest!r}?")


def missing_extra(what: str, extra: str) -> UsageError:
    return UsageError(f"{what} needs an optional package. Run: {install_command(extra)}")


def install_command(extra: str) -> str:
    """From where Bellflow itself was installed. Its bare name might find a stranger's package."""
    origin = json.loads(distribution("bellflow").read_text("direct_url.json") or "{}")
    if not (url := origin.get("url")):
        return f"pip install '.[{extra}]' in Bellflow's folder"
    if control := origin.get("vcs_info"):
        url = f"{control['vcs']}+{url}@{control['commit_id']}"
    editable = "-e " * origin.get("dir_info", {}).get("editable", False)
    wanted = (
        f"{url2pathname(urlsplit(url).path)}[{extra}]" if url.startswith("file:") else f"bellflow[{extra}] @ {url}"
    )
    return f"pip install {editable}{shlex.quote(wanted)}"


def describe(error: BaseException) -> str:
    """Another program's exception in one line, with where it was raised in place of a traceback."""
    frames = traceback.extract_tb(error.__traceback__)
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    summary = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {summary}{place}"
