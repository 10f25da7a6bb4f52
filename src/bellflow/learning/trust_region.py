"""The ball round the data policy, inside which the model can be expected to hold."""

from bellflow.learning.optimiser import blend
from bellflow.learning.policy import Gaussian, Policy
from bellflow.types import Array

_BISECTIONS = 7


def project(
    proposal: Policy, previous: Policy, centre: Gaussian, observations: Array, memories: Array, radius: float
) -> tuple[Policy, float]:
    """Pull `proposal` back along the line to `previous` until it lies in the ball.

    `centre` is the data policy's law at the real `observations`. Distance is KL(centre || policy), averaged
    over those. Returns the policy and its distance.
    """

    def distance(policy: Policy) -> float:
        return float(centre.kl(policy(observations, memories)).sum(-1).mean())

    if (proposed := distance(proposal)) <= radius:
        return proposal, proposed
    best, inside, outside = (previous, distance(previous)), 0.0, 1.0
    for _ in range(_BISECTIONS):
        fraction = (inside + outside) / 2
        candidate = blend(previous, proposal, fraction)
        if (found := distance(candidate)) <= radius:
            best, inside = (candidate, found), fraction
        else:
            outside = fraction
    return best
