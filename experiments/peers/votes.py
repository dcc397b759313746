"""The jobs on comparisons. Each yields one record per method, metric and fit."""

from collections.abc import Iterator
from pathlib import Path

import choix
import evalica
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import kendalltau
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from experiments.peers.features import Record
from pacpair.estimators import Leaderboard, PreferenceModel

SIDES = ["left", "right"]


def football(data: Path, seed: int) -> Iterator[Record]:
    """Train on 2010-2021, and test on the decided matches of 2022-2025 between known teams."""
    table = pd.read_csv(data / "votes" / "international_results.csv", parse_dates=["date"])
    table = table.assign(
        home=1.0 - table.neutral, y=(1 + np.sign(table.home_score - table.away_score)) / 2
    )
    columns, year = ["home_team", "away_team", "home"], table.date.dt.year
    train = table[year.between(2010, 2021)]
    teams = pd.Index(np.unique(train[columns[:2]]))
    is_known = table.home_team.isin(teams) & table.away_team.isin(teams)
    test = table[year.between(2022, 2025) & is_known & (table.y != 0.5)]
    decided = train[train.y != 0.5]

    def design(matches: pd.DataFrame) -> np.ndarray:
        home, away = (np.eye(len(teams))[teams.get_indexer(matches[c])] for c in columns[:2])
        return np.column_stack([home - away, matches.home])

    x = design(decided)
    signed = x[:, :-1] * (2 * decided[["y"]].to_numpy() - 1)
    wins = list(zip(signed.argmax(axis=1), signed.argmin(axis=1), strict=True))
    logistic = GridSearchCV(
        LogisticRegression(fit_intercept=False, max_iter=1000),
        {"C": [0.1, 0.3, 1, 3, 10]},
        scoring="neg_log_loss",
        cv=KFold(3, shuffle=True, random_state=seed),
    ).fit(sparse.csr_array(x), decided.y)
    margins = {
        name: Leaderboard(random_state=seed)
        .fit(matches[columns], matches.y)
        .decision_function(test[columns])
        for name, matches in (("pacpair", train), ("pacpair, draws left out", decided))
    }
    margins["logistic regression, tuned"] = logistic.decision_function(design(test))
    margins["choix"] = design(test)[:, :-1] @ choix.ilsr_pairwise(len(teams), wins, alpha=1e-3)
    yield from _forecasts("football", margins, test.y.to_numpy())


def rail(data: Path, seed: int) -> Iterator[Record]:
    """Choices between two rail journeys, with folds over respondents."""
    table = pd.read_csv(data / "features" / "train_choices.csv")
    features = ["price", "time", "change", "comfort"]
    x = np.stack([table[[f"{name}{option}" for name in features]] for option in (1, 2)], axis=1)
    y, ids = (table.choice == "choice1").to_numpy(int), np.unique(table.id)
    gaps = x[:, 0] - x[:, 1]
    for _, held in KFold(5, shuffle=True, random_state=0).split(ids):
        test = table.id.isin(ids[held]).to_numpy()
        model = PreferenceModel(random_state=seed).fit(x[~test], y[~test], table.id[~test])
        logistic = make_pipeline(
            StandardScaler(with_mean=False), LogisticRegression(fit_intercept=False)
        ).fit(gaps[~test], y[~test])
        margins = {
            "pacpair": model.decision_function(x[test]),
            "logistic regression": logistic.decision_function(gaps[test]),
        }
        yield from _forecasts("rail", margins, y[test])


def _forecasts(name: str, margins: dict[str, np.ndarray], y: np.ndarray) -> Iterator[Record]:
    for method, margin in margins.items():
        yield Record(name, "clean", "accuracy", method, np.mean((margin > 0) == y))
        yield Record(
            name, "clean", "log loss", method, np.mean(np.logaddexp(0, margin) - y * margin)
        )


def voters(data: Path, seed: int) -> Iterator[Record]:
    """Four draws of LLMFAO voters who hold 20% of the votes and reverse them.

    Kendall's tau is to plain Bradley-Terry on the clean votes. The peer suspects a voter by the
    mean loss of their votes.
    """
    table = pd.read_csv(data / "votes" / "llmfao_crowd_comparisons.csv")
    y = table.winner.map({"left": 1.0, "right": 0.0, "tie": 0.5})
    truth = _evalica(table, y)
    methods = {"pacpair, with `repair`": Leaderboard(repair=True), "pacpair": Leaderboard()}
    for method, board in methods.items():
        ratings = board.fit(table[SIDES], y, table.worker).ratings_.rating
        tau = kendalltau(ratings[truth.index], truth)[0]
        yield Record("LLMFAO", "clean", "Kendall's tau", method, tau)

    for draw in range(4 * seed, 4 * seed + 4):
        sizes = table.worker.value_counts().sort_index().sample(frac=1, random_state=draw)
        is_bad = sizes.cumsum() - sizes / 2 < 0.2 * len(table)
        dirty = y.where(~table.worker.map(is_bad), 1 - y)
        boards = {k: board.fit(table[SIDES], dirty, table.worker) for k, board in methods.items()}
        peer = _evalica(table, dirty)
        margins = table.left.map(peer) - table.right.map(peer)
        losses = np.logaddexp(0, margins) - dirty * margins
        for method, ratings, suspicion in (
            *((k, board.ratings_.rating, board.voter_suspicion_) for k, board in boards.items()),
            ("evalica", peer, losses.groupby(table.worker).mean()),
        ):
            tau = kendalltau(ratings[truth.index], truth)[0]
            found = roc_auc_score(is_bad, suspicion.loc[is_bad.index])
            yield Record("LLMFAO", "reversed", "Kendall's tau", method, tau)
            yield Record("LLMFAO", "reversed", "voter AUROC", method, found)


def _evalica(table: pd.DataFrame, y: pd.Series) -> pd.Series:
    """Centred log-strengths."""
    codes = {1.0: evalica.Winner.X, 0.0: evalica.Winner.Y, 0.5: evalica.Winner.Draw}
    logs = np.log(evalica.bradley_terry(table.left, table.right, [codes[t] for t in y]).scores)
    return logs - logs.mean()


def simulated(data: Path, seed: int) -> Iterator[Record]:
    """Flipped linear preferences."""
    rng = np.random.default_rng(seed)
    for _ in range(4):
        x = rng.normal(size=(22_000, 2, 20))
        y = (x[:, 0] - x[:, 1]) @ rng.normal(size=20) > 0
        flipped = y[:2000] ^ (rng.permutation(2000) < 400)
        for method, nu in (("pacpair", "auto"), ("pacpair, without q", np.inf)):
            model = PreferenceModel(nu=nu, random_state=seed).fit(x[:2000], flipped)
            error = np.mean(model.predict(x[2000:]) != y[2000:])
            yield Record("linear preferences", "flip", "error on clean pairs", method, error)
