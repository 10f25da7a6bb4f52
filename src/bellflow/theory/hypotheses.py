"""The range of each symbol, checked on every call of a statement."""

import functools
import inspect
from collections.abc import Callable

import numpy as np

from bellflow.errors import HypothesisError

_AT_MOST_ONE = {"tv", "eps_m", "eps_max", "eps_pi", "eps_pi_w", "eps_pi_model"}
_SIGNED = {"r_min", "r_max", "model_return", "x", "lo", "hi", "rewards", "q", "v"}


def require(holds: object, hypothesis: str) -> None:
    if not holds:
        raise HypothesisError(f"The hypothesis {hypothesis} fails, so this statement says nothing.")


def statement[**Inputs, Value](function: Callable[Inputs, Value]) -> Callable[Inputs, Value]:
    """Check that inputs are finite and in the range their names imply."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checked(*args: Inputs.args, **kwargs: Inputs.kwargs) -> Value:
        given = signature.bind(*args, **kwargs).arguments
        for name, value in given.items():
            if value is not None:
                require(np.isfinite(value).all(), f"that {name} is finite")
                require(name in _SIGNED or np.all(np.greater_equal(value, 0)), f"{name} >= 0 (it is {value})")
                require(name not in _AT_MOST_ONE or value <= 1, f"{name} <= 1 (it is {value})")
        if "beta" in given:
            require(given["beta"] < given["gamma"], f"beta < gamma ({given['beta']} and {given['gamma']})")
        return function(*args, **kwargs)

    return checked


def horizon(discount: float) -> float:
    """The expected length 1 / (1 - discount), written h."""
    require(discount < 1, f"gamma < 1 (it is {discount})")
    return 1 / (1 - discount)
