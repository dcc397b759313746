"""Samplers: which pair next. Each tilts the prior, q(p) ∝ prior(p)·exp(tilt(p))."""

from pacpair.sampling._distribution import draw, gibbs_q, kl, weights
from pacpair.sampling._drawing import Draws as Draws
from pacpair.sampling._drawing import Plan as Plan
from pacpair.sampling._drawing import Tilted as Tilted
from pacpair.sampling._drawing import draw_epoch as draw_epoch
from pacpair.sampling._drawing import plan_for as plan_for
from pacpair.sampling._drawing import plan_for_sets as plan_for_sets
from pacpair.sampling._evidence import Posterior as Posterior
from pacpair.sampling._evidence import label_posterior as label_posterior
from pacpair.sampling._items import ItemGibbs, item_losses, item_q
from pacpair.sampling._posterior import LabelPosterior
from pacpair.sampling._rules import (
    Fixed,
    Gibbs,
    GradientProportional,
    KLBudget,
    LossProportional,
    TopNegatives,
    Uniform,
)
from pacpair.sampling._rules import nu_at as nu_at
from pacpair.sampling._sampler import ItemSampler, Sampler, Snapshot
from pacpair.sampling._sampler import take_snapshot as take_snapshot
from pacpair.sampling._sets import draw_sets as draw_sets

__all__ = [
    "Fixed",
    "Gibbs",
    "GradientProportional",
    "ItemGibbs",
    "ItemSampler",
    "KLBudget",
    "LabelPosterior",
    "LossProportional",
    "Sampler",
    "Snapshot",
    "TopNegatives",
    "Uniform",
    "draw",
    "gibbs_q",
    "item_losses",
    "item_q",
    "kl",
    "weights",
]
