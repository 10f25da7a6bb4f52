"""Lipschitz constants of networks: holding them down while learning, and certifying them after."""

import jax.numpy as jnp
import numpy as np

from bellflow.learning.networks import MAX_ACTIVATION_SLOPE, Layer, Network
from bellflow.learning.optimiser import Trainable
from bellflow.types import Array

_POWER_ITERATIONS = 8


def normalise_spectra(network: Trainable[Network], cap: float | None) -> Trainable[Network]:
    """Scale each layer's largest singular value down to about `cap`. Certificates measure it exactly."""
    if cap is None:
        return network

    def capped(layer: Layer) -> Layer:
        weight = layer.weight
        direction = weight[jnp.square(weight).sum(1).argmax()]
        for _ in range(_POWER_ITERATIONS):
            direction = (weight @ direction) @ weight
            direction /= jnp.linalg.norm(direction) + 1e-30
        return Layer(weight / jnp.maximum(1, jnp.linalg.norm(weight @ direction) / cap), layer.bias)

    return network._replace(weights=Network(*(tuple(map(capped, layers)) for layers in network.weights)))


def spectral_norm(matrix: Array) -> float:
    return float(np.linalg.norm(np.asarray(matrix, np.float64), 2))


def certified_lipschitz(network: Network, input_gain: Array, output_gain: Array, *, residual: bool) -> float:
    """An upper bound for x -> first_head(x * input_gain) * output_gain. A gain of 0 leaves a column out."""
    first, *later = *network.linear, *network.hidden
    bound = (1 if network.linear else MAX_ACTIVATION_SLOPE) * spectral_norm(input_gain[:, None] * first.weight)
    for layer in later:
        bound *= residual + MAX_ACTIVATION_SLOPE * spectral_norm(layer.weight)
    return bound * spectral_norm(network.heads[0].weight * output_gain)
