"""Weights together with their Adam state, and how update loops are compiled."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import numpy as np
import optax

from bellflow.types import Array

Weights = TypeVar("Weights")
Function = TypeVar("Function", bound=Callable[..., Any])

_ADAM = optax.scale_by_adam()


class Trainable(NamedTuple, Generic[Weights]):
    """The optimiser's fields are named here, not by Optax, because they are keys in the checkpoint."""

    weights: Weights
    updates: Array
    momentum: Weights
    variance: Weights


def trainable(weights: Weights) -> Trainable[Weights]:
    zeros = jax.tree.map(np.zeros_like, weights)
    return Trainable(weights, np.zeros((), np.int32), zeros, zeros)


def descend(
    current: Trainable[Weights], gradient: Weights, rate: Array, weight_decay: float = 0.0
) -> Trainable[Weights]:
    """One step of AdamW."""
    weights, *moments = current
    direction, adam = _ADAM.update(gradient, optax.ScaleByAdamState(*moments))
    weights = jax.tree.map(lambda w, d: w * (1 - rate * weight_decay) - rate * d, weights, direction)
    return Trainable(weights, adam.count, adam.mu, adam.nu)


def compiled(function: Function) -> Function:
    """Compile a function once for each `recipe`, using a processor's widest vectors."""
    options = {"xla_cpu_prefer_vector_width": 512}
    return jax.jit(function, static_argnames="recipe", compiler_options=options)  # type: ignore[return-value]
