"""Embeddings learned from wrong labels: pacpair beside pytorch-metric-learning (PML) and cleanlab.

In each cell, PML's loss and the best peer are picked by their mean test scores, which favours the
peers. Every finished score is kept in the cache folder, so a stopped run resumes. After a change to
a method or to the library, give --afresh.
"""

from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

import click
import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from experiments.bounded_task import out_option
from experiments.cells import best_in_bold, score, titled
from experiments.pages import publish, publish_figure
from experiments.wrong_labels import recipe, tasks
from experiments.wrong_labels.tasks import Method, Task
from pacpair._core.style import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, figure

SETS = {"banking77": "Banking77", "agnews": "AG News", "digits": "digits", "mnist": "MNIST"}
VARIANTS = {
    "clean": "clean",
    "u40": "40% any class",
    "n30": "30% nearest class",
    "real": "crowd's labels",
    "verified": "crowd's, 150 verified",
    "five": "five in a class",
    "tail": "long tail",
    "unseen": "unseen classes",
}
IN_README = [("banking77", each) for each in ("clean", "u40", "n30", "unseen")] + [
    ("agnews", "real")
]


def score_file(cache: Path, name: str, variant: str, seed: int, method: str) -> Path:
    return cache / "scores" / quote(method, safe="") / f"{name}-{variant}-{seed}.txt"


def blinded(task: Task) -> Task:
    """The task with -1 for each label that a method may not read."""
    truth = np.full_like(task.truth, -1)
    truth[task.verified] = task.truth[task.verified]
    return task._replace(truth=truth, labels_test=np.full_like(task.labels_test, -1))


def trial(
    methods: dict[str, Method], name: str, variant: str, seed: int, data: Path, cache: Path
) -> pd.Series:
    """Each method's MAP@R on one task, computed unless the cache holds it."""
    task = tasks.load(name, variant, seed, data=data, cache=cache)
    shown, scores = blinded(task), {}
    for title, method in methods.items():
        file = score_file(cache, name, variant, seed, title)
        if not file.exists():
            found = tasks.map_at_r(method(shown, seed), task.labels_test)
            file.parent.mkdir(parents=True, exist_ok=True)
            (draft := file.with_suffix(".draft")).write_text(str(found))
            draft.replace(file)
            click.echo(f"{name}, {variant}, seed {seed}: {score(found)} by {title}", err=True)
        scores[title] = float(file.read_text())
    return pd.Series(scores, name=(SETS[name], VARIANTS[variant], seed))


def run(
    methods: dict[str, Method],
    cells: list[tuple[str, str]],
    seeds: int,
    *,
    data: Path,
    cache: Path,
    afresh: Iterable[str] = (),
    jobs: int = 1,
) -> pd.DataFrame:
    """MAP@R by set, variant and seed, with a column for each method. Those in `afresh` run anew."""
    trials = [(*cell, seed) for seed in range(seeds) for cell in cells]
    for title in afresh:
        for each in trials:
            score_file(cache, *each, title).unlink(missing_ok=True)
    kept = sum(score_file(cache, *each, title).exists() for each in trials for title in methods)
    click.echo(f"{kept} of {len(trials) * len(methods)} scores come from earlier runs", err=True)
    for name in dict(cells):  # here, or each process would embed the same texts
        tasks.load(name, "clean", 0, data=data, cache=cache)
    rows = Parallel(jobs)(delayed(trial)(methods, *each, data, cache) for each in trials)
    return pd.DataFrame(rows).rename_axis(["set", "variant", "seed"])


def by_cell(scores: pd.DataFrame | pd.Series) -> "pd.api.typing.DataFrameGroupBy":
    return scores.groupby(["set", "variant"], sort=False)


def best_of(scores: pd.DataFrame) -> pd.Series:
    """In each cell, every seed's score by the one method whose mean is highest."""
    best = by_cell(scores).transform("mean").to_numpy().argmax(axis=1)
    return pd.Series(scores.to_numpy()[np.arange(len(scores)), best], scores.index)


def by_family(scores: pd.DataFrame) -> pd.DataFrame:
    """Of the methods whose names agree up to a colon, the best in each cell."""
    families = scores.columns.str.split(":").str[0]
    return pd.DataFrame({f: best_of(scores.loc[:, families == f]) for f in families.unique()})


def summary(ours: pd.DataFrame, peers: pd.DataFrame) -> pd.DataFrame:
    """Means ± standard errors. The lead of the last of `ours` is paired by seed."""
    cells = by_cell(peers.join(ours))
    text = best_in_bold(cells.mean(), "row") + " ± " + cells.sem().map(score)
    lead = by_cell(ours.iloc[:, -1] - best_of(peers))
    text["Its lead over the best peer"] = (
        lead.mean().map(lambda mean: score(mean, "+z.3f")) + " ± " + lead.sem().map(score)
    )
    text.index = [", ".join(cell) for cell in text.index]
    return titled(text, "MAP@R")


def headline(ours: pd.DataFrame, peers: pd.DataFrame) -> pd.DataFrame:
    """The last of `ours` beside its strongest rival, which may be the inputs as they are."""
    rivals, mine = by_cell(peers.join(ours[recipe.INPUTS])).mean(), by_cell(ours).mean().iloc[:, -1]
    text = best_in_bold(
        pd.DataFrame({"pacpair": mine, "The strongest rival": rivals.max(axis=1)}), "row"
    )
    text["The strongest rival"] += ": " + rivals.idxmax(axis=1)
    text.index = [", ".join(cell) for cell in text.index]
    return titled(text, "MAP@R")


def draw(stem: Path, ours: pd.DataFrame, peers: pd.DataFrame) -> None:
    """A row for each cell: the peers hollow, pacpair filled, and the inputs as a stroke."""
    cells = by_cell(peers.join(ours))
    means, errors = cells.mean(), cells.sem()
    learned = ours.columns.drop(recipe.INPUTS)
    styles = {recipe.INPUTS: {"marker": "|", "color": "black", "ms": 9}}
    for title, marker, colour in zip(peers, "os^D", (GREY, ORANGE, GREEN, PURPLE), strict=True):
        styles[title] = {"marker": marker, "color": colour, "mfc": "white"}
    for place, title in enumerate(learned[::-1]):
        styles[title] = {"marker": "osD^v<>"[place], "color": RED if place else BLUE, "ms": 5}
    offsets = dict(zip(means, np.linspace(-0.3, 0.3, means.shape[1]), strict=True))

    sizes = means.groupby("set", sort=False).size()
    with figure(stem, size=(8, 1.2 + 0.3 * len(sizes) + 0.42 * len(means))) as canvas:
        grid = canvas.subplots(len(sizes), sharex=True, squeeze=False, height_ratios=sizes)[:, 0]
        for axes, (name, size) in zip(grid, sizes.items(), strict=True):
            rows = np.arange(size)
            for title, mean in means.loc[name].items():
                y, error = rows + offsets[title], errors.loc[name][title]
                axes.errorbar(mean, y, xerr=error, ls="", lw=0.8, label=title, **styles[title])
            for row in rows[::2]:
                axes.axhspan(row - 0.5, row + 0.5, color="0.96", lw=0, zorder=0)
            axes.set_yticks(rows, means.loc[name].index)
            axes.set(title=name, ylim=(size - 0.5, -0.5))
            axes.grid(axis="x", color="0.9")
        grid[-1].set_xlabel("MAP@R on clean test items, ± its standard error")
        canvas.legend(*grid[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)


@click.command(help=__doc__)
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    required=True,
    help="The public data's folder, which holds classes/.",
)
@click.option(
    "--cache",
    type=click.Path(file_okay=False, path_type=Path),
    default="results/cache",
    help="Where the embedded texts and the finished scores are kept.",
)
@click.option(
    "--afresh",
    type=click.Choice(["all", "pacpair"]),
    is_flag=False,
    flag_value="all",
    help="Discard the kept scores: all, or only pacpair's.",
)
@out_option
@click.option("--jobs", type=click.IntRange(1), default=2)
@click.option("--seeds", type=click.IntRange(2), default=3)
@click.option("--set", "sets", type=click.Choice(list(SETS)), multiple=True, default=list(SETS))
def main(
    data: Path, cache: Path, afresh: str | None, out: Path, jobs: int, seeds: int, sets: list[str]
) -> None:
    try:
        from experiments.wrong_labels import peers
    except ModuleNotFoundError as error:
        raise click.ClickException(f'{error}; run `pip install ".[peers]"`') from error
    methods = peers.METHODS | recipe.METHODS
    stale = {None: {}, "all": methods, "pacpair": recipe.METHODS}[afresh]
    cells = [cell for cell in tasks.CELLS if cell[0] in sets]
    scores = run(methods, cells, seeds, data=data, cache=cache, afresh=stale, jobs=jobs)
    ours, theirs = scores[list(recipe.METHODS)], by_family(scores[list(peers.METHODS)])
    draw(out / "wrong_labels", ours, theirs)
    scores.to_csv(out / "wrong_labels.csv", float_format="%.4f")
    publish_figure(out / "wrong_labels")
    publish("noisy-labels", "wrong-labels", summary(ours, theirs))

    texts = [(SETS[name], VARIANTS[variant]) for name, variant in IN_README]
    if (is_shown := scores.index.droplevel("seed").isin(texts)).any():
        draw(out / "wrong_texts", ours[is_shown], theirs[is_shown])
        publish_figure(out / "wrong_texts")
        publish("../README", "texts", headline(ours[is_shown], theirs[is_shown]))


if __name__ == "__main__":
    main()
