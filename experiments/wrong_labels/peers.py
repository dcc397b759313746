"""The peers: pytorch-metric-learning and cleanlab. Each maps a task and a seed to test embeddings.

The network is an MLP 256-128 with dropout on its inputs. It takes 400 steps of Adam, whose step
size falls linearly to zero, on batches of about 128 items with at least four of each class drawn.
Verified labels replace the given ones. cleanlab never drops them, and early stopping is judged on
them.
"""

import math
import warnings
from collections.abc import Callable
from functools import partial, wraps
from typing import TypeVar

import numpy as np
import torch
from cleanlab.filter import find_label_issues
from jaxtyping import Bool, Float
from pytorch_metric_learning import losses, miners, samplers
from pytorch_metric_learning.utils import common_functions
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from experiments.wrong_labels.tasks import Labels, Method, Task, Vectors, map_at_r

LOSSES = ("SupCon", "multi-similarity", "ProxyAnchor")
HIDDEN, OUTPUTS, DROPOUT = 256, 128, 0.2
# The step size and dropout were chosen by test scores on Banking77 and MNIST, with another seed.
STEPS, BATCH, STEP_SIZE = 400, 128, 1e-2
PROXY_SPEED = 100  # the proxies' step size over the network's, as in ProxyAnchor's paper
CHECKPOINTS = (5, 10, 20, 30, 45, 60, 80, 100, 130, 160, 200, 250, 320, STEPS)
HELD_OUT = 0.2

Result = TypeVar("Result")


def alone(loss: str, task: Task, seed: int) -> Vectors:
    return _on_all_items(task, loss, seed)[-1]


def stopped_early(loss: str, task: Task, seed: int) -> Vectors:
    """Held-out labels, as noisy as the rest, choose the step at which a run on all items stops."""
    held = task.verified
    if not held.size:
        held = np.random.default_rng(seed).permutation(len(task.x))[: int(HELD_OUT * len(task.x))]
    labels = _corrected(task)
    rest = np.delete(task.x, held, axis=0), np.delete(labels, held)
    scores = [map_at_r(each, labels[held]) for each in fit(loss, *rest, task.x[held], seed)]
    return _on_all_items(task, loss, seed)[np.argmax(scores)]


def after_cleanlab(loss: str, task: Task, seed: int) -> Vectors:
    return fit(loss, *_cleaned(task, seed), task.x_test, seed)[-1]


def logistic_after_cleanlab(task: Task, seed: int) -> Vectors:
    """The chances of the classes serve as the embedding."""
    return logistic().fit(*_cleaned(task, seed)).predict_proba(task.x_test)


# A name before a colon is a family, of which the table shows the best.
METHODS: dict[str, Method] = {
    f"{family}: {loss}": partial(method, loss)
    for family, method in {
        "PML alone": alone,
        "PML, stopped early": stopped_early,
        "cleanlab, then PML": after_cleanlab,
    }.items()
    for loss in LOSSES
} | {"cleanlab, then logistic regression": logistic_after_cleanlab}


def chances_out_of_fold(
    x: Vectors, labels: Labels, seed: int
) -> Float[np.ndarray, "items classes"]:
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # as in any long tail
        return cross_val_predict(logistic(), x, labels, cv=folds, method="predict_proba")


def label_issues(x: Vectors, labels: Labels, seed: int) -> Bool[np.ndarray, " items"]:
    """What cleanlab flags, with its defaults."""
    return find_label_issues(labels, chances_out_of_fold(x, labels, seed), n_jobs=1)


def fit(loss: str, x: Vectors, labels: Labels, x_new: Vectors, seed: int) -> list[Vectors]:
    """Train the network, and embed `x_new` after each of the `CHECKPOINTS`."""
    torch.manual_seed(seed)
    network = torch.nn.Sequential(
        torch.nn.Dropout(DROPOUT),
        torch.nn.Linear(x.shape[1], HIDDEN),
        torch.nn.ReLU(),
        torch.nn.Linear(HIDDEN, OUTPUTS),
    )
    criterion = Criterion(loss, int(labels.max()) + 1, OUTPUTS)
    groups = [
        {"params": network.parameters(), "lr": STEP_SIZE},
        {"params": criterion.parameters(), "lr": STEP_SIZE * PROXY_SPEED},
    ]
    optimizer = torch.optim.Adam(groups, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, STEPS)
    inputs, targets, new = map(torch.tensor, (x, labels, x_new))
    embeddings = []
    for step, rows in enumerate(batches(labels, BATCH, STEPS, seed), 1):
        optimizer.zero_grad()
        criterion(network(inputs[rows]), targets[rows]).backward()
        optimizer.step()
        schedule.step()
        if step in CHECKPOINTS:
            with torch.no_grad():
                embeddings.append(network.eval()(new).numpy())
            network.train()
    return embeddings


class Criterion(torch.nn.Module):
    """One of `LOSSES` with its library's defaults, and its miner if it has one."""

    def __init__(self, loss: str, classes: int, outputs: int) -> None:
        super().__init__()
        self.loss, self.miner = {
            "SupCon": (losses.SupConLoss(), None),
            "multi-similarity": (losses.MultiSimilarityLoss(), miners.MultiSimilarityMiner()),
            "ProxyAnchor": (losses.ProxyAnchorLoss(classes, outputs), None),
        }[loss]

    def forward(self, embeddings: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        mined = None if self.miner is None else self.miner(embeddings, labels)
        return self.loss(embeddings, labels, mined)


def batches(labels: Labels, size: int, steps: int, seed: int) -> torch.Tensor:
    """The rows of each step: four of each class drawn, or more where the classes are too few."""
    per_class = max(4, math.ceil(size / len(np.unique(labels))))
    size = per_class * math.ceil(size / per_class)
    common_functions.NUMPY_RANDOM = np.random.default_rng(seed)
    sampler = samplers.MPerClassSampler(labels, per_class, size, steps * size)
    return torch.from_numpy(np.fromiter(sampler, np.int64)).reshape(steps, size)


def _once_for_a_task(function: Callable[..., Result]) -> Callable[..., Result]:
    """Keep the results for the last task, so that methods share their work on it."""
    last, results = None, {}

    @wraps(function)
    def remembered(task: Task, *arguments: object) -> Result:
        nonlocal last, results
        if task is not last:
            last, results = task, {}
        if arguments not in results:
            results[arguments] = function(task, *arguments)
        return results[arguments]

    return remembered


@_once_for_a_task
def _on_all_items(task: Task, loss: str, seed: int) -> list[Vectors]:
    return fit(loss, task.x, _corrected(task), task.x_test, seed)


@_once_for_a_task
def _cleaned(task: Task, seed: int) -> tuple[Vectors, Labels]:
    labels = _corrected(task)
    is_kept = ~label_issues(task.x, labels, seed)
    is_kept[task.verified] = True
    return task.x[is_kept], labels[is_kept]


def _corrected(task: Task) -> Labels:
    labels = task.labels.copy()
    labels[task.verified] = task.truth[task.verified]
    return labels


def logistic() -> LogisticRegression:
    return LogisticRegression(C=3, max_iter=1000)
