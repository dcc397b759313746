"""The scorers with hidden layers: an MLP as given, the network for tables, and its blend."""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice

import jax
import numpy as np
from scipy.special import ndtr

from pacpair._apps.selection import defaults
from pacpair.estimators._feature_map import FeatureMap
from pacpair.estimators._linear import fit_linear
from pacpair.estimators._network import Network, random_network, typical_norm
from pacpair.estimators._ramps import Ramps, folded, ramps_needed, sample_of
from pacpair.estimators._scaling import Columns, Matrix, Scaling, survey
from pacpair.estimators._scan import warn_of_epochs
from pacpair.estimators._stopping import Scan, Stopped
from pacpair.estimators._tasks import best_scale
from pacpair.estimators._validation import Candidate, Fit, Problem

_MOST_RAMPED = 256  # features; the saved first layer grows with their square
_MOST_BLENDED = 4096  # features; every step of a network updates the weights of them all


def fit_mlp(problem: Problem, hidden: Sequence[int]) -> Fit:
    """Exactly these layers, trained on all rows for as many epochs as validation found best."""
    (x, task), validation = problem.whole, problem.validation
    settings, rng = problem.settings, problem.rng
    scaling = survey(x, task.groups, robust=settings.robust)
    z = scaling(x)
    norm = typical_norm(z)

    def start() -> Network:
        network = random_network(rng, [z.shape[1], *hidden, 1], norm)
        network.weights[-1][:] = 0
        return network

    step_size = (defaults.MLP_STEP if hidden else defaults.LINEAR_STEP) / max(norm, 2)
    penalties = settings.penalties or defaults.MLP_PENALTIES
    if validation is None:
        candidates, epochs = [settings.unvalidated(penalties[0])], settings.epochs
    else:
        scan = Scan(z[problem.sampled], problem.task, settings, rng, start, step_size)
        fits = scan.search(validation, penalties)
        _warn_unless_converged(fits[0])
        candidates, epochs = [fit.candidate for fit in fits], len(fits[0].history["risk"])
    scan = Scan(z, task, settings, rng, start, step_size)
    run = scan.epochs(candidates[0], np.ones(x.shape[0], bool))
    network, history = deque(islice(run, epochs), maxlen=1).pop()
    network = jax.tree.map(np.float64, network)
    layers = FeatureMap(scaling, network.weights, network.biases)
    return Fit(layers, history, candidates[0], candidates, network_share=float(bool(hidden)))


def fit_network(problem: Problem) -> Fit:
    """The mean of the folds' networks for tables."""
    x, task, validation, settings, *_ = problem
    if validation is None:
        raise ValueError("a network is stopped by validation, and there are too few rows for that")
    scaling = survey(x, task.groups, robust=settings.robust)
    penalties = settings.penalties or [0.0]
    fits, ramps = _on_ramps(problem, scaling, lambda scan: scan.search(validation, penalties))
    _warn_unless_converged(best := fits[0])
    layers = _averaged(best.networks, 1.0, ramps, scaling, np.zeros(x.shape[1]))
    return Fit(layers, best.history, best.candidate, [fit.candidate for fit in fits], 1.0)


def fit_blend(problem: Problem) -> Fit:
    """The linear model, unless an even blend with the network for tables validates better.

    The network's share is then the chance that it is the better of the two, and at least half. It
    takes the linear model's nu and penalty only where those were given.
    """
    linear, (x, _, validation, settings, *_) = fit_linear(problem), problem
    if validation is None or x.shape[1] > _MOST_BLENDED:
        return linear
    nu, penalty, _, linear_scores = linear.chosen
    setting = Candidate(nu if settings.nus else np.inf, penalty if settings.penalties else 0.0)
    (network,), ramps = _on_ramps(
        problem, linear.map.scaling, lambda scan: [scan.stopped(setting, validation)]
    )
    parts = np.stack([linear_scores, network.candidate.held_out])
    sizes = np.array([abs(validation.held.margins(part)).mean() or 1.0 for part in parts])
    if validation.score(1 / sizes @ parts) <= linear.chosen.score:
        return linear

    _warn_unless_converged(network)
    share = max(round(float(ndtr(validation.lead(parts[1], parts[0]))), 2), 0.5)
    factors = np.array([1 - share, share]) / sizes
    factors *= best_scale(validation.held, factors @ parts)
    line = factors[0] * linear.map.weights[0][:, 0]
    layers = _averaged(network.networks, factors[1], ramps, linear.map.scaling, line)
    chosen = validation.scored(setting if share == 1 else linear.chosen, factors @ parts)
    others = [candidate for candidate in linear.candidates if candidate[:2] != chosen[:2]]
    constant = factors[0] * linear.constant
    return Fit(layers, network.history, chosen, [*others, chosen], share, constant)


def _on_ramps(
    problem: Problem, scaling: Scaling, train: Callable[[Scan], list[Stopped]]
) -> tuple[list[Stopped], Ramps | None]:
    """Train on a few ramps for each feature, and again on more for those that need them.

    `train` gives the best fit first. The finer ramps are kept if they validate better.
    """
    z, validation = scaling(problem.x), problem.validation
    assert validation is not None
    if z.shape[1] > _MOST_RAMPED:
        return train(_table_scan(problem, z, None)), None
    sample = sample_of(z, problem.rng)
    coarse = Ramps.of(sample, np.full(z.shape[1], defaults.RAMPS[0]))
    tried = [(fits := train(_table_scan(problem, z, coarse)), coarse)]
    fine = Ramps.of(sample, ramps_needed(z, sample, validation, fits[0].candidate.held_out))
    if len(fine.features) > len(coarse.features):
        tried.append((train(_table_scan(problem, z, fine)), fine))
    return max(tried, key=lambda each: each[0][0].candidate.score)


def _table_scan(problem: Problem, z: Matrix, ramps: Ramps | None) -> Scan:
    """A network with dropout, a linear skip and a group lasso, on ramps of the features."""
    x, task, _, settings, rng, *_ = problem
    inputs, features = z, np.arange(z.shape[1])
    if ramps is not None:
        # Inputs of zeros, so that a few ramps more or less do not compile again.
        padding = (0, -len(ramps.features) % 32)
        inputs, features = np.pad(ramps(z), [(0, 0), padding]), np.pad(ramps.features, padding)
    norm, width = typical_norm(inputs), inputs.shape[1]

    def start() -> Network:
        net = random_network(rng, [width, *defaults.HIDDEN, 1], norm / defaults.INIT)
        weights, biases = net.weights, [b * defaults.INIT for b in net.biases]
        weights[-1][:] = 0
        return Network(weights, biases, np.zeros((width, 1)), defaults.DROPOUT)

    lasso = defaults.GROUP_LASSO / np.sqrt(x.shape[0])
    return Scan(inputs, task, settings, rng, start, defaults.STEP_SIZE, lasso, features)


def _averaged(
    networks: Sequence[Network], factor: float, ramps: Ramps | None, scaling: Scaling, line: Columns
) -> FeatureMap:
    """factor·(the networks' mean) + line·z, as one network."""
    scaled = [net.times(factor / len(networks)) for net in networks]
    return FeatureMap(scaling, *folded(scaled, ramps, line))


def _warn_unless_converged(fit: Stopped) -> None:
    if not fit.has_converged:
        warn_of_epochs()
