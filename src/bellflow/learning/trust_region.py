"""The ball round the data policy, inside which the model can be expected to hold."""

from bellflow.learning.optimiser import blend
from bellflow.learning.policy import Policy
from bellflow.types import Array

_BISECTIONS = 7


def project(
    proposal: Policy, data_policy: Policy, observations: Array, memories: Array, radius: float
) -> tuple[Policy, float]:
    """Pull `proposal` back along the line to `data_policy` until it lies in the ball.

    Distance is KL(data policy || policy), averaged over the given real states and the action dimensions.
    Returns the policy and its distance, which is never over `radius`.
    """
    centre = data_policy(observations, memories)

    def distance(policy: Policy) -> float:
        return float(centre.kl(policy(observations, memories)).mean())

    if (proposed := distance(proposal)) <= radius:
        return proposal, proposed
    best, inside, outside = (data_policy, 0.0), 0.0, 1.0
    for _ in range(_BISECTIONS):
        fraction = (inside + outside) / 2
        candidate = blend(data_policy, proposal, fraction)
        if (found := distance(candidate)) <= radius:
            best, inside = (candidate, found), fraction
        else:
            outside = fraction
    return best
