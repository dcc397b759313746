"""`fit`: from labelled rows or choices to a model that is tested and certified.

The packages that take long to import load on first use, so bad input is refused at once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict, cast

import numpy as np
import pandas as pd
from jaxtyping import Int

from pacpair import estimators, metrics, theory
from pacpair._apps import audit, defaults, report
from pacpair._apps._output import PathLike, sha256
from pacpair._apps.report import Coefficient, FitReading, FitSummary, Measures, Rival
from pacpair._apps.tables import (
    Dataset,
    LeakWarning,
    Mask,
    Numbers,
    Subset,
    argument,
    counted,
    leak_warning,
    quoted,
    read_dataset,
    says_two_classes,
)
from pacpair.io import scorer_json
from pacpair.workflows._arguments import (
    Names,
    OnProgress,
    Values,
    as_list,
    read_delta,
    read_dialect,
    read_holdout,
    read_integer,
    read_nu,
    read_number,
    read_roles,
    read_seed,
    read_spellings,
    require,
)
from pacpair.workflows._drift import Drift, find_drift
from pacpair.workflows._job import Job, ModelResult, as_json, records
from pacpair.workflows._source import Data, Source

if TYPE_CHECKING:
    Model = estimators.PairwiseRanker | estimators.PreferenceModel

_MODELS = {"auto": "auto", "linear": (), "network": "network"}
_HIGHEST_GRADE = 30  # for NDCG, whose gains are 2^grade
_PLOTTED_PAIRS = 20_000
_RIVAL_ROWS_PER_FEATURE, _FEWEST_RIVAL_ROWS = 2**9, 2**14
_NO_DRIFT = "The held-out rows are the latest, and any drift after them voids the guarantee."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FitResult(ModelResult[FitSummary]):
    """What `fit` returns.

    Attributes:
        certificate: the bound on the model's error; if None, `summary["no_certificate"]` says why.
        summary: the `result` in a sentence, the `warnings`, what was `read`, the `task`, the
            numbers of `features`, `training_rows` and `held_out_rows`, and the `certificate`.
            The model is described by `nu`, `penalty`, `validation`, `network_share`, `hidden`,
            `model_sha256` and, for preferences, `coefficients`. `held_out` has `pairs_in_order`
            with `auc`, `kendall_tau` or `ndcg_at_10`; for preferences, `accuracy` and `log_loss`.
            `rival` is the best uniform model if q was chosen, and the best with q if not. It is
            linear under "auto", and learns from a sample of a very large file.
    """

    certificate: theory.Certificate | None

    _TABLES = ("suspects",)


class _Settings(TypedDict):
    """The arguments of either estimator."""

    nu: float | str
    penalty: float | str
    hidden_layer_sizes: Sequence[int] | str
    random_state: int


def fit(
    data: Data,
    *,
    out: PathLike | None = None,
    bom: bool = False,
    label: str | None = None,
    group: str | None = None,
    cluster: str | None = None,
    time: str | None = None,
    id: str | None = None,
    ignore: Names = (),
    categorical: Names = (),
    feature: Names = (),
    order: Iterable[str | float] = (),
    best: str | None = None,
    options: Sequence[str] | None = None,
    first_wins: Values = (),
    second_wins: Values = (),
    tie: Values = (),
    skip: Values = (),
    model: str = "auto",
    nu: float | str = "auto",
    penalty: float | None = None,
    hidden: int | Iterable[int] = (),
    holdout: float = defaults.HOLDOUT,
    test: Data = (),
    delta: float = 0.05,
    seed: int = 0,
    header: int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: Names = (),
    on_progress: OnProgress | None = None,
) -> FitResult:
    """Learn from labelled rows, or from choices between two options, as `pacpair fit` does.

    The model is trained on part of the rows, and tested and certified on the rest.

    Args:
        data: a DataFrame, a file, or a list of files with the same columns. A DataFrame's columns
            without names are called "1", "2", ..., and a categorical one holds categories.
        out: a folder for the result's files, which is checked before training starts.
        bom: begin each CSV file with the byte order mark by which Excel knows UTF-8.
        label: the column to rank by, or the choice. By default, one with a name like label or
            choice, or else the first or last if it alone has two values. With `options`, "" says
            that the first option always wins.
        group: the column of a query or a choice set, within which rows are compared. By default
            qid, query_id, or one that names sets with one chosen row each. With "", there is none.
        cluster: the column that rows which are alike share, such as a patient's id. Clusters are
            held out whole, and the certificate is for new ones. By default, an id that recurs.
            With "", rows or groups are independent.
        time: a column of dates or numbers. The latest rows are then the ones held out. With "",
            no column is a time, and a dated table is not checked for drift.
        id: a column that names each row and is not a feature.
        ignore, categorical: columns to leave out, and columns whose values are categories.
        feature: columns to learn from even if they look like ids or counts.
        order: the label's values, from low to high.
        best: "lowest" or "highest", the end of the label that ranks first. By default it is the
            highest, except for finishing places.
        options: what marks the columns of two options, such as ("a", "b") for price_a and price_b.
        first_wins, second_wins, tie, skip: the label's values for each outcome, and for none.
        model: "linear", "network", or "auto" for whichever validates better, or their blend.
        nu: lower values distrust surprising pairs more; inf trusts all alike; "auto" validates.
        penalty: λ, for λ/2·‖w‖² beside the mean loss; by default it is validated.
        hidden: the widths of the hidden layers of a plain MLP, in place of `model`'s choice.
        holdout: about what share is held out, at most 0.9. A row's side follows its cluster,
            group, id or else features, so it stays there when the file is cleaned.
        test: the rows to test and certify on instead, given like `data`, all of which is then
            trained on.
        delta: the chance that the certificate fails.
        seed: fixes the split and the training.
        header: a file's line of column names, or 0 if it has none.
        separator, decimal, encoding, sheet: what else settles an ambiguous file.
        on_progress: called with "stage", "note" or "warning", and a line of text. Without it,
            warnings are issued as `UserWarning`.
    """
    roles = read_roles(
        label=label,
        group=group,
        cluster=cluster,
        time=time,
        id=id,
        ignore=ignore,
        categorical=categorical,
        feature=feature,
        order=order,
        best=best,
        options=options,
        spellings=read_spellings(first_wins, second_wins, tie, skip),
    )
    seed, holdout, delta = read_seed(seed), read_holdout(holdout), read_delta(delta)
    settings = _read_settings(model, nu, penalty, hidden, seed)
    test = None if isinstance(test, list | tuple) and not test else test
    if test is not None and holdout not in (0, defaults.HOLDOUT):
        raise ValueError(f"give {argument('holdout')} or {argument('test')}, not both")
    if test is not None and time:
        raise ValueError(f"give {argument('time')} or {argument('test')}, not both")
    source = Source(data, read_dialect(header, separator, decimal, encoding, sheet), test)
    job = Job(FitResult, source, out=out, bom=bom, on_progress=on_progress)

    def read(time: str | None) -> Dataset:
        timed = roles._replace(time=time)
        return job.read(lambda table: read_dataset(table, timed, holdout, seed, source.read_test()))

    dataset = read(roles.time)
    trained = _train(job, dataset, settings)
    if drift := _drift(trained, dataset):
        job.stage(f"starting again, to test on the latest rows by {quoted(drift.column)}")
        dataset = read(drift.column)
        trained = _train(job, dataset, settings)
    return job.finish(_test_and_report(job, trained, dataset, settings, drift, delta))


def _read_settings(
    model: str, nu: float | str, penalty: float | None, hidden: int | Iterable[int], seed: int
) -> _Settings:
    widths = [read_integer("hidden", width, 1, 1024) for width in as_list(hidden)]
    require(isinstance(model, str) and model in _MODELS, "model", "auto, linear or network", model)
    if widths and model == "linear":
        raise ValueError(
            f"{argument('hidden')} and {argument('model', model)} contradict each other"
        )
    if penalty is not None:
        require(0 <= read_number("penalty", penalty) < math.inf, "penalty", "0 or more", penalty)
    return _Settings(
        nu=read_nu(nu),
        penalty="auto" if penalty is None else penalty,
        hidden_layer_sizes=widths or _MODELS[model],
        random_state=seed,
    )


def _test_and_report(
    job: Job, model: Model, dataset: Dataset, settings: _Settings, drift: Drift | None, delta: float
) -> FitResult:
    training, held, roles = dataset.training, dataset.held_out, dataset.roles
    measures, rival, certificate, no_certificate = None, None, None, "no rows were held out"
    if held:
        job.stage("testing on the held-out rows")
        measures = _measure(model, held)
        if not any(isinstance(record, LeakWarning) for record in job.log):  # which says more
            job.warn(leak_warning("the model", next(iter(measures.values())), len(held.y)))
        certificate, no_certificate = _certify(model, dataset, held, drift, delta)
        rival = _rival(job, model, training, held)

    job.stage("writing the report")
    model_json = scorer_json(model, dataset.encoder, roles.id)
    hidden = settings["hidden_layer_sizes"]
    summary = FitSummary(
        **job.header("fit", settings["random_state"]),
        read=FitReading(
            **job.reading,
            label=roles.label,
            group=roles.group,
            id=roles.id,
            cluster=roles.cluster,
            time=roles.time or None,
            unit=dataset.unit,
        ),
        task="preference" if dataset.is_preference else "ranking",
        features=len(dataset.encoder.features),
        hidden=[] if isinstance(hidden, str) else list(hidden),
        network_share=model.network_share_,
        coefficients=_coefficients(model, dataset),
        training_rows=len(training.y),
        held_out_rows=len(held.y) if held else 0,
        held_out=measures,
        rival=rival,
        certificate=None if certificate is None else report.as_bound(certificate),
        no_certificate=no_certificate,
        nu=model.nu_,
        penalty=model.penalty_,
        validation=records(pd.DataFrame(model.validation_)),
        model_sha256=sha256(model_json),
    )
    summary["result"] = report.fit_result(summary, are_units_new=dataset.are_units_new)

    scores, pairs = model.decision_function(training.x), _compared(training)
    rows = training.rows.assign(score=scores.round(6), suspicion=_suspicion(model, training))
    if dataset.is_preference:
        margins = np.where(training.y < 0.5, -scores, scores)
    else:
        margins = np.subtract(*scores[pairs])
    effects, forecasts = _effects(model, dataset, pairs), _forecasts(model, held)
    page = report.fit_report(summary, margins, effects, rows, dataset.shown, forecasts)
    return FitResult(
        summary=as_json(summary),
        suspects=job.source.by_suspicion(rows),
        report=page,
        certificate=certificate,
        _model_json=model_json,
        _inputs=job.source.inputs,
        _bom=job.bom,
    )


# Training


def _train(job: Job, dataset: Dataset, settings: _Settings) -> Model:
    training, options = dataset.training, dataset.roles.options
    if options:
        constant = estimators.constant_setting(options, training.y)
        model = estimators.PreferenceModel(**settings, constant=constant)
    else:
        model = estimators.PairwiseRanker(**settings)
    with job.training(f"validating and training on {counted(len(training.y), 'row')}"):
        return model.fit(training.x, training.y, **_design(model, training))


def _design(
    model: Model, part: Subset, rows: np.ndarray | slice = slice(None)
) -> dict[str, np.ndarray | None]:
    """The estimator's arguments that say which of these rows are compared, and which are alike."""
    groups, units = (None if codes is None else codes[rows] for codes in (part.groups, part.units))
    if isinstance(model, estimators.PreferenceModel):
        return {"groups": units}
    return {"qid": groups, "clusters": units}


def _rival(job: Job, model: Model, training: Subset, held: Subset) -> Rival | None:
    """The best uniform candidate if q was chosen, and the best q if not; None if none was tried."""
    from sklearn.base import clone

    rival = cast("Model", clone(model))
    if model.hidden_layer_sizes == "auto":  # its candidates are linear, and far quicker
        rival.set_params(hidden_layer_sizes=())
    tried = pd.DataFrame(model.validation_).dropna()
    others = tried.loc[np.isfinite(tried["nu"]) != np.isfinite(model.nu_)]
    if len(others):
        rival.set_params(**others.loc[others["score"].idxmax(), ["nu", "penalty"]])
    elif model.nu_ < np.inf:
        rival.set_params(nu=np.inf)
    else:
        return None

    x, y, count = training.x, training.y, len(training.y)
    wanted = max(_RIVAL_ROWS_PER_FEATURE * x.shape[-1], _FEWEST_RIVAL_ROWS)
    with job.training("comparing q with uniform sampling"):
        if count <= max(defaults.MOST_VALIDATED, wanted):
            rival.fit(x, y, **_design(rival, training))
        else:
            rows, weights = estimators.sample_of_rows(y, training.groups, wanted)
            rival.fit(x[rows], y[rows], **_design(rival, training, rows), sample_weight=weights)
            count = len(rows)
    return Rival(
        nu=rival.nu_,
        penalty=rival.penalty_,
        network_share=rival.network_share_,
        training_rows=count,
        held_out=_measure(rival, held),
    )


# Testing


def _measure(model: Model, part: Subset) -> Measures:
    """The first measure is one minus the error that the certificate bounds."""
    x, y, groups, units = part.x, part.y, part.groups, part.units
    scores = model.decision_function(x)
    if isinstance(model, estimators.PreferenceModel):
        wrong = theory.normal_mean(_wrong_choices(scores, y), units).mean
        return {"accuracy": 1 - wrong, "log_loss": -model.score(x, y)}
    found = {"pairs_in_order": 1 - theory.normal_rate(scores, y, groups, units).mean}
    if groups is None and len(np.unique(y)) == 2:
        found["auc"] = 1 - metrics.misranking_rate(scores, y)
    elif groups is None:
        found["kendall_tau"] = metrics.kendall_tau(scores, y)
    elif np.isin(y, np.arange(_HIGHEST_GRADE + 1)).all():
        found["ndcg_at_10"] = metrics.ndcg(scores, y, groups=groups, k=10)
    return found


def _wrong_choices(margins: Numbers, targets: Numbers) -> Numbers:
    """Each choice's error; NaN for a tie."""
    return np.where(targets == 0.5, np.nan, estimators.errors(margins, targets))


def _drift(model: Model, dataset: Dataset) -> Drift | None:
    """From every row, each scored by a model that was not trained on it."""
    training, held = dataset.training, dataset.held_out
    if not held or not held.dates:
        return None
    dates = {name: np.r_[training.dates[name], held.dates[name]] for name in held.dates}
    scores = np.r_[estimators.out_of_fold(model), model.decision_function(held.x)]
    y = np.r_[training.y, held.y]
    groups = None if held.groups is None else np.r_[training.groups, held.groups]
    units = None if held.units is None else np.r_[training.units, held.units]
    if dataset.is_preference:
        return find_drift(dates, _wrong_choices(scores, y), None, None, units)
    return find_drift(dates, scores, y, groups, units)


def _certify(
    model: Model, dataset: Dataset, held: Subset, drift: Drift | None, delta: float
) -> tuple[theory.Certificate | None, str | None]:
    """The certificate, or else why there is none."""
    if not dataset.are_units_new:
        seen = report.seen_in_training(dataset.roles.cluster or dataset.roles.group)
        return None, (
            f"most of the held-out rows have {seen}. Test on other ones, or give "
            f"{argument('cluster', '')} if the rows are independent"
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
    if not dataset.is_preference and says_two_classes(held.rows.loc[:, "label"], order):
        y = y > y.min()
    try:
        certificate = model.certify(held.x, y, delta, **_design(model, held))
    except ValueError as refusal:  # such as copies of training rows; the model is still of use
        return None, str(refusal)
    if dataset.roles.time:
        assumption = f"{certificate.assumption} {_NO_DRIFT}"
        certificate = certificate._replace(assumption=assumption)
    return certificate, None


# What the report shows


def _suspicion(model: Model, training: Subset) -> Numbers:
    """The audit's, with this model's scores from out of fold as the evidence."""
    scores, is_known = estimators.out_of_fold(model), np.ones(len(training.y), bool)
    if isinstance(model, estimators.PreferenceModel):
        return audit.choice_verdict(scores[None], training.y, is_known, training.units).suspicion
    found = audit.grade_verdict(scores, training.y, training.groups, is_known, training.units)
    return found.suspicion


def _coefficients(model: Model, dataset: Dataset) -> list[Coefficient] | None:
    """A linear preference model's log-odds per unit, and any preference model's constant."""
    names, options = dataset.encoder.features, dataset.roles.options
    if not (options and isinstance(model, estimators.PreferenceModel)):
        return None
    estimates = np.full(len(names), np.nan) if model.network_share_ else model.coef_
    table = pd.DataFrame(
        {
            "name": [*names, f"constant of {options[0]}"],
            "estimate": np.append(estimates, model.constant_ or np.nan),
            "standard_error": model.standard_errors_,
        }
    )
    return records(table.dropna(subset="estimate"))


def _effects(
    model: Model, dataset: Dataset, pairs: Int[np.ndarray, "2 pairs"]
) -> list[report.Effect]:
    x, encoder = dataset.training.x, dataset.encoder
    score: Callable[[estimators.Matrix], Numbers] = model.decision_function
    if isinstance(model, estimators.PreferenceModel):
        score, x = model.score_items, x.reshape(-1, x.shape[-1])
    dates = {column.name for column in encoder.columns if column.kind == "date"}
    return report.feature_effects(score, x, pairs, encoder.features, dates)


def _forecasts(model: Model, held: Subset | None) -> tuple[Numbers, Mask]:
    """The chance of each held-out outcome that has two values, and whether it came true."""
    nothing = np.zeros(0), np.zeros(0, bool)
    if not held:
        return nothing
    if isinstance(model, estimators.PreferenceModel):  # in both orders, since either could be first
        is_decided = held.y != 0.5
        chances = model.predict_proba(held.x)[is_decided]
        first_wins = held.y[is_decided] > 0.5
        return chances.T.ravel(), np.concatenate([~first_wins, first_wins])
    if held.groups is None and model.calibration_ and len(np.unique(held.y)) == 2:
        return model.predict_proba(held.x)[:, 1], held.y > held.y.min()
    return nothing


def _compared(part: Subset) -> Int[np.ndarray, "2 pairs"]:
    """The two options of each choice, or a sample of the comparable rows with the higher first."""
    if part.x.ndim == 3:
        return np.arange(2 * len(part.y)).reshape(-1, 2).T
    return estimators.sample_of_pairs(part.y, part.groups, _PLOTTED_PAIRS)
