"""What `fit` prints when it is done."""

from pathlib import Path

from pacpair._apps.report._page import Summary
from pacpair._apps.report._reports import certificate_sentence, model_name, sampling_name
from pacpair._apps.tables import counted


def fit_lines(summary: Summary, out: Path) -> list[str]:
    return [
        f"Trained {model_name(summary)} on {counted(summary['training_rows'], 'row')} with "
        f"{sampling_name(float(summary['nu']))}, and held out {summary['held_out_rows']:,}.",
        "",
        summary["result"],
        certificate_sentence(summary),
        f"See {out / 'report.html'}, and {out / 'suspects.csv'} for the labels to check.",
    ]
