"""Small dense networks. The same forward pass runs on NumPy arrays and under JAX."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import jax
import numpy as np

from bellflow.types import Array

MAX_ACTIVATION_SLOPE = 1.0444
"""The slope peaks at 1/2 + (2/3)^(3/2), where x^2 = 8."""


class Layer(NamedTuple):
    weight: Array
    bias: Array

    def __call__(self, x: Array) -> Array:
        return x @ self.weight + self.bias


class Network(NamedTuple):
    """Outputs are separate heads because slicing one output keeps XLA from vectorising what follows."""

    hidden: tuple[Layer, ...]
    heads: tuple[Layer, ...]
    linear: tuple[Layer, ...] = ()
    """At most one layer, before the hidden ones and with no activation."""

    def with_linear_first(self) -> Network:
        """Under residual layers, the inputs then have a linear path to the heads."""
        return Network(self.hidden[1:], self.heads, self.hidden[:1])

    def with_input_gain(self, gain: float) -> Network:
        part = "linear" if self.linear else "hidden"
        first, *later = getattr(self, part)
        return self._replace(**{part: (first._replace(weight=gain * first.weight), *later)})


def new_network(
    rng: np.random.Generator, sizes: Sequence[int], head_sizes: Sequence[int], head_gain: float = 0.1
) -> Network:
    """`sizes` are those of the input and the hidden layers."""

    def layer(inputs: int, outputs: int, gain: float) -> Layer:
        weight = rng.normal(0, gain / np.sqrt(inputs), (inputs, outputs))
        return Layer(weight.astype(np.float32), np.zeros(outputs, np.float32))

    return Network(
        hidden=tuple(layer(inputs, outputs, 1.0) for inputs, outputs in pairwise(sizes)),
        heads=tuple(layer(sizes[-1], size, head_gain) for size in head_sizes),
    )


def forward(
    network: Network, x: Array, *, residual: bool = False, normalise: bool = False, sharpness: Array | None = None
) -> list[Array]:
    """Each head's output. `sharpness` narrows the bend of the activation by that factor."""
    for layer in network.linear:
        x = layer(x)
    for depth, layer in enumerate(network.hidden, len(network.linear)):
        y = layer(x)
        if normalise:
            # XLA does this mean several times faster as a product than as a reduction.
            mean_square = (y * y) @ np.full(y.shape[-1], 1 / y.shape[-1], np.float32)
            y = y * _rsqrt(mean_square + 1e-5)[..., None]
        y = _activation(y) if sharpness is None else _activation(y * sharpness) * (1 / sharpness)
        x = x + y if residual and depth else y
    return [head(x) for head in network.heads]


def _activation(x: Array) -> Array:
    return _activate(x) if isinstance(x, np.ndarray) else _traced_activate(x)


def _rsqrt(x: Array) -> Array:
    return 1 / np.sqrt(x) if isinstance(x, np.ndarray | np.floating) else jax.lax.rsqrt(x)


def _activate(x: Array) -> Array:
    """Like SiLU, at a third of the cost."""
    return x * soft_step(x)


def _activation_slope(x: Array) -> Array:
    root = _rsqrt(x * x + 4)
    return 0.5 + x * root * (0.5 + 2 * root * root)


_traced_activate = jax.custom_jvp(_activate)
_traced_activate.defjvps(lambda tangent, _, x: tangent * _activation_slope(x))


def soft_step(x: Array) -> Array:
    """Rises from 0 to 1 with the logistic function's slope at 0, but needs no exponential."""
    return 0.5 + 0.5 * x * _rsqrt(x * x + 4)


def sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * x.__array_namespace__().tanh(x / 2)


def gaussian_loss(squared_error: Array, std: Array) -> Array:
    """Its gradient is that of the negative log-likelihood with each term weighted by its deviation.

    This is beta-NLL at 1/2, which stops a network from giving up on hard columns. It needs no logarithm.
    """
    return squared_error / (2 * jax.lax.stop_gradient(std)) + jax.lax.stop_gradient(squared_error) / std + std


def join(*parts: Array) -> Array:
    return parts[0].__array_namespace__().concat(parts, axis=-1)
