"""Samplers: which pair next. Each tilts the prior, q(p) ∝ prior(p)·exp(tilt(p))."""

from pacpair.sampling._budget import KLBudget
from pacpair.sampling._rules import (
    Fixed,
    Gibbs,
    GradientProportional,
    LossProportional,
    TopNegatives,
    Uniform,
)
from pacpair.sampling._sampler import Sampler
from pacpair.sampling._snapshot import Snapshot

__all__ = [
    "Fixed",
    "Gibbs",
    "GradientProportional",
    "KLBudget",
    "LossProportional",
    "Sampler",
    "Snapshot",
    "TopNegatives",
    "Uniform",
]
