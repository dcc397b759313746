"""The work of `fit` that needs the estimators: train, test on the held-out rows, and report."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int
from sklearn.base import clone

from pacpair import audit
from pacpair.estimators import (
    PairwiseRanker,
    PreferenceModel,
    needs_constant,
    out_of_fold,
    sample_of_pairs,
    sample_of_rows,
)
from pacpair.io import Dataset, Subset, counted, says_two_classes, scorer_json, too_good
from pacpair.report import feature_effects, fit_report
from pacpair.selection import defaults
from pacpair.theory import Certificate
from pacpair.workflows._job import Job
from pacpair.workflows._measures import measure
from pacpair.workflows._results import FitResult

_PLOTTED_PAIRS = 20_000
_RIVAL_ROWS_PER_FEATURE, _FEWEST_RIVAL_ROWS = 2**9, 2**14


def train_and_test(
    job: Job[FitResult], dataset: Dataset, settings: dict[str, Any], delta: float
) -> FitResult:
    """`settings` are the estimator's arguments."""
    training, held, encoder, roles, shown = dataset
    model: Any = PairwiseRanker(**settings, random_state=job.seed)
    if roles.options:
        constant = needs_constant(roles.options, training.y)
        model = PreferenceModel(**settings, constant=constant, random_state=job.seed)
    hidden = settings["hidden_layer_sizes"]
    with job.training(f"validating and training on {counted(len(training.y), 'row')}"):
        model.fit(training.x, training.y, training.groups)

    summary = job.summary
    summary["read"] |= {"label": roles.label, "group": roles.group, "id": roles.id}
    summary |= {
        "task": "preference" if dataset.is_preference else "ranking",
        "features": len(encoder.features),
        "hidden": [] if isinstance(hidden, str) else list(hidden),
        "network_share": model.network_share_,
        "coefficients": _coefficients(model, encoder.features, roles.options),
        "training_rows": len(training.y),
        "held_out_rows": len(held.y) if held else 0,
        "held_out": None,
        "rival": None,
        "certificate": None,
        "no_certificate": "no rows were held out",
    }
    job.record_choice(model)
    certificate = None
    if held:
        job.stage("testing on the held-out rows")
        summary["held_out"] = measure(model, held)
        if not any("alone orders" in warning for warning in summary["warnings"]):
            job.warn(too_good("the model", next(iter(summary["held_out"].values())), len(held.y)))
        certificate, summary["no_certificate"] = _certify(model, held, roles.order, delta)
    if certificate is not None:
        fields = ("estimate", "bound", "delta", "effective_size", "assumption")
        summary["certificate"] = {name: getattr(certificate, name) for name in fields}
    if held and (rival := _rival(model)):
        with job.training("comparing q with uniform sampling"):
            count = _fit_rival(rival, training)
        summary["rival"] = {
            "nu": rival.nu_,
            "penalty": rival.penalty_,
            "network_share": rival.network_share_,
            "training_rows": count,
            "held_out": measure(rival, held),
        }
    summary["result"] = _result(summary)

    job.stage("writing the report")
    scores = model.decision_function(training.x)
    suspicion = _suspicion(model, training)
    suspects = job.by_suspicion(training.rows.assign(score=scores.round(6)), suspicion)
    compared = _compared(training)
    x = training.x.reshape(-1, training.x.shape[-1])
    score = model.score_items if roles.options else model.decision_function
    effects = feature_effects(score, x, compared, encoder.features)
    margins = np.where(training.y < 0.5, -scores, scores)
    margins = margins if roles.options else np.subtract(*scores[compared])
    rows = training.rows.assign(score=scores, suspicion=suspicion)
    forecasts = _forecasts(model, held)
    report = fit_report(summary, model.history_, margins, effects, rows, shown, forecasts)
    model_json = scorer_json(model, encoder, roles.id)
    return job.finish(model_json, suspects=suspects, report=report, certificate=certificate)


def _suspicion(model: Any, training: Subset) -> np.ndarray:
    """The audit's, with this model's scores from out of fold as the evidence."""
    scores, is_known = out_of_fold(model), np.ones(len(training.y), bool)
    if isinstance(model, PreferenceModel):
        return audit.choice_verdict(scores[None], training.y, is_known).suspicion
    return audit.grade_verdict(scores, training.y, training.groups, is_known).suspicion


def _forecasts(model: Any, held: Subset | None) -> tuple[np.ndarray, np.ndarray]:
    """The chance of each held-out outcome that has two values, and whether it came true."""
    if held and isinstance(model, PreferenceModel):  # in both orders, since either could be first
        is_decided = held.y != 0.5
        chances = model.predict_proba(held.x)[is_decided]
        first_wins = held.y[is_decided] > 0.5
        return chances.T.ravel(), np.concatenate([~first_wins, first_wins])
    if held and held.groups is None and model.calibration_ and len(np.unique(held.y)) == 2:
        return model.predict_proba(held.x)[:, 1], held.y > held.y.min()
    return np.zeros(0), np.zeros(0, bool)


def _coefficients(
    model: Any, names: Sequence[str], options: Sequence[str] | None
) -> list[dict[str, Any]] | None:
    """A linear preference model's log-odds per unit, and any preference model's constant."""
    if not options:
        return None
    estimates = np.full(len(names), np.nan) if model.network_share_ else model.coef_
    table = pd.DataFrame(
        {
            "name": [*names, f"constant of {options[0]}"],
            "estimate": np.append(estimates, model.constant_ or np.nan),
            "standard_error": model.standard_errors_,
        }
    )
    return table.dropna(subset="estimate").to_dict("records")


def _rival(model: Any) -> Any:
    """The best uniform candidate if q was chosen, and the best q if not; None if none was tried."""
    tried = pd.DataFrame(model.validation_).dropna()
    others: Any = tried[np.isfinite(tried["nu"]) != np.isfinite(model.nu_)]
    rival: Any = clone(model)
    if model.hidden_layer_sizes == "auto":  # its candidates are linear, and far quicker
        rival.set_params(hidden_layer_sizes=())
    if len(others):
        return rival.set_params(**others.loc[others["score"].idxmax(), ["nu", "penalty"]])
    return rival.set_params(nu=np.inf) if model.nu_ < np.inf else None


def _fit_rival(rival: Any, training: Subset) -> int:
    """Fit it, to a sample if the rows are very many, and say how many rows it learned from."""
    x, y, groups, _ = training
    wanted = max(_RIVAL_ROWS_PER_FEATURE * x.shape[-1], _FEWEST_RIVAL_ROWS)
    if len(y) <= max(defaults.MOST_VALIDATED, wanted):
        rival.fit(x, y, groups)
        return len(y)
    rows, weights = sample_of_rows(y, groups, wanted)
    rival.fit(x[rows], y[rows], None if groups is None else groups[rows], sample_weight=weights)
    return len(rows)


def _certify(
    model: Any, held: Subset, order: Sequence[str], delta: float
) -> tuple[Certificate | None, str | None]:
    """The certificate, or else why there is none."""
    groups = {"groups" if isinstance(model, PreferenceModel) else "qid": held.groups}
    y = held.y
    if isinstance(model, PairwiseRanker) and says_two_classes(held.rows["label"], order):
        y = y > y.min()
    try:
        return model.certify(held.x, y, delta, **groups), None
    except ValueError as refusal:  # such as copies of training rows; the model is still of use
        return None, str(refusal)


def _result(summary: dict[str, Any]) -> str:
    if not (found := summary["held_out"]):
        return "The model is trained, but untested: no rows were held out."
    if "accuracy" in found:
        return f"The model predicts {found['accuracy']:.1%} of the held-out choices."
    within = " within a group" if summary["read"]["group"] else ""
    share = found["pairs_in_order"]
    return f"The model puts {share:.1%} of held-out pairs{within} in the right order."


def _compared(part: Subset) -> Int[np.ndarray, "2 pairs"]:
    """The two options of each choice, or a sample of the comparable rows with the higher first."""
    if part.x.ndim == 3:
        return np.arange(2 * len(part.y)).reshape(-1, 2).T
    return sample_of_pairs(part.y, part.groups, _PLOTTED_PAIRS)
