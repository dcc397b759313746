"""What a `Leaderboard` does around its solve: choose among listed settings, and warn."""

import itertools
import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from pacpair._apps import ratings
from pacpair._apps.selection import defaults, folds_by_count
from pacpair._core.checks import require_non_negative, require_positive
from pacpair.estimators._named_votes import Names, some
from pacpair.estimators._scaling import Codes, Rows

Setting = float | Sequence[float] | str
Candidate = tuple[float, float | None]  # nu, and a ridge or None for the virtual draws

_LISTED_GROUPS, _LISTED_CYCLES = 8, 3


def candidates(nu: Setting, penalty: Setting) -> list[Candidate]:
    """Every combination. Each setting is a number, a list or "auto"."""
    nus, penalties = _listed("nu", nu), _listed("penalty", penalty)
    for value in nus:
        require_positive("nu", value)
    for value in penalties:
        require_non_negative("penalty", value)
    return list(itertools.product(nus or [np.inf], penalties or [None]))


def validate(
    votes: ratings.Votes, unit: Any, settings: list[Candidate], random_state: Any
) -> tuple[Candidate, dict[str, Any]]:
    """The candidate with the best held-out log-likelihood, and the table of them all."""
    rng = np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))
    folds = []
    for held in folds_by_count(rng, votes.counts) if len(settings) > 1 else []:
        if held.any() and (kept := np.maximum(votes.counts - held, 0)).any():
            rest = votes.recounted(kept)
            fits = (ratings.fit(rest, nu=n, penalty=p, unit=unit) for n, p in settings)
            scores = [ratings.log_likelihoods(votes.margins(f.w), votes.targets) for f in fits]
            folds.append(scores @ held / held.sum())
    mean = np.mean(folds, axis=0) if folds else np.full(len(settings), np.nan)
    nus, penalties = np.array([(nu, penalty or 0.0) for nu, penalty in settings]).T
    handicaps = np.isfinite(nus) * defaults.LEADERBOARD_HANDICAP / np.sqrt(votes.counts.sum())
    return settings[np.argmax(mean - handicaps)], {"nu": nus, "penalty": penalties, "score": mean}


def dependent(
    votes: ratings.Votes,
    weights: Any,
    clusters: Codes | None,
    voters: Codes | None,
    tastes: Rows | None,
    *,
    are_rankings: bool,
) -> ratings.Clusters | None:
    """A count is of votes within their cluster, but of independent copies of a ranking."""
    if clusters is None and voters is None:
        return None
    copies, groupings = np.ones(len(votes.counts)), []
    shares = copies if voters is None or tastes is None else tastes[voters]
    if are_rankings:
        copies = np.ceil(votes.counts)
        votes = votes._replace(counts=votes.counts / np.maximum(copies, 1))
    if clusters is not None and (np.ptp(clusters[votes.counts > 0]) > 0 or copies.max() > 1):
        groupings.append(clusters)
    elif clusters is not None and not are_rankings:
        warn("there is only one cluster, so the intervals cannot show how another would differ")
    if voters is not None and not (groupings and np.array_equal(groupings[0], voters)):
        count = np.count_nonzero(np.bincount(voters, votes.counts))
        if count >= (defaults.CROWD if tastes is None else 2):
            groupings.append(voters)
    weights = np.broadcast_to(weights, copies.shape)
    return ratings.Clusters(votes, groupings, weights, copies, shares) if groupings else None


def warn(message: str, category: type[Warning] = UserWarning, *, depth: int = 0) -> None:
    warnings.warn(message, category, stacklevel=5 + depth)  # the line that called `fit`


def warn_of_fit(fit: ratings.Fit, names: Names, effects: Sequence[Hashable]) -> None:
    """Name whatever the votes do not settle."""
    votes, groups, sizes = fit.graph.votes, fit.graph.groups, fit.graph.group_sizes
    if len(sizes) > 1:
        smallest = np.argsort(sizes, kind="stable")[:_LISTED_GROUPS]
        warn(
            f"the items form {len(sizes)} disconnected groups that never met, so ratings from "
            "different groups cannot be compared: "
            + "; ".join(some(names[groups == group]) for group in smallest)
        )
    won, lost = votes.targets > 0, votes.targets < 1
    winners = np.append(votes.first[won], votes.second[lost])
    losers = np.append(votes.second[won], votes.first[lost])
    wins = sparse.csr_array((np.ones(len(winners), bool), (winners, losers)), (votes.size,) * 2)
    if connected_components(wins, connection="strong")[0] > len(sizes):
        has_won, has_lost = (np.bincount(k, minlength=votes.size) > 0 for k in (winners, losers))
        warn(
            "some items only ever won, or only lost, against the rest, so the votes do not say "
            f"how far off they are. Unbeaten: {some(names[has_won & ~has_lost])}. "
            f"Winless: {some(names[has_lost & ~has_won])}"
        )
    if confounded := list(itertools.compress(effects, fit.is_confounded)):
        warn(
            f"the effect of {some(confounded)} cannot be told from the ratings or the other "
            "effects, as when one item is always first. It is left at 0, so the ratings include it"
        )
    if not (fit.converged and fit.graph.is_solved):
        warn("the ratings were still moving; raise the penalty or nu", ConvergenceWarning)


def warn_of_cycles(cycles: Sequence[Codes], names: Names) -> None:
    found = [
        f"{names[cycle[0]]} does not clearly beat {names[cycle[1]]} head to head"
        if len(cycle) == 2
        else f"a cycle, {' beats '.join(map(str, names[[*cycle, cycle[0]]]))}"
        for cycle in cycles[:_LISTED_CYCLES]
    ]
    more = [f"and {len(cycles) - len(found)} more"] if len(cycles) > len(found) else []
    if found:
        warn(f"no ratings fit these results, so no order holds: {'; '.join(found + more)}")


def warn_of_voters(
    voters: Names, shares: Rows, care: Rows, is_reversing: Any, *, repair: bool
) -> None:
    if len(judges := voters[shares < 1]):
        who = "each counts" if len(judges) > 1 else "counts"
        warn(f"{some(judges)} cast most of the votes, and {who} as one voter", depth=1)
    kinds = {
        "vote against the ratings": is_reversing,
        "agree with them no better than a coin": ~is_reversing,
    }
    order = np.argsort(care, kind="stable")
    found = {why: voters[order[(is_so & (care < 1))[order]]] for why, is_so in kinds.items()}
    result = "lose weight" if repair else "are suspect, but count in full without `repair`"
    if np.any(care < 1):
        warn(
            f"the votes of {np.sum(care < 1):,} of {len(voters):,} voters {result}. "
            + "".join(f"These {why}: {some(who)}. " for why, who in found.items() if len(who))
            + "An honest minority looks the same",
            depth=1,
        )


def warn_of_blocs(blocs: list[ratings.Bloc], names: Names, voters: Names) -> None:
    for bloc in blocs:
        action = "promote" if bloc.direction > 0 else "bury"
        warn(
            f"a bloc may {action} {names[bloc.item]}, shifting its rating by {bloc.shift:+.2f} in "
            f"log-odds; the voters are {some(voters[bloc.voters])}. Strong honest tastes look the "
            "same. Those votes were discounted",
            depth=1,
        )


def _listed(name: str, value: Setting) -> list[float]:
    """Empty for "auto"."""
    if isinstance(value, str) and value == "auto":
        return []
    values = np.ravel(value)
    if values.dtype.kind not in "iuf" or not len(values):
        raise ValueError(f"{name} must be 'auto', a number or a list of numbers; got {value!r}")
    return values.astype(float).tolist()
