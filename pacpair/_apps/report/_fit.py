"""What `fit` prints, and what its report says."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
from jaxtyping import Float

from pacpair._apps.report import _plots
from pacpair._apps.report._certify import at_most, on_average, with_confidence
from pacpair._apps.report._effects import Effect
from pacpair._apps.report._page import Card, Section, render, row_title
from pacpair._apps.report._summaries import Coefficient, FitSummary
from pacpair._apps.tables import Mask, Numbers, Shown, counted, quoted

_SUSPECTS, _FEATURES, _CURVES = 8, 20, 6
_METRICS = {
    "pairs_in_order": "pairs in order",
    "ndcg_at_10": "NDCG@10",
    "kendall_tau": "Kendall's tau",
    "accuracy": "choices predicted",
    "log_loss": "log loss",
}


def fit_result(summary: FitSummary, *, are_units_new: bool) -> str:
    read, found = summary["read"], summary["held_out"]
    if not found:
        return "The model is trained, but untested: no rows were held out."
    seen = ""
    if not are_units_new:
        seen = f", but most of those rows have {seen_in_training(read['cluster'] or read['group'])}"
    if "accuracy" in found:
        which = "the latest" if read["time"] else "the held-out"
        return f"The model predicts {found['accuracy']:.1%} of {which} choices{seen}."
    pairs = "the latest pairs" if read["time"] else "held-out pairs"
    within = " within a group" if read["group"] else ""
    share = found["pairs_in_order"]
    return f"The model puts {share:.1%} of {pairs}{within} in the right order{seen}."


def seen_in_training(column: str | None) -> str:
    """What held-out rows have if their unit, which `column` may name, was trained on."""
    return f"{f'their {quoted(column)}' if column else 'a copy'} among the training rows"


def fit_lines(summary: FitSummary, out: Path) -> list[str]:
    return [
        f"Trained {_model_name(summary)} on {counted(summary['training_rows'], 'row')} with "
        f"{_sampling_name(float(summary['nu']))}, and held out {summary['held_out_rows']:,}.",
        "",
        summary["result"],
        _certificate_sentence(summary),
        f"See {out / 'report.html'}, and {out / 'suspects.csv'} for the labels to check.",
    ]


def fit_report(
    summary: FitSummary,
    margins: Float[np.ndarray, " pairs"],
    effects: Sequence[Effect],
    rows: pd.DataFrame,
    shown: Shown,
    forecasts: tuple[Numbers, Mask],
) -> str:
    """The page.

    Args:
        margins: those of training pairs, towards the winner.
        rows: the training rows, with their suspicion.
        forecasts: chances for the held-out rows, and whether each came true.
    """
    nu, certificate = float(summary["nu"]), summary["certificate"]
    figures = {"training rows": f"{summary['training_rows']:,}"}
    if certificate:
        figures = {
            "held-out error": f"{certificate['estimate']:.1%}",
            "certified at most": at_most(certificate["bound"]),
        } | figures
    plots = _plots.forecasts(*forecasts, is_binary=True)
    sections = [
        Section("Certificate", _certificate(summary), plots, in_halves=True),
        _suspects(rows, shown),
        _features(summary, effects),
    ]
    if nu < np.inf:
        figures["sampling"] = f"nu = {nu:g}"
        sections.append(_against_uniform(summary, margins))
    return render(summary, figures, sections)


def _suspects(rows: pd.DataFrame, shown: Shown) -> Section:
    text = (
        "The training rows whose labels are likeliest to be wrong, by this model's scores. "
        "Suspicion is that chance; below a half, luck explains the label better. suspects.csv "
        "lists all rows, and an audit gives reasons."
    )
    top = rows.nlargest(_SUSPECTS, "suspicion")
    cards = [
        Card(
            row_title(row),
            f"Labelled '{row['label']}'; scored {row['score']:.3g}.",
            shown.row(cast(int, at)),
        )
        for at, row in top.iterrows()
    ]
    return Section("Labels to check", [text], cards=cards)


def _certificate_sentence(summary: FitSummary) -> str:
    """The certificate in plain words."""
    if (certificate := summary["certificate"]) is None:
        return f"There is no certificate, because {summary['no_certificate']}."
    read, is_preference = summary["read"], summary["task"] == "preference"
    wrong = "new decided choices wrong" if is_preference else "new pairs wrong"
    if read["group"] and not is_preference:
        wrong = "the pairs in a new group wrong"
    sentence = (
        f"{with_confidence(certificate['delta'])}, the saved model gets at most "
        f"{at_most(certificate['bound'])} of {wrong}{on_average(read)}"
    )
    if certificate["bound"] >= 0.5:
        return f"{sentence}. Guessing gets 50% wrong, so this shows nothing."
    if read["time"]:
        return f"{sentence}, if new data is like the latest rows. Any drift voids this guarantee."
    return f"{sentence}, if new data is like the held-out data."


def _certificate(summary: FitSummary) -> list[str]:
    if (certificate := summary["certificate"]) is None:
        return [_certificate_sentence(summary)]
    others = [*(summary["held_out"] or {}).items()][1:]
    measures = [f"{_METRICS[name]} is {value:.3f}" for name, value in others if name in _METRICS]
    return [
        f"{_certificate_sentence(summary)} It got {certificate['estimate']:.1%} wrong on "
        f"{counted(summary['held_out_rows'], 'held-out row')}, which are worth "
        f"{counted(certificate['effective_size'], 'independent observation')}; "
        "more of them would narrow the gap. Errors are counted against the labels as they are, "
        f"wrong ones included.{''.join(f' Its {measure}.' for measure in measures)}",
        f"What it assumes: {certificate['assumption']}",
    ]


def _against_uniform(summary: FitSummary, margins: Float[np.ndarray, " pairs"]) -> Section:
    nu, rival, table = float(summary["nu"]), summary["rival"], None
    text = (
        "Uniform sampling trusts every training pair alike. q gives less weight to pairs that the "
        f"model gets wrong, the more so the lower nu is. The saved model uses {_sampling_name(nu)}."
    )
    plots = {"q moves weight away from the training pairs on the left.": _plots.trust(margins, nu)}
    if summary["held_out"]:
        columns = {f"{_sampling_name(nu)} (saved)": summary["held_out"]}
        if rival:
            kind = "" if rival["network_share"] == summary["network_share"] else "linear, "
            columns[kind + _sampling_name(float(rival["nu"]))] = rival["held_out"]
            text += " Small differences on the held-out rows may be chance."
            if (rows := rival["training_rows"]) < summary["training_rows"]:
                text += f" The second model had the handicap of learning from {rows:,} rows only."
        table = pd.DataFrame(columns).drop(index="auc", errors="ignore")  # it is pairs in order
        table = table.rename(index=_METRICS).T.rename_axis("held out").reset_index()
    return Section("q against uniform sampling", [text], plots, table, in_halves=True)


def _features(summary: FitSummary, effects: Sequence[Effect]) -> Section:
    text = [f"This is {_model_name(summary)}. Its features' effects are not causes."]
    if not effects:
        return Section("Features", [*text, "No feature changes its scores."])
    some = len(effects) < summary["features"]
    which = f"The {len(effects)} of {summary['features']:,} that matter most. " if some else ""
    plots = {
        f"{which}A bar is how far a pair's margin moves when one row takes the other's value. More "
        "of a blue feature raises the score, of a red one lowers it, and of a grey one does both. "
        "Features that repeat each other share their effect.": _plots.importances(effects),
        "The mean score as one feature is set to each value, with the others as they are. This "
        "hides what a feature does only together with another.": _plots.curves(effects[:_CURVES]),
    }
    table = None
    if rows := summary["coefficients"]:
        unit = summary["read"]["cluster"] or summary["read"]["group"]
        clusters = f", clustered by {unit}" if unit else ""
        text.append(
            f"The table below gives log-odds per unit, with approximate standard errors{clusters}. "
            "summary.json lists them all."
        )
        rows = rows if len(rows) <= _FEATURES else [*rows[: _FEATURES - 1], rows[-1]]
        table = pd.DataFrame([[row["name"], *_with_error(row)] for row in rows])
        table.columns = ["feature", "estimate", "standard error"]
    return Section("Features", text, plots, table)


def _with_error(row: Coefficient) -> list[str]:
    error = row["standard_error"]
    return [f"{row['estimate']:.3g}", f"{error:.2g}" if error and error > 0 else "unknown"]


def _model_name(summary: FitSummary) -> str:
    if 0 < (share := summary["network_share"]) < 1:
        return f"a blend of a network ({share:.0%}) and a linear model"
    return "a network" if share else "a linear model"


def _sampling_name(nu: float) -> str:
    return "uniform sampling" if nu == np.inf else f"q at nu = {nu:g}"
