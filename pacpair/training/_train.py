"""`train`: a whole run as one program, or epoch by epoch with a progress bar and a checkpoint."""

import warnings
from collections.abc import Callable
from os import PathLike
from typing import Any, Required, TypedDict, Unpack

import jax
import numpy as np
import optax
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from pacpair._core.checks import is_traced
from pacpair._core.descent import Projection
from pacpair._core.status import describe_failures
from pacpair._core.types import AnyModel, Scalar
from pacpair.adversary import Adversary
from pacpair.losses._objective import Loss
from pacpair.pairs import Pairs
from pacpair.sampling import Sampler
from pacpair.training._checkpoint import Checkpoint
from pacpair.training._loop import Trainer, check_model, run_epochs
from pacpair.training._records import Run
from pacpair.training._settings import Optimizer

Number = Float[ArrayLike, ""] | float


class Settings(TypedDict, total=False):
    """The arguments of `Trainer`, for type checkers and editors."""

    epochs: Required[int]
    steps: Required[int]
    batch_size: int
    batch_items: int | None
    loss: Loss
    sampler: Sampler
    step_size: Number | optax.Schedule | None
    optimizer: Optimizer
    adversary: Adversary | None
    projection: Projection | None
    penalty: Number | Callable[[Any], Scalar] | None
    average: Number | None
    keep_draws: bool


def train(
    key: PRNGKeyArray,
    model: AnyModel,
    pairs: Pairs,
    *,
    progress: bool = False,
    checkpoint: str | PathLike[str] | None = None,
    **settings: Unpack[Settings],
) -> Run[AnyModel]:
    """Run Algorithm 1 from `model`. `settings` are the arguments of `Trainer`.

    It is pure, and works under `jit` and `vmap`; there, read `run.status`. Outside them a
    failed run also gives a RuntimeWarning.

    Args:
        progress: show a bar, with each epoch's risk and KL. Not under `jit` or `vmap`.
        checkpoint: a file that is written after each epoch. The same call resumes from it, and
            ends with the same result. Not under `jit` or `vmap`.

    >>> from pacpair import models, pairs, sampling
    >>> x = jax.random.normal(jax.random.key(0), (50, 2))
    >>> run = train(
    ...     jax.random.key(1), models.Linear(2), pairs.ranked(x, x[:, 0]),
    ...     sampler=sampling.Gibbs(nu=1.0), step_size=0.1, epochs=5, steps=200,
    ... )
    >>> bool(run.risk < 0.2), run.q.shape
    (True, (1225,))
    """
    trainer = Trainer(**settings)
    if progress or checkpoint is not None:
        run = _run_from_host(trainer, key, model, pairs, progress, checkpoint)
    else:
        check_model(trainer, model)
        run = run_epochs(trainer, key, model, pairs)
    if not is_traced(run.status) and (failures := describe_failures(run.status)):
        warnings.warn(failures, RuntimeWarning, stacklevel=2)
    return run


def _run_from_host(
    trainer: Trainer,
    key: PRNGKeyArray,
    model: AnyModel,
    pairs: Pairs,
    progress: bool,
    path: str | PathLike[str] | None,
) -> Run[AnyModel]:
    from tqdm import tqdm

    # Nothing can change between these epochs, so they need no seal.
    state, rows = trainer.init(key, model, pairs)._replace(seal=None), []
    if is_traced(state):
        raise ValueError("progress and checkpoint need the host, so not under jit, vmap or sweep")
    checkpoint = None if path is None else Checkpoint(path, trainer, model, state, pairs)
    if checkpoint:
        state, rows = checkpoint.resume()
    with tqdm(total=trainer.epochs, initial=len(rows), unit="epoch", disable=not progress) as bar:
        while len(rows) < trainer.epochs:
            state, row = trainer.step(state, pairs)
            rows.append(row := jax.device_get(row))
            if checkpoint:
                checkpoint.save(state, rows)
            bar.set_postfix(risk=f"{row.risk:.4f}", kl=f"{row.kl:.3f}", refresh=False)
            bar.update()
    history = jax.tree.map(lambda *each: np.stack(each), *rows)
    return trainer.finish(state, pairs, history)._replace(has_changed=None)
