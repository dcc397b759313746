"""Each job's tables, from its mean `value` for each data set, metric, condition and method."""

import click
import pandas as pd

from experiments.cells import best_in_bold, score, side_by_side, titled
from experiments.pages import publish

_SET_NAMES = {
    "svmguide3.csv": "svmguide3",
    "splice.txt": "splice",
    "spambase.csv": "spambase",
    "magic04.tsv": "magic04",
    "ukpconvarg1": "UKPConvArg1",
    "llmfao_crowd": "LLMFAO",
}
_LOWER_IS_BETTER = {"log loss", "error on clean pairs"}


def _pivot(
    means: pd.DataFrame, rows: str | list[str], columns: str | list[str], **only: str
) -> pd.DataFrame:
    """The mean of the records whose fields are as in `only`. Several `columns` share one header."""
    for field, value in only.items():
        means = means[means[field] == value]
    table = means.replace({"data": _SET_NAMES}).pivot_table("value", rows, columns, sort=False)
    return (
        table.set_axis(table.columns.map(", ".join), axis=1) if table.columns.nlevels > 1 else table
    )


def _methods(
    means: pd.DataFrame, title: str, columns: str | list[str], **only: str
) -> pd.DataFrame:
    """A row for each method, with the best of each column in bold."""
    table = _pivot(means, "method", columns, **only)
    text = [best_in_bold(table[[c]], "column", lowest=c in _LOWER_IS_BETTER) for c in table]
    return titled(pd.concat(text, axis=1), title)


def binary(means: pd.DataFrame) -> None:
    table = _methods(means, "Mean AUC of six sets", "condition", metric="AUC")
    publish("accuracy", "binary", table)
    ours, trees = (
        _pivot(means, "data", "condition", metric="AUC", method=method)
        for method in ("pacpair, auto", "LightGBM")
    )
    table = titled(side_by_side(ours, trees), "AUC of pacpair, auto / LightGBM")
    publish("accuracy", "binary-sets", table)
    title = "AUROC of finding the corrupted rows"
    table = _methods(means, title, "condition", metric="suspicion AUROC")
    publish("accuracy", "binary-suspicion", table)


def fine(means: pd.DataFrame) -> None:
    publish("accuracy", "fine", _methods(means, "AUC", "data"))


def queries(means: pd.DataFrame) -> None:
    publish("accuracy", "queries", _methods(means, "NDCG@10", "condition"))


def neighbours(means: pd.DataFrame) -> None:
    publish("accuracy", "neighbours", _methods(means, "3-NN accuracy", ["data", "condition"]))


def retrieval(means: pd.DataFrame) -> None:
    publish("accuracy", "retrieval", _methods(means, "MAP@R", "condition"))


def football(means: pd.DataFrame) -> None:
    publish("accuracy", "football", _methods(means, "Football", "metric"))


def rail(means: pd.DataFrame) -> None:
    publish("accuracy", "rail", _methods(means, "Rail journeys", "metric"))


def voters(means: pd.DataFrame) -> None:
    publish("accuracy", "voters", _methods(means, "LLMFAO", ["metric", "condition"]))


def simulated(means: pd.DataFrame) -> None:
    publish("accuracy", "simulated", _methods(means, "Flipped preferences", "metric"))


def audit_tables(means: pd.DataFrame) -> None:
    precision = _pivot(means, "data", "method", metric="average precision")
    flags = _pivot(means, "data", "metric", condition="10% wrong", method="pacpair")
    flags["right"] = flags["right flags"] / flags["flags"]  # NaN for a set without flags
    precision.loc["Mean"], flags.loc["Mean"] = precision.mean(), flags.mean()
    table = best_in_bold(precision, "row").rename(columns={"pacpair": "Average precision: pacpair"})
    table["Flags on a changed label"] = flags["right"].map("{:.0%}".format, na_action="ignore")
    table["Changed labels flagged"] = flags["errors flagged"].map("{:.0%}".format)
    publish("audit", "tables", titled(table, "Set"))


def audit_embeddings(means: pd.DataFrame) -> None:
    names = {
        ("planted", "average precision"): "10% changed at random: average precision",
        ("planted", "errors flagged"): "Changed labels flagged",
        ("planted", "right labels flagged"): "Other labels flagged",
        ("n30", "average precision"): "30% moved to the nearest class: average precision",
        ("n30", "errors flagged"): "Moved labels flagged",
        ("n30", "right labels flagged"): "Unmoved labels flagged",
        ("clean", "right labels flagged"): "None changed: labels flagged",
    }
    table = _pivot(means, ["condition", "metric"], "method").loc[[*names]]
    table = table.set_axis([*names.values()]).map(score)
    publish("audit", "embeddings", titled(table, "Banking77's embeddings"))


def audit_clean(means: pd.DataFrame) -> None:
    click.echo(table := _pivot(means, "data", "metric"))
    table = table.agg(["median", "max"]).set_axis(["median set", "worst set"]).map("{:.1%}".format)
    table.columns = ["Rows flagged", "Most of one label in one subgroup"]
    publish("audit", "clean", titled(table, "No label changed"))


def audit_text(means: pd.DataFrame) -> None:
    names = {
        ("flip", "AUROC"): "AUROC of finding the reversed pairs",
        ("flip", "recall"): "Reversed pairs flagged",
        ("flip", "false"): "Other pairs flagged",
        ("flip, no reply recurs", "AUROC"): "AUROC on a few hundred pairs in which no reply recurs",
        ("flip, no reply recurs", "recall"): "Reversed pairs flagged among those",
        ("clean", "accuracy"): "Accuracy on held-out prompts, with none reversed",
    }
    table = _pivot(means, ["condition", "metric"], "data").loc[[*names]].set_axis([*names.values()])
    publish("audit", "text", titled(table.map(score), "Style and TF-IDF"))


def audit_encoder(means: pd.DataFrame) -> None:
    table = _pivot(means, "condition", "data").set_axis(["Accuracy on held-out prompts"])
    publish("audit", "encoder", titled(table.map(score), "With all-MiniLM-L6-v2"))


def audit_cleaning(means: pd.DataFrame) -> None:
    found = _pivot(means, "condition", "metric")
    columns = {
        "Runs in which the bound holds": found["coverage"].map("{:.0%}".format),
        "Mean bound less the true error": found["bound less truth"].map(lambda v: score(v, "+.3f")),
    }
    publish("audit", "cleaning", titled(pd.DataFrame(columns), "Cleaning"))
