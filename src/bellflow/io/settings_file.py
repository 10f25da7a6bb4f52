"""Settings as TOML: a user's --config file, and a run's config.toml, which can serve as one."""

import json
import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from bellflow.config import Config
from bellflow.errors import UsageError
from bellflow.io.files import write_atomically

_IMPLIED_BY_FORMAT_3 = {"branch_share": 1.0, "opening_share": 0.0, "calibrate_noise": False}
_IMPLIED_BY_FORMAT_2 = _IMPLIED_BY_FORMAT_3 | {
    "long_strides": False,
    "recent_starts": False,
    "ignore_derived": False,
    "robust_scale": False,
    "model_sharp": False,
    "noise_slope": False,
    "acting_averaging": 1,
    "stuck_is_final": False,
}
_IMPLIED_BY_FORMAT_1 = _IMPLIED_BY_FORMAT_2 | {
    "stuck_steps": 0,
    "damp_impulses": False,
    "overlap_fit": False,
    "gradient_limit": 0.0,
    "model_linear_path": False,
    "model_noise": 1.0,
    "range_margin": 0.0,
    "row_gradient_limit": 0.0,
    "target_rate": 0.02,
}
_IMPLIED: dict[str, dict[str, Any]] = {
    "1": _IMPLIED_BY_FORMAT_1,
    "2": _IMPLIED_BY_FORMAT_2,
    "3": _IMPLIED_BY_FORMAT_3,
}
"""With these, a run of an earlier format is one of today's."""


def read_settings(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings, and the [run] table that describes a run rather than sets it."""
    try:
        settings = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise UsageError(f"{path} is not TOML in UTF-8: {error}.") from error
    about = settings.pop("run") if isinstance(settings.get("run"), dict) else {}
    version = str(about.get("format_version"))
    if version == "2" and settings.get("objective") == "branched-return":
        settings.pop("target_rate", None)  # that format's default, which would now pass for a choice with no effect
    return _IMPLIED.get(version, {}) | settings, about


def write_settings(path: Path, config: Config, run: dict[str, Any]) -> None:
    # TOML has no null: arguments for the environment go as JSON, and unset settings as comments.
    settings = config.model_dump(exclude_none=True) | {"env_kwargs": json.dumps(config.env_kwargs)}
    unset = "".join(f"# {name} is not set\n" for name in Config.model_fields if name not in settings)
    write_atomically(path, f"{tomli_w.dumps(settings)}{unset}\n{tomli_w.dumps({'run': run})}".encode())
