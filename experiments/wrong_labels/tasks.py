"""The protocol for learning embeddings from wrong labels: four sets, and how their labels go wrong.

A task has 3,000 random training items (digits: 1,197), and clean test items: 20 of each Banking77
class, 1,000 of AG News, or 600 images. MNIST is pooled to 14 × 14. The inputs are centred on the
training items, and scaled so that these have a mean square norm of 1. The score is MAP@R by cosine.

Texts are embedded once by all-MiniLM-L6-v2, at unit length, and kept in a cache folder. To save
time AG News is cut first: every seed draws its training items from one pool of 4,000, and tests
on the same 1,000. Its standard errors therefore leave out the choice of test items.

| Variant | The training items |
|---|---|
| clean | have their true labels |
| u40, planted | 40% or 10% have any other class |
| n30 | 30% have the class whose centroid is nearest to that of their own |
| real | have the label of NoisyAG-News's crowd |
| verified | the same, and a method may read the true labels of 150 |
| five | are five of each class |
| tail | are up to 100 of the first class, falling geometrically to 2 of the last |
| unseen | come from half of the classes, and the test items from the other half |
"""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from pacpair import metrics

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TRAINING_ITEMS, VERIFIED_ITEMS = 3000, 150
TEST_IMAGES, TEST_ITEMS_PER_INTENT = 600, 20
NEWS_POOL, NEWS_TEST_ITEMS = 4000, 1000
HEAD_ITEMS, TAIL_ITEMS = 100, 2

VARIANTS = {
    "banking77": ("clean", "u40", "n30", "five", "tail", "unseen", "planted"),
    "agnews": ("clean", "real", "verified"),
    "digits": ("clean", "u40", "n30"),
    "mnist": ("clean", "u40", "n30"),
}
# The cells of the study's table. Planted errors are for the audit, which learns no embedding.
CELLS = [(name, each) for name in VARIANTS for each in VARIANTS[name] if each != "planted"]

Vectors = Float[np.ndarray, "items features"]
Labels = Int[np.ndarray, " items"]
Indices = Int[np.ndarray, " chosen"]


class Task(NamedTuple):
    """A method may read `x`, `labels`, `x_test` and `truth[verified]`. The rest is for scoring.

    The training classes are numbered from 0 without gaps. `verified` is empty in most variants,
    and `labels` is not corrected there.
    """

    x: Vectors
    labels: Labels
    truth: Labels
    x_test: Float[np.ndarray, "test_items features"]
    labels_test: Int[np.ndarray, " test_items"]
    verified: Indices


Method = Callable[[Task, int], Vectors]  # from a task and a seed, the embeddings of `x_test`


def load(name: str, variant: str, seed: int, *, data: Path, cache: Path) -> Task:
    """One task. `data` is the public data's folder, which holds `classes/`.

    For one seed, the variants that change only labels have the same items.
    """
    if variant not in VARIANTS.get(name, ()):
        raise ValueError(f"there is no task {name!r}, {variant!r}; choose from {VARIANTS}")
    rng = np.random.default_rng(seed)
    if name == "banking77":
        pool = _banking77(rng, data, cache)
    elif name == "agnews":
        pool = _agnews(data, cache)
    else:
        pool = _images(rng, name, cache)
    rows, test_rows = _choose(rng, variant, pool)

    x, x_test = standardise(pool.x[rows], pool.x_test[test_rows])
    truth = pool.truth[rows]
    if variant == "unseen":
        truth = np.unique(truth, return_inverse=True)[1]
    if variant in ("u40", "planted"):
        labels = any_other_class(rng, truth, 0.4 if variant == "u40" else 0.1)
    elif variant == "n30":
        labels = nearest_class(rng, x, truth, 0.3)
    else:
        labels = pool.labels[rows] if variant in ("real", "verified") else truth.copy()
    verified = rng.permutation(len(x))[: VERIFIED_ITEMS if variant == "verified" else 0]
    return Task(x, labels, truth, x_test, pool.labels_test[test_rows], verified)


def map_at_r(embeddings: Vectors, labels: Labels) -> float:
    """MAP@R by cosine."""
    embeddings = np.asarray(embeddings, np.float64)
    return metrics.map_at_r(embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True), labels)


def standardise(x: Vectors, x_test: Vectors) -> tuple[Vectors, Vectors]:
    """Both, shifted and scaled so that `x` has mean 0 and a mean square norm of 1."""
    centre, scale = x.mean(axis=0), np.sqrt(x.var(axis=0).sum())
    return (x - centre) / scale, (x_test - centre) / scale


def any_other_class(rng: np.random.Generator, truth: Labels, share: float) -> Labels:
    classes = truth.max() + 1
    others = (truth + rng.integers(1, classes, len(truth))) % classes
    return np.where(rng.permutation(len(truth)) < round(share * len(truth)), others, truth)


def nearest_class(rng: np.random.Generator, x: Vectors, truth: Labels, share: float) -> Labels:
    centroids = np.stack([x[truth == each].mean(axis=0) for each in range(truth.max() + 1)])
    distances = np.linalg.norm(centroids[:, None] - centroids[None], axis=2)
    np.fill_diagonal(distances, np.inf)
    others = distances.argmin(axis=1)[truth]
    return np.where(rng.permutation(len(truth)) < round(share * len(truth)), others, truth)


def from_each_class(rng: np.random.Generator, labels: Labels, most: int | np.ndarray) -> Indices:
    """Up to `most` random items of each class, or `most[c]` of class c, in a random order."""
    order = rng.permutation(len(labels))
    place = pd.Series(order).groupby(labels[order]).cumcount().to_numpy()
    return order[place < np.broadcast_to(most, labels.max() + 1)[labels[order]]]


def read_banking77(data: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The training and test tables, with `text` and `label`. Classes keep the file's order."""
    training, test = (
        pd.read_csv(data / "classes" / f"banking77_{part}.csv") for part in ("train", "test")
    )
    numbers = {name: number for number, name in enumerate(training["category"].unique())}
    return tuple(part.assign(label=part["category"].map(numbers)) for part in (training, test))


def embed(texts: list[str], cache: Path) -> Vectors:
    """The encoder's unit vectors. Only texts that are not in the cache need PyTorch."""

    def encode() -> dict[str, np.ndarray]:
        from sentence_transformers import SentenceTransformer

        # It sorts the texts by length, so that batches hold little padding.
        return {"x": SentenceTransformer(ENCODER).encode(texts, normalize_embeddings=True)}

    digest = hashlib.sha256(repr([ENCODER, texts]).encode()).hexdigest()
    return _cached(cache / f"texts-{digest[:16]}.npz", encode)["x"]


class _Pool(NamedTuple):
    """All the items from which a task is drawn."""

    x: Vectors
    labels: Labels
    truth: Labels
    x_test: Vectors
    labels_test: Labels


def _choose(rng: np.random.Generator, variant: str, pool: _Pool) -> tuple[Indices, Indices]:
    """The pool's training and test rows that the variant uses."""
    classes, test_rows = pool.truth.max() + 1, np.arange(len(pool.x_test))
    if variant == "five":
        return from_each_class(rng, pool.truth, 5), test_rows
    if variant == "tail":
        sizes = rng.permutation(np.geomspace(HEAD_ITEMS, TAIL_ITEMS, classes).round())
        return from_each_class(rng, pool.truth, sizes), test_rows
    rows = rng.permutation(len(pool.x))
    if variant == "unseen":
        is_seen = rng.permutation(classes) < classes / 2
        rows, test_rows = rows[is_seen[pool.truth[rows]]], test_rows[~is_seen[pool.labels_test]]
    return rows[:TRAINING_ITEMS], test_rows


def _banking77(rng: np.random.Generator, data: Path, cache: Path) -> _Pool:
    parts = read_banking77(data)
    x, x_test = (embed(part["text"].tolist(), cache) for part in parts)
    truth, labels_test = (part["label"].to_numpy() for part in parts)
    test = from_each_class(rng, labels_test, TEST_ITEMS_PER_INTENT)
    return _Pool(x, truth, truth, x_test[test], labels_test[test])


def _agnews(data: Path, cache: Path) -> _Pool:
    training, test = (
        pd.read_csv(data / "classes" / f"noisy_agnews_{part}.csv").sample(size, random_state=0)
        for part, size in (("train", NEWS_POOL), ("test", NEWS_TEST_ITEMS))
    )
    x, x_test = (embed(part["text"].tolist(), cache) for part in (training, test))
    crowd, truth = training["label"].to_numpy(), training["gt"].to_numpy()
    return _Pool(x, crowd, truth, x_test, test["gt"].to_numpy())


def _images(rng: np.random.Generator, name: str, cache: Path) -> _Pool:
    def read() -> dict[str, np.ndarray]:
        from experiments import embedding_task

        return dict(zip(("x", "truth"), embedding_task.load(name), strict=True))

    stored = _cached(cache / f"images-{name}.npz", read)
    x, truth = stored["x"], stored["truth"]
    test, rest = np.split(rng.permutation(len(x)), [TEST_IMAGES])
    return _Pool(x[rest], truth[rest], truth[rest], x[test], truth[test])


def _cached(path: Path, make: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        # Renamed when whole, so that a stopped run or a second process finds no half of a file.
        np.savez(draft := path.with_suffix(f".{os.getpid()}.npz"), **make())
        draft.replace(path)
    with np.load(path) as stored:
        return dict(stored)
