"""Files in which every label is right, though some are surprising. An audit should leave them be.

Each design gives a frame for `workflows.audit`, and each row's subgroup.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.datasets import make_blobs

from experiments.known_truth.families import Rng

Design = tuple[pd.DataFrame, np.ndarray]


def _table(x: np.ndarray, y: np.ndarray, subgroups: np.ndarray | None = None) -> Design:
    frame = pd.DataFrame(x).add_prefix("x").assign(label=y)
    return frame, np.zeros(len(y), int) if subgroups is None else subgroups


def _drawn(rng: Rng, chances: np.ndarray) -> np.ndarray:
    return 1 * (rng.random(len(chances)) < chances)


def logistic(rng: Rng, rows: int = 2000, slope: float = 2.0, intercept: float = 0.0) -> Design:
    x = rng.normal(size=(rows, 6))
    return _table(x, _drawn(rng, expit(slope * (x[:, 0] + x[:, 1]) + intercept)))


def blobs(rng: Rng) -> Design:
    return _table(*make_blobs(2000, 10, centers=5, cluster_std=3.0, random_state=rng.integers(99)))


def touching(rng: Rng) -> Design:
    x = rng.normal(size=(2000, 6))
    return _table(x, pd.qcut(x[:, 0] + x[:, 1], 4, labels=False))


def subgroup(rng: Rng) -> Design:
    """A marked 15% have a risk of 12%, and the rest are nearly certain."""
    x, is_marked = rng.normal(size=(3000, 5)), rng.random(3000) < 0.15
    y = _drawn(rng, np.where(is_marked, 0.12, expit(8 * x[:, 0])))
    return _table(np.column_stack([x, is_marked]), y, 1 * is_marked)


def rare_classes(rng: Rng, pairs: int = 300, large: int = 60) -> Design:
    """Classes of 2 beside classes of 30, so tight that the nearest neighbour is always right."""
    y = np.arange(pairs + large).repeat(np.repeat([2, 30], [pairs, large]))
    x = rng.normal(size=(pairs + large, 16))[y] + 0.1 * rng.normal(size=(len(y), 16))
    return _table(x, np.char.add("class ", y.astype(str)))


def votes(rng: Rng, count: int = 4000, items: int = 12) -> Design:
    """By Bradley and Terry's model. The subgroups are the sides that the favourite is on."""
    ratings, first = rng.normal(size=items), rng.integers(items, size=count)
    second = (first + rng.integers(1, items, count)) % items
    leads = ratings[first] - ratings[second]
    frame = pd.DataFrame({"left": first, "right": second}).map("item {}".format)
    return frame.assign(winner=np.take(["right", "left"], _drawn(rng, expit(leads)))), leads > 0


DESIGNS: dict[str, Callable[[Rng], Design]] = {
    "two classes from a logistic model": logistic,
    "the same with a weaker signal": lambda rng: logistic(rng, slope=1),
    "the same on 150 rows": lambda rng: logistic(rng, rows=150),
    "the same with 6% positives": lambda rng: logistic(rng, slope=1, intercept=-3.5),
    "five Gaussian blobs": blobs,
    "four classes cut from a sum of two features": touching,
    "a subgroup with a 12% risk, and the rest nearly certain": subgroup,
    "300 classes of 2 beside 60 of 30": rare_classes,
    "4,000 honest votes on 12 items": votes,
}


def most_lost(suspects: pd.DataFrame, subgroups: np.ndarray) -> float:
    """The largest share that is flagged of any one label in any one subgroup."""
    return suspects.sort_index().groupby([subgroups, "label"])["flagged"].mean().max()
