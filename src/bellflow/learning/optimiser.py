"""Weights together with their Adam state, and how update loops are compiled."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bellflow.types import Array

_MOMENTUM_DECAY, _VARIANCE_DECAY = 0.9, 0.999


class Trainable[Weights](NamedTuple):
    weights: Weights
    updates: Array
    momentum: Weights
    variance: Weights


def trainable[Weights](weights: Weights) -> Trainable[Weights]:
    zeros = jax.tree.map(np.zeros_like, weights)
    return Trainable(weights, np.zeros((), np.int32), zeros, zeros)


def descend[Weights](
    current: Trainable[Weights], gradient: Weights, rate: Array, weight_decay: float = 0.0
) -> Trainable[Weights]:
    """One step of AdamW, in a form that compiles to three passes over the weights; Optax's takes five."""
    updates = current.updates + 1
    momentum = blend(current.momentum, gradient, 1 - _MOMENTUM_DECAY)
    variance = blend(current.variance, jax.tree.map(lambda g: g * g, gradient), 1 - _VARIANCE_DECAY)
    step = rate * jnp.sqrt(1 - _VARIANCE_DECAY**updates) / (1 - _MOMENTUM_DECAY**updates)
    weights = jax.tree.map(
        lambda w, m, v: w * (1 - rate * weight_decay) - step * m * jax.lax.rsqrt(v + 1e-16),
        current.weights,
        momentum,
        variance,
    )
    return Trainable(weights, updates, momentum, variance)


def blend[Weights](start: Weights, end: Weights, fraction: float) -> Weights:
    """The point `fraction` of the way from `start` to `end`."""
    return jax.tree.map(lambda a, b: (1 - fraction) * a + fraction * b, start, end)


def clip_norm[Weights](gradient: Weights, limit: float) -> Weights:
    """A `limit` of 0 is none. Adam remembers one huge gradient for thousands of updates, and stalls in them."""
    if not limit:
        return gradient
    norm = jnp.sqrt(sum((leaf * leaf).sum() for leaf in jax.tree.leaves(gradient)))
    return jax.tree.map(lambda leaf: leaf * jnp.minimum(1, limit / norm), gradient)


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function once for each `recipe`, using a processor's widest vectors."""
    options = {"xla_cpu_prefer_vector_width": 512}
    return jax.jit(function, static_argnames="recipe", compiler_options=options)  # type: ignore[return-value]
