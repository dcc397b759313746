"""The jobs of `workflows.audit`: planted errors in tables, embeddings and text preferences."""

import functools
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.datasets import load_digits, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from experiments.known_truth.clean_labels import DESIGNS, most_lost
from experiments.peers.features import Record
from experiments.protocol import BINARY_SETS, Features, Labels, read_binary
from experiments.wrong_labels import tasks
from pacpair import workflows

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"

# File: the fields of the prompt, the two texts and the votes, and the votes for each text.
_TEXTS = {
    "ukpconvarg1": ("title", "arg1", "arg2", "value", "a1", "a2"),
    "llmfao_crowd": ("text", "result_x", "result_y", "winner", "left", "right"),
}
_audit = functools.partial(workflows.audit, on_progress=lambda *_: None)


def audit_tables(data: Path, seed: int) -> Iterator[Record]:
    """Average precision for a tenth of the labels changed, and how the flags fare."""
    from cleanlab.rank import get_label_quality_scores

    sets = {name: read_binary(data, name) for name in BINARY_SETS}
    sets |= {"digits": load_digits(return_X_y=True), "wine": load_wine(return_X_y=True)}
    peers = {
        "cleanlab, LightGBM": LGBMClassifier(verbose=-1, n_jobs=1, random_state=seed),
        "cleanlab, logistic": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
    }
    for name, (x, truth) in sets.items():
        rng, classes = np.random.default_rng([seed, 1]), truth.max() + 1
        is_wrong = rng.permutation(len(x)) < round(len(x) / 10)
        y = (truth + is_wrong * rng.integers(1, classes, len(x))) % classes
        rows = _suspects(x, y)
        found = {"pacpair": rows["suspicion"]}
        for method, model in peers.items():
            folds = StratifiedKFold(5, shuffle=True, random_state=seed)
            chances = cross_val_predict(model, x, y, cv=folds, method="predict_proba")
            found[method] = -get_label_quality_scores(y, chances)
        for method, suspicion in found.items():
            precision = average_precision_score(is_wrong, suspicion)
            yield Record(name, "10% wrong", "average precision", method, precision)
        is_flagged = rows["flagged"].to_numpy()
        yield Record(name, "10% wrong", "errors flagged", "pacpair", is_flagged[is_wrong].mean())
        yield Record(name, "10% wrong", "flags", "pacpair", is_flagged.sum())
        yield Record(name, "10% wrong", "right flags", "pacpair", is_flagged[is_wrong].sum())


def audit_embeddings(data: Path, seed: int, cache: Path) -> Iterator[Record]:
    """Banking77's embeddings, with labels as they are, changed at random, or moved next door."""
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores

    from experiments.wrong_labels.peers import chances_out_of_fold

    for variant in ("planted", "n30", "clean"):
        x, y, truth, *_ = tasks.load("banking77", variant, seed, data=data, cache=cache)
        frame = pd.DataFrame({"label": y})
        rows = _audit(frame, embeddings=x, categorical="label").suspects.sort_index()
        chances, is_wrong = chances_out_of_fold(x, y, seed), y != truth
        found = {
            "pacpair": (rows["suspicion"], rows["flagged"].to_numpy()),
            "cleanlab, logistic": (
                -get_label_quality_scores(y, chances),
                find_label_issues(y, chances, n_jobs=1),
            ),
        }
        for method, (suspicion, is_flagged) in found.items():
            values = {"right labels flagged": is_flagged[~is_wrong].mean()}
            if is_wrong.any():
                values["errors flagged"] = is_flagged[is_wrong].mean()
                values["average precision"] = average_precision_score(is_wrong, suspicion)
            yield from (Record("Banking77", variant, k, method, v) for k, v in values.items())


def audit_clean(data: Path, seed: int) -> Iterator[Record]:
    """The flags where no label was changed."""
    designs = {name: draw(np.random.default_rng([seed, 3])) for name, draw in DESIGNS.items()}
    for name, load in (("digits", load_digits), ("wine", load_wine)):
        x, y = load(return_X_y=True)
        designs[name] = pd.DataFrame(x).add_prefix("x").assign(label=y), 0 * y
    for name, (frame, subgroups) in designs.items():
        rows = _audit(frame, holdout=0).suspects
        yield Record(name, "clean", "flagged", "pacpair", rows["flagged"].mean())
        yield Record(name, "clean", "most lost", "pacpair", most_lost(rows, subgroups))


def _suspects(x: Features, y: Labels) -> pd.DataFrame:
    frame = pd.DataFrame(x).add_prefix("x").assign(label=y)
    return _audit(frame, holdout=0).suspects.sort_index()


def audit_text(data: Path, seed: int) -> Iterator[Record]:
    """Accuracy on new prompts, and the AUROC of finding a fifth of the pairs reversed."""
    for name in _TEXTS:
        pairs, rng = _majorities(data, name), np.random.default_rng([seed, 2])
        accuracy = _audit(pairs.sample(frac=1, random_state=seed)).summary[
            "accuracy_on_new_prompts"
        ]
        yield Record(name, "clean", "accuracy", "pacpair", accuracy)
        for condition, rows in (("flip", pairs), ("flip, no reply recurs", _disjoint(pairs, rng))):
            is_flipped, flipped = rng.random(len(rows)) < 0.2, rows.copy()
            sides = ["chosen", "rejected"]
            flipped.loc[is_flipped, sides] = rows.loc[is_flipped, sides[::-1]].to_numpy()
            found = _audit(flipped).suspects.sort_index()
            auroc = roc_auc_score(is_flipped, found["suspicion"])
            yield Record(name, condition, "AUROC", "pacpair", auroc)
            yield Record(name, condition, "recall", "pacpair", found["flagged"][is_flipped].mean())
            yield Record(name, condition, "false", "pacpair", found["flagged"][~is_flipped].mean())


def audit_encoder(data: Path, seed: int) -> Iterator[Record]:
    for name in _TEXTS:
        pairs = _majorities(data, name).sample(frac=1, random_state=seed)  # for other folds
        summary = _audit(pairs, encoder=ENCODER).summary
        yield Record(name, "clean", "accuracy", "pacpair", summary["accuracy_on_new_prompts"])


def _majorities(data: Path, name: str) -> pd.DataFrame:
    """The pairs in which one text has more votes than the other, and than a tie."""
    prompt, first, second, field, *words = _TEXTS[name]
    pairs = []
    for row in map(json.loads, (data / "text" / f"{name}.jsonl").read_bytes().splitlines()):
        (word, most), (_, next_most), *_ = *Counter(row[field]).most_common(), (None, 0)
        if word in words and most > next_most:
            texts = [row[first], row[second]]
            pairs.append([row[prompt], *(texts if word == words[0] else texts[::-1])])
    return pd.DataFrame(pairs, columns=["prompt", "chosen", "rejected"])


def _disjoint(pairs: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    seen, kept = set(), []
    for row in rng.permutation(len(pairs)):
        prompt, *texts = pairs.iloc[row]
        if seen.isdisjoint(replies := {(prompt, text) for text in texts}):
            seen |= replies
            kept.append(row)
    return pairs.iloc[kept].reset_index(drop=True)


def audit_cleaning(data: Path, seed: int) -> Iterator[Record]:
    """Whether the bound holds after a tenth of the rows are deleted as suspects; 20 draws."""
    for draw in range(20):
        rng = np.random.default_rng([seed, draw])
        x = rng.normal(size=(52_000, 4))
        frame = pd.DataFrame(x).add_prefix("x")
        frame["label"] = rng.random(len(x)) < 0.05 + 0.9 * expit(x @ [2, -1, 0.5, 0])
        rows, fresh = frame[:2000], frame[2000:]
        for condition, holdout in (("as advised", None), ("held-out rows cleaned too", 0)):
            suspects = _audit(rows, holdout=holdout).suspects
            kept = rows.drop(index=suspects.index[~suspects["held_out"]][:200])
            result = workflows.fit(
                kept.sample(frac=1, random_state=draw), model="linear", nu=np.inf
            )
            error = 1 - roc_auc_score(fresh["label"], result.model.predict(fresh))
            bound = result.summary["certificate"]["bound"]
            yield Record("simulated", condition, "coverage", "pacpair", float(bound >= error))
            yield Record("simulated", condition, "bound less truth", "pacpair", bound - error)
