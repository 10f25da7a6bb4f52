"""Starting or joining Ray. An instance that Bellflow starts listens and connects on loopback only."""

import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import DEFAULT, patch
from urllib.parse import urlsplit

from bellflow.errors import UsageError, describe, missing_extra

_ONE_CORE = {"PJRT_NPROC": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""Despite its name, this is what makes Ray take 127.0.0.1 on Linux too, and not look up the outward address."""
_USUAL_PRIORITY = {"RAY_worker_niceness": "0"}
"""By default, Ray's workers all but stop beside any other busy program."""
_KNOCK_SECONDS = 10
_LOCAL_STORE_BYTES = 100 * 2**20
"""Local runs write straight to their folders, so little passes through Ray."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _import_ray() -> Any:
    try:
        import ray
    except ImportError as error:
        raise missing_extra("A sweep", "sweep") from error
    return ray


@contextmanager
def loopback_only() -> Iterator[Any]:
    """Gives Ray, set so that nodes started in the block reach no other address.

    A head node's API server asks cloud metadata addresses where it runs, even with usage reporting off. Tasks do
    not need that server, and no option leaves it out. Nor does one stop the search for a TPU's metadata.
    """
    with patch.dict(os.environ, _QUIET | _LOOPBACK | _ONE_CORE | _USUAL_PRIORITY):
        ray = _import_ray()
        with (
            patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),  # Ray may have been imported before
            patch("ray._private.node.Node.start_api_server"),
            patch("ray._private.accelerators.tpu._get_tpu_metadata", return_value=None),
        ):
            yield ray


@contextmanager
def connected(address: str | None, workers: int) -> Iterator[Any]:
    """Gives Ray: a new local instance with room for `workers` runs, or the cluster at `address`."""
    if (loaded := sys.modules.get("ray")) and loaded.is_initialized():
        raise UsageError(
            "This program has started Ray already. Call ray.shutdown(), and give the cluster's address."
        )
    options = {"logging_level": logging.ERROR, "log_to_driver": False}
    is_local = address is None or address.startswith(("127.", "localhost:"))
    with loopback_only() if is_local else patch.dict(os.environ, _QUIET):
        ray = _import_ray()
        try:
            if address is None:
                local = {"num_cpus": workers, "include_dashboard": False, "object_store_memory": _LOCAL_STORE_BYTES}
                # Nothing is scaled up and no log is relayed, so these two processes would only slow the start.
                with patch.multiple("ray._private.node.Node", start_monitor=DEFAULT, start_log_monitor=DEFAULT):
                    ray.init("local", **local, **options)
            else:
                try:
                    _knock(address)
                    ray.init(address, runtime_env={"env_vars": _ONE_CORE}, **options)
                except (OSError, RuntimeError, ValueError) as error:
                    raise UsageError(f"Cannot join a Ray cluster at {address}: {describe(error)}") from error
            yield ray
        finally:
            ray.shutdown()


def _knock(address: str) -> None:
    """Ray would try a mistyped address for minutes."""
    if port := (place := urlsplit(address if "//" in address else f"//{address}")).port:
        socket.create_connection((place.hostname, port), _KNOCK_SECONDS).close()
