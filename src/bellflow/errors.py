"""The errors Bellflow raises on purpose. Each message names the cause and the cure."""

import traceback


class BellflowError(Exception):
    """Base of every error below."""

    exit_status = 1


class UsageError(BellflowError, ValueError):
    """A setting, file or argument is wrong."""

    exit_status = 2


class EnvironmentFailure(BellflowError):
    """The environment, or a user's function beside it, raised or returned something unusable."""

    exit_status = 2


class StorageError(BellflowError):
    """The run's folder cannot be written."""


class LearningDiverged(BellflowError):
    """A loss or weight stopped being finite."""


def describe(error: BaseException) -> str:
    """Another program's exception in one line, with where it was raised in place of a traceback."""
    frames = traceback.extract_tb(error.__traceback__)
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    summary = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {summary}{place}"
