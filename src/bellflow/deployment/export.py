"""A run's deterministic policy as one ONNX file: raw observations in, the environment's actions out."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from bellflow.deployment.agent import Agent
from bellflow.deployment.onnx_graph import Graph, Tensor
from bellflow.deployment.pilot import Pilot
from bellflow.errors import BellflowError, UsageError
from bellflow.io.files import make_folder, write_atomically
from bellflow.io.interface import Interface
from bellflow.io.observations import Leaf
from bellflow.learning.policy import Policy
from bellflow.learning.scaling import STATE_LIMIT, Scale
from bellflow.types import Array

TOLERANCE = 1e-5
"""Of the difference from `act`, as a share of the range of actions."""
_FARTHEST_MEAN = 1_000
"""In deviations. Farther from 0, single precision would blur an observation."""
_TEST_ROWS, _TEST_STEPS = 64, 8
_ACTION, _MEMORY, _NEXT_MEMORY = "action", "memory", "next_memory"


@dataclass(frozen=True)
class Export:
    file: str
    inputs: dict[str, str]
    outputs: dict[str, str]
    """Each one's type and shape, by name."""
    error: float
    """The largest difference from `act` that the check found, as a share of the range of actions."""


def export_agent(agent: Agent, out: Path) -> Export:
    if out.suffix.lower() != ".onnx":
        raise UsageError(f"The file's name must end in .onnx, not {out.name!r}.")
    if not agent.state.rounds:
        raise UsageError(f"The run in {agent.folder} has learned nothing to export. Resume it.")
    interface, policy = agent.run.interface, agent.state.averaged_policy
    is_far = np.abs(policy.scale.mean * policy.scale.gain).max() > _FARTHEST_MEAN
    dtype = np.dtype(np.float64 if is_far else np.float32)
    about = {"observation_names": agent.observation_names, "action_names": agent.action_names}
    about_text = {name: json.dumps(names) for name, names in about.items()}
    content = _graph(interface, policy, dtype).serialised(
        about_text | {"action_repeat": str(agent.config.action_repeat)}
    )

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    if not (error := _difference(session, agent, dtype)) <= TOLERANCE:
        raise BellflowError(
            f"The exported policy differs from act by {error:.2g} of the range of actions, over the limit of "
            f"{TOLERANCE}, so nothing was written. Use bellflow.load."
        )
    make_folder(out.parent)
    write_atomically(out, content)
    inputs, outputs = (
        {port.name: f"{port.type} {port.shape}" for port in ports}
        for ports in (session.get_inputs(), session.get_outputs())
    )
    return Export(str(out), inputs, outputs, error)


def _graph(interface: Interface, policy: Policy, dtype: np.dtype[Any]) -> Graph:
    """`Pilot` again, in ONNX's operators."""
    graph, (observations, actions, history, _) = Graph(), interface
    first, *others = (
        _encoded(graph.input(name, leaf.shape, _input_dtype(leaf, dtype)), leaf, dtype)
        for name, leaf in _named_leaves(interface).items()
    )
    observation = first.join(*others)
    middle, half_width = graph.constant(0, dtype), graph.constant(1, dtype)

    if remembers := _memory_size(interface):
        # The memory is [1, action, observation], or zeros when an episode starts.
        memory = graph.input(_MEMORY, (remembers,), dtype)
        going_on = memory.columns([0])
        starting = going_on * -1 + 1
        previous = memory.columns(1 + np.arange(actions.size)) + starting * actions.rest
        before = memory.columns(1 + actions.size + np.arange(history.size))
        if history.length > 1:
            change = observation - before.columns(np.arange(observations.size))
            past = change.join(previous, before.columns(np.arange(observations.size, history.size)))
            still = history.start(np.zeros(observations.size), actions.rest)[observations.size :]
            observation = observation.join(past.columns(np.arange(len(still))) * going_on + starting * still)

    x = _standardised(observation, policy.scale).clip(-STATE_LIMIT, STATE_LIMIT)
    if actions.max_change is not None:
        held, reach = _standardised(previous, actions.scale), actions.max_change * actions.scale.gain
        low, high = (held - reach).clip(-1, 1), (held + reach).clip(-1, 1)
        x, middle, half_width = x.join(held), (low + high) / 2, (high - low) / 2
    x = x.astype(np.float32)
    for layer in policy.actor.hidden:
        x = x @ layer.weight + layer.bias
        x = x * (x / (x * x + 4).apply("Sqrt") * 0.5 + 0.5)
    mean = x @ policy.actor.heads[0].weight + policy.actor.heads[0].bias
    command = mean.apply("Tanh") if len(policy.actor.heads) > 1 else mean.clip(-1, 1)

    action = (command.astype(dtype) * half_width + middle) * actions.scale.std + actions.scale.mean
    action = action.astype(actions.space.dtype).clip(actions.low, actions.high)
    graph.output(_ACTION, actions.space.shape, action)
    if remembers:
        graph.output(_NEXT_MEMORY, (remembers,), (going_on * 0 + 1).join(action.astype(dtype), observation))
    return graph


def _named_leaves(interface: Interface) -> dict[str, Leaf]:
    """By their keys, joined with dots. If those would clash, or name no part, by their full names."""
    leaves = interface.observations.leaves
    names = [".".join(map(str, leaf.path)) for leaf in leaves]
    are_usable = len({*names, "", _ACTION, _MEMORY, _NEXT_MEMORY}) == len(names) + 4
    are_usable &= not any(name.startswith("/") for name in names)
    return {name if are_usable else leaf.name: leaf for name, leaf in zip(names, leaves, strict=True)}


def _input_dtype(leaf: Leaf, of_floats: np.dtype[Any]) -> np.dtype[Any]:
    return of_floats if leaf.space.dtype.kind == "f" else leaf.space.dtype


def _memory_size(interface: Interface) -> int:
    return (1 + interface.actions.size + interface.history.size) * interface.remembers


def _encoded(value: Tensor, leaf: Leaf, dtype: np.dtype[Any]) -> Tensor:
    flat = value.reshape((math.prod(leaf.shape),))
    if options := leaf.categories:
        entries = np.repeat(np.arange(len(options)), [len(values) for values in options])
        flat = flat.astype(np.int64).columns(entries).apply("Equal", np.concatenate(options))
    return flat.astype(dtype)


def _standardised(raw: Tensor, scale: Scale) -> Tensor:
    """The mean is taken off in two parts, so that rounding it costs nothing."""
    rounded = scale.mean.astype(raw.dtype)
    return (raw - rounded - (scale.mean - rounded)) * scale.gain


def _difference(session: onnxruntime.InferenceSession, agent: Agent, dtype: np.dtype[Any]) -> float:
    """Over stretches of the run's own observations. Both sides go on from the file's memory."""
    interface = agent.run.interface
    observations, actions, pilot = (
        interface.observations,
        interface.actions,
        Pilot(interface, agent.state.averaged_policy),
    )
    seen = agent.transitions()["observation"][:, : observations.size]
    if not len(seen):  # a copy of the run without its transitions still knows their range
        span = agent.state.statistics.observation
        line = np.linspace(span.low, span.high, _TEST_ROWS * _TEST_STEPS)[:, : observations.size]
        seen = observations.flatten(observations.unflatten(line))
    starts = np.linspace(0, len(seen) - 1, _TEST_ROWS).astype(int)
    memory, largest = np.zeros((_TEST_ROWS, _memory_size(interface)), dtype), 0.0
    for step in range(_TEST_STEPS):
        sensed = seen[(starts + step) % len(seen)].astype(dtype).astype(np.float64)
        feed: dict[str, Array] = {
            name: leaf.decode(sensed).astype(_input_dtype(leaf, dtype))
            for name, leaf in _named_leaves(interface).items()
        }
        found, *remembered = session.run(None, feed | ({_MEMORY: memory} if memory.size else {}))
        expected, found = pilot(sensed), actions.flatten(found)
        beyond_rounding = np.abs(found - expected) - np.spacing(np.abs(expected).astype(actions.space.dtype))
        largest = np.max([largest, (beyond_rounding * actions.scale.gain / 2).max()])
        if remembered:
            memory, pilot.memory = remembered[0], pilot.memory._replace(action=found)
    return float(largest)
