"""Model-based reinforcement learning for systems whose real steps are dear."""

import importlib
from typing import TYPE_CHECKING, Any

from bellflow.api import evaluate, load, resume, train
from bellflow.config import Config
from bellflow.errors import BellflowError, EnvironmentFailure, LearningDiverged, StorageError, UsageError

if TYPE_CHECKING:
    from bellflow.deployment.agent import Agent
    from bellflow.deployment.evaluation import Evaluation
    from bellflow.deployment.world_model import Prediction
    from bellflow.training.monitor import Progress

__all__ = [
    "Agent",
    "BellflowError",
    "Config",
    "EnvironmentFailure",
    "Evaluation",
    "LearningDiverged",
    "Prediction",
    "Progress",
    "StorageError",
    "UsageError",
    "evaluate",
    "load",
    "resume",
    "train",
]

# These import JAX, so they load on first use.
_HOMES = {
    "Agent": "deployment.agent",
    "Evaluation": "deployment.evaluation",
    "Prediction": "deployment.world_model",
    "Progress": "training.monitor",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bellflow' has no attribute {name!r}")
    return getattr(importlib.import_module(f"bellflow.{_HOMES[name]}"), name)
