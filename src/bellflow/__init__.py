"""Model-based reinforcement learning for systems whose real steps are dear."""

import importlib
from typing import TYPE_CHECKING, Any

import gymnasium

from bellflow.api import (
    audit,
    bound,
    claims,
    compare,
    evaluate,
    export,
    fit,
    imitate,
    inspect,
    load,
    read,
    record,
    resume,
    sweep,
    train,
)
from bellflow.config import Config
from bellflow.errors import (
    BellflowError,
    EnvironmentFailure,
    HypothesisError,
    LearningDiverged,
    StorageError,
    UsageError,
)

if TYPE_CHECKING:
    from bellflow.deployment.agent import Agent
    from bellflow.deployment.evaluation import Evaluation
    from bellflow.deployment.world_model import Prediction
    from bellflow.logs.dataset import Dataset
    from bellflow.logs.inspection import Inspection
    from bellflow.training.monitor import Progress
    from bellflow.trust.findings import Audit, Comparison, LogAudit

__all__ = [
    "Agent",
    "Audit",
    "BellflowError",
    "Comparison",
    "Config",
    "Dataset",
    "EnvironmentFailure",
    "Evaluation",
    "HypothesisError",
    "Inspection",
    "LearningDiverged",
    "LogAudit",
    "Prediction",
    "Progress",
    "StorageError",
    "UsageError",
    "audit",
    "bound",
    "claims",
    "compare",
    "evaluate",
    "export",
    "fit",
    "imitate",
    "inspect",
    "load",
    "read",
    "record",
    "resume",
    "sweep",
    "train",
]

for _name, _maker in (("LinearGaussian", "make_linear_gaussian"), ("DoubleIntegrator", "make_double_integrator")):
    gymnasium.register(f"bellflow/{_name}-v0", f"bellflow.theory.environments:{_maker}", max_episode_steps=100)

# These are slow to import, so they load on first use.
_HOMES = {
    "Agent": "deployment.agent",
    "Audit": "trust.findings",
    "Comparison": "trust.findings",
    "Dataset": "logs.dataset",
    "Inspection": "logs.inspection",
    "LogAudit": "trust.findings",
    "Evaluation": "deployment.evaluation",
    "Prediction": "deployment.world_model",
    "Progress": "training.monitor",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bellflow' has no attribute {name!r}")
    return getattr(importlib.import_module(f"bellflow.{_HOMES[name]}"), name)
