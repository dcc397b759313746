"""One fit's folds, and the held-out pairs on which all its candidates are compared."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from pacpair._apps.selection import Evidence, defaults, select
from pacpair.estimators._feature_map import FeatureMap
from pacpair.estimators._scaling import Matrix, Rows
from pacpair.estimators._tasks import Folds, PairList, Task

History = dict[str, Any]  # arrays `risk`, `q_risk` and `kl`, with one entry per epoch

_TRAINING_PAIRS, _TESTING_PAIRS = 2**17, 2**16  # of one fold, at most


class Settings(NamedTuple):
    """What the user asked for. None stands for "auto"."""

    nus: tuple[float, ...] | None
    penalties: tuple[float, ...] | None
    epochs: int
    robust: bool
    attack_radius: float

    def unvalidated(self, penalty: float) -> "Candidate":
        """The first of what was given; by default, uniform sampling and this penalty."""
        return Candidate((self.nus or [np.inf])[0], (self.penalties or [penalty])[0])


class Candidate(NamedTuple):
    """A setting and, if there were folds, its score and each row's from the fold that held it."""

    nu: float
    penalty: float
    score: float = np.nan
    held_out: Any = None


class Fit(NamedTuple):
    """A trained model, and the candidates from which its setting was chosen.

    Attributes:
        constant: the weight of the task's `indicator`.
    """

    map: FeatureMap
    history: History
    chosen: Candidate
    candidates: Sequence[Candidate]
    network_share: float = 0.0
    constant: float = 0.0


class Validation(NamedTuple):
    """`held` has the pairs within each fold, and `kept` those that each fold trains on."""

    task: Task
    folds: Folds
    kept: list[PairList]
    held: PairList
    evidence: Evidence

    @classmethod
    def of(cls, task: Task, rng: np.random.Generator, training_pairs: int) -> "Validation | None":
        """None if the data is too small: some fold would train on no pair, or none tests any."""
        folds, units = task.folds(rng)
        kept = [task.listed(rng, ~is_held, training_pairs) for is_held in folds]
        parts = [task.listed(rng, is_held, _TESTING_PAIRS) for is_held in folds]
        held = PairList(*map(np.concatenate, zip(*parts, strict=True)))
        if not all(len(each.first) for each in [*kept, held]):
            return None
        evidence = Evidence(held.weights / held.weights.sum(), units[np.stack(held[:2])])
        return cls(task, folds, kept, held, evidence)

    def score(self, held_out: Rows) -> float:
        return float(self.evidence.weights @ self.task.merits(self.held, held_out))

    def scored(self, setting: Candidate, held_out: Rows) -> Candidate:
        return setting._replace(score=self.score(held_out), held_out=held_out)

    def select(self, held_outs: Sequence[Rows], plain: int = 1) -> int:
        """`selection.select`, for candidates with these held-out scores."""
        merits = [self.task.merits(self.held, scores) for scores in held_outs]
        return select(self.evidence, merits, plain)

    def lead(self, rival: Rows, incumbent: Rows) -> float:
        """By how many standard errors the first held-out scores beat the second."""
        gains = self.task.merits(self.held, rival) - self.task.merits(self.held, incumbent)
        return float(self.evidence.weights @ gains / (self.evidence.standard_error(gains) or 1))

    def choose(self, candidates: Sequence[Candidate]) -> Candidate:
        """The best with the highest nu, unless one that distrusts more clearly leads it.

        Where the task has a textbook penalty, another must clearly lead that one too.
        """
        highest = max(candidate.nu for candidate in candidates)
        plain = [candidate for candidate in candidates if candidate.nu == highest]
        best = max(plain, key=lambda candidate: candidate.score)
        if (chosen := self._unless_led(best, candidates)) is not best:
            return chosen
        if (textbook := self.task.textbook_penalty) is None:
            return best
        nearest = min(plain, key=lambda candidate: abs(candidate.penalty - textbook))
        rivals = [each for each in plain if each.score > nearest.score + defaults.MATERIAL]
        return self._unless_led(nearest, rivals)

    def _unless_led(self, incumbent: Candidate, rivals: Sequence[Candidate]) -> Candidate:
        field = [incumbent, *(rival for rival in rivals if rival.score > incumbent.score)]
        return field[self.select([candidate.held_out for candidate in field])]


class Problem(NamedTuple):
    """All that a scorer is fitted from.

    Attributes:
        x, task: the rows on which settings are chosen.
        validation: None where they are too few.
        whole: the same for all the rows.
        sampled: the places of the first among the second.
    """

    x: Matrix
    task: Task
    validation: Validation | None
    settings: Settings
    rng: np.random.Generator
    whole: tuple[Matrix, Task]
    sampled: Int[np.ndarray, " rows"]

    @classmethod
    def of(cls, x: Matrix, task: Task, settings: Settings, rng: np.random.Generator) -> "Problem":
        whole, sampled, pairs = (x, task), np.arange(x.shape[0]), _TRAINING_PAIRS
        if len(sampled) > defaults.MOST_VALIDATED:
            is_kept, task = task.thinned(rng, defaults.MOST_VALIDATED)
            x, sampled = x[is_kept], sampled[is_kept]
            enough = max(defaults.FOLD_PAIRS_PER_FEATURE * x.shape[1], defaults.FEWEST_FOLD_PAIRS)
            pairs = min(pairs, enough)
        return cls(x, task, Validation.of(task, rng, pairs), settings, rng, whole, sampled)
