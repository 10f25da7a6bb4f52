"""The learned model: an ensemble over state change and reward, and a classifier of endings."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bellflow.config import Recipe
from bellflow.learning.networks import Layer, Network, forward, gaussian_loss, join, new_network, sigmoid, soft_step
from bellflow.learning.optimiser import Trainable, clip_norm, compiled, descend, trainable
from bellflow.learning.scaling import Statistics, Steps
from bellflow.learning.spectral import normalise_spectra
from bellflow.learning.trend import Trend, flat_trend
from bellflow.types import Array, Sizes

_LOG_STD_RANGE = -7.0, 1.0
_SHARPNESS = 4.0
_ENDING_WIDTH = 64
_ENDING_LEARNING_RATE = 3e-3


class Predictor(NamedTuple):
    """The model's weights, on standardised states and outcomes."""

    members: Network
    """Every array has a leading axis over the ensemble."""
    trend: Trend | None
    ending: Network
    endings_seen: Array
    sharpness: Array | None

    @property
    def size(self) -> int:
        return len(self.members.heads[0].bias)

    def member(self, index: Array) -> Network:
        return jax.tree.map(lambda stacked: stacked[index], self.members)

    def outcome(self, inputs: Array, index: Array) -> tuple[Array, Array]:
        """One member's mean and deviation."""
        return self._with_trend(inputs, *_predict(self.member(index), inputs, self.sharpness))

    def outcomes(self, inputs: Array) -> tuple[Array, Array]:
        """Every member's mean and deviation, [member, ..., column]."""
        stacked = Network(*(tuple(Layer(w, b[:, None]) for w, b in layers) for layers in self.members))
        rows = inputs.reshape(-1, inputs.shape[-1])
        mean, std = self._with_trend(rows, *_predict(stacked, rows, self.sharpness))
        shape = (self.size, *inputs.shape[:-1], mean.shape[-1])
        return mean.reshape(shape), std.reshape(shape)

    def ending_chances(self, next_state: Array) -> Array:
        """The chance of each kind of ending on reaching `next_state`; exactly 0 for a kind never seen."""
        return sigmoid(_ending_logits(self.ending, next_state)) * (self.endings_seen > 0)

    def _with_trend(self, inputs: Array, mean: Array, std: Array) -> tuple[Array, Array]:
        if self.trend is None:
            return mean, std
        return self.trend(inputs) + self.trend.scatter * mean, self.trend.scatter * std


class Model(NamedTuple):
    members: Trainable[Network]
    trend: Trend | None
    ending: Trainable[Network]
    sharpness: Array | None

    def predictor(self, endings_seen: Array) -> Predictor:
        return Predictor(self.members.weights, self.trend, self.ending.weights, endings_seen, self.sharpness)

    def shrunk(self, share: float) -> Model:
        """The model whose networks add only this share of their change of state to the trend."""
        mean, *spread = self.members.weights.heads
        factors = np.append(np.full(mean.bias.shape[-1] - 1, share), 1).astype(np.float32)
        heads = Layer(mean.weight * factors, mean.bias * factors), *spread
        return self._replace(members=self.members._replace(weights=self.members.weights._replace(heads=heads)))


class Batches(NamedTuple):
    """Standardised training data, [update, row, column]. An outcome that is unknown is NaN."""

    inputs: Array
    outcome: Array
    next_state: Array
    endings: Array
    emphasis: Array | None
    """[update, column]: the weight of each outcome in the loss, if they differ."""


def new_model(rng: np.random.Generator, sizes: Sizes, recipe: Recipe) -> Model:
    widths = [sizes.observation + sizes.action] + [recipe.model_width] * recipe.model_depth
    heads = [sizes.sensed + 1] * (2 if recipe.model == "stochastic" else 1)
    networks = [new_network(rng, widths, heads) for _ in range(recipe.model_members)]
    is_linear_first = recipe.model_linear_path and recipe.model_depth > 2
    members = [trainable(network.with_linear_first() if is_linear_first else network) for network in networks]
    ending = new_network(rng, [sizes.observation, _ENDING_WIDTH], [2])
    trend = flat_trend(widths[0], heads[0]) if recipe.model_trend else None
    sharpness = np.float32(_SHARPNESS) if recipe.model_sharp else None
    return Model(jax.tree.map(lambda *arrays: np.stack(arrays), *members), trend, trainable(ending), sharpness)


def _predict(network: Network, inputs: Array, sharpness: Array | None) -> tuple[Array, Array]:
    """A mean and a deviation, which is 0 for a deterministic model."""
    xp = inputs.__array_namespace__()
    mean, *spread = forward(network, inputs, residual=True, sharpness=sharpness)
    if not spread:
        return mean, xp.zeros_like(mean)
    low, high = _LOG_STD_RANGE
    return mean, xp.exp(low + (high - low) * soft_step(3 * spread[0] + 2))


def _ending_logits(ending: Network, next_state: Array) -> Array:
    # Endings are rare and sharp: start low, and let small weights make a steep edge.
    return 4 * forward(ending, next_state)[0] - 3


def to_batches(steps: Steps, statistics: Statistics, batch_size: int) -> Batches:
    scale = statistics.observation_scale()
    columns = (
        join(scale.state(steps.observation), steps.action.astype(np.float32)),
        statistics.outcome_scale().at(steps.observation).standardise(steps.outcome),
        scale.state(steps.next_observation),
        steps.endings.astype(np.float32),
    )
    inputs, outcome, next_state, endings = (part.reshape(-1, batch_size, part.shape[-1]) for part in columns)
    emphasis = None
    if len(ignored := statistics.ignored):  # together they weigh as one column
        emphasis = np.ones_like(outcome[:, 0])
        emphasis[:, ignored] = 1 / len(ignored)
        emphasis /= emphasis.mean()
    return Batches(inputs, outcome, next_state, endings, emphasis)


def _outcome_loss(network: Network, batch: Batches, sharpness: Array | None, recipe: Recipe) -> Array:
    mean, std = _predict(network, batch.inputs, sharpness)
    known, emphasis = ~jnp.isnan(batch.outcome), 1 if batch.emphasis is None else batch.emphasis
    squared_error = jnp.where(known, mean - batch.outcome, 0) ** 2
    if recipe.model == "deterministic":
        return jnp.sqrt((emphasis * squared_error).mean(-1) + 1e-8).mean()
    return (emphasis * jnp.where(known, gaussian_loss(squared_error, std), 0)).mean()


@compiled
def fit_model(model: Model, batches: Batches, first_rate: Array, recipe: Recipe) -> tuple[Model, Array]:
    """One pass over `batches` by every member and by the classifier. Returns the model and its mean loss."""
    if model.trend is not None:
        batches = batches._replace(outcome=(batches.outcome - model.trend(batches.inputs)) / model.trend.scatter)
    updates = len(batches.inputs)

    def fit_member(start: tuple[Trainable[Network], Array]) -> tuple[Trainable[Network], Array]:
        network, first_batch = start

        def update(network: Trainable[Network], step: Array) -> tuple[Trainable[Network], Array]:
            batch = jax.tree.map(lambda part: part[(first_batch + step) % updates], batches)
            loss, gradient = jax.value_and_grad(_outcome_loss)(network.weights, batch, model.sharpness, recipe)
            rate = first_rate * (1 - step / updates)  # a quiet finish averages out batch noise
            network = descend(network, clip_norm(gradient, recipe.gradient_limit), rate, recipe.model_weight_decay)
            return normalise_spectra(network, recipe.model_spectral_norm), loss

        return jax.lax.scan(update, network, jnp.arange(updates))

    def update_ending(ending: Trainable[Network], batch: Batches) -> tuple[Trainable[Network], None]:
        def loss(weights: Network) -> Array:
            logits = _ending_logits(weights, batch.next_state)
            return (jax.nn.softplus(logits) - batch.endings * logits).mean()  # cross-entropy

        rate = _ENDING_LEARNING_RATE * first_rate / recipe.model_learning_rate
        return descend(ending, jax.grad(loss)(ending.weights), rate), None

    # One member at a time keeps its weights and optimiser state in the processor's cache.
    first_batches = jnp.arange(recipe.model_members) * updates // recipe.model_members
    members, losses = jax.lax.map(fit_member, (model.members, first_batches))
    ending, _ = jax.lax.scan(update_ending, model.ending, batches)
    return model._replace(members=members, ending=ending), losses.mean()
