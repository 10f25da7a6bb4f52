"""Where compiled code runs. Everything stored is plain arrays, so a run is tied to no device."""

import re
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax

from bellflow.errors import UsageError


def parse_device(name: str) -> tuple[str, int]:
    """The kind and the index."""
    if not (parts := re.fullmatch(r"(cpu|gpu|cuda)(?::(\d+))?", str(name).strip().lower())):
        raise UsageError(f"The device must be cpu or gpu, with any index after a colon as in gpu:1, not {name!r}.")
    return "cpu" if parts[1] == "cpu" else "gpu", int(parts[2] or 0)


def on_device(name: str | None) -> AbstractContextManager[Any]:
    """Without a name, JAX's own choice: a GPU if it has one."""
    if name is None:
        return nullcontext()
    kind, index = parse_device(name)
    try:
        return jax.default_device(jax.devices(kind)[index])
    except RuntimeError, IndexError:
        found = ", ".join(f"{device.platform}:{device.id}" for device in jax.devices())
        raise UsageError(
            f"There is no device {name}: JAX finds {found}. Leave out --device. For an NVIDIA GPU, install its "
            "driver and run: pip install 'jax[cuda13]'"
        ) from None
