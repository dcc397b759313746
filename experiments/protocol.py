"""The public binary data sets, and the folds and corruptions that the studies share."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from sklearn.datasets import load_svmlight_file
from sklearn.model_selection import StratifiedKFold

Features = Float[np.ndarray, "rows features"]
Labels = Int[np.ndarray, " rows"]

# File name: (separator, header row, label column); None for svmlight.
BINARY_SETS = {
    "german.numer": None,
    "diabetes": None,
    "svmguide3.csv": (",", 0, 0),
    "splice.txt": (r"\s+", None, 0),
    "spambase.csv": (",", 0, -1),
    "magic04.tsv": ("\t", None, -1),
}
CORRUPTION_RATES = {"clean": 0.0, "flip": 0.2, "outlier": 0.1}


def read_svmlight(path: Path) -> tuple[Features, Float[np.ndarray, " rows"]]:
    x, y = load_svmlight_file(path)
    return x.toarray(), y


def read_binary(data: Path, name: str) -> tuple[Features, Labels]:
    """One of `BINARY_SETS` from `data/binary`, in file order, with labels 0 and 1."""
    path = data / "binary" / name
    if (layout := BINARY_SETS[name]) is None:
        x, y = read_svmlight(path)
    else:
        separator, header, label = layout
        table = pd.read_csv(path, sep=separator, header=header).to_numpy(float)
        x, y = np.delete(table, label, axis=1), table[:, label]
    return x, (y > 0).astype(int)


def folds(y: Labels) -> Iterator[tuple[Int[np.ndarray, " train"], Int[np.ndarray, " test"]]]:
    return StratifiedKFold(5, shuffle=True, random_state=0).split(y, y)


def corrupt(
    x: Features, y: Labels, kind: str, seed: int
) -> tuple[Features, Labels, Bool[np.ndarray, " rows"]]:
    """Corrupted copies of a training set, and which rows changed. Fold k uses seed k.

    "flip" gives 20% of the rows another label, uniformly among the others. "outlier" does so to
    10%, and moves them four times as far from the mean.
    """
    rng = np.random.default_rng(seed)
    rows = rng.choice(len(y), round(CORRUPTION_RATES[kind] * len(y)), replace=False)
    values, codes = np.unique(y, return_inverse=True)
    codes[rows] += rng.integers(1, len(values), len(rows))
    is_bad = np.isin(np.arange(len(y)), rows)
    if kind == "outlier":
        x = np.where(is_bad[:, None], x.mean(axis=0) + 4 * (x - x.mean(axis=0)), x)
    return x, values[codes % len(values)], is_bad
