"""The work of `fit` that needs the estimators: train, test on the held-out rows, and report."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int
from sklearn.base import clone

from pacpair._apps import audit
from pacpair._apps.report import feature_effects, fit_report
from pacpair._apps.selection import defaults
from pacpair._apps.tables import (
    Dataset,
    Subset,
    argument,
    counted,
    quoted,
    says_two_classes,
    too_good,
)
from pacpair.estimators import (
    PairwiseRanker,
    PreferenceModel,
    constant_setting,
    out_of_fold,
    sample_of_pairs,
    sample_of_rows,
)
from pacpair.io import scorer_json
from pacpair.theory import Certificate
from pacpair.workflows._drift import Drift, find_drift
from pacpair.workflows._job import Job
from pacpair.workflows._measures import measure, wrong_choices
from pacpair.workflows._results import FitResult

_PLOTTED_PAIRS = 20_000
_RIVAL_ROWS_PER_FEATURE, _FEWEST_RIVAL_ROWS = 2**9, 2**14
_NO_DRIFT = "The held-out rows are the latest, and any drift after them voids the guarantee."


def train_and_test(
    job: Job[FitResult],
    dataset: Dataset,
    by_time: Callable[[str], Dataset],
    settings: dict[str, Any],
    delta: float,
) -> FitResult:
    """`settings` are the estimator's arguments, and `by_time` splits the rows by a dated column."""
    model = _trained(job, dataset, settings)
    if drift := _drift(model, dataset):
        job.stage(f"starting again, to test on the latest rows by {quoted(drift.column)}")
        dataset = by_time(drift.column)
        model = _trained(job, dataset, settings)
    training, held, encoder, roles, shown, *_ = dataset
    hidden = settings["hidden_layer_sizes"]

    summary = job.summary
    summary["read"] |= {"label": roles.label, "group": roles.group, "id": roles.id}
    summary["read"] |= {"cluster": roles.cluster, "time": roles.time or None, "unit": dataset.unit}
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
        certificate, summary["no_certificate"] = _certify(model, dataset, held, drift, delta)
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
    summary["result"] = _result(summary, dataset)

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
        return audit.choice_verdict(scores[None], training.y, is_known, training.units).suspicion
    found = audit.grade_verdict(scores, training.y, training.groups, is_known, training.units)
    return found.suspicion


def _trained(job: Job[FitResult], dataset: Dataset, settings: dict[str, Any]) -> Any:
    training, options = dataset.training, dataset.roles.options
    model: Any = PairwiseRanker(**settings, random_state=job.seed)
    if options:
        constant = constant_setting(options, training.y)
        model = PreferenceModel(**settings, constant=constant, random_state=job.seed)
    with job.training(f"validating and training on {counted(len(training.y), 'row')}"):
        return model.fit(training.x, training.y, **_design(model, training))


def _design(model: Any, part: Subset, rows: Any = slice(None)) -> dict[str, Any]:
    """The estimator's arguments that say which of these rows are compared, and which are alike."""
    groups, units = (None if codes is None else codes[rows] for codes in (part.groups, part.units))
    if isinstance(model, PreferenceModel):
        return {"groups": units}
    return {"qid": groups, "clusters": units}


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
    x, y, groups = training.x, training.y, training.groups
    wanted = max(_RIVAL_ROWS_PER_FEATURE * x.shape[-1], _FEWEST_RIVAL_ROWS)
    if len(y) <= max(defaults.MOST_VALIDATED, wanted):
        rival.fit(x, y, **_design(rival, training))
        return len(y)
    rows, weights = sample_of_rows(y, groups, wanted)
    rival.fit(x[rows], y[rows], **_design(rival, training, rows), sample_weight=weights)
    return len(rows)


def _certify(
    model: Any, dataset: Dataset, held: Subset, drift: Drift | None, delta: float
) -> tuple[Certificate | None, str | None]:
    """The certificate, or else why there is none."""
    if not dataset.are_units_new:
        return None, (
            f"most of the held-out rows have {_shared(dataset)} among the training rows. Test "
            f"on other ones, or give {argument('cluster', '')} if the rows are independent"
        )
    if dataset.dependence:
        return None, dataset.dependence
    if drift:  # and the latest rows were looked at before they were held out
        return None, (
            f"the rows drift. After a random split the error was {drift.whole:.1%}, but "
            f"{drift.latest:.1%} on the latest by {quoted(drift.column)}, so the model was trained "
            f"again on the earlier ones. Give {argument('time', drift.column)} for a bound that "
            f"assumes no further drift, or {argument('time', '')} if new rows will not be later"
        )
    y, order = held.y, dataset.roles.order
    if isinstance(model, PairwiseRanker) and says_two_classes(held.rows["label"], order):
        y = y > y.min()
    try:
        certificate = model.certify(held.x, y, delta, **_design(model, held))
    except ValueError as refusal:  # such as copies of training rows; the model is still of use
        return None, str(refusal)
    if dataset.roles.time:
        assumption = f"{certificate.assumption} {_NO_DRIFT}"
        certificate = certificate._replace(assumption=assumption)
    return certificate, None


def _drift(model: Any, dataset: Dataset) -> Drift | None:
    """From every row, each scored by a model that was not trained on it."""
    training, held = dataset.training, dataset.held_out
    if not held or not held.dates:
        return None
    dates = {name: np.r_[training.dates[name], held.dates[name]] for name in held.dates}
    scores = np.r_[out_of_fold(model), model.decision_function(held.x)]
    y, groups, units = (
        None if first is None else np.r_[first, second]
        for first, second in [
            (training.y, held.y),
            (training.groups, held.groups),
            (training.units, held.units),
        ]
    )
    if isinstance(model, PreferenceModel):
        return find_drift(dates, wrong_choices(scores, np.asarray(y)), None, None, units)
    return find_drift(dates, scores, y, groups, units)


def _shared(dataset: Dataset) -> str:
    column = dataset.roles.cluster or dataset.roles.group
    return f"their {quoted(column)}" if column else "a copy"


def _result(summary: dict[str, Any], dataset: Dataset) -> str:
    if not (found := summary["held_out"]):
        return "The model is trained, but untested: no rows were held out."
    which = "the latest" if dataset.roles.time else "the held-out"
    seen = ""
    if not dataset.are_units_new:
        seen = f", but most of those rows have {_shared(dataset)} among the training rows"
    if "accuracy" in found:
        return f"The model predicts {found['accuracy']:.1%} of {which} choices{seen}."
    pairs = "the latest pairs" if dataset.roles.time else "held-out pairs"
    within = " within a group" if summary["read"]["group"] else ""
    share = found["pairs_in_order"]
    return f"The model puts {share:.1%} of {pairs}{within} in the right order{seen}."


def _compared(part: Subset) -> Int[np.ndarray, "2 pairs"]:
    """The two options of each choice, or a sample of the comparable rows with the higher first."""
    if part.x.ndim == 3:
        return np.arange(2 * len(part.y)).reshape(-1, 2).T
    return sample_of_pairs(part.y, part.groups, _PLOTTED_PAIRS)
