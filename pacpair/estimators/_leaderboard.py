"""Ratings of named items from votes, match results or rankings.

`ratings.fit_board` does the statistics, on numbered items. This class keeps what it finds, and
answers questions about it by name.
"""

import warnings
from collections.abc import Hashable, Iterable, Sequence
from numbers import Real
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy.special import expit, stdtr, stdtrit
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from pacpair import _migrations
from pacpair._apps import ratings
from pacpair._apps.selection import Setting, read_settings
from pacpair._core.checks import require, require_count
from pacpair._core.labels import ArrayLike
from pacpair.estimators import _named_votes as named
from pacpair.estimators._arguments import (
    Data,
    Ids,
    Seed,
    generator,
    read_outcomes,
    read_sample_weight,
)
from pacpair.estimators._comparisons import Comparing, errors
from pacpair.estimators._fingerprints import (
    Fingerprints,
    checksum,
    fingerprints,
    refuse_training_set,
)
from pacpair.estimators._named_votes import Names, index
from pacpair.estimators._scaling import Codes, Rows
from pacpair.theory import Certificate, certify_comparisons

ELO_POINTS = 400 / np.log(10)  # in one unit of log-odds


class Leaderboard(Comparing, BaseEstimator):
    """Rate named items: P(a beats b) = sigmoid(rating[a] - rating[b] + advantage_·advantage).

    X has two columns of hashable names and, optionally, a third with the first item's signed
    advantage, such as 1 at home, -1 away and 0 on neutral ground. Without it, `fit` allows for an
    advantage of being first where the votes show one; a column of zeros forbids that. The fit is
    exact, and depends on no seed, order of rows or name. Two items are compared only if a chain of
    votes links them, so a name that was not seen in training has no rating and no chances.

    Args:
        nu: the temperature of q over votes. "auto" is `inf`, which trusts all votes alike. A list
            is validated on folds.
        penalty: the precision of a normal prior on each rating, or a list to validate. "auto" is
            instead about two virtual draws for each item, against the opponents that it met; or,
            where results set the pairings as in Swiss rounds, a ridge chosen by its evidence.
        calibrate: with a finite nu, rescale the ratings to fit the votes, since q stretches gaps.
        confidence: the level of the intervals.
        random_state: the seed of the folds, which only a list of settings needs.
        half_life: given `time`, the age at which a vote counts half: in days for dates, and else
            in the times' unit. "auto" is validated forwards in time.
        repair: discount voters who clearly guess or reverse their votes, and the votes of the
            blocs in `blocs_`. An honest minority looks the same, so by default everyone counts.

    Attributes:
        advantage_: the log-odds that one unit of advantage adds.
        suspicion_: each training vote's loss above the least that its outcome allows. Given
            `time`, it fades as the vote does.
        nu_, penalty_: the settings used. The penalty is 0 with virtual draws.
        validation_: arrays `nu`, `penalty` and `score`, with one entry per candidate. Higher
            scores are better. They are NaN if there was nothing to choose, or too little data.
        history_: arrays `risk`, `q_risk` and `kl`, at the start and after each exact solve.
        half_life_: the half-life used; `inf` without `time`, or without clear drift.

    >>> games = [("ann", "bob"), ("bob", "cy"), ("cy", "ann")]
    >>> board = Leaderboard().fit(games, [1, 1, 0.5], sample_weight=[4, 4, 2])
    >>> board.ratings_.index.tolist()
    ['ann', 'bob', 'cy']
    """

    __metadata_request__fit: ClassVar = dict.fromkeys(
        ("voter", "cluster", "time", "covariates"), True
    )
    __setstate__ = _migrations.upgrading(_migrations.leaderboard)

    def __init__(
        self,
        *,
        nu: Setting = "auto",
        penalty: Setting = "auto",
        calibrate: bool = True,
        confidence: float = 0.95,
        random_state: Seed = None,
        half_life: float | str = "auto",
        repair: bool = False,
    ) -> None:
        self.nu = nu
        self.penalty = penalty
        self.calibrate = calibrate
        self.confidence = confidence
        self.random_state = random_state
        self.half_life = half_life
        self.repair = repair

    def fit(
        self,
        X: Data,
        y: ArrayLike,
        voter: Ids | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        cluster: Ids | None = None,
        time: Ids | None = None,
        covariates: Data | None = None,
    ) -> Self:
        """Fit to outcomes: 1 if the first wins, 0 (or -1) if not, 0.5 for a tie, or a chance.

        If one side nearly always wins, the winner may just have been written first. Where the votes
        cannot tell that from an advantage, it raises and asks for X's third column.

        Args:
            voter: who cast each vote. The board is then that of the population of voters: see
                `voter_weights_`. The intervals allow for their tastes, and suspects are named.
            sample_weight: how many times each vote was cast.
            cluster: an id that dependent votes share, such as their prompt. It widens the
                intervals, and leaves the ratings as they are.
            time: each vote's date, or a number. The ratings are then those of the latest time.
                The intervals allow for drift, so they are too wide if there is none.
            covariates: columns of numbers that favour the first item, such as a difference in
                length. Each gets an effect, and the ratings hold at 0 of them all.
        """
        first, second, names, advantages = named.read_matchups(X)
        count = len(first)
        if (is_same := first == second).any():
            require(~is_same, "a vote compares an item with itself", names[first])
        targets, counts = read_outcomes(y, count), read_sample_weight(sample_weight, count)
        values, labels = named.read_covariates(covariates, count)
        has_advantage = advantages is not None and bool(advantages.any())
        if advantages is not None and has_advantage:
            values = np.column_stack([advantages, values])
        votes = ratings.Votes(first, second, values, targets, counts, len(names))
        self._fit(
            votes,
            names,
            labels,
            voters=None if voter is None else named.read_ids("voter", voter, count),
            clusters=None if cluster is None else named.read_ids("cluster", cluster, count)[0],
            times=None if time is None else named.read_times(time, count),
            has_advantage=None if advantages is None else has_advantage,
        )
        self._remember_coding(y)
        self._columns = named.column_names(X)
        self._seen_checksum = self._checksum_of(
            first, second, _or_zeros(advantages, count), targets
        )
        return self

    def fit_rankings(
        self, X: Data, *, sample_weight: ArrayLike | None = None, time: Ids | None = None
    ) -> Self:
        """Fit to races or ballots, through every pair that each implies.

        The intervals allow for the dependence of one ranking's pairs. `suspicion_` is then each
        row's mean over its pairs. In a long ranking, an item meets at most 200 of those behind it.

        Args:
            X: rows of a ranking's id, an item's name and its place. Lower places are better, and
                equal ones tie. An item that a ranking leaves out is not compared in it. For ballots
                of the top few, give the rest the place `inf`: they then lose to all the others,
                and are not compared with each other. So it is with a shared last place, if most
                rankings have one and none has another tie.
            sample_weight: for each row, how many times its ranking was cast.
            time: for each row, its ranking's date or number.

        >>> rows = [(1, "ann", 1), (1, "bob", 2), (1, "cy", 3), (2, "cy", 1), (2, "ann", 2)]
        >>> Leaderboard().fit_rankings(rows).ratings_.votes.to_dict()
        {'ann': 2, 'bob': 1, 'cy': 2}
        """
        table = named.as_frame(X)
        if len(table) == 0 or table.shape[1] != 3:
            raise ValueError(
                f"X must have rows of a ranking, a name and a place; got shape {table.shape}"
            )
        ids = named.read_ids("ranking", table.iloc[:, 0], len(table))[0]
        (items,), names = named.numbered("names", table.iloc[:, 1])
        is_first = ~pd.DataFrame({"ranking": ids, "item": items}).duplicated()
        require(is_first, "a ranking holds an item twice", names[items])
        a, b, targets = ratings.implied_pairs(ids, items, named.read_places(table.iloc[:, 2]))
        counts = read_sample_weight(sample_weight, len(table))
        require(counts[a] == counts[b], "the rows of one ranking must have the same weight")
        require(counts[a].any(), "every ranking of two or more items has weight zero")
        votes = ratings.Votes(
            items[a], items[b], np.zeros((len(a), 0)), targets, counts[a], len(names)
        )
        times = None if time is None else named.read_times(time, len(table))
        if times is not None:
            times = times._replace(values=np.maximum(times.values[a], times.values[b]))
        self._fit(votes, names, [], clusters=ids[a], times=times, are_rankings=True)
        by_row = votes._replace(first=a, second=b, size=len(table))
        pairs = np.maximum(by_row.per_item(np.ones(len(a))), 1)
        self.suspicion_ = by_row.per_item(self.suspicion_) / pairs
        self._votes, self._columns = np.bincount(items, counts), []
        self._seen_checksum = np.zeros(0)
        self._remember_coding(targets)
        if self._votes.max() <= 1:
            self._is_replicated, self._standard_errors = False, np.full(len(names), np.inf)
            warnings.warn(
                "no item is in two rankings, so nothing shows how another would differ",
                stacklevel=2,
            )
        return self

    def _fit(
        self,
        votes: ratings.Votes,
        names: Names,
        covariates: Sequence[Hashable],
        *,
        voters: tuple[Codes, Names] | None = None,
        clusters: Codes | None = None,
        times: named.Times | None = None,
        has_advantage: bool | None = False,
        are_rankings: bool = False,
    ) -> None:
        """With None for `has_advantage`, the votes decide whether being first is one."""
        settings = self._settings(has_voters=voters is not None, has_times=times is not None)
        codes, self._voters = voters or (None, names[:0])
        board = ratings.fit_board(
            votes,
            settings,
            has_advantage=has_advantage,
            voters=codes,
            clusters=clusters,
            times=None if times is None else times.values,
            are_rankings=are_rankings,
        )
        effects = ["advantage", *covariates] if board.has_advantage else list(covariates)
        if board.electorate is not None:
            named.warn_of_voters(board.electorate, self._voters, repair=self.repair)
            named.warn_of_blocs(board.electorate.blocs, names, self._voters)
        if clusters is not None and not are_rankings:
            named.warn_of_clusters(clusters, votes.counts)
        named.warn_of_fit(board.fit, names, effects)
        named.warn_of_cycles(board.cycles, names)

        self._names, self._votes = names, votes.per_item(votes.counts)
        self._timeline = (*board.timeline, times.are_dates) if board.timeline and times else None
        self._keep(board, effects)
        self._keep_voters(board, codes)

    def _keep(self, board: ratings.BoardFit, effects: list[Hashable]) -> None:
        """As plain arrays, so that a pickle depends on no version of pandas or of `ratings`."""
        size, fit, spread = len(self._names), board.fit, board.spread
        self._strengths, self._standard_errors = fit.w[:size], spread.errors[:size]
        self._covariance, self._freedom = spread.covariance, spread.freedom
        self._dispersion, self._ties = spread.dispersion, board.ties
        self._groups, self._cycles, self._is_replicated = fit.graph.groups, board.cycles, True
        self._effects = (effects, board.effects, board.effect_errors)
        others = slice(1 if board.has_advantage else 0, None)
        self._covariates, self._coefficients = effects[others], board.effects[others]
        self.advantage_ = float(board.effects[0]) if board.has_advantage else 0.0
        self.nu_, self.penalty_, self.half_life_ = board.nu, board.penalty or 0.0, board.half_life
        self.validation_, self.history_ = board.validation, fit.history
        self.suspicion_ = board.suspicion

    def _keep_voters(self, board: ratings.BoardFit, codes: Codes | None) -> None:
        self._voter_dissent, self._voter_weights = board.dissent, np.zeros(0)
        self._blocs, self._ballots = [], None
        if (found := board.electorate) is not None and codes is not None:
            self._voter_weights = found.weights
            self._blocs = [bloc._asdict() for bloc in found.blocs]
            if not self.repair:  # `blocs_` then seeks them when it is read
                self._ballots = (found.balanced._asdict(), codes, found.penalty)

    def _settings(self, *, has_voters: bool, has_times: bool) -> ratings.BoardSettings:
        nus, penalties = read_settings(self.nu, self.penalty)
        require(0 < self.confidence < 1, "confidence must lie in (0, 1)", self.confidence)
        is_auto = isinstance(self.half_life, str) and self.half_life == "auto"
        if not (is_auto or (isinstance(self.half_life, Real) and float(self.half_life) > 0)):
            raise ValueError(
                f"half_life must be 'auto' or a positive number; got {self.half_life!r}"
            )
        require(has_times or is_auto or self.half_life == np.inf, "half_life needs time")
        require(has_voters or not self.repair, "repair needs voter")
        half_life, rng = None if is_auto else float(self.half_life), generator(self.random_state)
        return ratings.BoardSettings(nus, penalties, half_life, self.calibrate, self.repair, rng)

    @property
    def ratings_(self) -> pd.DataFrame:
        """By name, best first: `rating` in log-odds, its `lower` and `upper` ends, and `votes`.

        The ends are Laplace's for a rating less the mean one, widened for clusters and voters and
        then with Student's t. Past 2,000 items, they are estimated to within about a tenth.
        """
        columns = self._intervals(
            "rating", self._strengths, self._standard_errors, self._freedom[0]
        )
        is_whole = np.all(self._votes % 1 == 0)
        columns["votes"] = self._votes.astype(int) if is_whole else self._votes
        order = np.argsort(ratings.ranks(self._strengths), kind="stable")
        return pd.DataFrame(columns, index(self._names, "name")).iloc[order]

    @property
    def effects_(self) -> pd.DataFrame:
        """For the advantage and each covariate: its `effect` in log-odds, `lower` and `upper`."""
        names, effects, spreads = self._effects
        columns = self._intervals("effect", effects, spreads, self._freedom[1])
        return pd.DataFrame(columns, index(names, "covariate"))

    @property
    def voter_suspicion_(self) -> pd.Series:
        """By voter, worst first: a z-score of voting against the ratings. A coin gets about 0."""
        series = pd.Series(self._voter_dissent, index(self._voters, "voter"), name="suspicion")
        return series.sort_values(ascending=False, kind="stable")

    @property
    def voter_weights_(self) -> pd.Series:
        """By voter: what each one's votes were multiplied by. It is empty without `voter`.

        Without `repair`, it depends only on how many votes each cast. A judge, who casts most
        of them beside a crowd or with another taste, counts as the busiest other voter does. Where
        tastes differ, a voter's n votes count as n/(1 + r·(n - 1)) do, for their correlation r.
        """
        return pd.Series(self._voter_weights, index(self._voters, "voter"), name="weight")

    @property
    def blocs_(self) -> pd.DataFrame:
        """A row for each alarm: the item's `name`, `action`, `shift`, `evidence` and `voters`.

        The action is "promote" or "bury". The shift is how far those voters moved its rating, and
        the evidence is the gain in log-likelihood over honest voters alone. Without `repair`, the
        search runs when this is read, and many honest boards raise an alarm.
        """
        blocs = self._blocs
        if self._ballots is not None:
            votes, codes, penalty = self._ballots
            refit = ratings.Refitter(ratings.Votes(**votes), penalty)
            blocs = [b._asdict() for b in ratings.find_blocs(refit, codes, np.ones(len(codes)))[0]]
        actions = {1: "promote", -1: "bury"}
        rows = [
            (self._names[item], actions[direction], shift, evidence, self._voters[who].tolist())
            for item, direction, evidence, shift, who in (bloc.values() for bloc in blocs)
        ]
        return pd.DataFrame(rows, columns=index(["name", "action", "shift", "evidence", "voters"]))

    @property
    def cycles_(self) -> list[list[Hashable]]:
        """Results that no ratings fit: lists of names, each of which beats the next, in a ring.

        A list of two is a favourite, and a rival that it should clearly beat head to head but does
        not. `ranks` and `chance_ahead` put the items of a list in no order.
        """
        return [self._names[cycle].tolist() for cycle in self._cycles]

    @property
    def timeline_(self) -> pd.DataFrame:
        """The ratings at up to 16 past times, with a column for each name, best first.

        A rating is NaN while its item was outside the largest group. Without `time` it is empty.
        """
        empty = np.zeros(0), np.zeros((0, len(self._names))), False
        moments, table, are_dates = self._timeline or empty
        times = named.as_dates(moments) if are_dates else pd.Index(moments, float)
        frame = pd.DataFrame(table, times.rename("time"), index(self._names, "name"))
        return frame.iloc[:, np.argsort(ratings.ranks(self._strengths), kind="stable")]

    def elo_ratings(self, *, base: float = 1000.0) -> pd.DataFrame:
        """`ratings_` on the Elo scale, base + 400·rating / ln 10."""
        check_is_fitted(self)
        table, columns = self.ratings_, ["rating", "lower", "upper"]
        table[columns] = base + ELO_POINTS * table[columns]
        return table

    def ranks(
        self, names: Iterable[Hashable] | None = None, *, simultaneous: bool = False
    ) -> pd.DataFrame:
        """By name, best first: `rank`, the `best_rank` and `worst_rank` it could hold, and `group`.

        Equal ratings share a rank. The best rank is 1 + the number of items that are clearly ahead,
        with Bonferroni's correction for an item's rivals, so each range holds at the level
        `confidence`. Past 2,000 items it is missing. Items of different groups never met, and
        group 1 is the largest.

        Args:
            names: rank only these, among themselves.
            simultaneous: widen the ranges until all hold at once.
        """
        check_is_fitted(self, "suspicion_")
        places = np.arange(len(self._names))
        if names is not None:
            places = self._places(names := np.fromiter(names, object))
            if np.any(places < 0):
                raise ValueError(
                    f"these names were not in training: {named.some(names[places < 0])}"
                )
            places = np.unique(places)
        strengths, groups = self._strengths[places], self._groups[places]
        best = worst = [None] * len(places)
        if self._covariance is not None:
            critical = self._critical(len(places), simultaneous=simultaneous)
            covariance = self._covariance[np.ix_(places, places)]
            is_ordered = self._is_ordered(places[:, None], places)
            best, worst = ratings.rank_ranges(strengths, covariance, is_ordered, critical)
        by_size = np.argsort(np.argsort(-np.bincount(self._groups), kind="stable"))
        columns = {
            "rank": ratings.ranks(strengths),
            "best_rank": pd.array(best, "Int64"),
            "worst_rank": pd.array(worst, "Int64"),
            "group": 1 + by_size[groups],
        }
        table = pd.DataFrame(columns, index(self._names[places], "name"))
        return table.sort_values("rank", kind="stable")

    def chance_ahead(self, X: Data) -> Rows:
        """For each row of two names, the chance that the first's true rating is the higher.

        It is NaN if either is unknown, if no chain of votes links them, or within one of `cycles_`.
        """
        a, b, _ = self._read(X)
        covariance = self._whole_covariance("chance_ahead")
        variances = covariance[a, a] + covariance[b, b] - 2 * covariance[a, b]
        z = (self._strengths[a] - self._strengths[b]) / np.sqrt(np.maximum(variances, 1e-300))
        return np.where(self._is_ordered(a, b), stdtr(self._freedom[0], z), np.nan)

    def next_pairs(self, k: int = 10, *, newcomers: Iterable[Hashable] = ()) -> pd.DataFrame:
        """The k votes that best settle the open ranks, in order: `first`, `second` and `gain`.

        The gain is the share that the vote should remove of the variance of the gaps that `ranks`
        leaves open. A pair may recur. Show its two items in a random order.

        Args:
            newcomers: names to include that have no votes yet.
        """
        require_count("k", k)
        new = pd.unique(
            np.fromiter([newcomers] if isinstance(newcomers, str) else newcomers, object)
        )
        new = new[self._places(new) < 0]
        pairs, gains = ratings.next_pairs(
            np.pad(self._strengths, (0, len(new))),
            np.pad(self._whole_covariance("next_pairs"), (0, len(new))),
            np.append(self._groups, -1 - np.arange(len(new))),
            self._dispersion,
            self._critical(len(self._names) + len(new)),
            k,
        )
        first, second = np.append(self._names, new)[pairs.T]
        return pd.DataFrame({"first": first, "second": second, "gain": gains})

    def score_items(self, names: Iterable[Hashable]) -> Rows:
        """The rating of each name; NaN for one that was not seen."""
        places = self._places(np.fromiter(names, object))
        return np.append(self._strengths, np.nan)[places]

    def decision_function(self, X: Data, *, covariates: Data | None = None) -> Rows:
        """The log-odds that the first item wins.

        Without a third column or `covariates`, those favour neither item. Nor do the ratings if a
        name is unknown or the groups never met, so `score` and `certify` count that as a guess.
        """
        a, b, advantages = self._read(X)
        sides = self._columns[:2]
        if sides != sides[::-1] and named.column_names(X)[:2] == sides[::-1]:
            raise ValueError(
                f"columns are read by position, and fit had the reverse order, {sides}; put them "
                "in that order or, to swap the sides, pass an array"
            )
        values = named.read_covariates(covariates, len(a), self._covariates)[0]
        lead = 0 if advantages is None else self.advantage_ * advantages
        gaps = np.where(self._are_linked(a, b), self._strengths[a] - self._strengths[b], 0)
        return gaps + lead + values @ self._coefficients

    def predict_proba(
        self, X: Data, *, covariates: Data | None = None
    ) -> Float[np.ndarray, "rows 2"]:
        """The second item's expected score (column 0) and the first's, with a tie as half a win.

        Both are NaN if a name is unknown, and for items of groups that never met.
        """
        return expit(np.outer(self._known_margins(X, covariates), [-1, 1]))

    def predict_outcomes(self, X: Data, *, covariates: Data | None = None) -> pd.DataFrame:
        """The first item's chances of a `win`, a `tie` and a `loss`, by Rao and Kupper's model."""
        margins = self._known_margins(X, covariates)
        if self._ties is None:
            raise ValueError("this board was fitted by pacpair 0.1.0; fit it again for ties")
        chances = ratings.outcome_chances(margins, *self._ties)
        rows = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(chances, rows, index(["win", "tie", "loss"]))

    def certify(
        self, X: Data, y: ArrayLike, delta: float = 0.05, *, voter: Ids | None = None
    ) -> Certificate:
        """Bound the error on a new decided vote among these items, from held-out votes.

        With `voter`, the voters are the independent units, and must be new ones.
        """
        margins = self.decision_function(X)
        (a, b, advantages), targets = self._read(X), read_outcomes(y, len(margins))
        found = self._checksum_of(a, b, _or_zeros(advantages, len(a)), targets)
        refuse_training_set(self._seen_checksum, found)
        is_decided, groups = targets != 0.5, None
        if voter is not None:
            voters, names = named.read_ids("voter", voter, len(margins))
            if len(known := names[index(names).isin(index(self._voters))]):
                raise ValueError(
                    f"certify needs held-out voters, but {named.some(known)} voted in training"
                )
            groups = voters[is_decided]
        wrong = errors(margins, targets)[is_decided]
        return certify_comparisons(wrong, groups=groups, fixed_items=True, delta=delta)

    @staticmethod
    def _checksum_of(first: Codes, second: Codes, advantages: Rows, targets: Rows) -> Fingerprints:
        """One number for a set of votes, by which `certify` knows the training set."""
        return checksum(fingerprints(np.array([first, second, advantages, targets], np.float32).T))

    def _intervals(
        self, title: str, values: Rows, spreads: Rows, freedom: float
    ) -> dict[str, Rows]:
        reach = np.multiply(stdtrit(freedom, (1 + self.confidence) / 2), spreads)
        return {title: values, "lower": values - reach, "upper": values + reach}

    def _critical(self, items: int, *, simultaneous: bool = False) -> float:
        """The standard errors by which one of so many items is clearly ahead of another."""
        tests = max((items - 1) * (items / 2 if simultaneous else 1), 1)
        return float(stdtrit(self._freedom[0], 1 - (1 - self.confidence) / (2 * tests)))

    def _known_margins(self, X: Data, covariates: Data | None) -> Rows:
        margins = self.decision_function(X, covariates=covariates)
        return np.where(self._are_linked(*self._read(X)[:2]), margins, np.nan)

    def _are_linked(self, a: Codes, b: Codes) -> Bool[np.ndarray, " rows"]:
        """Whether both names are known, and a chain of votes links them."""
        return (a >= 0) & (b >= 0) & (self._groups[a] == self._groups[b])

    def _is_ordered(
        self, a: Int[np.ndarray, "..."], b: Int[np.ndarray, "..."]
    ) -> Bool[np.ndarray, "..."]:
        """Whether the ratings can say which of two places is the better item."""
        is_ordered = (self._groups[:, None] == self._groups) & self._is_replicated
        for cycle in self._cycles:
            is_ordered[np.ix_(cycle, cycle)] = False
        return is_ordered[a, b] & (a >= 0) & (b >= 0)

    def _read(self, X: Data) -> tuple[Codes, Codes, Rows | None]:
        """The places of each row's two names, and the first one's advantage if any."""
        first, second, names, advantages = named.read_matchups(X)
        places = self._places(names)
        return places[first], places[second], advantages

    def _places(self, names: Names) -> Codes:
        """Each name's place among those of training, or -1."""
        check_is_fitted(self, "suspicion_")
        return index(self._names).get_indexer(index(names))

    def _whole_covariance(self, method: str) -> Float[np.ndarray, "items items"]:
        if self._covariance is None:
            raise ValueError(
                f"{method} needs the ratings' covariance, which is kept for at most "
                f"{ratings.LARGEST_COVARIANCE:,} items, and not by boards fitted with pacpair 0.1.0"
            )
        return self._covariance


def _or_zeros(advantages: Rows | None, count: int) -> Rows:
    return np.broadcast_to(0.0, count) if advantages is None else advantages
